//! Lets a request in, or turns it away before its body is read.

use std::{
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode, Version,
    header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use tonic::Code;

use super::{
    admin::UnmatchedGlobs,
    challenge::{challenge, profile_in},
    console, mcp,
};
use crate::gateway::{
    auth::{AuthError, Authority, Credential, Limiter, check_origin, issuer_of, why_not_workspace},
    cluster::Cluster,
    config::{Rate, Role, Settings},
    features::team::Teams,
    metrics::{Monitor, Reason},
    shutdown::Shutdown,
    transport::{Connection, ConnectionInfo, Kind, header::values},
};
use crate::{common::text::quote, proto::headers};

const PROBES: [&str; 2] = ["/healthz", "/readyz"];
/// The invalid credentials that one source may send before it gets 429.
const FAILURES: Rate = Rate { calls: NonZeroU32::new(60).unwrap(), per: Duration::from_secs(60) };

enum RequiredAccess {
    Nothing,
    /// A browser that follows a link sends none. One that is sent must be valid.
    OptionalCredential,
    AnyCredential,
    Role(Role),
    /// The same, but not with the key that the built-in tools run under: no tool may approve.
    Deciding(Role),
}

/// A route that is not named here needs a credential, so none is opened by oversight.
fn required_access(path: &str) -> RequiredAccess {
    match path.split(['/']).nth(1).unwrap_or_default() {
        "login" | "toolgate.v1.LoginService" => RequiredAccess::Nothing,
        "connect" => RequiredAccess::OptionalCredential,
        "connections" if path == "/connections" => RequiredAccess::Nothing,
        "connections" | "toolgate.v1.SecretService" => RequiredAccess::Role(Role::Caller),
        "approvals" | "toolgate.v1.ApprovalService" => RequiredAccess::Deciding(Role::Approver),
        "keys" | "toolgate.v1.KeyService" => RequiredAccess::Deciding(Role::Admin),
        "healthz" | "readyz" | "grpc.health.v1.Health" | ".well-known" => RequiredAccess::Nothing,
        "mcp" | "toolgate.v1.ToolService" | "toolgate.v1.TokenService" => {
            RequiredAccess::Role(Role::Caller)
        }
        "toolgate.v1.ContextService"
        | "toolgate.v1.ChatService"
        | "toolgate.v1.ChatReadingService"
        | "toolgate.v1.TeamService" => RequiredAccess::Role(Role::Caller),
        "toolgate.v1.ProviderService"
        | "toolgate.v1.ServerAuthService"
        | "toolgate.v1.TeamReportService" => RequiredAccess::Role(Role::Provider),
        // The console's scripts hold no data, and a browser could send no key for them.
        "assets" => RequiredAccess::Nothing,
        "" | "console" | "metrics" | "toolgate.v1.AdminService" => {
            RequiredAccess::Role(Role::Admin)
        }
        _ => RequiredAccess::AnyCredential,
    }
}

pub(in crate::gateway) struct Authenticator {
    settings: Arc<Settings>,
    pub(super) authority: Arc<Authority>,
    pub(super) monitor: Arc<Monitor>,
    cluster: Option<Arc<Cluster>>,
    teams: Option<Arc<Teams>>,
    shutdown: Arc<Shutdown>,
    unmatched: Arc<UnmatchedGlobs>,
    failures: Limiter<IpAddr>,
}

impl Authenticator {
    pub fn new(
        settings: Arc<Settings>,
        authority: Arc<Authority>,
        monitor: Arc<Monitor>,
        cluster: Option<Arc<Cluster>>,
        teams: Option<Arc<Teams>>,
        shutdown: Arc<Shutdown>,
        unmatched: Arc<UnmatchedGlobs>,
    ) -> Self {
        Self {
            settings,
            authority,
            monitor,
            cluster,
            teams,
            shutdown,
            unmatched,
            failures: Limiter::new(FAILURES),
        }
    }

    /// Gives no credential where the path needs none.
    pub(super) async fn admit(
        &self,
        connection: &Connection,
        request: &mut Request,
    ) -> Result<Option<Arc<Credential>>, Box<Response>> {
        let (transport, slot) = (connection.info, &connection.slot);
        if transport.lacks_tls && !PROBES.contains(&request.uri().path()) {
            let message = "this port speaks TLS: use https://";
            return Err(refuse(request.headers(), StatusCode::BAD_REQUEST, message).into());
        }
        let (origin, needs_cert) = {
            let policy = self.authority.policy();
            let origin = check_origin(
                request,
                transport.is_loopback,
                transport.scheme(),
                &policy.allowed_origins,
            );
            (
                origin,
                policy.tls.as_ref().is_some_and(|tls| tls.needs_client_cert()) && transport.is_tls,
            )
        };
        if let Err(foreign) = origin {
            return Err((StatusCode::FORBIDDEN, format!("{foreign}\n")).into_response().into());
        }
        let need = required_access(request.uri().path());
        // A node that is still joining would answer as if the others' tools did not exist.
        if let Some(cluster) = self.cluster.as_ref().filter(|it| !it.is_open())
            && !PROBES.contains(&request.uri().path())
        {
            cluster.opened.cancelled().await;
        }
        let goes_without = matches!(need, RequiredAccess::OptionalCredential)
            && !request.headers().contains_key(http::header::AUTHORIZATION)
            && !self.authority.policy().is_open();
        if goes_without || matches!(need, RequiredAccess::Nothing) {
            return Ok(None);
        }
        if needs_cert && !transport.has_client_cert {
            let message =
                "this gateway needs a client certificate: use --client-cert and --client-key";
            self.monitor.note_denial(Reason::Certificate, transport.source, None, message);
            return Err(refuse(request.headers(), StatusCode::FORBIDDEN, message).into());
        }
        // Before the source's failures are looked at, so that they never keep out a valid
        // credential that comes through the same proxy.
        let credential = self.identify(request.headers()).await;
        let credential =
            credential.map_err(|why| self.refuse_credential(request, transport, &why))?;
        if let Some(why) = self.rejection(&credential, &need, transport, request.headers()) {
            let subject = Some(credential.subject());
            self.monitor.note_denial(Reason::Forbidden, transport.source, subject, &why);
            return Err(refuse(request.headers(), StatusCode::FORBIDDEN, &why).into());
        }
        let credential = match profile_in(request.uri().path()) {
            None => credential,
            Some(name) => match self.authority.policy().profiles.get(name) {
                Some(profile) => profile.narrow(credential),
                None => {
                    let message = format!(
                        "the gateway's settings have no profile {}; all tools are at /mcp",
                        quote(name)
                    );
                    return Err(refuse(request.headers(), StatusCode::NOT_FOUND, &message).into());
                }
            },
        };
        let kind = if matches!(need, RequiredAccess::Role(Role::Provider)) {
            Kind::Provider
        } else {
            Kind::Caller
        };
        // An operator must be able to look into a full gateway.
        if !slot.claim(kind)
            && !matches!(need, RequiredAccess::Role(Role::Admin) | RequiredAccess::Deciding(_))
        {
            return Err(no_slot(request).into());
        }
        if let Some(list) = values(request.headers(), headers::DENY).next() {
            self.unmatched.note_header(list.as_bytes());
        }
        // Nothing further in has a use for it, so nothing further in can leak it.
        request.headers_mut().remove(http::header::AUTHORIZATION);
        Ok(Some(credential))
    }

    async fn identify(&self, headers: &HeaderMap) -> Result<Arc<Credential>, AuthError> {
        if let Some(cluster) = &self.cluster
            && let Some((issuer, token)) = issuer_of(headers)
            && let Some(issuer) = cluster.peers().into_iter().find(|it| it.id == issuer)
        {
            return Box::pin(issuer.introspect(token, &self.authority, &self.shutdown)).await;
        }
        let credential = self.authority.identify(headers).await?;
        if credential.is_teammate() && !credential.is_call_token() {
            let teams = self.teams.as_ref();
            let teams = teams.ok_or(AuthError::Invalid("it is a teammate's, and teams are off"))?;
            return Box::pin(teams.admit_teammate(credential)).await;
        }
        Ok(credential)
    }

    /// Why a valid credential is not good for this request.
    fn rejection(
        &self,
        credential: &Credential,
        need: &RequiredAccess,
        transport: ConnectionInfo,
        headers: &HeaderMap,
    ) -> Option<String> {
        let settings = &self.settings;
        let is_side_port = !transport.is_tls && settings.tls.cert.is_some();
        if is_side_port && !credential.is_own(settings.own_key.as_ref()) {
            return Some("this port is for the gateway's own providers".into());
        }
        match *need {
            RequiredAccess::Role(role) | RequiredAccess::Deciding(role)
                if !credential.acts_as(role) =>
            {
                Some(format!(
                    "this needs the role {role}, and the credential's is {}",
                    credential.role()
                ))
            }
            RequiredAccess::Deciding(_) if credential.is_own(settings.own_key.as_ref()) => {
                Some("the key of the gateway's own providers decides nothing".into())
            }
            RequiredAccess::Role(Role::Caller) => why_not_workspace(credential, headers),
            _ => None,
        }
    }

    fn refuse_credential(
        &self,
        request: &Request,
        transport: ConnectionInfo,
        why: &AuthError,
    ) -> Response {
        let (headers, message) = (request.headers(), why.to_string());
        // A client that has no token, or an old one, needs its 401 to go and get one.
        let (reason, wait) = match why {
            AuthError::Missing => (Reason::Missing, None),
            AuthError::Expired | AuthError::KeyEnded(_) | AuthError::TeammateGone(_) => {
                (Reason::Expired, None)
            }
            AuthError::Invalid(_) => match self.failures.count(&network_of(transport.source)) {
                Ok(()) => (Reason::Invalid, None),
                Err(wait) => (Reason::Throttled, Some(wait)),
            },
            _ => return refuse(headers, StatusCode::SERVICE_UNAVAILABLE, &message),
        };
        self.monitor.note_denial(reason, transport.source, None, &message);
        let is_page = (request.method(), request.uri().path()) == (&Method::GET, "/")
            && !headers.contains_key(CONTENT_TYPE);
        let mut response = match wait {
            Some(wait) => {
                let message = format!("{message}; too many from this address have failed");
                let refusal = refuse(headers, StatusCode::TOO_MANY_REQUESTS, &message);
                ([(RETRY_AFTER, HeaderValue::from(wait.as_secs() + 1))], refusal).into_response()
            }
            // The empty page, which asks for a key.
            None if is_page => (StatusCode::UNAUTHORIZED, console::page()).into_response(),
            None => refuse(headers, StatusCode::UNAUTHORIZED, &message),
        };
        let challenge = challenge(&self.authority, request, transport, reason != Reason::Missing);
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        response
    }
}

/// One IPv6 host has a whole /64 to send from.
fn network_of(source: IpAddr) -> IpAddr {
    match source {
        IpAddr::V4(_) => source,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

fn no_slot(request: &Request) -> Response {
    let message = "the gateway has as many connections as it may (limits.connections), so this \
                   request did not run; try again";
    let mut response = refuse(request.headers(), StatusCode::SERVICE_UNAVAILABLE, message);
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
    if request.version() < Version::HTTP_2 {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// In the form that the client reads.
pub(super) fn refuse(headers: &HeaderMap, status: StatusCode, message: &str) -> Response {
    let sent = |kind: &str| {
        headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(kind.as_bytes()))
    };
    if sent("application/json") && status != StatusCode::NOT_FOUND {
        return mcp::refusal(status, message);
    }
    if !sent("application/grpc") {
        return (status, format!("{message}\n")).into_response();
    }
    let code = match status {
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        StatusCode::TOO_MANY_REQUESTS => Code::ResourceExhausted,
        StatusCode::NOT_FOUND => Code::Unimplemented,
        // Not UNAVAILABLE, which a client must take to mean that its call may have run.
        _ => Code::FailedPrecondition,
    };
    tonic::Status::new(code, message).into_http()
}
