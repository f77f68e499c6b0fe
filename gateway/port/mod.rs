//! The one port: its connections, its routes, and the bounds on both.

mod connection;
mod delivery;
mod gate;
mod intake;
mod routes;
pub(super) mod tls;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
pub(super) use intake::{Unread, read_body};
pub(super) use routes::routes;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
    time::sleep,
};
use tracing::warn;

use self::connection::Transport;
use super::{ListenAddress, Node};

/// Enough for every provider to reconnect at once.
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub(super) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Accepts connections until the node closes.
pub(super) async fn accept(node: Arc<Node>, listener: TcpListener, is_tls: bool, routes: Router) {
    let places = Arc::new(Semaphore::new(node.settings.limits.connections));
    let protocols = Arc::new(connection::protocols(&node.settings.limits));
    let is_loopback = listener.local_addr().is_ok_and(|it| ListenAddress(it).is_loopback());
    let transport = Transport { is_loopback, is_tls, has_client_cert: false };
    let mut was_full = false;
    while let Some(accepted) = node.closing.run_until_cancelled(listener.accept()).await {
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
            let serving = connection::open(
                node.clone(),
                protocols.clone(),
                socket,
                transport,
                routes.clone(),
            );
            node.tasks.spawn(async move {
                serving.await;
                drop(place);
            });
        }
    }
}
