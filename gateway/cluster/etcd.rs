//! One connection to etcd, and the few requests that we make of it.

use std::{future::ready, time::Duration};

use futures_util::{StreamExt, future::select_ok, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tonic::{Code, Request, Response, Status, Streaming, metadata::AsciiMetadataValue};

pub(super) use self::wire::{Event, KeyValue, WatchResponse};
use self::wire::{
    auth_client::AuthClient, kv_client::KvClient, lease_client::LeaseClient, operation::Kind,
    watch_client::WatchClient, *,
};
use crate::{
    client::{Connection, GatewayUrl, MAX_GRPC_MESSAGE_BYTES},
    gateway::config::Cluster,
};

mod wire {
    include!(concat!(env!("OUT_DIR"), "/cluster/etcdserverpb.rs"));
}

/// For every request.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
/// So long do a killed node's claims keep a different definition waiting.
pub(super) const LEASE: Duration = Duration::from_secs(5);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
/// So that no request of a large cluster's first read outlasts its time limit.
const PAGE_KEYS: i64 = 1000;
const MOD_REVISION: i32 = 2;
/// For one request. A new token can be outdated at once, while an operator changes etcd's users.
const MAX_LOGINS: usize = 5;

pub(super) struct Etcd {
    connection: Connection,
    login: Option<Login>,
    token: Mutex<Option<AsciiMetadataValue>>,
    /// The same for the whole life of the process, so that every key of ours belongs to it, even
    /// one that a restored etcd has brought back.
    lease: i64,
}

/// A write of a transaction.
pub(super) enum Write {
    /// It lasts as long as our lease.
    Leased(String, String),
    Permanent(String, Vec<u8>),
    Delete(String),
    /// From the first key, up to the second.
    DeleteRange(String, String),
}

impl Etcd {
    /// The first of the endpoints that gives us our lease.
    pub(super) async fn connect(settings: &Cluster, lease: i64) -> Result<Self, String> {
        let attempts = settings.etcd.iter().map(|url| {
            Box::pin(async move {
                let outcome = Self::connect_to(url, settings, lease).await;
                outcome.map_err(|status| {
                    format!("{url}: {}", status.message().replace("--ca-cert", "--etcd-ca-cert"))
                })
            })
        });
        Ok(select_ok(attempts).await?.0)
    }

    async fn connect_to(url: &GatewayUrl, settings: &Cluster, lease: i64) -> Result<Self, Status> {
        let tls = settings.etcd_tls();
        let dialling =
            async { Connection::open_unchecked(url, &tls).await.map_err(Status::unavailable) };
        let login = settings.etcd_user.clone().zip(settings.etcd_password.clone());
        let login = login.map(|(name, password)| Login { name, password: password.0 });
        let etcd =
            Self { connection: with_timeout(dialling).await?, login, token: None.into(), lease };
        etcd.log_in().await?;
        let terms = Grant { seconds: LEASE.as_secs().cast_signed(), id: lease };
        let grant = || async { etcd.leases().lease_grant(etcd.request(terms)).await };
        match etcd.authorized(grant).await {
            // It has the lease already.
            Err(status) if status.code() != Code::FailedPrecondition => Err(status),
            _ => Ok(etcd),
        }
    }

    /// Renews the lease until that fails. etcd 3.5.28 and later check the stream's token at each
    /// renewal, so a stream lasts only as long as its token.
    pub(super) async fn keep_alive(&self) -> Result<std::convert::Infallible, Status> {
        loop {
            let (mut renewal, mut renewals) = self.authorized(|| self.start_renewing()).await?;
            loop {
                if renewal.is_none_or(|it| it.seconds <= 0) {
                    return Err(Status::unavailable("our lease has expired"));
                }
                match with_timeout(renewals.message()).await {
                    Err(status) if is_token_outdated(&status) => break,
                    next => renewal = next?,
                }
            }
            self.log_in().await?;
        }
    }

    /// The first renewal, and the stream of the later ones.
    async fn start_renewing(&self) -> Result<(Option<Renewal>, Streaming<Renewal>), Status> {
        let id = LeaseId { id: self.lease };
        let later = stream::repeat(id).then(|id| async move {
            sleep(RENEWAL_INTERVAL).await;
            id
        });
        let requests = self.request(stream::once(ready(id)).chain(later));
        let mut renewals = self.leases().lease_keep_alive(requests).await?.into_inner();
        Ok((renewals.message().await?, renewals))
    }

    pub(super) async fn revoke(&self) -> Result<(), Status> {
        let id = LeaseId { id: self.lease };
        let revoke = || async { self.leases().lease_revoke(self.request(id)).await };
        self.authorized(revoke).await.map(drop)
    }

    /// All keys under `prefix`, which ends in `/`, and every change after that.
    pub(super) async fn read_and_watch(
        &self,
        prefix: &str,
    ) -> Result<(Vec<KeyValue>, Streaming<WatchResponse>), Status> {
        let key = Vec::from(prefix);
        let range_end = [&key[..key.len() - 1], b"0"].concat();
        let mut range = RangeRequest {
            key: key.clone(),
            range_end: range_end.clone(),
            limit: PAGE_KEYS,
            revision: 0,
        };
        let mut all = Vec::new();
        loop {
            let read = || async { self.keys().range(self.request(range.clone())).await };
            let page = self.authorized(read).await?.into_inner();
            // Later pages are read as of the first.
            if range.revision == 0 {
                range.revision = page.header.unwrap_or_default().revision;
            }
            all.extend(page.kvs);
            match all.last().filter(|_| page.more) {
                Some(last) => range.key = [&last.key[..], b"\0"].concat(),
                None => break,
            }
        }
        let start_revision = range.revision + 1;
        let range = WatchRange { key, range_end, start_revision };
        Ok((all, self.authorized(|| self.watch(range.clone())).await?))
    }

    /// etcd checks a watch's token only when it creates the watch.
    async fn watch(&self, range: WatchRange) -> Result<Streaming<WatchResponse>, Status> {
        let create = WatchRequest { create: Some(range) };
        let requests = self.request(stream::once(ready(create)).chain(stream::pending()));
        let mut client = WatchClient::new(self.connection.clone())
            .max_decoding_message_size(MAX_GRPC_MESSAGE_BYTES);
        let mut responses = client.watch(requests).await?.into_inner();
        // The first response holds no events. Older versions give "permission denied" as the reason
        // for an outdated token too.
        match responses.message().await? {
            Some(first) if first.canceled => Err(Status::unauthenticated(format!(
                "it refused our watch: {}",
                first.cancel_reason
            ))),
            _ => Ok(responses),
        }
    }

    /// Makes all the writes, if `guard`'s key was last changed at its revision.
    pub(super) async fn write(
        &self,
        guard: Option<(&str, i64)>,
        writes: impl IntoIterator<Item = Write>,
    ) -> Result<(), Status> {
        let put = |key: String, value, lease| Kind::Put(Put { key: key.into(), value, lease });
        let delete = |key: String, end: String| {
            Kind::Delete(Delete { key: key.into(), range_end: end.into() })
        };
        let operations = writes.into_iter().map(|write| Operation {
            kind: Some(match write {
                Write::Leased(key, value) => put(key, value.into(), self.lease),
                Write::Permanent(key, value) => put(key, value, 0),
                Write::Delete(key) => delete(key, String::new()),
                Write::DeleteRange(key, end) => delete(key, end),
            }),
        });
        let compare = guard.map(|(key, revision)| Compare {
            target: MOD_REVISION,
            key: key.into(),
            mod_revision: Some(revision),
        });
        let txn = TxnRequest { compare: Vec::from_iter(compare), success: operations.collect() };
        let commit = || async { self.keys().txn(self.request(txn.clone())).await };
        self.authorized(commit).await.map(drop)
    }

    /// Sends a request, and sends it again with a new token if etcd refuses the one that it had.
    async fn authorized<T, F>(&self, send: impl Fn() -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        for _ in 0..MAX_LOGINS {
            match with_timeout(send()).await {
                Err(status) if self.login.is_some() && is_token_outdated(&status) => {
                    self.log_in().await?;
                }
                outcome => return outcome,
            }
        }
        with_timeout(send()).await
    }

    async fn log_in(&self) -> Result<(), Status> {
        let Some(login) = self.login.clone() else { return Ok(()) };
        let session =
            with_timeout(AuthClient::new(self.connection.clone()).authenticate(login)).await;
        *self.token.lock() = match session.map(Response::into_inner) {
            Ok(session) => session.token.parse().ok(),
            // Authentication is off there, as it is before an operator turns it on.
            Err(status) if status.code() == Code::FailedPrecondition => None,
            Err(status) => return Err(status),
        };
        Ok(())
    }

    fn keys(&self) -> KvClient<Connection> {
        KvClient::new(self.connection.clone()).max_decoding_message_size(MAX_GRPC_MESSAGE_BYTES)
    }

    fn leases(&self) -> LeaseClient<Connection> {
        LeaseClient::new(self.connection.clone())
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        // A member that is cut off from the others would otherwise keep our streams open, and mute.
        request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
        self.token.lock().clone().map(|token| request.metadata_mut().insert("token", token));
        request
    }
}

/// Whether etcd did nothing, and might with a new token. Only an expired token has a gRPC code of
/// its own, so etcd's own client goes by these texts too.
fn is_token_outdated(status: &Status) -> bool {
    const TEXTS: [&str; 3] = [
        // A user or a role has changed since the token was issued.
        "revision of auth store is old",
        // The same, before 3.5.
        "revision in header is old",
        // Authentication has been turned on since we logged in.
        "user name is empty",
    ];
    status.code() == Code::Unauthenticated || TEXTS.iter().any(|it| status.message().contains(it))
}

pub(super) async fn with_timeout<T>(
    request: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let late = |_| Err(Status::deadline_exceeded(format!("no answer within {TIMEOUT:?}")));
    timeout(TIMEOUT, request).await.unwrap_or_else(late)
}
