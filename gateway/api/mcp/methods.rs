//! Gives each JSON-RPC message to its method.

use futures_util::{FutureExt, future::BoxFuture};
use http::StatusCode;
use serde_json::{json, value::RawValue};

use super::{
    Exchange, McpService,
    extract_arguments::{Arguments, extract_arguments},
    read_call::{PreparedCall, read_level},
    render::{self, Outcome},
    reply::Reply,
    rpc::{self, Envelope, Message, Params, RpcError},
    session::Session,
    version::Version,
};
use crate::{
    common::text::quote,
    gateway::cluster::wire::{
        CancelRequestRequest, UpdateSessionRequest, update_session_request::Change,
    },
    proto::v1::{Capabilities, ItemKind},
};

/// What remains to do for a message once it has been read.
pub(super) enum Step {
    Answer(Reply),
    Run(Box<PreparedCall>),
    /// It is slow, or needs other nodes.
    Await(BoxFuture<'static, Reply>),
}

impl McpService {
    pub(super) fn read_message(&self, exchange: &Exchange<'_>, text: &str) -> Step {
        let max_depth = self.calls.limits.argument_depth;
        let (rest, arguments) = extract_arguments(exchange.body, text, max_depth);
        // A fault's position must be that in the whole text.
        let envelope =
            match Envelope::read(&rest).map_err(|it| Envelope::read(text).err().unwrap_or(it)) {
                Ok(envelope) => envelope,
                Err(error) => return Step::Answer(Reply::refusing(&error, None)),
            };
        let (id, answer) = (envelope.id(), envelope.answer());
        let step = envelope.open().and_then(|message| match (message, answer) {
            (Some(message), _) => match message.id {
                Some(id) => self.request(exchange, id, Message { extracted: arguments, ..message }),
                None => self.notification(exchange, &message),
            },
            (None, None) => Ok(Step::Answer(Reply::Accepted)),
            // One that comes too late is accepted too: clients take a refusal for a broken transport.
            (None, Some(answer)) => {
                let (questions, caller) = (self.calls.questions.clone(), exchange.caller.clone());
                Ok(Step::Await(
                    async move { questions.answer(&caller, answer).map(|_| Reply::Accepted).await }
                        .boxed(),
                ))
            }
        });
        step.unwrap_or_else(|error| Step::Answer(Reply::refusing(&error, id)))
    }

    fn notification(
        &self,
        exchange: &Exchange<'_>,
        message: &Message<'_>,
    ) -> Result<Step, RpcError> {
        if !Version::of_headers(exchange.headers)?.is_modern()
            && let Some(session) = Session::of(exchange.headers)?
            && message.method == "notifications/cancelled"
            && let Some(id) = message.params.request_id.filter(|id| rpc::is_token(id))
            && let request = session.request(&exchange.caller, id)
            && !self.mcp_requests.cancel(&request)
            && let Some(cluster) = self.cluster.clone()
        {
            return Ok(Step::Await(Box::pin(async move {
                let request = &CancelRequestRequest::from(request);
                cluster.ask_all(|it| async move { it.cancel_request(request.clone()).await }).await;
                Reply::Accepted
            })));
        }
        Ok(Step::Answer(Reply::Accepted))
    }

    fn request(
        &self,
        exchange: &Exchange<'_>,
        id: &RawValue,
        message: Message<'_>,
    ) -> Result<Step, RpcError> {
        let (version, params) = (Version::of_request(exchange.headers, &message)?, &message.params);
        let declared = |json: Option<&RawValue>| json.map(|it| Capabilities::from_mcp(it.get()));
        let capabilities = match (version.is_modern(), &*message.method) {
            (true, _) => declared(params.meta.as_ref().and_then(|it| it.capabilities)),
            (false, "initialize") => declared(params.capabilities),
            (false, _) => Session::of(exchange.headers)?.map(|it| it.capabilities()),
        };
        let capable = capabilities
            .filter(|it| *it != Capabilities::default())
            .map(|it| exchange.with_capabilities(it));
        let step = self.method(capable.as_ref().unwrap_or(exchange), id, version, message);
        // Older clients take any other status for a broken transport, and 404 for a lost session.
        step.map_err(|it| if version.is_modern() { it } else { it.with_status(StatusCode::OK) })
    }

    fn method(
        &self,
        exchange: &Exchange<'_>,
        id: &RawValue,
        version: Version,
        Message { method, params, extracted, .. }: Message<'_>,
    ) -> Result<Step, RpcError> {
        let cursor = params.cursor.as_deref().unwrap_or_default();
        let list = |kind| self.list_items(exchange, (id, version), kind, cursor);
        let required = |value: Option<String>, field| {
            value.ok_or_else(|| RpcError::invalid_params(format!("{method} needs a {field}.")))
        };
        let reply = match (&*method, version.is_modern()) {
            ("tools/call" | "prompts/get" | "resources/read" | "completion/complete", _)
            | ("resources/subscribe", false) => {
                let text = params.arguments.map_or("", RawValue::get);
                let arguments = extracted.unwrap_or(Arguments::unparsed(text));
                let call = self.read_call(exchange, (id, version), &method, params, arguments)?;
                return if method == "resources/subscribe" {
                    self.subscribe(exchange, call)
                } else {
                    Ok(Step::Run(call))
                };
            }
            ("tools/list", _) => {
                return self.list_tools(exchange, id, version, cursor).map(Step::Await);
            }
            ("prompts/list", _) => list(ItemKind::Prompt)?,
            ("resources/list", _) => list(ItemKind::Resource)?,
            ("resources/templates/list", _) => list(ItemKind::ResourceTemplate)?,
            ("resources/unsubscribe", false) => {
                return self.change_session(
                    exchange,
                    id,
                    Change::Unsubscribe(required(params.uri, "uri")?),
                );
            }
            ("logging/setLevel", false) => {
                let level = read_level(&required(params.level, "level")?)?;
                return self.change_session(exchange, id, Change::LogLevel(level.into()));
            }
            ("initialize", false) => return self.initialize(exchange, id, &params),
            ("ping", false) => Reply::Json(rpc::response(id, &json!({})).into()),
            ("server/discover", _) => {
                let mut body = self.describe(exchange);
                body["supportedVersions"] = json!(Version::names());
                Reply::Json(rpc::response(id, &Outcome::uncached(Version::July2026, body)).into())
            }
            ("subscriptions/listen", true) => {
                let wanted =
                    params.notifications.filter(|_| exchange.may_stream()).ok_or_else(|| {
                        RpcError::invalid_params(
                            "subscriptions/listen needs params.notifications, and an Accept header \
                         that lists text/event-stream.",
                        )
                    })?;
                return self.listen(exchange, id, wanted).map(Step::Await);
            }
            _ => {
                let (method, version) = (quote(&method), version.as_str());
                return Err(RpcError::method_not_found(format!(
                    "This gateway has no method {method} in MCP {version}."
                )));
            }
        };
        Ok(Step::Answer(reply))
    }

    fn initialize(
        &self,
        exchange: &Exchange<'_>,
        id: &RawValue,
        params: &Params<'_>,
    ) -> Result<Step, RpcError> {
        let requested = params.protocol_version.as_deref();
        let requested =
            requested.ok_or_else(|| RpcError::invalid_params("initialize needs protocolVersion."));
        let (version, mut result) = (Version::negotiate(requested?), self.describe(exchange));
        (result["protocolVersion"], result["serverInfo"]) =
            (version.as_str().into(), json!(render::SERVER));
        let (json, registry) = (rpc::response(id, &result), self.registry.clone());
        let (caller, capabilities) = (exchange.caller.clone(), exchange.capabilities);
        Ok(Step::Await(Box::pin(async move {
            let (revision, sums) = (
                registry.current_revision(&caller).await,
                registry.snapshot().extras.sums(&caller),
            );
            Reply::Initialized {
                json,
                session: Session::mint(version, &revision, capabilities, sums),
            }
        })))
    }

    /// The session remembers it only if a provider has taken it.
    fn subscribe(
        &self,
        exchange: &Exchange<'_>,
        prepared: Box<PreparedCall>,
    ) -> Result<Step, RpcError> {
        let PreparedCall { call, responder, .. } = *prepared;
        let (update, service) =
            (session_update(exchange, Change::Subscribe(call.tool.clone()))?, self.clone());
        Ok(Step::Await(Box::pin(async move {
            let result = service.calls.run(call).await;
            match result.error {
                Some(_) => responder.respond(&result),
                None => service.update_everywhere(&responder.id, update).await,
            }
        })))
    }

    fn change_session(
        &self,
        exchange: &Exchange<'_>,
        id: &RawValue,
        change: Change,
    ) -> Result<Step, RpcError> {
        let (update, service, id) =
            (session_update(exchange, change)?, self.clone(), id.to_owned());
        Ok(Step::Await(Box::pin(async move { service.update_everywhere(&id, update).await })))
    }

    async fn update_everywhere(&self, id: &RawValue, update: UpdateSessionRequest) -> Reply {
        if let Err(why) = self.sessions.update(&update) {
            return Reply::refusing(
                &RpcError::invalid_params(why).with_status(StatusCode::OK),
                Some(id),
            );
        }
        if let (Some(cluster), update) = (&self.cluster, &update) {
            cluster.ask_all(|it| async move { it.update_session(update.clone()).await }).await;
        }
        Reply::Json(rpc::response(id, &json!({})).into())
    }
}

fn session_update(
    exchange: &Exchange<'_>,
    change: Change,
) -> Result<UpdateSessionRequest, RpcError> {
    let session = Session::of(exchange.headers)?.ok_or_else(|| {
        RpcError::invalid_request("This needs the Mcp-Session-Id that initialize gave.")
    })?;
    Ok(UpdateSessionRequest { change: Some(change), ..session.update(&exchange.caller) })
}
