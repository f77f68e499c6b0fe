//! `ProviderService.Attach`: the streams on which providers offer tools and serve calls.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use axum::{
    Extension,
    body::Body,
    extract::State,
    response::Response,
    routing::{MethodRouter, any},
};
use futures_util::{FutureExt, StreamExt, stream};
use http::HeaderMap;
use http_body_util::StreamBody;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::warn;

use super::{
    AttachService, Results,
    decode::{self, Decoded},
    handle::ProviderHandle,
    info::ProviderInfo,
    reader::{Reader, out_of_order},
    writer::Writer,
};
use crate::{
    common::activity::Activity,
    gateway::{
        auth::Credential,
        catalog::{NodeIndex, StreamId},
        shutdown::Phase,
        transport::{
            Priority,
            framing::{self, MessageReader},
        },
    },
    proto::v1::{Welcome, attach_request, attach_response},
};

/// So that a few huge bundles hold up no other.
const SPARE_CHECKS: usize = 3;

struct Endpoint {
    service: Arc<AttachService>,
    places: Arc<Semaphore>,
    /// For checking bundles. When all providers come at once, each would else take a thread.
    checks: Arc<Semaphore>,
    last_stream: AtomicU64,
}

impl AttachService {
    pub fn into_route(self) -> MethodRouter {
        let places = Arc::new(Semaphore::new(self.limits.providers));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let checks = Arc::new(Semaphore::new(cores + SPARE_CHECKS));
        any(attach).with_state(Arc::new(Endpoint {
            service: self.into(),
            places,
            checks,
            last_stream: 0.into(),
        }))
    }
}

async fn attach(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(credential): Extension<Arc<Credential>>,
    Extension(priority): Extension<Priority>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    if let Err(refusal) = framing::check_encoding(&headers) {
        warn!("refused a provider: {}", refusal.message());
        return refusal.into_http();
    }
    if let Err(why) = endpoint.service.registry.ensure_joined() {
        return Status::from(why).into_http();
    }
    let Ok(place) = endpoint.places.clone().try_acquire_owned() else {
        return Status::resource_exhausted("the gateway has as many providers as limits.providers")
            .into_http();
    };
    let activity = Activity::new();
    let arrival = NewStream {
        service: endpoint.service.clone(),
        credential,
        id: StreamId(NodeIndex::HERE, endpoint.last_stream.fetch_add(1, Ordering::Relaxed) + 1),
        inbox: MessageReader::new(
            Body::new(activity.watch(body)),
            endpoint.service.limits.message_bytes,
        ),
        activity,
        checks: endpoint.checks.clone(),
        place,
        priority,
    };
    // The headers go out now: some clients send nothing until they have them.
    let frames = arrival.greet().map(|greeted| match greeted {
        Ok(writer) => writer.left_stream(),
        Err(refusal) => {
            warn!("refused a provider: {}", refusal.message());
            stream::iter([framing::trailers(&refusal)]).right_stream()
        }
    });
    framing::response(Body::new(StreamBody::new(frames.flatten_stream().map(Ok::<_, Infallible>))))
}

struct NewStream {
    service: Arc<AttachService>,
    credential: Arc<Credential>,
    id: StreamId,
    activity: Activity,
    inbox: MessageReader,
    checks: Arc<Semaphore>,
    place: OwnedSemaphorePermit,
    priority: Priority,
}

impl NewStream {
    async fn greet(self) -> Result<Writer, Status> {
        let Self { service, credential, id, activity, mut inbox, checks, place, priority } = self;
        let limits = &service.limits;
        let first = tokio::select! {
            biased;
            () = service.shutdown[Phase::NotReady].cancelled() => {
                return Err(Status::unavailable("the gateway is stopping"));
            }
            first = inbox.message() => first?,
            () = activity.silent_for(limits.silence_limit) => {
                return Err(Status::deadline_exceeded("no Hello came within the silence limit"));
            }
        };
        let first = decode::decode(first.unwrap_or_default(), limits).await?;
        let Decoded::Message(Some(attach_request::Message::Hello(hello))) = first else {
            return Err(out_of_order("the first message of a stream must be Hello"));
        };
        let handle = Arc::new(ProviderHandle::new(
            id,
            ProviderInfo::check(hello, credential, limits)?,
            limits,
            &service.budget,
        ));
        handle.send(attach_response::Message::Welcome(Welcome {
            node_id: service.registry.node_id.clone(),
            silence_limit: limits.silence_limit.try_into().ok(),
            max_result_bytes: limits.result_bytes as u64,
            max_message_bytes: limits.message_bytes as u64,
            call_timeout: limits.call_timeout.try_into().ok(),
            max_tools_per_bundle: limits.tools_per_bundle as u32,
            takes_pieces: true,
        }));
        service.registry.attach(handle.clone());
        super::info::log_about!(info, handle.info, "a provider attached");
        service.monitor.note_arrival(&handle.info.provider);

        let gone = CancellationToken::new();
        let writer =
            Writer::new(handle.clone(), limits.ping_interval, priority, gone.clone().drop_guard());
        let (results, definitions) = (
            Results::new(&service.budget, limits, &service.shutdown),
            service.registry.admission.open_account(),
        );
        let reader = Reader {
            service: service.clone(),
            results,
            definitions,
            handle,
            activity,
            checks,
            drained: false,
        };
        service.shutdown.tasks.spawn(async move {
            reader.run(inbox, gone).await;
            drop(place);
        });
        Ok(writer)
    }
}
