//! The `[search]` table.

use serde::Deserialize;
use url::Url;

use super::Secret;

/// How `find_tools` ranks. With neither key it goes by words alone.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SearchSettings {
    /// An OpenAI-compatible endpoint, with or without its last `/embeddings`.
    pub embeddings_url: Option<Secret>,
    /// The model to ask it for.
    pub embeddings_model: Option<String>,
    /// Sent to it as a bearer token.
    #[serde(skip)]
    pub embeddings_key: Option<Secret>,
}

impl SearchSettings {
    /// The whole URL, and the model.
    pub(in crate::gateway) fn endpoint(&self) -> Option<(Url, &str)> {
        let url = Url::parse(&self.embeddings_url.as_ref()?.0).ok();
        let mut url = url.filter(|it| ["http", "https"].contains(&it.scheme()))?;
        match url.path().trim_end_matches('/').to_owned() {
            whole if whole.ends_with("/embeddings") => {}
            root if root.is_empty() => url.set_path("/v1/embeddings"),
            base => url.set_path(&format!("{base}/embeddings")),
        }
        Some((url, self.embeddings_model.as_deref()?))
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let is_wanted = self.embeddings_url.is_some() || self.embeddings_model.is_some();
        match is_wanted && self.endpoint().is_none() {
            true => Err("[search] needs both embeddings_model and embeddings_url, such as http://localhost:11434/v1/embeddings".into()),
            false => Ok(()),
        }
    }
}
