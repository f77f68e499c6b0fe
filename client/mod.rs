//! Lists and calls a gateway's tools. It knows the gateway only by the protocol.
//!
//! ```no_run
//! use toolgate::client::{Call, Client, Identity};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect(["127.0.0.1:7400".parse()?], &Identity::default()).await?;
//! let result = client.call(Call::new("grep", r#"{"pattern": "fn main"}"#)).await?;
//! match &result.error {
//!     None => println!("{}", result.text()),
//!     Some(error) => eprintln!("{error}"),
//! }
//! # Ok(())
//! # }
//! ```

mod address;
mod admin;
mod call;
mod chats;
pub(crate) mod connection;
mod context;
mod identity;
#[cfg(feature = "tls")]
pub(crate) mod pem;
mod secrets;
pub(crate) mod socket;
#[cfg(feature = "stdio")]
pub mod stdio;
mod stream;
mod tls;
mod write_coalescing;

use std::{sync::Arc, time::Duration};

pub use address::{GatewayUrl, InvalidUrl};
pub use call::Call;
pub use connection::{ConnectError, Connection};
pub use context::ContextChanges;
use http::HeaderMap;
pub use identity::Identity;
use parking_lot::Mutex;
pub use stream::CallHandler;
pub use tls::TlsFiles;
use tokio::time::timeout;
use tonic::{Extensions, Request, Status, Streaming, metadata::MetadataMap};

use self::connection::{UnaryRequest, was_never_sent};
use crate::proto::{
    codes,
    v1::{
        self, ToolError, ToolResult, admin_service_client::AdminServiceClient,
        token_service_client::TokenServiceClient, tool_service_client::ToolServiceClient,
    },
};

/// Above any message limit that a gateway's settings allow.
pub(crate) const MAX_GRPC_MESSAGE_BYTES: usize = 1 << 31;
/// The gateway answers a deadline itself. This is how long the client waits for that answer.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);
const MAX_CONNECT_ATTEMPTS: usize = 3;
/// The `grpc-timeout` header has eight digits.
const MAX_TIMEOUT: Duration = Duration::from_secs(99_999_999);

/// Why a request got no answer. For a call, each of these means that it did not run: a call that
/// may have run has a result with `OUTCOME_UNKNOWN`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// None of the addresses has a ready gateway.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Unreachable(Vec<ConnectError>),
    /// The list of addresses is empty.
    #[error("no gateway URL was given")]
    NoUrl,
    /// The gateway refused the request as a whole.
    #[error("the gateway refused the request: {}", .0.message())]
    Refused(Status),
    /// The connection broke before a call was sent, or before a listing or a revision came.
    #[error("lost the gateway: {0}")]
    Lost(String),
    /// The TLS files cannot be used.
    #[error("{0}")]
    Tls(String),
    /// A field of the [`Identity`] cannot go in a header.
    #[error("the value for {0} holds a control character")]
    InvalidHeader(&'static str),
}

/// A caller's connection to a gateway. Clones share it, and it reopens when a request needs it.
#[derive(Debug, Clone)]
pub struct Client {
    urls: Arc<[GatewayUrl]>,
    tls: Arc<TlsFiles>,
    connection: Arc<Mutex<Connection>>,
    headers: HeaderMap,
}

impl Client {
    /// Connects to the first of `urls` that has a ready gateway.
    pub async fn connect(
        urls: impl IntoIterator<Item = GatewayUrl>,
        identity: &Identity,
    ) -> Result<Self, Error> {
        let headers = identity.headers()?;
        let urls: Arc<[GatewayUrl]> = urls.into_iter().collect();
        identity.tls.check(&urls).map_err(Error::Tls)?;
        let connection = Arc::new(Mutex::new(open_first(&urls, &identity.tls).await?));
        Ok(Self { urls, tls: identity.tls.clone().into(), connection, headers })
    }

    /// A client on a provider's own connection, which presents a call's token.
    pub(crate) fn for_call_token(connection: Connection, headers: HeaderMap) -> Self {
        // No address: the token is valid only on this connection.
        Self {
            urls: Arc::default(),
            tls: Arc::default(),
            connection: Arc::new(Mutex::new(connection)),
            headers,
        }
    }

    /// A client for another caller, on the same connection.
    pub fn with_identity(&self, identity: &Identity) -> Result<Self, Error> {
        Ok(Self { headers: identity.headers()?, ..self.clone() })
    }

    /// The address that it is connected to.
    pub fn url(&self) -> GatewayUrl {
        self.connection.lock().url().clone()
    }

    /// The tools that this caller may use.
    pub async fn list_tools(&self) -> Result<v1::ListToolsResponse, Error> {
        let unary =
            |it| async { tools(it).list_tools(self.request(v1::ListToolsRequest {}, None)).await };
        Ok(self.send(unary).await??.into_inner())
    }

    /// The best matches among the tools that this caller can call now. A `limit` of 0 means 5.
    pub async fn find_tools(
        &self,
        query: &str,
        limit: u32,
    ) -> Result<v1::FindToolsResponse, Error> {
        let unary = |it| async {
            let request = v1::FindToolsRequest { query: query.into(), limit };
            tools(it).find_tools(self.request(request, None)).await
        };
        Ok(self.send(unary).await??.into_inner())
    }

    /// The revision of this caller's list, now and after each change.
    pub async fn watch_tools(&self) -> Result<Revisions, Error> {
        let unary = |it| async {
            tools(it).watch_tools(self.request(v1::WatchToolsRequest {}, None)).await
        };
        Ok(Revisions(self.send(unary).await??.into_inner()))
    }

    /// The providers that are attached, in all workspaces.
    pub async fn list_providers(&self) -> Result<v1::ListProvidersResponse, Error> {
        let request = || self.request(v1::ListProvidersRequest {}, None);
        let unary = |it| async { admin(it).list_providers(request()).await };
        Ok(self.send(unary).await??.into_inner())
    }

    /// The gateway's pins, and what is served or rejected under their names and these.
    pub async fn list_definitions(
        &self,
        tools: Vec<String>,
    ) -> Result<v1::ListDefinitionsResponse, Error> {
        let request = || self.request(v1::ListDefinitionsRequest { tools: tools.clone() }, None);
        let unary = |it| async { admin(it).list_definitions(request()).await };
        Ok(self.send(unary).await??.into_inner())
    }

    /// Why a tool is missing or refusing: for the key with this name, or else for this caller.
    pub async fn explain_tool(
        &self,
        tool: &str,
        key: Option<&str>,
    ) -> Result<v1::ExplainToolResponse, Error> {
        let (tool, key) = (tool.into(), key.unwrap_or_default().into());
        self.explain(v1::ExplainToolRequest { tool, key, ..Default::default() }).await
    }

    /// A token for a sub-agent, which may do no more than this caller.
    pub async fn mint_token(
        &self,
        terms: v1::MintTokenRequest,
    ) -> Result<v1::MintTokenResponse, Error> {
        let request = || self.request(terms.clone(), None);
        let unary = |it| async { TokenServiceClient::new(it).mint_token(request()).await };
        Ok(self.send(unary).await??.into_inner())
    }

    /// Makes a call, at most once. Dropping the future cancels it.
    pub async fn call(&self, call: Call) -> Result<ToolResult, Error> {
        let request =
            || self.request(v1::CallToolRequest { call: Some(call.wire.clone()) }, call.timeout);
        let exchange = |connection| {
            with_deadline_slack(call.timeout, async {
                let response = tools(connection).call_tool(request()).await?.into_inner();
                response.result.ok_or_else(|| Status::internal("the response holds no result"))
            })
        };
        self.send(exchange).await?.or_else(call::result_of_status)
    }

    /// Runs an exchange. If its connection closes before it is sent, as when a node asks its callers
    /// to move, it runs on a new one.
    async fn send<T, F>(
        &self,
        exchange: impl Fn(Connection) -> F,
    ) -> Result<Result<T, Status>, Error>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut failed = None;
        for _ in 0..MAX_CONNECT_ATTEMPTS {
            let connection = self.connection(failed.as_ref()).await?;
            match exchange(connection.clone()).await {
                Err(status) if was_never_sent(&status) => failed = Some(connection),
                outcome => return Ok(outcome),
            }
        }
        Err(Error::Lost("each connection closed before the request was sent".into()))
    }

    async fn connection(&self, failed: Option<&Connection>) -> Result<Connection, Error> {
        let is_over =
            |it: &Connection| it.is_closed() || failed.is_some_and(|failed| failed.is(it));
        let current = self.connection.lock().clone();
        if !is_over(&current) {
            return Ok(current);
        }
        // Not under the lock: callers would wait out each other's failed attempts in turn.
        let opened = open_first(&self.urls, &self.tls).await?;
        let mut current = self.connection.lock();
        if is_over(&current) {
            *current = opened;
        }
        Ok(current.clone())
    }

    fn request<T>(&self, message: T, timeout: Option<Duration>) -> Request<T> {
        let metadata = MetadataMap::from_headers(self.headers.clone());
        let mut request = Request::from_parts(metadata, Extensions::new(), message);
        request.extensions_mut().insert(UnaryRequest);
        if let Some(timeout) = timeout {
            request.set_timeout(timeout.min(MAX_TIMEOUT));
        }
        request
    }
}

/// The revisions of one caller's tool list.
#[derive(Debug)]
pub struct Revisions(Streaming<v1::WatchToolsResponse>);

impl Revisions {
    /// The next revision. After an error, watch again.
    pub async fn next(&mut self) -> Result<String, Error> {
        let response = self.0.message().await?;
        response.map(|next| next.revision).ok_or_else(|| Error::Lost("the watch ended".into()))
    }
}

async fn open_first(urls: &[GatewayUrl], tls: &TlsFiles) -> Result<Connection, Error> {
    let mut failures = Vec::new();
    for url in urls {
        match Connection::open(url, tls).await {
            Ok(connection) => return Ok(connection),
            Err(error) => failures.push(error),
        }
    }
    Err(if failures.is_empty() { Error::NoUrl } else { Error::Unreachable(failures) })
}

fn tools(connection: Connection) -> ToolServiceClient<Connection> {
    ToolServiceClient::new(connection).max_decoding_message_size(MAX_GRPC_MESSAGE_BYTES)
}

fn admin(connection: Connection) -> AdminServiceClient<Connection> {
    AdminServiceClient::new(connection).max_decoding_message_size(MAX_GRPC_MESSAGE_BYTES)
}

/// Answers a call whose gateway lets its deadline pass.
async fn with_deadline_slack(
    limit: Option<Duration>,
    exchange: impl Future<Output = Result<ToolResult, Status>>,
) -> Result<ToolResult, Status> {
    let max_wait = limit.map_or(Duration::MAX, |limit| limit.saturating_add(DEADLINE_SLACK));
    let message = "The deadline has passed with no result from the gateway. The call may have run.";
    let late = |_| Ok(ToolError::new(codes::TOOL_TIMEOUT, message).into());
    timeout(max_wait, exchange).await.unwrap_or_else(late)
}
