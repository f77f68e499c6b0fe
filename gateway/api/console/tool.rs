//! The page of one name: why it is or is not callable, who offers it, and its definition.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Query, State},
};
use serde_json::{Value, json};

use super::{
    json::{Answer, failure, reply},
    tools::Filter,
};
use crate::{
    gateway::{
        api::admin::Admin,
        auth::{Caller, Credential},
        catalog::{PinsFile, scopes_of},
    },
    proto::v1::{AttachedProvider, BundleState},
};

const MAX_OFFERS: usize = 100;
const MAX_DRIFTS: usize = 5;

pub(super) async fn show(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    Query(filter): Query<Filter>,
) -> Answer {
    let (caller, name) = (filter.caller(&admin, own).map_err(failure)?, &filter.name);
    let usage = admin.totals(name, &caller.workspace);
    let (why, providers, drifts, usage) = tokio::join!(
        admin.explain(&caller, name, ""),
        admin.all_providers(),
        drifts(&admin, &caller, name),
        usage
    );
    let (totals, missing) = usage.map_err(failure)?;
    // The schemas go as text, which keeps the order of their fields.
    let definition = admin.registry.snapshot().offered(&caller, name).map(|found| {
        let (tool, hints) = (&found.definition.tool, found.definition.tool.hints.unwrap_or_default());
        json!({
            "description": tool.description, "input": tool.input_schema_json, "output": tool.output_schema_json,
            "digest": tool.digest, "read_only": hints.read_only(),
        })
    });
    reply(Ok(json!({
        "missing": missing, "workspace": caller.workspace.as_str(), "why": why, "definition": definition,
        "offers": offers(&providers, &caller, name), "drifts": drifts, "totals": totals,
        "keys": admin.authority.policy().key_names(),
    })))
}

fn offers(providers: &[AttachedProvider], caller: &Caller, name: &String) -> Value {
    let near =
        providers.iter().filter(|it| ["*", caller.workspace.as_str()].contains(&&*it.workspace));
    let bundles = near.flat_map(|provider| provider.bundles.iter().map(move |it| (provider, it)));
    let offers = bundles.filter(|(_, it)| it.tools.contains(name)).filter_map(|(provider, bundle)| {
        Some(json!({
            "provider": provider.provider, "instance": provider.instance_id, "node": provider.node_address,
            "bundle": bundle.status.as_ref()?.bundle, "state": bundle.status.as_ref()?.state().word(),
        }))
    });
    offers.take(MAX_OFFERS).collect()
}

/// Each offer that was rejected for differing from the pin, as a diff.
async fn drifts(admin: &Admin, caller: &Caller, name: &str) -> Vec<String> {
    let (snapshot, scopes) = (admin.registry.snapshot(), scopes_of(caller));
    let Some((scope, pin)) = scopes.iter().find_map(|it| Some((it, snapshot.pins.get(it, name)?)))
    else {
        return Vec::new();
    };
    let offers = admin.all_definitions(&[name.into()]).await;
    let rejected = offers.iter().filter(|it| {
        it.state() == BundleState::Rejected
            && scopes.iter().any(|scope| scope.to_string() == it.workspace)
    });
    let diffs = rejected.filter_map(|it| {
        Some(PinsFile::diff(scope, pin.as_offered(), it.tool.as_ref()?, &it.provider))
    });
    let mut diffs = Vec::from_iter(diffs.take(MAX_DRIFTS));
    diffs.dedup();
    diffs
}
