//! `NodeService`. Only connections that have proved the cluster's secret reach it.

use std::{future::ready, sync::Arc};

use axum::{Router, middleware::from_fn, middleware::from_fn_with_state};
use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Cluster, publish, relay,
    wire::{
        follow_response::Message,
        node_service_server::{NodeService, NodeServiceServer, SERVICE_NAME},
        *,
    },
};
use crate::gateway::{
    Node,
    call::{Spent, Trail},
    grpc::{NoRoom, read_within_budget, tab_of},
    port::open_tab,
};

type Answer<T> = Result<Response<T>, Status>;

pub(in crate::gateway) fn routes(node: &Arc<Node>, cluster: &Arc<Cluster>) -> Router {
    let door = NodeServiceServer::new(NodeDoor { node: node.clone(), cluster: cluster.clone() })
        .max_decoding_message_size(node.settings.limits.message_bytes);
    Router::new()
        .route_service(&format!("/{SERVICE_NAME}/Relay"), door.clone())
        .layer(from_fn_with_state(node.clone(), read_within_budget))
        .layer(from_fn(open_tab))
        .route_service(&format!("/{SERVICE_NAME}/{{method}}"), door)
}

struct NodeDoor {
    node: Arc<Node>,
    cluster: Arc<Cluster>,
}

#[tonic::async_trait]
impl NodeService for NodeDoor {
    type FollowStream = BoxStream<'static, Result<FollowResponse, Status>>;
    type RelayStream = BoxStream<'static, Result<RelayResponse, Status>>;
    type BorrowStream = BoxStream<'static, Result<BorrowResponse, Status>>;

    async fn follow(
        &self,
        request: Request<Streaming<FollowRequest>>,
    ) -> Answer<Self::FollowStream> {
        let Self { node, cluster } = self;
        let mut inbox = request.into_inner();
        let theirs = inbox.message().await?.and_then(|first| first.introduction);
        let theirs = theirs.ok_or_else(|| Status::invalid_argument("no introduction came"))?;
        cluster.hear_of(node, &theirs.address);

        let receipts = Receipts { cluster: cluster.clone(), follower: theirs.node_id };
        let reading = AbortOnDropHandle::new(node.tasks.spawn(receipts.read(inbox)));
        let introduction = Message::Introduction(publish::introduce(node, cluster));
        let messages = stream::once(ready(introduction)).chain(publish::changes(node));
        let messages =
            messages.take_until(reading).take_until(node.closing.clone().cancelled_owned());
        Ok(Response::new(messages.map(|it| Ok(FollowResponse { message: Some(it) })).boxed()))
    }

    async fn relay(&self, request: Request<RelayRequest>) -> Answer<Self::RelayStream> {
        let trail = Arc::new(Trail::default());
        let timed = trail.clone();
        let respond = move |event| {
            let Spent { queue, provider, .. } = timed.notes().spent;
            let [queue_micros, provider_micros] = [queue, provider].map(|it| it.as_micros() as u64);
            Ok(RelayResponse { event: Some(event), queue_micros, provider_micros })
        };
        if request.extensions().get::<NoRoom>().is_some() {
            let full = relay_response::Event::Miss(Miss::Full.into());
            return Ok(Response::new(stream::iter([respond(full)]).boxed()));
        }
        let tab = tab_of(&request)?.clone();
        let events = relay::serve(&self.node, request.into_inner(), tab, trail).await;
        Ok(Response::new(events.map(respond).boxed()))
    }

    async fn flush(&self, _: Request<FlushRequest>) -> Answer<FlushResponse> {
        self.cluster.flush(&self.node).await;
        Ok(Response::new(FlushResponse {}))
    }

    async fn borrow(&self, request: Request<BorrowRequest>) -> Answer<Self::BorrowStream> {
        let credential = self.node.authority.call_tokens.verify(&request.get_ref().call_token);
        let credential = credential.map_err(|why| Status::unauthenticated(why.to_string()))?;
        let terms = BorrowResponse { terms_json: credential.terms() };
        let lasting = stream::pending().take_until(credential.lapsed());
        Ok(Response::new(stream::iter([Ok(terms)]).chain(lasting).boxed()))
    }

    async fn cancel_request(
        &self,
        request: Request<CancelRequestRequest>,
    ) -> Answer<CancelRequestResponse> {
        self.node.mcp_requests.cancel(&request.into_inner().into());
        Ok(Response::new(CancelRequestResponse {}))
    }

    async fn get_activity(&self, _: Request<GetActivityRequest>) -> Answer<GetActivityResponse> {
        Ok(Response::new(GetActivityResponse { json: self.node.activity().to_string() }))
    }

    async fn list_own_providers(
        &self,
        _: Request<ListOwnProvidersRequest>,
    ) -> Answer<ListOwnProvidersResponse> {
        Ok(Response::new(ListOwnProvidersResponse { providers: self.node.own_providers() }))
    }

    async fn list_own_definitions(
        &self,
        request: Request<ListOwnDefinitionsRequest>,
    ) -> Answer<ListOwnDefinitionsResponse> {
        let offers = self.node.own_definitions(&request.get_ref().tools);
        Ok(Response::new(ListOwnDefinitionsResponse { offers }))
    }
}

/// Notes how far one follower has come, for as long as it follows.
struct Receipts {
    cluster: Arc<Cluster>,
    follower: String,
}

impl Receipts {
    async fn read(self, mut inbox: Streaming<FollowRequest>) {
        while let Ok(Some(FollowRequest { applied, .. })) = inbox.message().await {
            self.cluster.roster.send_if_modified(|roster| {
                roster.applied.insert(self.follower.clone(), applied) != Some(applied)
            });
        }
    }
}

/// If it has a newer stream by now, that one's next receipt puts it back.
impl Drop for Receipts {
    fn drop(&mut self) {
        self.cluster.roster.send_modify(|roster| _ = roster.applied.remove(&self.follower));
    }
}
