//! One connection to a server, in either generation of the protocol.

use std::{error::Error, sync::Arc, time::Duration};

use rmcp::{
    ErrorData, Peer, RoleClient, Service, ServiceError,
    model::{
        ClientCapabilities, ClientRequest, ClientResult, DiscoverRequest, DiscoverRequestParams,
        ErrorCode, Implementation, InitializeRequestParams, PingRequest, ProtocolVersion,
        ServerNotification, ServerRequest,
    },
    service::{
        ClientInitializeError, ClientLifecycleMode, NotificationContext, RequestContext,
        RunningService, serve_client_with_lifecycle,
    },
    transport::{
        StreamableHttpClientTransport, Transport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use rustix::process::Signal;
use tokio::{sync::Notify, time::sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    server::Target,
    stdio::Pipes,
    tap::{Signs, Tap},
};
use crate::{
    proto::{activity::Activity, text::with_causes},
    providers::{Keeper, child::server::Process},
};

/// Well above the usual limit on results, so that a large one fails its own call.
pub(super) const LARGEST_MESSAGE: usize = 64 << 20;
/// The gateway limits the calls. A lower limit here would keep our probes waiting behind them.
const MOST_POSTS: usize = 1 << 15;
const PROBES_PER_SILENCE: u32 = 5;

pub(super) type Session = RunningService<RoleClient, Host>;
pub(super) type HttpError = StreamableHttpError<reqwest::Error>;

#[derive(Clone)]
pub(super) struct Upstream {
    pub peer: Peer<RoleClient>,
    pub signs: Arc<Signs>,
}

/// A process that it starts goes to `process`, whether or not the handshake succeeds.
pub(super) async fn connect(
    target: &Target,
    keeper: &Keeper,
    tries_modern: bool,
    process: &mut Option<Process>,
) -> Result<(Session, Upstream), String> {
    match target {
        Target::Stdio { program, arguments, variables, folder } => {
            let mut command = keeper.command(program.as_ref());
            command.args(arguments).envs(variables.iter().cloned());
            folder.as_ref().map(|folder| command.current_dir(folder));
            let (started, input, output) = Process::start(&mut command, Signal::TERM)
                .map_err(|error| format!("it cannot be started; check its cwd ({error})"))?;
            let remarks = process.insert(started).remarks.clone();
            greet(Pipes::new(input, output, remarks), tries_modern).await
        }
        Target::Http { url, headers } => {
            let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                .custom_headers(headers.clone())
                .max_concurrent_requests(MOST_POSTS)
                .max_json_response_size(LARGEST_MESSAGE)
                .max_sse_event_size(LARGEST_MESSAGE)
                .max_error_response_size(500)
                // A new session may have other tools, so we start over ourselves.
                .reinit_on_expired_session(false);
            greet(StreamableHttpClientTransport::from_config(config), tries_modern).await
        }
    }
}

async fn greet(
    transport: impl Transport<RoleClient> + 'static,
    tries_modern: bool,
) -> Result<(Session, Upstream), String> {
    let signs = Arc::new(Signs {
        activity: Activity::new(),
        list_changed: Notify::new(),
        closed: CancellationToken::new(),
    });
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let lifecycle = match tries_modern {
        true => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
        false => ClientLifecycleMode::Initialize,
    };
    let tap = Tap::new(transport, signs.clone());
    let session = serve_client_with_lifecycle(Host, tap, lifecycle).await.map_err(why_no_start)?;
    let peer = session.peer().clone();
    Ok((session, Upstream { peer, signs }))
}

impl Upstream {
    pub(super) fn is_modern(&self) -> bool {
        self.peer.peer_info().is_some_and(|it| !it.protocol_version.has_initialize())
    }

    /// Any answer will do, even a refusal.
    pub(super) async fn probe(&self) -> Result<(), String> {
        let request = match self.is_modern() {
            true => ClientRequest::DiscoverRequest(DiscoverRequest::new(DiscoverRequestParams {})),
            false => ClientRequest::PingRequest(PingRequest::default()),
        };
        match self.peer.send_request(request).await {
            Ok(_) | Err(ServiceError::McpError(_)) => {}
            Err(error) if is_rate_limit(&error) => self.signs.activity.touch(),
            Err(error) => return Err(describe(&error)),
        }
        Ok(())
    }

    /// Ends with the reason, when the server is no longer there.
    pub(super) async fn until_lost(&self, silence_limit: Duration) -> String {
        let (activity, pause) = (&self.signs.activity, silence_limit / PROBES_PER_SILENCE);
        let probing = async {
            loop {
                sleep_until(activity.last() + pause).await;
                if activity.last().elapsed() >= pause
                    && let Err(why) = self.probe().await
                {
                    return why;
                }
            }
        };
        tokio::select! {
            () = self.signs.closed.cancelled() => "its connection closed".into(),
            why = probing => why,
            () = activity.silent_for(silence_limit) => {
                format!("it said nothing for {silence_limit:?} (--silence-limit)")
            }
        }
    }
}

pub(super) fn http_error(error: &ServiceError) -> Option<&HttpError> {
    let ServiceError::TransportSend(failure) = error else { return None };
    failure.error.downcast_ref()
}

pub(super) fn is_rate_limit(error: &ServiceError) -> bool {
    matches!(http_error(error), Some(HttpError::HttpStatus(it)) if it.status == 429)
}

pub(super) fn describe(error: &ServiceError) -> String {
    match error {
        ServiceError::TransportSend(failure) => describe_transport(&*failure.error),
        ServiceError::TransportClosed => "its connection closed".into(),
        ServiceError::McpError(error) => format!("it answered {error}"),
        other => other.to_string(),
    }
}

fn describe_transport(error: &(dyn Error + 'static)) -> String {
    match error.downcast_ref() {
        // Its own text has the URL, which may hold a key.
        Some(HttpError::Client(error)) => {
            error.source().map_or("its request failed".into(), with_causes)
        }
        Some(HttpError::AuthRequired(_)) => {
            "it wants a valid credential (HTTP 401); check its Authorization header".into()
        }
        _ => error.to_string(),
    }
}

fn why_no_start(error: ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => why_no_start(*fallback),
        ClientInitializeError::TransportError { error, .. } => describe_transport(&*error.error),
        ClientInitializeError::ConnectionClosed(_) => "its connection closed".into(),
        other => other.to_string(),
    }
}

/// Our side of the connection, which offers the server nothing.
pub(super) struct Host;

impl Service<RoleClient> for Host {
    async fn handle_request(
        &self,
        request: ServerRequest,
        _: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        let ServerRequest::PingRequest(_) = request else {
            let message = "Toolgate's bridge serves no sampling, elicitation or roots.";
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, message, None));
        };
        Ok(ClientResult::empty(()))
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_info(&self) -> InitializeRequestParams {
        let bridge = Implementation::new("toolgate", env!("CARGO_PKG_VERSION"));
        InitializeRequestParams::new(ClientCapabilities::default(), bridge)
            .with_protocol_version(ProtocolVersion::V_2025_11_25)
    }
}
