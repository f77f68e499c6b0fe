//! Sends a call with its caller's secrets, and keeps them out of what comes back.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytestring::ByteString;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::{Call, CallService, Refusal, retry::AttemptError};
use crate::{
    common::mask::Mask,
    gateway::{
        auth::Credential,
        budget::RequestBudget,
        catalog::Route,
        upstream::{AttemptOutcome, CallEvents, CallTimer, QueuedCall},
    },
    proto::v1::{
        CallSecrets, Invoke, Placement, SecretNeeds, TokenRefusal, ToolResult, content::Kind,
    },
};

/// Of one attempt. The first may be of a token that has just expired, or just been replaced.
const MAX_REFUSALS: usize = 4;
/// For the new offer of a provider that has just learned that its server wants a login.
const REOFFER_TIMEOUT: Duration = Duration::from_secs(3);

/// Has subjects' secrets and logins.
pub(in crate::gateway) trait SecretSource: Send + Sync {
    /// None: it has waited for a login, and the tool and the rules may have changed meanwhile.
    fn supply<'a>(
        &'a self,
        call: &'a Call,
        needs: &'a SecretNeeds,
        refused: Option<&'a RefusedToken>,
    ) -> BoxFuture<'a, Result<Option<Supplied>, Refusal>>;

    /// Keeps what the tokens that descend from this credential will need of it.
    fn prepare_delegation<'a>(&'a self, credential: &'a Credential) -> BoxFuture<'a, ()>;
}

pub(in crate::gateway) struct Supplied {
    pub secrets: CallSecrets,
    /// It is not sent, but is hidden in what comes back.
    pub earlier_token: String,
}

pub(in crate::gateway) struct RefusedToken {
    /// Empty: none was sent.
    pub token: String,
    pub refusal: TokenRefusal,
    /// It was sent in place of another that was refused.
    pub is_repeat: bool,
}

/// A call as one route is sent it. The call itself holds no secret, so no other route can get one.
pub(super) struct Personalized {
    pub call: Arc<Call>,
    pub secrets: Option<CallSecrets>,
    pub placement: Option<Placement>,
}

impl CallService {
    pub(super) async fn secrets_for(
        &self,
        call: &Call,
        route: &Route,
        refused: Option<&RefusedToken>,
    ) -> Result<Option<Supplied>, AttemptError> {
        let Some(needs) = &route.terms.secrets else { return Ok(None) };
        self.secrets.supply(call, needs, refused).await?.map(Some).ok_or(AttemptError::Stale)
    }

    /// If the server refuses a token, the call has not run, and is sent again with a new one.
    pub(super) async fn send_with_secrets(
        &self,
        call: &Arc<Call>,
        route: &Route,
        placement: Option<Placement>,
    ) -> Result<AttemptOutcome, AttemptError> {
        let (mut refused, mut refusals, mut mask) = (None, 0, Mask::default());
        loop {
            let supplied = self.secrets_for(call, route, refused.as_ref()).await?;
            let (secrets, earlier) = supplied.map(|it| (it.secrets, it.earlier_token)).unzip();
            let texts = || secrets.iter().flat_map(CallSecrets::texts).chain(earlier.clone());
            call.events().inspect(|it| it.hide(texts()));
            mask = mask.with(texts());
            let sent = Arc::new(Personalized { call: call.clone(), secrets, placement });
            let mut outcome = self.send(call, sent.clone(), route).await;
            if let AttemptOutcome::Finished(result) | AttemptOutcome::Declined(result, _) =
                &mut outcome
            {
                hide(&mask, result);
            }
            let AttemptOutcome::Declined(_, decline) = &outcome else { return Ok(outcome) };
            refusals += 1;
            let refusal = decline.token_refusal.clone();
            let Some(refusal) = refusal.filter(|_| has_login(route) && refusals < MAX_REFUSALS)
            else {
                return Ok(outcome);
            };
            let token = sent.secrets.as_ref().map(|it| it.access_token.clone()).unwrap_or_default();
            refused = Some(RefusedToken { token, refusal, is_repeat: refusals > 1 });
        }
    }

    /// Whether the route has been replaced by an offer that may need a login. It waits once a call.
    pub(super) async fn awaits_reoffer(&self, call: &Call, route: &Route) -> bool {
        // Its tools and its prompts change one after the other, so the next offer may not be the one.
        let reoffered = async {
            let mut outdated = Some(route.bundle);
            while let Some(bundle) = outdated {
                self.registry.until_gone(|it| call.look_up(it), bundle).await;
                outdated = call.look_up(&self.registry.snapshot()).and_then(|found| {
                    let mut own =
                        found.routes().filter(|it| it.source.stream == route.source.stream);
                    own.find(|it| !has_login(it)).map(|it| it.bundle)
                });
            }
        };
        !has_login(route)
            && !call.has_awaited_reoffer.swap(true, Relaxed)
            && timeout(REOFFER_TIMEOUT, reoffered).await.is_ok()
    }
}

fn has_login(route: &Route) -> bool {
    route.terms.secrets.as_ref().is_some_and(|it| it.login.is_some())
}

fn hide(mask: &Mask, result: &mut ToolResult) {
    for block in &mut result.content {
        match &mut block.kind {
            Some(Kind::Text(text)) => _ = mask.in_text(text),
            Some(Kind::McpJson(json)) => mask.in_json(json),
            Some(Kind::Media(_)) | None => {}
        }
    }
    mask.in_json(&mut result.structured_json);
    mask.in_json(&mut result.meta_json);
    if let Some(error) = &mut result.error {
        mask.in_text(&mut error.code);
        mask.in_text(&mut error.message);
        mask.in_json(&mut error.mcp_error_json);
    }
}

impl QueuedCall for Personalized {
    fn arguments(&self) -> &ByteString {
        self.call.arguments()
    }

    fn events(&self) -> Option<&Arc<CallEvents>> {
        self.call.events()
    }

    fn subject(&self) -> &str {
        self.call.subject()
    }

    fn request_budget(&self) -> &RequestBudget {
        self.call.request_budget()
    }

    fn timer(&self) -> &CallTimer {
        self.call.timer()
    }

    fn to_invoke(&self, call_id: u64, left: Duration) -> Invoke {
        let (secrets, placement) = (self.secrets.clone(), self.placement);
        Invoke { secrets, placement, ..self.call.to_invoke(call_id, left) }
    }
}
