//! The console at `/`: a page that is built into the binary, and the JSON that it polls.
//!
//! That JSON is the page's own business, and no public API.
//! It reaches the node only through [`Admin`] and [`Login`].

mod availability;
mod calls;
mod connections;
mod json;
mod keys;
mod overview;
mod people;
mod problems;
mod providers;
mod tool;
mod tools;

use std::sync::Arc;

use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{
    StatusCode,
    header::{
        CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY,
        X_CONTENT_TYPE_OPTIONS,
    },
};

use super::admin::Admin;
use crate::gateway::auth::Login;

/// A second line of defence: the page builds no HTML from anyone's text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; media-src data:; \
                      connect-src 'self'; form-action 'none'; frame-ancestors 'none'; base-uri 'none'";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! scripts {
    ($($name:literal)*) => {
        [$((concat!("/assets/", $name, ".js"), include_str!(concat!("web/", $name, ".js")))),*]
    };
}

pub(super) fn routes(admin: &Arc<Admin>, login: &Arc<Login>) -> Router {
    let api = Router::new()
        .route("/console/overview", get(overview::show))
        .route("/console/availability", get(availability::show))
        .route("/console/calls", get(calls::list))
        .route("/console/call", get(calls::trace))
        .route("/console/cancel", post(calls::cancel))
        .route("/console/tools", get(tools::list))
        .route("/console/extras", get(tools::extras))
        .route("/console/tool", get(tool::show))
        .route("/console/providers", get(providers::list))
        .route("/keys", get(keys::list).post(keys::change));
    let scripts = scripts!(
        "approvals" "availability" "call" "calls" "charts" "connections" "extras" "format" "form" "keys"
        "login" "main" "overview" "page" "providers" "tool" "tools" "trial" "view"
    );
    let all = api
        .with_state(admin.clone())
        .route("/", get(async || page()))
        .merge(people::routes(admin, login))
        .merge(connections::routes(&admin.secrets));
    let style = get(async || served("text/css; charset=utf-8", include_str!("web/style.css")));
    scripts.into_iter().fold(all.route("/assets/style.css", style), |all, (path, text)| {
        all.route(path, get(async move || served(SCRIPT, text)))
    })
}

pub(super) fn page() -> Response {
    served(HTML, include_str!("web/index.html"))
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

type HttpError = (StatusCode, String);
