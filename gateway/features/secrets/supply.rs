//! Gives a call its caller's secrets, or tells the caller how to supply what is missing.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{json, value::to_raw_value};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tracing::warn;

use super::{
    Secrets,
    error::SecretError,
    record::{Login, Value},
    store::RowKey,
    tokens::TokenRequest,
};
use crate::{
    common::text::quote,
    gateway::{
        auth::Credential,
        call::{Call, HoldTimer, Refusal, RefusedToken, SecretSource, Supplied},
        shutdown::Phase,
        upstream::QueuedCall,
    },
    proto::{
        codes,
        questions::{ELICIT, InputRequest},
        v1::{CallSecrets, LoginNeed, SecretNeeds, SecretState, ToolError},
    },
};

/// From when the user agrees to open the link. It is less than clients' usual 60 s.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Of one call: for a secret, a login, and more scope.
const MAX_REQUESTS: u8 = 3;
const KEY: &str = "login";

/// One of a call's needs.
#[derive(Clone, Copy)]
pub(super) enum Need<'a> {
    Value(&'a str),
    Login(&'a LoginNeed),
}

impl Need<'_> {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Value(name) => name,
            Self::Login(need) => &need.name,
        }
    }

    pub(super) fn command(self) -> String {
        let command = if matches!(self, Self::Value(_)) { "secret set" } else { "login" };
        format!("`toolgate {command} {}`", self.name())
    }

    fn problem(self, state: SecretState) -> String {
        let name = quote(self.name());
        match (self, state) {
            (Self::Value(_), SecretState::Unreadable) => {
                format!("Your secret {name} can no longer be decrypted")
            }
            (Self::Value(_), _) => {
                format!("This call needs your own secret {name}, which is not set")
            }
            (_, SecretState::Expired) => format!("Your login at {name} has expired"),
            (_, SecretState::LacksScope) => {
                format!("This call needs more scope than your login at {name} has")
            }
            _ => format!("This call needs your own login at {name}"),
        }
    }
}

impl SecretSource for Arc<Secrets> {
    fn supply<'a>(
        &'a self,
        call: &'a Call,
        needs: &'a SecretNeeds,
        refused: Option<&'a RefusedToken>,
    ) -> BoxFuture<'a, Result<Option<Supplied>, Refusal>> {
        let supplying = async move {
            let (need, error) = match self.gather(call, needs, refused).await {
                Ok(secrets) => return Ok(Some(secrets)),
                Err(lack) => lack,
            };
            let error = match error {
                SecretError::Lacking(state) => {
                    let scope = refused.map_or("", |it| &it.refusal.scope);
                    match self.ask_for(call, need, state, scope).await {
                        Ok(None) => return Ok(None),
                        Ok(Some(error)) => error,
                        Err(error) => failure(need, error),
                    }
                }
                other => failure(need, other),
            };
            Err(Refusal::NoSecret(error))
        };
        let closing = self.shutdown[Phase::Closing].run_until_cancelled(supplying);
        closing.map(|it| it.unwrap_or(Err(Refusal::Stopping))).boxed()
    }

    fn prepare_delegation<'a>(&'a self, credential: &'a Credential) -> BoxFuture<'a, ()> {
        let keeping = self.keep_person_token(credential);
        keeping
            .map(|kept| {
                kept.unwrap_or_else(|why| {
                    warn!("a sub-agent will have no token to exchange: {why}")
                })
            })
            .boxed()
    }
}

fn failure(need: Need<'_>, error: SecretError) -> ToolError {
    let (code, why) = match error {
        SecretError::Refused(why) => (codes::AUTH_REQUIRED, why),
        other => (codes::AUTH_UNAVAILABLE, tonic::Status::from(other).message().into()),
    };
    let message =
        format!("The call has no credential for {}: {why}. It did not run.", quote(need.name()));
    ToolError::new(code, message).with_retryable(code == codes::AUTH_UNAVAILABLE)
}

impl Secrets {
    async fn gather<'a>(
        self: &Arc<Self>,
        call: &Call,
        needs: &'a SecretNeeds,
        refused: Option<&RefusedToken>,
    ) -> Result<Supplied, (Need<'a>, SecretError)> {
        let (mut secrets, caller) = (CallSecrets::default(), &*call.caller.credential);
        let mut earlier_token = String::new();
        for name in &needs.names {
            let stored =
                self.store.require::<Value>(&RowKey::new(Some(caller.subject()), name, "")).await;
            secrets
                .values
                .insert(name.clone(), stored.map_err(|it| (Need::Value(name), it))?.value);
        }
        if let Some(need) = &needs.login {
            let tool = if call.is_of_tool() { &call.tool } else { call.method.mcp_name() };
            match self
                .access_token(&TokenRequest { need, caller: Some(caller), tool, refused })
                .await
            {
                Ok(login) => {
                    (secrets.access_token, secrets.login_id, earlier_token) =
                        (login.access_token, login.id, login.earlier_token)
                }
                Err(SecretError::Lacking(SecretState::Missing))
                    if need.is_optional && refused.is_none() => {}
                Err(error) => return Err((Need::Login(need), error)),
            }
        }
        Ok(Supplied { secrets, earlier_token })
    }

    /// None: the user has supplied it meanwhile.
    async fn ask_for(
        &self,
        call: &Call,
        need: Need<'_>,
        state: SecretState,
        scope: &str,
    ) -> Result<Option<ToolError>, SecretError> {
        let (subject, problem) = (call.caller.subject(), need.problem(state));
        let link = async || match need {
            Need::Value(name) => Ok(format!("{}/connections#{name}", self.public_url())),
            Need::Login(need) => self.link(Some(subject), need, scope).await,
        };
        // Behind a script or a teammate is a program.
        let credential = &call.caller.credential;
        if call.events().is_some_and(|it| it.interests.capabilities.url)
            && !credential.is_call_token()
            && !credential.is_teammate()
            && call.login_requests.fetch_add(1, Relaxed) < MAX_REQUESTS
            && let Ok(_place) = self.waiting_calls.try_acquire()
            && self.elicit(call, need, &problem, &link().await?).await?
        {
            return Ok(None);
        }
        let message = format!(
            "{problem}. The call did not run. Ask the user to open {} or to run {}, and then make the call again.",
            link().await?,
            need.command()
        );
        Ok(Some(ToolError::new(codes::AUTH_REQUIRED, message).with_retryable(true)))
    }

    /// Returns whether it has been supplied.
    async fn elicit(
        &self,
        call: &Call,
        need: Need<'_>,
        problem: &str,
        url: &str,
    ) -> Result<bool, SecretError> {
        let (Some(events), _timer) = (call.events(), HoldTimer::start(call)) else {
            return Ok(false);
        };
        let before = self.last_supplied(call.caller.subject(), need).await?;
        let params = json!({"mode": "url", "url": url, "message": format!("{problem}.")});
        let question = InputRequest { method: ELICIT.into(), params: to_raw_value(&params).ok() };
        let (reply, replied) = oneshot::channel();
        // Set before it is asked, so that it ends before the limit on any question does.
        let answer = timeout(self.question_timeout, replied);
        events.ask(0, [(KEY.into(), question)].into(), Box::new(move |it| _ = reply.send(it)));
        let giving_up = async {
            let responses =
                answer.await.ok().and_then(Result::ok).and_then(Result::ok).unwrap_or_default();
            let result = responses
                .get(KEY)
                .and_then(|it| serde_json::from_str::<serde_json::Value>(it.get()).ok());
            if result.is_some_and(|it| it["action"] == "accept") {
                sleep(LOGIN_TIMEOUT).await;
            }
        };
        let polling = async {
            while self
                .last_supplied(call.caller.subject(), need)
                .await?
                .is_none_or(|it| Some(it) == before)
            {
                sleep(POLL_INTERVAL).await;
            }
            Ok(true)
        };
        let outcome = tokio::select! {
            outcome = polling => outcome,
            () = giving_up => Ok(false),
            () = self.shutdown[Phase::NotReady].cancelled() => Ok(false),
        };
        events.withdraw(None);
        outcome
    }

    async fn last_supplied(
        &self,
        subject: &str,
        need: Need<'_>,
    ) -> Result<Option<i64>, SecretError> {
        Ok(match need {
            Need::Value(name) => self
                .store
                .get::<Value>(&RowKey::new(Some(subject), name, ""))
                .await?
                .ok()
                .map(|it| it.updated),
            Need::Login(need) => self
                .store
                .get::<Login>(&self.login_key(Some(subject), need))
                .await?
                .ok()
                .map(|it| it.updated),
        })
    }
}
