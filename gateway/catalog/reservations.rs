//! Keeps a folder's place for a moment after its provider has left, in case that is restarting.

use std::{collections::VecDeque, time::Duration};

use super::{
    Bundle, Offer, RegistrationError, Replica, Source,
    folders::{are_the_same, serve_the_same_files},
    restart_loops::{is_within, key},
};
use crate::proto::{Scope, ToolName, codes, v1::Folder};

/// Longer than most supervisors take, and short enough for a person who changes folders.
pub(in crate::gateway) const RESERVED_FOR: Duration = Duration::from_secs(10);
const MAX_RESERVATIONS: usize = 1024;

/// The oldest come first.
#[derive(Debug, Default)]
pub(super) struct Reservations(VecDeque<FolderReservation>);

#[derive(Debug)]
struct FolderReservation {
    scope: Scope,
    replica: Replica,
    folder: Folder,
    tools: Vec<ToolName>,
    /// By the catalog's clock.
    left: u64,
}

impl Reservations {
    pub(super) fn note_departure(&mut self, bundle: &Bundle, now: u64) {
        let Some(folder) = bundle.offers.iter().find_map(|it| it.terms.folder.clone()) else {
            return;
        };
        self.0.retain(|it| is_within(RESERVED_FOR, it.left, now));
        if self.0.len() == MAX_RESERVATIONS {
            self.0.pop_front();
        }
        let (scope, replica) = (bundle.source.scope.clone(), bundle.source.replica.clone());
        let tools = bundle.names().cloned().collect();
        self.0.push_back(FolderReservation { scope, replica, folder, tools, left: now });
    }

    pub(super) fn rejection(
        &self,
        source: &Source,
        offers: &[Offer],
        now: u64,
    ) -> Option<RegistrationError> {
        let ours = offers.iter().find_map(|it| it.terms.folder.as_ref())?;
        let scope = &source.scope;
        let current =
            self.0.iter().filter(|it| it.scope == *scope && is_within(RESERVED_FOR, it.left, now));
        let mut others = current.filter(|it| {
            let is_back = it.replica == source.replica
                || are_the_same(ours, &it.folder)
                || key(scope, ours) == key(scope, &it.folder);
            !is_back && serve_the_same_files(ours, &it.folder)
        });
        others.find_map(|FolderReservation { folder, tools, .. }| {
            let tools = Offer::names_where(offers, |it| tools.contains(&it.name))?;
            Some(RegistrationError::about(codes::FOLDER_RESERVED, tools, |tools| {
                format!(
                    "This provider works on {ours}. The provider of {folder} has just left the \
                     workspace {scope}, and keeps its place for {RESERVED_FOR:?} in case it is \
                     restarting: {tools}. Offer them again after that."
                )
            }))
        })
    }
}
