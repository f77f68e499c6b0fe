//! `ProviderService.Attach`: the streams on which providers offer tools and serve calls.

mod ledger;
mod link;
mod outbox;
mod peer;
mod reader;
mod writer;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
pub(super) use ledger::{Errand, Next, Reply};
pub(super) use link::Link;
pub(super) use outbox::Outbox;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};
use tracing::{info, warn};

use self::{
    peer::Peer,
    reader::{Reader, out_of_order},
    writer::Writer,
};
use super::{
    Node,
    access::Credential,
    catalog::{Home, StreamId},
    grpc::credential_of,
};
use crate::proto::{
    activity::Activity,
    v1::{
        AttachRequest, AttachResponse, Welcome, attach_request, attach_response,
        provider_service_server::ProviderService,
    },
};

/// So that a few huge bundles hold up no other.
const SPARE_CHECKS: usize = 3;

pub(super) struct AttachDoor {
    node: Arc<Node>,
    places: Arc<Semaphore>,
    /// For checking bundles. When all providers come at once, each would else take a thread.
    checks: Arc<Semaphore>,
    last_stream: AtomicU64,
}

impl AttachDoor {
    pub(super) fn new(node: Arc<Node>) -> Self {
        let places = Arc::new(Semaphore::new(node.settings.limits.providers));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            node,
            places,
            checks: Semaphore::new(cores + SPARE_CHECKS).into(),
            last_stream: AtomicU64::new(0),
        }
    }
}

#[tonic::async_trait]
impl ProviderService for AttachDoor {
    type AttachStream = BoxStream<'static, Result<AttachResponse, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<AttachRequest>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted("the gateway has as many providers as limits.providers")
        })?;
        let activity = request.extensions().get::<Activity>().cloned();
        let arrival = Arrival {
            node: self.node.clone(),
            credential: credential_of(&request)?,
            id: StreamId(Home::HERE, self.last_stream.fetch_add(1, Ordering::Relaxed) + 1),
            activity: activity.ok_or_else(|| Status::internal("the stream is not watched"))?,
            inbox: request.into_inner(),
            checks: self.checks.clone(),
            place,
        };
        // The headers go out now: some clients send nothing until they have them.
        let greeting = stream::once(arrival.greet());
        let greeting = greeting.inspect_err(|e| warn!("refused a provider: {}", e.message()));
        Ok(Response::new(greeting.try_flatten().boxed()))
    }
}

struct Arrival {
    node: Arc<Node>,
    credential: Arc<Credential>,
    id: StreamId,
    activity: Activity,
    inbox: Streaming<AttachRequest>,
    checks: Arc<Semaphore>,
    place: OwnedSemaphorePermit,
}

impl Arrival {
    async fn greet(self) -> Result<Writer, Status> {
        let Self { node, credential, id, activity, mut inbox, checks, place } = self;
        let limits = &node.settings.limits;
        let first = tokio::select! {
            biased;
            () = node.stopping.cancelled() => {
                return Err(Status::unavailable("the gateway is stopping"));
            }
            first = inbox.message() => first?,
            () = activity.silent_for(limits.silence_limit) => {
                return Err(Status::deadline_exceeded("no Hello came within the silence limit"));
            }
        };
        let Some(attach_request::Message::Hello(hello)) = first.and_then(|it| it.message) else {
            return Err(out_of_order("the first message of a stream must be Hello"));
        };
        let link =
            Arc::new(Link::new(id, Peer::check(hello, credential, limits)?, limits, &node.budget));
        link.send(attach_response::Message::Welcome(Welcome {
            node_id: node.id.clone(),
            silence_limit: limits.silence_limit.try_into().ok(),
            max_result_bytes: limits.result_bytes as u64,
            max_message_bytes: limits.message_bytes as u64,
        }));
        node.registry.attach(link.clone());
        info!("{} attached", link.peer);
        node.observatory.note_arrival(&link);

        let gone = CancellationToken::new();
        let writer = Writer::new(link.clone(), limits.ping_interval, gone.clone().drop_guard());
        let reader = Reader { node: node.clone(), link, activity, checks, drained: false };
        node.tasks.spawn(async move {
            reader.run(inbox, gone).await;
            drop(place);
        });
        Ok(writer)
    }
}
