//! The page on which a person keeps their own secrets and logins, and the way through a login.

use std::sync::Arc;

use axum::{
    Extension, Router,
    body::Body,
    extract::{Path, Query, RawQuery, State},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use http::{
    HeaderMap, StatusCode,
    header::{COOKIE, SET_COOKIE},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::{
    HTML,
    json::{Answer, read, reply},
    served,
};
use crate::{
    gateway::{
        auth::{Caller, Credential},
        config::Key,
        features::secrets::{Proof, Return, Secrets},
    },
    proto::v1::FinishServerLoginRequest,
};

type Shared = State<Arc<Secrets>>;
type Person = Extension<Arc<Credential>>;

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Opening {
    id: String,
}

pub(super) fn routes(secrets: &Arc<Secrets>) -> Router {
    let set = async |State(it): Shared, Extension(own): Person, body| {
        reply(it.set(&own, read(body).await?).await)
    };
    let remove = async |State(it): Shared, Extension(own): Person, body| {
        reply(it.remove(&own, read(body).await?).await)
    };
    Router::new()
        .route("/connections", get(async || served(HTML, include_str!("web/connections.html"))))
        .route("/connections/list", get(list))
        .route("/connections/set", post(set))
        .route("/connections/remove", post(remove))
        .route("/connections/link", post(make_link))
        .route("/connections/open", post(open_from_page))
        .route(
            "/connect/client.json",
            get(async |State(it): Shared| reply(Ok(it.client_metadata_document()))),
        )
        // Link checkers send HEAD, which must use nothing up.
        .route("/connect/callback", get(callback).head(StatusCode::OK))
        .route("/connect/{id}", get(open).head(StatusCode::OK))
        .with_state(secrets.clone())
}

async fn list(State(secrets): Shared, Extension(own): Person, headers: HeaderMap) -> Answer {
    let you = Some(own.display_name()).filter(|it| !it.is_empty()).unwrap_or(own.subject());
    let listing = async { secrets.list(&Caller::new(own.clone(), &headers)?).await };
    reply(listing.await.map(|all| {
        let rows = all.iter().map(|it| {
            json!({
                "name": it.name, "is_login": it.is_login, "state": it.state().word(), "issuer": it.issuer,
                "scopes": it.scopes, "updated": it.update_time.map(|it| it.to_string()),
            })
        });
        json!({"you": you, "secrets": Value::from_iter(rows)})
    }))
}

async fn make_link(
    State(secrets): Shared,
    Extension(own): Person,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let Named { name } = read(body).await?;
    reply(async { secrets.link_to(&Caller::new(own, &headers)?, &name).await }.await)
}

/// The prefix keeps a neighbouring host from setting it.
fn cookie_name(secrets: &Secrets, state: &str) -> String {
    let prefix = if secrets.public_url().starts_with("https:") { "__Host-" } else { "" };
    format!("{prefix}toolgate-login-{state}")
}

/// The issuer's URL, and the cookie by which the callback knows this browser.
async fn begin(
    secrets: &Secrets,
    id: &str,
    person: &Credential,
) -> Result<(String, String), Status> {
    let value = Key::random_secret().split_off(Key::PREFIX.len());
    let begun = secrets.open_link(id, person, Return::Browser(value.clone())).await?;
    let name = cookie_name(secrets, &begun.state);
    let secure = if name.starts_with("__Host-") { "; Secure" } else { "" };
    Ok((begun.url, format!("{name}={value}; Path=/; Max-Age=600; HttpOnly; SameSite=Lax{secure}")))
}

async fn open_from_page(State(secrets): Shared, Extension(own): Person, body: Body) -> Answer {
    let Opening { id } = read(body).await?;
    match begin(&secrets, &id, &own).await {
        Ok((url, cookie)) => Ok(([(SET_COOKIE, cookie)], reply(Ok(url))?).into_response()),
        Err(why) => reply(Err::<(), _>(why)),
    }
}

async fn open(State(secrets): Shared, Path(id): Path<String>, person: Option<Person>) -> Response {
    let Some(Extension(person)) = person else {
        let id = id.replace(|it: char| !it.is_ascii_alphanumeric(), "");
        return Redirect::to(&format!("../connections#/{id}")).into_response();
    };
    match begin(&secrets, &id, &person).await {
        Ok((url, cookie)) => ([(SET_COOKIE, cookie)], Redirect::to(&url)).into_response(),
        Err(why) => outcome(Err(why)),
    }
}

async fn callback(
    State(secrets): Shared,
    person: Option<Person>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
    Query(answer): Query<FinishServerLoginRequest>,
) -> Response {
    match secrets.terminal_port(&answer.state).await {
        Ok(None) => {}
        Ok(Some(port)) => {
            return Redirect::to(&format!(
                "http://127.0.0.1:{port}/callback?{}",
                query.unwrap_or_default()
            ))
            .into_response();
        }
        Err(why) => return outcome(Err(why)),
    }
    let start = cookie_name(&secrets, &answer.state) + "=";
    let cookies = headers.get_all(COOKIE).iter().flat_map(|it| it.to_str());
    let cookie = cookies.flat_map(|it| it.split(';')).find_map(|it| it.trim().strip_prefix(&start));
    let proof = Proof { credential: person.as_ref().map(|it| &*it.0), cookie };
    outcome(secrets.finish_login(answer, proof).await)
}

/// Of a login at the server of that name.
fn outcome(outcome: Result<String, Status>) -> Response {
    let (status, title, text) = match outcome {
        Ok(name) => (
            StatusCode::OK,
            format!("You are logged in to {name}"),
            "You can close this tab. If a call has asked for this login, make it again.".into(),
        ),
        Err(why) => {
            let status = match why.code() {
                Code::NotFound => StatusCode::GONE,
                Code::PermissionDenied => StatusCode::FORBIDDEN,
                _ => StatusCode::BAD_GATEWAY,
            };
            (
                status,
                "You are not logged in".into(),
                format!("The login failed: {}.", why.message()),
            )
        }
    };
    let [title, text] =
        [title, text].map(|it: String| it.replace('&', "&amp;").replace('<', "&lt;"));
    (status, served(HTML, format!(include_str!("web/outcome.html"), title = title, text = text)))
        .into_response()
}
