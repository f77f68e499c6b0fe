//! `NodeService`. Only connections that have proved the cluster's secret reach it.

use std::{future::ready, sync::Arc};

use axum::Router;
use futures_util::{StreamExt, future::BoxFuture, stream, stream::BoxStream};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Cluster,
    identity::SERVER_NAME,
    publish, relay_server,
    wire::{
        ListPlacementsRequest, ListPlacementsResponse,
        follow_response::Message,
        node_service_server::{NodeService, NodeServiceServer, SERVICE_NAME},
        *,
    },
};
use crate::{
    client::MAX_GRPC_MESSAGE_BYTES,
    gateway::{shutdown::Phase, transport::PeerEndpoint},
};

type Answer<T> = Result<Response<T>, Status>;

/// What other nodes ask of the layers above this one.
pub(in crate::gateway) struct Callbacks {
    pub cancel_request: Box<dyn Fn(CancelRequestRequest) + Send + Sync>,
    pub pass_answer: Box<dyn Fn(PassAnswerRequest) -> bool + Send + Sync>,
    pub resume: Box<dyn Fn(ResumeRequest) -> BoxStream<'static, ResumeResponse> + Send + Sync>,
    pub update_session: Box<dyn Fn(UpdateSessionRequest) -> UpdateSessionResponse + Send + Sync>,
    pub put_key: Box<dyn Fn(StoredKey) + Send + Sync>,
    pub note_placement: Box<dyn Fn(NotePlacementRequest) -> NotePlacementResponse + Send + Sync>,
    pub list_placements: Box<dyn Fn() -> ListPlacementsResponse + Send + Sync>,
    pub inspect: Box<dyn Fn(String) -> BoxFuture<'static, Result<String, Status>> + Send + Sync>,
    pub count_unrecorded:
        Box<dyn Fn(CountUnrecordedRequest) -> BoxFuture<'static, u64> + Send + Sync>,
}

impl Cluster {
    pub fn endpoint(self: &Arc<Self>, callbacks: Callbacks) -> PeerEndpoint {
        let service = NodeServiceServer::new(NodeApi { cluster: self.clone(), callbacks })
            // A message that was too large here would end a relay stream under all of its calls.
            .max_decoding_message_size(MAX_GRPC_MESSAGE_BYTES);
        let routes = Router::new().route_service(&format!("/{SERVICE_NAME}/{{method}}"), service);
        PeerEndpoint { server_name: SERVER_NAME, tls: self.identity.server.clone(), routes }
    }
}

struct NodeApi {
    cluster: Arc<Cluster>,
    callbacks: Callbacks,
}

#[tonic::async_trait]
impl NodeService for NodeApi {
    type FollowStream = BoxStream<'static, Result<FollowResponse, Status>>;
    type RelayStream = BoxStream<'static, Result<RelayResponse, Status>>;
    type BorrowStream = BoxStream<'static, Result<BorrowResponse, Status>>;
    type ResumeStream = BoxStream<'static, Result<ResumeResponse, Status>>;

    async fn follow(
        &self,
        request: Request<Streaming<FollowRequest>>,
    ) -> Answer<Self::FollowStream> {
        let cluster = &self.cluster;
        let mut inbox = request.into_inner();
        let theirs = inbox.message().await?.and_then(|first| first.introduction);
        let theirs = theirs.ok_or_else(|| Status::invalid_argument("no introduction came"))?;
        cluster.discover(&theirs.address);

        let acknowledgements =
            Acknowledgements { cluster: cluster.clone(), follower: theirs.node_id };
        let reading =
            AbortOnDropHandle::new(cluster.shutdown.tasks.spawn(acknowledgements.read(inbox)));
        let introduction = Message::Introduction(publish::introduce(cluster));
        let messages = stream::once(ready(introduction)).chain(publish::changes(cluster));
        let messages = messages
            .take_until(reading)
            .take_until(cluster.shutdown[Phase::Closing].clone().cancelled_owned());
        Ok(Response::new(messages.map(|it| Ok(FollowResponse { message: Some(it) })).boxed()))
    }

    async fn relay(&self, request: Request<Streaming<RelayRequest>>) -> Answer<Self::RelayStream> {
        Ok(Response::new(relay_server::serve(&self.cluster, request.into_inner()).boxed()))
    }

    async fn flush(&self, _: Request<FlushRequest>) -> Answer<FlushResponse> {
        self.cluster.flush().await;
        Ok(Response::new(FlushResponse {}))
    }

    async fn borrow(&self, request: Request<BorrowRequest>) -> Answer<Self::BorrowStream> {
        let credential = self.cluster.authority.call_tokens.verify(&request.get_ref().call_token);
        let credential = credential.map_err(|why| Status::unauthenticated(why.to_string()))?;
        let claims = BorrowResponse { terms_json: credential.claims() };
        let until_invalidated = stream::pending().take_until(credential.invalidated());
        Ok(Response::new(stream::iter([Ok(claims)]).chain(until_invalidated).boxed()))
    }

    async fn cancel_request(
        &self,
        request: Request<CancelRequestRequest>,
    ) -> Answer<CancelRequestResponse> {
        (self.callbacks.cancel_request)(request.into_inner());
        Ok(Response::new(CancelRequestResponse {}))
    }

    async fn pass_answer(&self, request: Request<PassAnswerRequest>) -> Answer<PassAnswerResponse> {
        Ok(Response::new(PassAnswerResponse {
            was_awaited: (self.callbacks.pass_answer)(request.into_inner()),
        }))
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Answer<Self::ResumeStream> {
        Ok(Response::new((self.callbacks.resume)(request.into_inner()).map(Ok).boxed()))
    }

    async fn update_session(
        &self,
        request: Request<UpdateSessionRequest>,
    ) -> Answer<UpdateSessionResponse> {
        Ok(Response::new((self.callbacks.update_session)(request.into_inner())))
    }

    async fn count_unrecorded(
        &self,
        request: Request<CountUnrecordedRequest>,
    ) -> Answer<CountUnrecordedResponse> {
        let calls = (self.callbacks.count_unrecorded)(request.into_inner()).await;
        Ok(Response::new(CountUnrecordedResponse { calls }))
    }

    async fn share_counts(
        &self,
        request: Request<ShareCountsRequest>,
    ) -> Answer<ShareCountsResponse> {
        Ok(Response::new(self.cluster.answer_exchange(request.into_inner())))
    }

    async fn put_key(&self, request: Request<PutKeyRequest>) -> Answer<PutKeyResponse> {
        request.into_inner().key.into_iter().for_each(&self.callbacks.put_key);
        Ok(Response::new(PutKeyResponse {}))
    }

    async fn note_placement(
        &self,
        request: Request<NotePlacementRequest>,
    ) -> Answer<NotePlacementResponse> {
        Ok(Response::new((self.callbacks.note_placement)(request.into_inner())))
    }

    async fn list_placements(
        &self,
        _: Request<ListPlacementsRequest>,
    ) -> Answer<ListPlacementsResponse> {
        Ok(Response::new((self.callbacks.list_placements)()))
    }

    async fn get_activity(
        &self,
        request: Request<GetActivityRequest>,
    ) -> Answer<GetActivityResponse> {
        let json = (self.callbacks.inspect)(request.into_inner().query_json).await?;
        Ok(Response::new(GetActivityResponse { json }))
    }

    async fn list_own_providers(
        &self,
        _: Request<ListOwnProvidersRequest>,
    ) -> Answer<ListOwnProvidersResponse> {
        let providers = self.cluster.registry.list_own_providers().await;
        Ok(Response::new(ListOwnProvidersResponse { providers }))
    }

    async fn list_own_definitions(
        &self,
        request: Request<ListOwnDefinitionsRequest>,
    ) -> Answer<ListOwnDefinitionsResponse> {
        let offers = self.cluster.registry.own_definitions(&request.get_ref().tools).await;
        Ok(Response::new(ListOwnDefinitionsResponse { offers }))
    }
}

/// Notes how far one follower has come, for as long as it follows.
struct Acknowledgements {
    cluster: Arc<Cluster>,
    follower: String,
}

impl Acknowledgements {
    async fn read(self, mut inbox: Streaming<FollowRequest>) {
        while let Ok(Some(FollowRequest { applied, .. })) = inbox.message().await {
            self.cluster.membership.send_if_modified(|membership| {
                membership.note_acknowledgement(&self.follower, applied)
            });
        }
    }
}

/// If it has a newer stream by now, that one's next receipt puts it back.
impl Drop for Acknowledgements {
    fn drop(&mut self) {
        self.cluster
            .membership
            .send_modify(|membership| membership.forget_follower(&self.follower));
    }
}
