//! Who a client says it is.

use http::{HeaderMap, HeaderValue};

use super::{Error, TlsFiles, connection::add_bearer};
use crate::proto::headers;

/// The caller that a [`Client`](super::Client) speaks for. The default is an unrestricted caller
/// in the workspace `default`.
#[derive(Clone, Default, clap::Args)]
#[non_exhaustive]
pub struct Identity {
    /// The credential to present
    #[arg(long, env = "TOOLGATE_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The workspace to call in [default: default]
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "NAME")]
    pub workspace: Option<String>,
    /// The chat that is asking
    #[arg(long, env = "TOOLGATE_CHAT", value_name = "ID")]
    pub chat: Option<String>,
    /// The exact model that answers the chat
    #[arg(long, env = "TOOLGATE_MODEL", value_name = "NAME")]
    pub model: Option<String>,
    /// direct, code to see run_code alone, or search to see three tools that find and call the others [default: direct]
    #[arg(long, env = "TOOLGATE_MODE", value_name = "MODE")]
    pub mode: Option<String>,
    /// See only the tools that match one of these comma-separated globs
    #[arg(long, env = "TOOLGATE_ALLOW", value_name = "GLOBS")]
    pub allow: Option<String>,
    /// Hide the tools that match one of these comma-separated globs
    #[arg(long, env = "TOOLGATE_DENY", value_name = "GLOBS")]
    pub deny: Option<String>,
    /// How to reach an https:// gateway.
    #[command(flatten)]
    pub tls: TlsFiles,
}

impl Identity {
    pub(super) fn headers(&self) -> Result<HeaderMap, Error> {
        let mut map = HeaderMap::new();
        for (name, value) in [
            (headers::WORKSPACE, &self.workspace),
            (headers::CHAT, &self.chat),
            (headers::MODEL, &self.model),
            (headers::MODE, &self.mode),
            (headers::ALLOW, &self.allow),
            (headers::DENY, &self.deny),
        ] {
            if let Some(value) = value {
                let value = HeaderValue::try_from(value.trim());
                map.insert(name, value.map_err(|_| Error::InvalidHeader(name))?);
            }
        }
        if let Some(token) = &self.token {
            add_bearer(&mut map, token).map_err(|_| Error::InvalidHeader("authorization"))?;
        }
        Ok(map)
    }
}
