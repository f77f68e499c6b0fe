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
    client::{Connection, GatewayUrl, LARGEST_MESSAGE},
    gateway::settings::Cluster,
};

mod wire {
    include!(concat!(env!("OUT_DIR"), "/cluster/etcdserverpb.rs"));
}

/// For every request.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
/// So long do a killed node's claims keep a different definition waiting.
const LEASE_SECONDS: i64 = 5;
const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
const MOD_REVISION: i32 = 2;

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
    Lasting(String, String),
    Delete(String),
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
            async { Connection::to_any_server(url, &tls).await.map_err(Status::unavailable) };
        let login = settings.etcd_user.clone().zip(settings.etcd_password.clone());
        let login = login.map(|(name, password)| Login { name, password: password.0 });
        let etcd = Self { connection: in_time(dialling).await?, login, token: None.into(), lease };
        etcd.log_in().await?;
        let grant = etcd.request(Grant { seconds: LEASE_SECONDS, id: lease });
        match in_time(LeaseClient::new(etcd.connection.clone()).lease_grant(grant)).await {
            // It has the lease already.
            Err(status) if status.code() != Code::FailedPrecondition => Err(status),
            _ => Ok(etcd),
        }
    }

    /// Renews the lease until that fails.
    pub(super) async fn keep_alive(&self) -> Result<std::convert::Infallible, Status> {
        let (id, mut client) =
            (LeaseId { id: self.lease }, LeaseClient::new(self.connection.clone()));
        let later = stream::repeat(id).then(|id| async move {
            sleep(RENEWAL_INTERVAL).await;
            id
        });
        let requests = self.request(stream::once(ready(id)).chain(later));
        let mut renewals = in_time(client.lease_keep_alive(requests)).await?.into_inner();
        while in_time(renewals.message()).await?.is_some_and(|renewal| renewal.seconds > 0) {}
        Err(Status::unavailable("our lease has expired"))
    }

    pub(super) async fn revoke(&self) -> Result<(), Status> {
        let mut client = LeaseClient::new(self.connection.clone());
        self.log_in().await?;
        client.lease_revoke(self.request(LeaseId { id: self.lease })).await.map(drop)
    }

    /// All keys under `prefix`, which ends in `/`, and every change after that.
    pub(super) async fn read_and_watch(
        &self,
        prefix: &str,
    ) -> Result<(Vec<KeyValue>, Streaming<WatchResponse>), Status> {
        let key = Vec::from(prefix);
        let range_end = [&key[..key.len() - 1], b"0"].concat();
        let range = self.request(RangeRequest { key: key.clone(), range_end: range_end.clone() });
        let all = in_time(self.keys().range(range)).await?.into_inner();
        let start_revision = all.header.unwrap_or_default().revision + 1;
        let create = WatchRequest { create: Some(WatchRange { key, range_end, start_revision }) };
        let requests = self.request(stream::once(ready(create)).chain(stream::pending()));
        let mut client =
            WatchClient::new(self.connection.clone()).max_decoding_message_size(LARGEST_MESSAGE);
        Ok((all.kvs, in_time(client.watch(requests)).await?.into_inner()))
    }

    /// Makes all the writes, if `guard`'s key was last changed at its revision.
    pub(super) async fn write(
        &self,
        guard: Option<(&str, i64)>,
        writes: impl IntoIterator<Item = Write>,
    ) -> Result<(), Status> {
        let put = |key: String, value: String, lease| {
            Kind::Put(Put { key: key.into(), value: value.into(), lease })
        };
        let operations = writes.into_iter().map(|write| Operation {
            kind: Some(match write {
                Write::Leased(key, value) => put(key, value, self.lease),
                Write::Lasting(key, value) => put(key, value, 0),
                Write::Delete(key) => Kind::Delete(Delete { key: key.into() }),
            }),
        });
        let compare = guard.map(|(key, revision)| Compare {
            target: MOD_REVISION,
            key: key.into(),
            mod_revision: Some(revision),
        });
        let txn = TxnRequest { compare: Vec::from_iter(compare), success: operations.collect() };
        match in_time(self.keys().txn(self.request(txn.clone()))).await {
            // A token ends after some minutes without use.
            Err(status) if status.code() == Code::Unauthenticated => {
                self.log_in().await?;
                in_time(self.keys().txn(self.request(txn))).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    async fn log_in(&self) -> Result<(), Status> {
        let Some(login) = self.login.clone() else { return Ok(()) };
        let session = in_time(AuthClient::new(self.connection.clone()).authenticate(login)).await;
        *self.token.lock() = match session.map(Response::into_inner) {
            Ok(session) => session.token.parse().ok(),
            // Authentication is off there, as it is before an operator turns it on.
            Err(status) if status.code() == Code::FailedPrecondition => None,
            Err(status) => return Err(status),
        };
        Ok(())
    }

    fn keys(&self) -> KvClient<Connection> {
        KvClient::new(self.connection.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        // A member that is cut off from the others would otherwise keep our streams open, and mute.
        request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
        self.token.lock().clone().map(|token| request.metadata_mut().insert("token", token));
        request
    }
}

pub(super) async fn in_time<T>(
    request: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let late = |_| Err(Status::deadline_exceeded(format!("no answer within {TIMEOUT:?}")));
    timeout(TIMEOUT, request).await.unwrap_or_else(late)
}
