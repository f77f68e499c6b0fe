//! Keeps a name's calls on one folder. Providers of two folders are not replicas: when one left, the
//! other would take its writes.

use std::collections::HashMap;

use super::{Bundle, Catalog, Offer, RegistrationError, Route, Snapshot, Source};
use crate::proto::{
    Scope, ToolName, codes,
    v1::{BundleState, Folder},
};

pub(super) fn are_the_same(a: &Folder, b: &Folder) -> bool {
    (&a.host, &a.mount_id, &a.path) == (&b.host, &b.mount_id, &b.path)
        || !a.volume.is_empty() && a.volume == b.volume
}

pub(super) fn serve_the_same_files(a: &Folder, b: &Folder) -> bool {
    a.extensions.is_empty()
        || b.extensions.is_empty()
        || a.extensions.iter().any(|it| b.extensions.contains(it))
}

fn conflicts(a: &Folder, b: &Folder) -> bool {
    !are_the_same(a, b) && serve_the_same_files(a, b)
}

/// How many routes of each name work on each folder, so that a replica need not be compared with
/// every other. The mounts of a volume count as one folder, which has no path.
#[derive(Debug, Default)]
pub(super) struct FolderCounts(HashMap<(Scope, ToolName), HashMap<Folder, usize>>);

impl FolderCounts {
    pub(super) fn add(&mut self, name: &ToolName, route: &Route) {
        let Some(folder) = &route.terms.folder else { return };
        let counts = self.0.entry((route.source.scope.clone(), name.clone())).or_default();
        *counts.entry(without_mount(folder)).or_default() += 1;
    }

    pub(super) fn remove(&mut self, name: &ToolName, route: &Route) {
        let Some(folder) = route.terms.folder.as_ref().map(without_mount) else { return };
        let key = (route.source.scope.clone(), name.clone());
        let Some(counts) = self.0.get_mut(&key) else { return };
        match counts.get_mut(&folder) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(&folder)),
        }
        if counts.is_empty() {
            self.0.remove(&key);
        }
    }

    fn may_conflict(&self, scope: &Scope, name: &ToolName, ours: &Folder) -> bool {
        let counts = self.0.get(&(scope.clone(), name.clone()));
        counts.is_some_and(|it| it.keys().any(|theirs| conflicts(ours, theirs)))
    }
}

fn without_mount(folder: &Folder) -> Folder {
    if folder.volume.is_empty() {
        return folder.clone();
    }
    let (volume, extensions) = (folder.volume.clone(), folder.extensions.clone());
    Folder { volume, extensions, ..Folder::default() }
}

/// The routes that serve this offer's calls from another folder.
fn rivals<'a>(
    held: &'a Snapshot,
    counts: &'a FolderCounts,
    source: &'a Source,
    offer: &'a Offer,
) -> impl Iterator<Item = (&'a Route, &'a Folder)> {
    let (scope, name) = (&source.scope, &offer.definition.name);
    let ours = offer.terms.folder.as_ref().filter(|it| counts.may_conflict(scope, name, it));
    ours.zip(held.served(scope, name.as_str())).into_iter().flat_map(move |(ours, served)| {
        let others = served.by_replica.values().filter(|it| it.source.replica != source.replica);
        let folders = others.filter_map(|route| Some((route, route.terms.folder.as_ref()?)));
        folders.filter(|(_, theirs)| conflicts(ours, theirs))
    })
}

/// A served folder that keeps out the one that is offered.
pub(super) struct FolderConflict<'a> {
    pub ours: &'a Folder,
    pub served: &'a Folder,
    pub rejection: RegistrationError,
}

pub(super) fn folder_conflict<'a>(
    held: &'a Snapshot,
    counts: &'a FolderCounts,
    source: &'a Source,
    offers: &'a [Offer],
) -> Option<FolderConflict<'a>> {
    let kept_out = offers.iter().filter_map(|it| {
        let folders = (it.terms.folder.as_ref()?, rivals(held, counts, source, it).next()?.1);
        Some((it.definition.name.to_string(), folders))
    });
    let (tools, folders): (Vec<_>, Vec<_>) = kept_out.unzip();
    let &(ours, served) = folders.first()?;
    Some(FolderConflict { ours, served, rejection: conflict(source, tools, ours, served) })
}

/// Where a folder serves every call of a name, an offer that names none could be on any.
pub(super) fn unnamed(
    held: &Snapshot,
    source: &Source,
    offers: &[Offer],
) -> Option<RegistrationError> {
    let whole_folder = |offer: &Offer| {
        let served = held.served(&source.scope, offer.definition.name.as_str())?;
        let (_, route) = served.by_replica.last().filter(|_| offer.terms.folder.is_none())?;
        let others = route.terms.folder.as_ref().filter(|_| route.source.replica != source.replica);
        others.filter(|it| it.extensions.is_empty())
    };
    let theirs = offers.iter().find_map(whole_folder)?;
    let tools = offers.iter().filter(|it| whole_folder(it).is_some());
    Some(RegistrationError::about(
        codes::FOLDER_CONFLICT,
        tools.map(|it| it.definition.name.to_string()).collect(),
        |tools| {
            format!(
                "This provider does not say which folder it works on, and the workspace {} is served \
             {tools} from {theirs}. If your tools do something else, rename them. Otherwise upgrade \
             it, or give it its own --workspace.",
                source.scope
            )
        },
    ))
}

fn conflict(
    source: &Source,
    tools: Vec<String>,
    ours: &Folder,
    theirs: &Folder,
) -> RegistrationError {
    let shared = ours.extensions.iter().filter(|it| theirs.extensions.contains(it));
    let kinds = match Vec::from_iter(shared.map(|it| format!(".{it}"))).join(", ") {
        kinds if kinds.is_empty() => kinds,
        kinds => format!(" for {kinds} files"),
    };
    RegistrationError::about(codes::FOLDER_CONFLICT, tools, |tools| {
        format!(
            "This provider works on {ours}, but the workspace {} is served {tools}{kinds} from \
             {theirs}. Give each folder its own --workspace. If the two are mounts of one volume, \
             start both providers with the same --volume NAME.",
            source.scope
        )
    })
}

impl Catalog {
    /// Rejects those of ours that another folder keeps out. Left waiting, they would take over.
    pub(super) fn reject_waiting_folders(&mut self) {
        let waiting =
            self.waiting.iter().map(|(_, id)| &self.bundles[id]).filter(|it| it.is_here());
        let is_conflict = |it: &RegistrationError| it.error.code == codes::FOLDER_CONFLICT;
        let kept_out = waiting.filter_map(|it| {
            Some((it.id, it.rejection.as_ref().filter(|it| is_conflict(it))?.clone()))
        });
        Vec::from_iter(kept_out)
            .into_iter()
            .for_each(|(id, rejection)| self.reject_accepted(id, rejection));
    }

    /// Two nodes can each accept a folder before they hear of the other's. The older one stays.
    pub(super) fn yield_to_older_folders(&mut self) {
        let waiting = self.waiting.iter().map(|(_, id)| &self.bundles[id]);
        let kept_out = waiting.filter(|it| it.state == BundleState::Active);
        let mut losers = Vec::new();
        for Bundle { source, offers, seniority, .. } in kept_out {
            for (offer, &age) in offers.iter().zip(seniority) {
                let Some(older) = &offer.terms.folder else { continue };
                let rivals =
                    Vec::from_iter(rivals(&self.owners.now, &self.owners.folders, source, offer));
                if rivals
                    .iter()
                    .all(|(it, _)| (age, &source.replica) < (it.seniority, &it.source.replica))
                {
                    losers.extend(rivals.iter().filter(|(it, _)| it.is_here()).map(
                        |(route, ours)| {
                            let tools =
                                self.bundles[&route.bundle].names().map(ToString::to_string);
                            (route.bundle, conflict(source, tools.collect(), ours, older))
                        },
                    ));
                }
            }
        }
        losers.into_iter().for_each(|(id, rejection)| self.reject_accepted(id, rejection));
    }
}
