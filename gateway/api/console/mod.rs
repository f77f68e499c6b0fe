//! The console at `/`: a page that is built into the binary, and the JSON that it polls.
//!
//! That JSON is the page's own business, and no public API.
//! It reaches the node only through [`Admin`] and [`Login`].

mod connections;
mod json;
mod people;
mod state;

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{
    HeaderMap, StatusCode,
    header::{
        CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY,
        X_CONTENT_TYPE_OPTIONS,
    },
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::admin::{Admin, viewer};
use crate::gateway::auth::{Caller, Credential, Login};

/// A second line of defence: the page builds no HTML from anyone's text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; \
                      connect-src 'self'; form-action 'none'; frame-ancestors 'none'; base-uri 'none'";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 8] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/assets/approvals.js", SCRIPT, include_str!("approvals.js")),
    ("/assets/connections.js", SCRIPT, include_str!("connections.js")),
    ("/assets/login.js", SCRIPT, include_str!("login.js")),
    ("/assets/main.js", SCRIPT, include_str!("main.js")),
    ("/assets/page.js", SCRIPT, include_str!("page.js")),
    ("/assets/tables.js", SCRIPT, include_str!("tables.js")),
    ("/assets/tool.js", SCRIPT, include_str!("tool.js")),
];

pub(super) fn routes(admin: &Arc<Admin>, login: &Arc<Login>) -> Router {
    let api = Router::new().route("/console/state", get(state)).route("/console/tool", get(tool));
    let all = api
        .with_state(admin.clone())
        .route("/", get(async || page()))
        .merge(people::routes(admin, login))
        .merge(connections::routes(&admin.secrets));
    ASSETS
        .into_iter()
        .fold(all, |all, (path, kind, text)| all.route(path, get(async move || served(kind, text))))
}

pub(super) fn page() -> Response {
    served(HTML, include_str!("index.html"))
}

fn served(kind: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "same-origin"),
    ];
    (headers, body).into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConsoleQuery {
    /// The name of the key to look through.
    key: String,
    name: String,
}

type HttpError = (StatusCode, String);

fn look_through(
    admin: &Admin,
    own: Arc<Credential>,
    key: &str,
    headers: &HeaderMap,
) -> Result<Caller, HttpError> {
    viewer(admin, own, (key, &[]), headers)
        .map_err(|why| (StatusCode::BAD_REQUEST, why.message().into()))
}

async fn state(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    Query(ConsoleQuery { key, .. }): Query<ConsoleQuery>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let viewer =
        (!key.is_empty()).then(|| look_through(&admin, own, &key, &headers)).transpose()?;
    Ok(served("application/json", state::of(&admin, viewer).await.to_string()))
}

/// Why a name is or is not callable, and its definition if the workspace has one.
async fn tool(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    Query(ConsoleQuery { key, name }): Query<ConsoleQuery>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let caller = look_through(&admin, own, &key, &headers)?;
    let why = admin.explain(&caller, &name, "").await;
    let definition = admin.registry.snapshot().offered(&caller, &name).map(|found| {
        let tool = &found.definition.tool;
        let [input, output] = [&tool.input_schema_json, &tool.output_schema_json]
            .map(|it| serde_json::from_str::<Value>(it).ok());
        json!({"description": tool.description, "input": input, "output": output})
    });
    Ok(served("application/json", json!({"why": why, "definition": definition}).to_string()))
}
