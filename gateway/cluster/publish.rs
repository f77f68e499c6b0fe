//! Tells one follower of our bundles.
//!
//! Nothing is queued for it. Whenever it can take more, it is sent the difference between what it
//! has and what there is, so a slow follower skips states and costs no memory.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::{sync::broadcast::error::RecvError, time::timeout};

use super::{
    Cluster,
    wire::{self, Commit, Introduction, ResourceUpdate, follow_response::Message},
};
use crate::{
    gateway::catalog::{Bundle, Exports},
    proto::v1::{Hello, Register},
};

const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) fn introduce(cluster: &Cluster) -> Introduction {
    Introduction {
        node_id: cluster.node_id().into(),
        address: cluster.address().to_owned(),
        families: cluster.settings.enable.iter().map(ToString::to_string).collect(),
        pins_digest: cluster.registry.pins_digest.lock().clone(),
        neighbours: cluster.membership.borrow().linked().map(|it| it.address.clone()).collect(),
    }
}

pub(super) fn changes(cluster: &Cluster) -> impl Stream<Item = Message> + Send + use<> {
    let start = (cluster.registry.exports.subscribe(), None::<Exports>);
    let registry = cluster.registry.clone();
    let (joined, authority) = (cluster.joined.clone(), cluster.authority.clone());
    let rounds = stream::unfold(start, move |(mut exports, sent)| {
        let (registry, joined, authority) = (registry.clone(), joined.clone(), authority.clone());
        async move {
            let is_news =
                |now: &Exports| sent.as_ref().is_none_or(|sent| sent.edition != now.edition);
            let _ = timeout(HEARTBEAT, exports.wait_for(is_news)).await.map(drop);
            let now = exports.borrow().clone();
            let digests = authority.policy().digests.clone();
            let about_node = Commit {
                pins_digest: registry.pins_digest.lock().clone(),
                is_joining: !joined.is_cancelled(),
                keys_digest: digests.keys,
                rules_digest: digests.rules,
                ..Commit::default()
            };
            let messages = difference(&sent.unwrap_or_default(), &now, about_node);
            Some((stream::iter(messages), (exports, Some(now))))
        }
    });
    stream::select(rounds.flatten(), resource_updates(cluster))
}

fn resource_updates(cluster: &Cluster) -> impl Stream<Item = Message> + Send + use<> {
    stream::unfold(cluster.registry.resource_updates.own.subscribe(), async |mut updates| {
        let update = match updates.recv().await {
            Ok((scope, uri, subject)) => {
                ResourceUpdate { workspace: scope.to_string(), uri, subject }
            }
            Err(RecvError::Lagged(_)) => ResourceUpdate::default(),
            Err(RecvError::Closed) => return None,
        };
        Some((Message::ResourceUpdate(update), updates))
    })
}

fn difference(
    sent: &Exports,
    now: &Exports,
    about_node: Commit,
) -> impl Iterator<Item = Message> + Send + use<> {
    let changes = now.since(sent);
    let gone = changes.gone.iter().map(|id| id.1);
    let commit = Commit {
        edition: now.edition,
        gone: gone.collect(),
        lacks_etcd: now.lacks_etcd,
        ..about_node
    };
    let messages = changes.changed.into_iter().map(|(bundle, is_new)| wire::Bundle {
        id: bundle.id.1,
        state: bundle.state.into(),
        rank: bundle.rank,
        seniority: bundle.seniority.clone(),
        contents: is_new.then(|| contents(&bundle)),
    });
    messages.map(Message::Bundle).chain([Message::Commit(commit)])
}

fn contents(Bundle { name, source, offers, extras, .. }: &Bundle) -> wire::Contents {
    let offers = offers.iter().map(|offer| offer.to_wire()).collect();
    wire::Contents {
        register: Some(Register {
            bundle: name.clone(),
            offers,
            extras: extras.as_ref().map(|it| it.to_wire()),
        }),
        hello: Some(Hello {
            provider: source.provider.to_string(),
            instance_id: source.replica.instance.to_string(),
            workspace: source.scope.to_string(),
            ..Hello::default()
        }),
        subject: source.replica.owner.to_string(),
        stream: source.stream.1,
        attached: source.attached,
    }
}
