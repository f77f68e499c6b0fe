//! What MCP says of a tool beyond its definition: icons, `_meta` and further annotations.

use serde_json::{Value, value::RawValue};

use super::shapes::{Fields, clean};
use crate::proto::extras::is_reserved_meta;

#[derive(Default)]
pub(in crate::gateway) struct Metadata {
    pub icons: Option<Box<RawValue>>,
    pub annotations: Fields,
    pub meta: Fields,
    /// It is for an MCP App's page to call, and no model is to see it.
    pub is_app_only: bool,
}

impl Metadata {
    /// What is malformed is left out.
    pub(super) fn read(json: &str) -> Self {
        let mut fields = clean(json).unwrap_or_default();
        let mut object = |key| -> Fields {
            fields
                .remove(key)
                .and_then(|it| serde_json::from_str(it.get()).ok())
                .unwrap_or_default()
        };
        let (mut annotations, mut meta) = (object("annotations"), object("_meta"));
        // These come from the definition, which a pin fixes.
        annotations.retain(|key, _| {
            !["readOnlyHint", "idempotentHint", "destructiveHint", "openWorldHint"]
                .contains(&&**key)
        });
        meta.retain(|key, _| !is_reserved_meta(key));
        let ui: Value =
            meta.get("ui").and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        let is_app_only =
            ui["visibility"].as_array().is_some_and(|all| !all.iter().any(|it| it == "model"));
        Self { icons: fields.remove("icons"), annotations, meta, is_app_only }
    }
}

/// Leaves out the icons if it is over `max_bytes`, so that a picture does not cost a tool.
pub(super) fn shorten(json: &mut String, max_bytes: usize) {
    if json.len() > max_bytes
        && let Ok(mut fields) = serde_json::from_str::<Fields>(json)
    {
        fields.remove("icons");
        *json = serde_json::to_string(&fields).unwrap_or_default();
    }
}
