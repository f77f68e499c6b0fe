//! The page of keys. It goes through `KeyService`, and so has all of its checks.

use std::sync::Arc;

use axum::{Extension, body::Body, extract::State};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Request, Status};

use super::json::{Answer, read, reply};
use crate::{
    gateway::{api::admin::Admin, auth::Credential},
    proto::v1::{key_service_server::KeyService, *},
};

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Change {
    Create {
        name: String,
        role: String,
        workspace: String,
        allow: Option<Vec<String>>,
        expires: String,
    },
    Rotate {
        name: String,
        overlap: String,
    },
    Revoke {
        name: String,
    },
}

fn request<T>(own: Arc<Credential>, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.extensions_mut().insert(own);
    request
}

fn to_json(it: &ApiKey) -> Value {
    let times = [it.expire_time, it.last_use_time, it.overlap_end_time];
    let [expires, last_use, overlap_end] = times.map(|it| it.map(|it| it.to_string()));
    let workspaces = [&it.workspace].into_iter().chain(&it.workspaces).filter(|it| !it.is_empty());
    json!({
        "name": it.name, "role": it.role, "state": it.state().word(), "workspaces": Vec::from_iter(workspaces),
        "allow": it.allow.as_ref().map(|it| &it.globs), "deny": it.deny,
        "expires": expires, "last_use": last_use, "overlap_end": overlap_end,
    })
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
) -> Answer {
    if admin.authority.policy().is_open() {
        return reply(Ok(json!({"is_open": true, "keys": []})));
    }
    let listed = admin.keys.list_keys(request(own, ListKeysRequest {})).await;
    reply(listed.map(|it| json!({"keys": Value::from_iter(it.get_ref().keys.iter().map(to_json))})))
}

pub(super) async fn change(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    body: Body,
) -> Answer {
    reply(apply(&admin, own, read(body).await?).await)
}

/// Gives the new secret, if there is one.
async fn apply(admin: &Admin, own: Arc<Credential>, change: Change) -> Result<String, Status> {
    Ok(match change {
        Change::Create { name, role, workspace, allow, expires } => {
            let allow = allow.map(|globs| Globs { globs });
            let key = Some(ApiKey { name, role, workspace, allow, ..ApiKey::default() });
            let message = CreateKeyRequest { key, lifetime: time(&expires)? };
            admin.keys.create_key(request(own, message)).await?.into_inner().secret
        }
        Change::Rotate { name, overlap } => {
            let message = RotateKeyRequest { name, overlap: time(&overlap)?, lifetime: None };
            admin.keys.rotate_key(request(own, message)).await?.into_inner().secret
        }
        Change::Revoke { name } => {
            admin.keys.revoke_key(request(own, RevokeKeyRequest { name })).await?;
            String::new()
        }
    })
}

fn time(text: &str) -> Result<Option<prost_types::Duration>, Status> {
    let read = |it| {
        let time = humantime::parse_duration(it).ok().and_then(|it| it.try_into().ok());
        time.ok_or_else(|| {
            Status::invalid_argument("write a time with its unit, as in 90days or 1h")
        })
    };
    Some(text.trim()).filter(|it| !it.is_empty()).map(read).transpose()
}
