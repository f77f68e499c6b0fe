//! A profile as a policy holds it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Credential, credential::Grant, restriction::Restriction};
use crate::gateway::config::Profile;

pub(in crate::gateway) struct ServedProfile {
    pub(super) settings: Profile,
    /// Cancelled when a reload removes or changes it.
    pub(super) ended: CancellationToken,
}

impl ServedProfile {
    /// What the credential fixes stays fixed, and the profile's lists are one more layer.
    pub fn narrow(&self, credential: Arc<Credential>) -> Arc<Credential> {
        let Profile { allow, deny, mode, model } = self.settings.clone();
        let own = credential.grant.clone();
        let mut grant = Grant { mode: own.mode.or(mode), model: own.model.or(model), ..own };
        let restriction = Restriction { source: "the profile's", allow, deny };
        grant.restrictions.extend((!restriction.is_none()).then_some(restriction));
        Arc::new(credential.narrowed(grant, self.ended.clone()))
    }
}
