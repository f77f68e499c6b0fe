//! One bundle's registration on one stream: what was offered, and what to send next. It does no I/O.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use tracing::{error, info, warn};

use super::{Tool, extras::OfferedExtras};
use crate::{
    client::GatewayUrl,
    proto::{
        codes,
        extras::ALL_PARTS,
        families,
        v1::{self, BundleState, BundleStatus, Register},
    },
};

pub(super) type Tools = Arc<[Tool]>;

/// A bundle, as its provider wants it.
#[derive(Debug, Clone)]
pub(super) struct Bundle {
    pub name: String,
    pub tools: Tools,
    pub extras: Option<OfferedExtras>,
    /// A rejection costs only the tools that it names.
    pub is_divisible: bool,
    /// A tool that differs from its pin is left out, and the rest is offered.
    pub drops_drifted_tools: bool,
}

/// What one registration holds.
#[derive(Clone, Default)]
struct Contents {
    tools: Tools,
    extras: Option<OfferedExtras>,
}

impl Contents {
    fn is_empty(&self) -> bool {
        self.tools.is_empty() && self.extras.is_none()
    }
}

pub(super) struct BundleRegistration {
    pub bundle: Bundle,
    /// The registrations that wait for their status, oldest first.
    unanswered: VecDeque<Contents>,
    /// The last one that was not rejected. Calls are for it.
    accepted: Contents,
    /// Each accepted tool's index, by its name.
    index_by_name: HashMap<String, usize>,
    pub is_active: bool,
    is_rejected: bool,
    is_partial: bool,
    is_rejection_temporary: bool,
}

impl BundleRegistration {
    pub(super) fn new(bundle: Bundle) -> Self {
        let (unanswered, accepted, index_by_name) = Default::default();
        Self {
            bundle,
            unanswered,
            accepted,
            index_by_name,
            is_active: false,
            is_rejected: false,
            is_partial: false,
            is_rejection_temporary: false,
        }
    }

    pub(super) fn offer_all(&mut self) -> Register {
        (self.is_rejected, self.is_partial, self.is_rejection_temporary) = (false, false, false);
        self.offer(Contents {
            tools: self.bundle.tools.clone(),
            extras: self.bundle.extras.clone(),
        })
    }

    pub(super) fn tool(&self, name: &str) -> Option<&Tool> {
        self.accepted.tools.get(*self.index_by_name.get(name)?)
    }

    pub(super) fn extras_of(&self, server: &str) -> Option<&OfferedExtras> {
        self.accepted.extras.as_ref().filter(|it| it.wire.server == server)
    }

    pub(super) fn is_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub(super) fn is_worth_retrying(&self) -> bool {
        self.is_rejected || self.is_rejection_temporary
    }

    pub(super) fn lacks_tools(&self) -> bool {
        self.is_rejected || self.is_partial
    }

    /// May return a smaller registration to send.
    pub(super) fn on_status(
        &mut self,
        status: &BundleStatus,
        url: &GatewayUrl,
    ) -> Option<Register> {
        let bundle = &self.bundle.name;
        let reason = status.reason.as_ref().map(ToString::to_string).unwrap_or_default();
        // A status that answers no registration is about the accepted one.
        let subject = self.unanswered.pop_front().unwrap_or_else(|| self.accepted.clone());
        match status.state() {
            BundleState::Rejected if !self.is_answered() => return None,
            BundleState::Rejected => return self.rejected(&subject, status, url),
            BundleState::Active if self.is_rejected => {}
            BundleState::Active => info!("bundle {bundle} is active at {url}"),
            BundleState::Standby => warn!("bundle {bundle} is on standby at {url}. {reason}"),
            _ => warn!("bundle {bundle} is undecided at {url}. {reason}"),
        }
        self.index_by_name =
            subject.tools.iter().map(|it| it.definition.name.clone()).zip(0..).collect();
        self.is_active = status.state() == BundleState::Active && !self.is_rejected;
        self.accepted = subject;
        None
    }

    fn rejected(
        &mut self,
        contents: &Contents,
        status: &BundleStatus,
        url: &GatewayUrl,
    ) -> Option<Register> {
        let (bundle, reason) = (&self.bundle.name, status.reason.clone().unwrap_or_default());
        if reason.code == codes::FOLDER_RESERVED {
            warn!("bundle {bundle} waits at {url}. {reason}");
            self.is_rejected = true;
            return None;
        }
        let mut named = HashSet::<_>::from_iter(status.tools.iter().map(String::as_str));
        if reason.code == codes::FAMILY_INCOMPLETE {
            // That status names what is missing, and what must go is the rest of the family.
            let family =
                families::ALL.into_iter().find(|it| it.iter().any(|it| named.contains(it)));
            named.extend(family.unwrap_or_default());
        }
        // The provider in the way may leave.
        self.is_rejection_temporary |= reason.code == codes::NOT_PERMITTED;
        let (left_out, rest): (Vec<_>, Vec<_>) =
            contents.tools.iter().cloned().partition(|it| named.contains(&*it.definition.name));
        let have_changed = reason.code == codes::SCHEMA_CONFLICT;
        if (self.bundle.is_divisible || self.bundle.drops_drifted_tools && have_changed)
            && !left_out.is_empty()
        {
            let names = Vec::from_iter(left_out.iter().map(|it| it.definition.name.as_str()));
            warn!("bundle {bundle} goes on without {}. {reason}", names.join(", "));
            self.is_partial = true;
            let extras = contents
                .extras
                .as_ref()
                .filter(|_| !named.contains(ALL_PARTS))
                .map(|it| it.beside_fewer_tools(&names, have_changed));
            return Some(self.offer(Contents { tools: rest.into(), extras }));
        }
        // Whatever the bundle, a prompt or a resource must not cost it its tools.
        if let Some(extras) = contents
            .extras
            .as_ref()
            .filter(|_| left_out.is_empty() && named.iter().any(|it| it.contains(':')))
        {
            warn!("bundle {bundle} goes on without some of its prompts or resources. {reason}");
            self.is_partial = true;
            return Some(
                self.offer(Contents { tools: rest.into(), extras: extras.without(&named) }),
            );
        }
        error!("bundle {bundle} is REJECTED at {url}, so its tools are absent. {reason}");
        self.is_rejected = true;
        // The gateway would keep the earlier version, which is no longer true.
        (!self.accepted.is_empty() && !contents.is_empty()).then(|| self.offer(Contents::default()))
    }

    fn offer(&mut self, contents: Contents) -> Register {
        let offers = contents.tools.iter().map(Tool::offer).collect();
        let extras = contents.extras.as_ref().map(|it| v1::Extras::clone(&it.wire));
        self.unanswered.push_back(contents);
        Register { bundle: self.bundle.name.clone(), offers, extras }
    }
}
