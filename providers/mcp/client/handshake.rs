//! Finds out which generation of MCP a server speaks, and opens a session in it.
//!
//! A server that has not answered `server/discover` may be an old one that ignores it, or a new one
//! that is still starting. So `initialize` is sent behind it, and both stay open.

use std::{pin::pin, time::Duration};

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    connection::Connection,
    failure::{RequestError, RpcError},
    request::{ALL_CAPABILITIES, Request, STATELESS_VERSION, Session, client_info},
};
use crate::providers::mcp::json::Object;

const LAST_SESSION_VERSION: &str = "2025-11-25";
/// How far `initialize` follows behind.
const STDIO_HEAD_START: Duration = Duration::from_millis(250);
const HTTP_HEAD_START: Duration = Duration::from_secs(1);
/// For the second of two answers that are due together.
const SECOND_ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn open(
    connection: &Connection,
    discovers: bool,
) -> Result<Session, RequestError> {
    if !discovers {
        return match initialize(connection).await {
            Err(failure) if failure.rpc_error().is_some() || failure.status().is_some() => {
                let discovered = timeout(SECOND_ANSWER_TIMEOUT, discover(connection)).await;
                discovered.ok().and_then(Result::ok).ok_or(failure)
            }
            outcome => outcome,
        };
    }
    let is_http = connection.streamable().is_some();
    let (mut new, mut old) = (pin!(discover(connection)), pin!(initialize(connection)));
    tokio::select! {
        discovered = &mut new => return match discovered {
            Ok(session) => Ok(session),
            Err(_) => old.await,
        },
        () = sleep(if is_http { HTTP_HEAD_START } else { STDIO_HEAD_START }) => {}
    }
    tokio::select! {
        initialized = &mut old => match initialized {
            // Even if it is slow to say more, this server is a new one.
            Err(failure) if failure.has_code(RpcError::UNSUPPORTED_VERSION) => {
                new.await.map_err(|_| failure)
            }
            Err(failure) => timeout(SECOND_ANSWER_TIMEOUT, new).await.ok().and_then(Result::ok).ok_or(failure),
            session => session,
        },
        discovered = &mut new => match discovered {
            Ok(session) if is_http => Ok(session),
            // A process that accepts both handshakes follows the last one.
            Ok(session) => {
                Ok(timeout(SECOND_ANSWER_TIMEOUT, old).await.ok().and_then(Result::ok).unwrap_or(session))
            }
            Err(_) => old.await,
        },
    }
}

async fn discover(connection: &Connection) -> Result<Session, RequestError> {
    let session = Session { version: STATELESS_VERSION.into(), ..Session::default() };
    let request = Request::new("server/discover");
    let answer = match connection.exchange(&session, &request).await {
        Err(failure) if names_our_version(&failure) => {
            connection.exchange(&session, &request).await
        }
        answer => answer,
    }?;
    let result = Object::of(&answer).unwrap_or_default();
    if !has_our_version(&result, "supportedVersions") {
        return Err(RequestError::Malformed(format!("it does not offer MCP {STATELESS_VERSION}")));
    }
    Ok(described(session, &result))
}

/// A refusal of our version that lists it, as from a fleet that is being upgraded.
fn names_our_version(failure: &RequestError) -> bool {
    let error = failure.rpc_error().filter(|it| it.code == RpcError::UNSUPPORTED_VERSION);
    let data = error.and_then(|it| Object::of(it.data.as_deref()?));
    data.is_some_and(|it| has_our_version(&it, "supported"))
}

fn has_our_version(object: &Object<'_>, key: &str) -> bool {
    object.parse::<Vec<String>>(key).is_some_and(|it| it.iter().any(|it| it == STATELESS_VERSION))
}

async fn initialize(connection: &Connection) -> Result<Session, RequestError> {
    let mut session = connection.new_session().await?;
    let mut capabilities = ALL_CAPABILITIES.to_mcp();
    capabilities["roots"]["listChanged"] = true.into();
    let request = Request::new("initialize")
        .with("protocolVersion", LAST_SESSION_VERSION)
        .with("capabilities", capabilities)
        .with("clientInfo", client_info());
    let answer = connection.exchange(&session, &request).await?;
    let result = Object::of(&answer).unwrap_or_default();
    // Tools are listed and called alike in every version that has `initialize`.
    let version = result.string("protocolVersion");
    let version = version.filter(|it| !it.is_empty() && it != STATELESS_VERSION);
    session.version = version.unwrap_or_else(|| LAST_SESSION_VERSION.into());
    let message = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    connection.notify(&session, message.to_string()).await;
    Ok(described(session, &result))
}

fn described(session: Session, result: &Object<'_>) -> Session {
    let about = result.get("serverInfo");
    let about = about.or_else(|| result.object("_meta").get("io.modelcontextprotocol/serverInfo"));
    let (about, capabilities) =
        (about.and_then(Object::of).unwrap_or_default(), result.object("capabilities"));
    let has = |capability, flag| capabilities.object(capability).parse(flag) == Some(true);
    let lists = [
        ("tools", "toolsListChanged"),
        ("prompts", "promptsListChanged"),
        ("resources", "resourcesListChanged"),
    ];
    Session {
        server_name: about.string("name").unwrap_or_default(),
        server_version: about.string("version").unwrap_or_default(),
        has_tools: capabilities.get("tools").is_some(),
        has_prompts: capabilities.get("prompts").is_some(),
        has_resources: capabilities.get("resources").is_some(),
        has_tasks: capabilities.get("tasks").is_some(),
        has_subscriptions: has("resources", "subscribe"),
        has_logging: capabilities.get("logging").is_some(),
        instructions: result.string("instructions").unwrap_or_default(),
        announced: lists.into_iter().filter(|it| has(it.0, "listChanged")).map(|it| it.1).collect(),
        ..session
    }
}
