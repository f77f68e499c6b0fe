//! Which subjects a server runs for, and which chats are yet to be told that their state is gone.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{SetOnce, watch},
    time::Instant,
};

use super::{
    call::Backend,
    client::{Bearer, Refused},
};
use crate::proto::v1::CallSecrets;

/// Of one subject, and of subjects, that are yet to be told of a loss.
const MAX_CHATS: usize = 1024;
const MAX_LOSSES: usize = 10_000;

#[derive(Default)]
pub(super) struct Subjects {
    pub running: HashMap<String, Arc<Instance>>,
    losses: HashMap<String, Loss>,
}

/// One subject's process or session.
#[derive(Default)]
pub(super) struct Instance {
    /// The subject's secrets, as it was started with them.
    pub secrets: HashMap<String, String>,
    /// Empty until it is first sent a login.
    pub login_id: Mutex<String>,
    pub bearer: Arc<Bearer>,
    pub backend: SetOnce<Result<Arc<Backend>, StartError>>,
    pub leases: watch::Sender<usize>,
    /// Those that have called a tool, and so may count on its state. The latest is first.
    pub chats: Mutex<VecDeque<String>>,
    pub last_used: Mutex<Option<Instant>>,
    /// Why it takes no more calls.
    pub removed: SetOnce<String>,
}

#[derive(Clone)]
pub(super) enum StartError {
    /// It lists other tools than are offered.
    Outdated,
    /// With the server's refusal of its credential, if that is why.
    Failed(String, Option<Refused>),
}

struct Loss {
    why: String,
    untold: VecDeque<String>,
    /// Until their next call, since the notice may not have reached them.
    told: VecDeque<String>,
}

/// Keeps an instance from being ended as idle.
pub(super) struct Lease(pub Arc<Instance>);

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Some(Instant::now());
        self.0.leases.send_modify(|it| *it -= 1);
    }
}

impl Instance {
    pub(super) fn note_chat(&self, chat: &str) {
        let mut chats = self.chats.lock();
        let known = take(&mut chats, chat);
        chats.push_front(known.unwrap_or_else(|| chat.into()));
        chats.truncate(MAX_CHATS);
    }

    /// Returns false if these are not the credentials with which its state was made.
    pub(super) fn adopt(&self, sent: &CallSecrets) -> bool {
        let mut login_id = self.login_id.lock();
        if login_id.is_empty() {
            login_id.clone_from(&sent.login_id);
        }
        self.secrets == sent.values && *login_id == sent.login_id
    }
}

fn take(chats: &mut VecDeque<String>, chat: &str) -> Option<String> {
    chats.remove(chats.iter().position(|it| it == chat)?)
}

impl Subjects {
    pub(super) fn knows(&self, subject: &str) -> bool {
        self.running.contains_key(subject) || self.losses.contains_key(subject)
    }

    pub(super) fn remove(&mut self, subject: &str, instance: &Arc<Instance>, why: &str) {
        if !self.running.get(subject).is_some_and(|it| Arc::ptr_eq(it, instance)) {
            return;
        }
        self.running.remove(subject);
        let _ = instance.removed.set(why.into());
        let mut untold = std::mem::take(&mut *instance.chats.lock());
        if untold.is_empty() {
            return;
        }
        let (earlier, told) =
            self.losses.remove(subject).map(|it| (it.untold, it.told)).unwrap_or_default();
        let earlier = Vec::from_iter(earlier.into_iter().filter(|it| !untold.contains(it)));
        untold.extend(earlier);
        untold.truncate(MAX_CHATS);
        if self.losses.len() >= MAX_LOSSES {
            self.losses.retain(|_, it| !it.untold.is_empty());
        }
        if self.losses.len() >= MAX_LOSSES {
            self.losses.extract_if(|_, _| true).next();
        }
        self.losses.insert(subject.into(), Loss { why: why.into(), untold, told });
    }

    /// Ends the one that has been unused for the longest, if that is at least `time`.
    pub(super) fn make_room(&mut self, time: Duration) -> bool {
        let unused = self.running.iter().filter(|it| *it.1.leases.borrow() == 0);
        let oldest = unused
            .filter_map(|it| Some((it.1.last_used.lock().filter(|it| it.elapsed() >= time)?, it)))
            .min_by_key(|it| it.0);
        let Some((_, (subject, instance))) = oldest else { return false };
        let (subject, instance) = (subject.clone(), instance.clone());
        self.remove(&subject, &instance, "it was unused, and another subject needed its place");
        true
    }

    /// Gives the reason of a loss to one call of each chat that it concerns, in each of its tries.
    pub(super) fn tell(&mut self, subject: &str, chat: &str, is_repeat: bool) -> Option<String> {
        let loss = self.losses.get_mut(subject)?;
        let again = take(&mut loss.told, chat).filter(|_| is_repeat);
        if let Some(chat) = take(&mut loss.untold, chat).or(again) {
            loss.told.push_front(chat);
            loss.told.truncate(MAX_CHATS);
            return Some(loss.why.clone());
        }
        if loss.untold.is_empty() && loss.told.is_empty() {
            self.losses.remove(subject);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_very_many_chats_the_latest_are_told() {
        let (mut subjects, instance) = (Subjects::default(), Arc::new(Instance::default()));
        subjects.running.insert("ada".into(), instance.clone());
        for chat in (0..MAX_CHATS).chain([0, MAX_CHATS]) {
            instance.note_chat(&chat.to_string());
        }
        subjects.remove("ada", &instance, "gone");
        let told =
            [0, 1, MAX_CHATS, 0].map(|it| subjects.tell("ada", &it.to_string(), false).is_some());
        assert_eq!(told, [true, false, true, false]);
    }

    #[test]
    fn a_notice_that_may_have_been_lost_is_given_again_until_a_new_call_comes() {
        let (mut subjects, instance) = (Subjects::default(), Arc::new(Instance::default()));
        subjects.running.insert("ada".into(), instance.clone());
        instance.note_chat("a");
        subjects.remove("ada", &instance, "gone");
        let told =
            [false, true, true, false, true].map(|it| subjects.tell("ada", "a", it).is_some());
        assert_eq!(told, [true, true, true, false, false]);
        assert!(!subjects.knows("ada"));
    }
}
