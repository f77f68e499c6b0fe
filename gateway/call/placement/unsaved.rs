//! The placements that the database or etcd is yet to take. Each stays until it has.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::gateway::cluster::wire::ChatPlacement;

pub(super) type ByChat = BTreeMap<u64, ChatPlacement>;

const MAX_PLACEMENTS: usize = 100_000;

#[derive(Default)]
pub(super) struct Unsaved {
    new: ByChat,
    /// Those that etcd had, and has lost.
    pub old: ByChat,
}

impl Unsaved {
    pub(super) fn add(&mut self, chat: u64, placement: ChatPlacement) {
        if self.new.len() < MAX_PLACEMENTS {
            self.new.insert(chat, placement);
        }
    }

    pub(super) fn has_new(&self, chat: u64) -> bool {
        self.new.contains_key(&chat)
    }

    /// The latest new ones, or else old ones. Also says whether they are old.
    pub(super) fn next_batch(&self, most: usize) -> (ByChat, bool) {
        let is_old = self.new.is_empty();
        let mut all = Vec::from_iter(if is_old { &self.old } else { &self.new });
        if all.len() > most {
            all.select_nth_unstable_by_key(most, |it| Reverse(it.1.since));
        }
        (all.into_iter().take(most).map(|it| (*it.0, *it.1)).collect(), is_old)
    }

    /// A later placement of the chat stays.
    pub(super) fn note_saved(&mut self, chat: u64, saved: ChatPlacement) {
        for queue in [&mut self.new, &mut self.old] {
            if queue.get(&chat).is_some_and(|it| *it == saved || it.since < saved.since) {
                queue.remove(&chat);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_ones_go_first_and_stay_until_they_are_saved() {
        let at = |since| ChatPlacement { replica: 1, since };
        let mut unsaved =
            Unsaved { old: [(1, at(5)), (2, at(9)), (3, at(7))].into(), ..Unsaved::default() };
        unsaved.add(4, at(1));
        assert_eq!(unsaved.next_batch(2), ([(4, at(1))].into(), false));
        unsaved.add(4, at(2));
        unsaved.note_saved(4, at(1));
        assert!(unsaved.has_new(4));
        unsaved.note_saved(4, at(2));
        assert_eq!(unsaved.next_batch(2), ([(2, at(9)), (3, at(7))].into(), true));
    }
}
