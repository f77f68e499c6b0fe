//! The one port: its connections, its routes, and the bounds on both.

mod connection;
mod delivery;
mod gate;
mod handshake;
mod intake;
mod routes;
pub(super) mod tls;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::FutureExt;
pub(super) use intake::{Unread, read_body};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
    time::sleep,
};
use tracing::warn;

use self::connection::{Site, Transport};
use super::{ListenAddress, Node, cluster, grpc::Health};

/// Enough for every provider to reconnect at once.
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub(super) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(super) struct Sites {
    clients: Arc<Site>,
    nodes: Arc<Site>,
}

impl Sites {
    pub(super) fn new(node: &Arc<Node>, health: &Health) -> Arc<Self> {
        let for_nodes = node.cluster.as_ref().map(|cluster| cluster::routes(node, cluster));
        Arc::new(Self {
            clients: Site::for_clients(&node.settings.limits, routes::Routes::new(node, health))
                .into(),
            nodes: Site::for_nodes(for_nodes.unwrap_or_default()).into(),
        })
    }
}

/// Accepts connections until the node parts from its callers.
pub(super) async fn accept(
    node: Arc<Node>,
    listener: TcpListener,
    is_tls: bool,
    sites: Arc<Sites>,
) {
    let places = Arc::new(Semaphore::new(node.settings.limits.connections));

    let is_loopback = listener.local_addr().is_ok_and(|it| ListenAddress(it).is_loopback());
    let transport = Transport { is_loopback, is_tls, has_client_cert: false };
    let mut was_full = false;
    // Those that wait already have sent their requests, and are let in too.
    let next = async || {
        node.parting
            .run_until_cancelled(listener.accept())
            .await
            .or_else(|| listener.accept().now_or_never())
    };
    while let Some(accepted) = next().await {
        let socket = match accepted {
            Ok((socket, _)) => socket,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                // Out of descriptors, most likely. Trying again at once would spin.
                warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let place = places.clone().try_acquire_owned();
        if place.is_err() && !was_full {
            warn!("closing new connections: limits.connections are open already");
        }
        was_full = place.is_err();
        if let Ok(place) = place {
            let serving = connection::open(node.clone(), sites.clone(), socket, transport);
            node.tasks.spawn(async move {
                serving.await;
                drop(place);
            });
        }
    }
}
