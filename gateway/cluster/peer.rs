//! Another node, for as long as one link to it lasts.

use std::{
    collections::HashMap,
    future::ready,
    sync::{Arc, atomic::AtomicBool},
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Response, Status};

use super::wire::{self, node_service_client::NodeServiceClient};
use crate::{
    client::{Connection, MAX_GRPC_MESSAGE_BYTES},
    gateway::{
        auth::{AuthError, Authority, Credential},
        catalog::BundleId,
        shutdown::Shutdown,
        upstream::CallQueue,
    },
    proto::v1::{AttachedProvider, OfferedDefinition},
};

pub(in crate::gateway) struct Peer {
    pub id: String,
    pub address: String,
    /// How its settings differ from ours. Empty: not at all.
    pub(super) difference: Mutex<String>,
    pub(super) has_joined: AtomicBool,
    pub(super) connection: Connection,
    /// For each of its bundles that we call, the queue of a relay stream.
    pub(super) relay_queues: Mutex<HashMap<BundleId, Arc<CallQueue>>>,
    /// Cancelled when the link breaks, once its bundles are gone. Not when it leaves in good order.
    pub(super) lost: CancellationToken,
}

pub(super) fn client(connection: &Connection) -> NodeServiceClient<Connection> {
    NodeServiceClient::new(connection.clone()).max_decoding_message_size(MAX_GRPC_MESSAGE_BYTES)
}

impl Peer {
    pub(super) async fn flush(&self) -> Result<(), Status> {
        client(&self.connection).flush(wire::FlushRequest {}).await.map(drop)
    }

    pub(super) async fn providers(&self) -> Result<Vec<AttachedProvider>, Status> {
        let own =
            client(&self.connection).list_own_providers(wire::ListOwnProvidersRequest {}).await;
        Ok(own?.into_inner().providers)
    }

    pub async fn definitions(&self, tools: Vec<String>) -> Result<Vec<OfferedDefinition>, Status> {
        let request = wire::ListOwnDefinitionsRequest { tools };
        Ok(client(&self.connection).list_own_definitions(request).await?.into_inner().offers)
    }

    /// The query and the answer are JSON.
    pub async fn activity(&self, query_json: String) -> Result<String, Status> {
        let request = wire::GetActivityRequest { query_json };
        Ok(client(&self.connection).get_activity(request).await?.into_inner().json)
    }

    pub async fn unrecorded_calls(
        &self,
        owner: wire::CountUnrecordedRequest,
    ) -> Result<u64, Status> {
        Ok(client(&self.connection).count_unrecorded(owner).await?.into_inner().calls)
    }

    pub(super) async fn share_counts(
        &self,
        request: wire::ShareCountsRequest,
    ) -> Result<wire::ShareCountsResponse, Status> {
        client(&self.connection).share_counts(request).await.map(Response::into_inner)
    }

    pub async fn put_key(&self, key: wire::StoredKey) -> Result<(), Status> {
        client(&self.connection).put_key(wire::PutKeyRequest { key: Some(key) }).await.map(drop)
    }

    pub async fn note_placement(
        &self,
        request: wire::NotePlacementRequest,
    ) -> Result<wire::NotePlacementResponse, Status> {
        Ok(client(&self.connection).note_placement(request).await?.into_inner())
    }

    pub(super) async fn placements(&self) -> Result<wire::ListPlacementsResponse, Status> {
        Ok(client(&self.connection)
            .list_placements(wire::ListPlacementsRequest {})
            .await?
            .into_inner())
    }

    pub async fn cancel_request(&self, request: wire::CancelRequestRequest) -> Result<(), Status> {
        client(&self.connection).cancel_request(request).await.map(drop)
    }

    /// Returns whether the question was open.
    pub async fn pass_answer(&self, request: wire::PassAnswerRequest) -> Result<bool, Status> {
        let mut client = client(&self.connection);
        let passed = self.lost.run_until_cancelled(client.pass_answer(request)).await;
        Ok(passed
            .ok_or_else(|| Status::unavailable("its node was lost"))??
            .into_inner()
            .was_awaited)
    }

    /// The stream ends early if the link breaks.
    pub fn resume(
        self: Arc<Self>,
        request: wire::ResumeRequest,
    ) -> impl Stream<Item = wire::ResumeResponse> {
        let lost = self.lost.clone().cancelled_owned();
        let opening =
            async move { client(&self.connection).resume(request).await.map(Response::into_inner) };
        stream::once(opening).try_flatten().take_until(lost).filter_map(|it| ready(it.ok()))
    }

    pub async fn update_session(
        &self,
        request: wire::UpdateSessionRequest,
    ) -> Result<wire::UpdateSessionResponse, Status> {
        client(&self.connection).update_session(request).await.map(Response::into_inner)
    }

    /// The credential behind one of its call tokens. It ends when the token does there.
    pub async fn introspect(
        &self,
        token: &str,
        authority: &Authority,
        shutdown: &Shutdown,
    ) -> Result<Arc<Credential>, AuthError> {
        let asking = async {
            let request = wire::BorrowRequest { call_token: token.into() };
            let mut answers = client(&self.connection).borrow(request).await.ok()?.into_inner();
            Some((answers.message().await.ok()??.terms_json, answers))
        };
        let answer = self.lost.run_until_cancelled(asking).await.flatten();
        let (terms, mut answers) = answer.ok_or(AuthError::CALL_IS_OVER)?;
        let over = self.lost.child_token();
        let ending = over.clone().drop_guard();
        let watcher = AbortOnDropHandle::new(shutdown.tasks.spawn(async move {
            let _ = (answers.message().await, ending);
        }));
        Credential::introspected(&terms, &authority.policy(), over, watcher).map(Arc::new)
    }
}
