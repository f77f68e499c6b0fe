//! A provider's Hello, checked.

use std::sync::Arc;

use tonic::Status;

use crate::{
    gateway::{auth::Credential, catalog::Replica, config::Limits},
    proto::{Scope, Workspace, v1::Hello},
};

const MAX_LABEL: usize = 256;

#[derive(Debug)]
pub(in crate::gateway) struct ProviderInfo {
    pub provider: String,
    pub replica: Replica,
    pub credential: Arc<Credential>,
    pub scope: Scope,
    pub version: String,
    /// How many calls it takes at once.
    pub capacity: usize,
}

impl ProviderInfo {
    pub(super) fn check(
        hello: Hello,
        credential: Arc<Credential>,
        limits: &Limits,
    ) -> Result<Self, Status> {
        check_label("Hello.provider", &hello.provider)?;
        check_label("Hello.instance_id", &hello.instance_id)?;
        check_label("Hello.version", &hello.version)?;
        let scope = match hello.workspace.as_str() {
            "" => credential.scope().cloned().unwrap_or(Scope::Workspace(Workspace::default())),
            name => name
                .parse()
                .map_err(|error| Status::invalid_argument(format!("Hello.workspace: {error}")))?,
        };
        // Two streams that name no instance are not the same one.
        let instance = match hello.instance_id.as_str() {
            "" => uuid::Uuid::new_v4().simple().to_string().into(),
            id => id.into(),
        };
        let capacity = match hello.max_concurrent_calls as usize {
            0 => limits.calls_per_provider,
            asked => asked.min(limits.max_calls_per_provider),
        };
        let replica = Replica { owner: credential.subject().into(), instance };
        Ok(Self {
            provider: hello.provider,
            replica,
            credential,
            scope,
            version: hello.version,
            capacity,
        })
    }
}

/// Logs at a level, with a [`ProviderInfo`] as fields.
macro_rules! log_about {
    ($level:ident, $info:expr, $($rest:tt)*) => {
        tracing::$level!(
            provider = &*$info.provider, instance = &*$info.replica.instance,
            workspace = $info.scope.to_string(), $($rest)*
        )
    };
}
pub(super) use log_about;

/// These end up in logs and tables.
pub(super) fn check_label(field: &str, text: &str) -> Result<(), Status> {
    if text.len() > MAX_LABEL || text.chars().any(char::is_control) {
        return Err(Status::invalid_argument(format!(
            "{field} must have at most {MAX_LABEL} bytes and no control characters"
        )));
    }
    Ok(())
}
