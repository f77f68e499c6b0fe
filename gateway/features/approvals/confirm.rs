//! Asks a caller's own user whether a call may run, by elicitation. Nothing is stored.

use serde_json::{Value, json, value::to_raw_value};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{Approvals, request::visible};
use crate::{
    gateway::{
        auth::Match,
        call::{Call, Refusal},
        shutdown::Phase,
        upstream::QueuedCall,
    },
    proto::{
        codes,
        questions::{ELICIT, InputRequest},
        v1::ToolError,
    },
};

const KEY: &str = "approval";

pub(super) async fn ask_user<'a>(
    approvals: &Approvals,
    call: &Call,
    arguments: &str,
    asking: impl Iterator<Item = &'a Match>,
) -> Result<(), Refusal> {
    let reasons = visible(&String::from_iter(asking.map(Match::explanation)));
    let refusal = |code, what: &str| {
        let message =
            format!("This call needs your user's approval, {what}. It did not run.{reasons}");
        Refusal::Ruled(
            ToolError::new(code, message).with_retryable(code == codes::APPROVAL_PENDING),
        )
    };
    // Behind a script or a teammate is a program, which would be approving itself.
    let credential = &call.caller.credential;
    let has_user = !credential.is_call_token() && !credential.is_teammate();
    let Some(events) = call.events().filter(|it| has_user && it.interests.capabilities.form) else {
        return Err(refusal(
            codes::APPROVAL_DENIED,
            "and this caller cannot ask for that; make it from a client that has elicitation",
        ));
    };
    let params = json!({
        "message": format!("Allow this call of {}?{reasons}\n\n{arguments}", call.tool),
        "requestedSchema": {"type": "object", "properties": {}},
    });
    let question = InputRequest { method: ELICIT.into(), params: to_raw_value(&params).ok() };
    // Set before it is asked, so that it ends before the limit on any question does.
    let (until, (reply, replied)) =
        (Instant::now() + approvals.limits.question_timeout, oneshot::channel());
    events.ask(0, [(KEY.into(), question)].into(), Box::new(move |it| _ = reply.send(it)));
    let answer =
        approvals.shutdown[Phase::NotReady].run_until_cancelled(timeout_at(until, replied)).await;
    events.withdraw(None);
    let Some(Ok(Ok(Ok(responses)))) = answer else {
        return Err(refusal(codes::APPROVAL_PENDING, "and no answer came"));
    };
    let result = responses.get(KEY).and_then(|it| serde_json::from_str::<Value>(it.get()).ok());
    call.timer.stats().ruling().decided_by = Some(call.caller.subject().into());
    match result.is_some_and(|it| it["action"] == "accept") {
        true => Ok(()),
        false => Err(refusal(codes::APPROVAL_DENIED, "and they refused")),
    }
}
