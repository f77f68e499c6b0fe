//! The reasons for which a call does not run, and how each is put to a model.

use std::time::Duration;

use crate::{
    common::text::quote,
    gateway::auth::Match,
    proto::{
        codes,
        pinned::Pinned,
        search::FIND_TOOLS,
        v1::{Method, ToolError, ToolResult},
    },
};

/// Each of these promises that no provider worked on the call.
#[derive(Debug, Clone)]
pub(in crate::gateway) enum Refusal {
    /// The caller has no such tool, prompt or resource.
    Unknown(Method),
    UnknownInSearchMode,
    /// It came through `call_read_only_tool`.
    NotReadOnly,
    ToolChanged,
    ModelLacksInput {
        model: String,
        declared: bool,
        input: String,
    },
    InvalidArguments(String),
    /// Checking the arguments panicked.
    CheckFailed,
    NoThread,
    NoProvider(Option<&'static Pinned>),
    /// An operator has pinned it, and nobody serves it.
    Unserved,
    /// The replica that this argument names is not there.
    InstanceGone(String),
    /// Every provider that could have served it said that it did nothing; this is the last's word.
    Declined(ToolError),
    ProviderFull,
    NodeFull,
    Stopping,
    NotJoined,
    /// Why this node cannot learn which replica has the chat's state.
    PlacementUnknown(String),
    AuditUnavailable,
    RateLimited(Duration),
    ToolRateLimited(Duration),
    /// A rule, or the approval that one asks for, has stopped it.
    Ruled(ToolError),
    /// A secret or a login that it needs is missing, or out of reach.
    NoSecret(ToolError),
    TimedOutWaiting(Duration),
}

impl Refusal {
    pub(super) fn denied_by(denial: &Match) -> Self {
        let (name, explanation) = (quote(&denial.rule.settings.name), denial.explanation());
        let message = format!("The rule {name} forbids this call, so it did not run.{explanation}");
        Self::Ruled(ToolError::new(codes::POLICY_DENIED, message))
    }

    pub fn into_result(self, tool: &str) -> ToolResult {
        let (name, tool) = (tool, quote(tool));
        let retry = |code, message: String| ToolError::new(code, message).with_retryable(true);
        let error = match self {
            Self::Unknown(Method::GetPrompt | Method::CompletePrompt) => {
                ToolError::unknown_prompt(name)
            }
            Self::Unknown(Method::ReadResource | Method::CompleteTemplate | Method::Subscribe) => {
                ToolError::unknown_resource(name)
            }
            Self::Unknown(Method::Unspecified) => ToolError::new(
                codes::UNKNOWN_TOOL,
                format!("There is no tool {tool}. List the tools again to see what is available."),
            ),
            Self::UnknownInSearchMode if name == FIND_TOOLS => ToolError::new(
                codes::UNKNOWN_TOOL,
                "Call find_tools itself, and not through call_tool.",
            ),
            Self::UnknownInSearchMode => ToolError::new(
                codes::UNKNOWN_TOOL,
                format!(
                    "There is no tool {tool} here. Search with find_tools, and give a name that it finds to call_tool."
                ),
            ),
            Self::NotReadOnly => ToolError::invalid_args(format!(
                "{tool} is not marked read-only, so it did not run. Use call_tool for it."
            )),
            Self::ToolChanged => ToolError::new(
                codes::TOOL_CHANGED,
                format!("{tool} has changed since it was listed. List the tools again."),
            ),
            Self::ModelLacksInput { model, declared, input } => ToolError::new(
                codes::MODEL_INPUT_UNSUPPORTED,
                lacks(&tool, &model, declared, &input),
            ),
            Self::InvalidArguments(problem) => {
                ToolError::invalid_args(format!("The arguments for {tool} are invalid: {problem}."))
            }
            Self::CheckFailed => ToolError::new(
                codes::CHECK_FAILED,
                format!(
                    "The gateway failed while it checked the arguments for {tool}, which may be \
                     fine. The call did not run. The gateway's log says more."
                ),
            ),
            Self::NoThread => retry(
                codes::OVERLOADED,
                "The gateway cannot start a thread to check the arguments. The call did not run; \
                 try again."
                    .into(),
            ),
            Self::NoProvider(Some(pinned)) => retry(
                pinned.unavailable_code,
                format!(
                    "No provider can take this {tool} call now. Try later, or do without it. \
                     An operator starts one with {}.",
                    pinned.command()
                ),
            ),
            Self::NoProvider(None) => retry(
                codes::PROVIDER_UNAVAILABLE,
                format!("No connected provider of {tool} serves a call with these arguments."),
            ),
            Self::Unserved => retry(
                codes::PROVIDER_UNAVAILABLE,
                format!("No provider of {tool} is connected now. Try later, or do without it."),
            ),
            Self::InstanceGone(argument) => ToolError::new(
                codes::PROVIDER_UNAVAILABLE,
                format!(
                    "The provider that this {argument} belongs to is not connected. Unless it is \
                     mistyped, what it names was lost with that provider: open a new one."
                ),
            ),
            Self::Declined(error) | Self::Ruled(error) | Self::NoSecret(error) => error,
            Self::ProviderFull => retry(
                codes::OVERLOADED,
                format!("Too many calls are waiting for {tool}. This one did not run; try again."),
            ),
            Self::NodeFull => retry(
                codes::OVERLOADED,
                "The gateway holds too much data in flight. The call did not run; try again."
                    .into(),
            ),
            Self::Stopping => retry(
                codes::OVERLOADED,
                "The gateway is stopping. The call did not run; try again.".into(),
            ),
            Self::NotJoined => retry(
                codes::CLUSTER_UNAVAILABLE,
                "This node has not joined its cluster yet. The call did not run; try again.".into(),
            ),
            Self::PlacementUnknown(why) => retry(
                codes::CLUSTER_UNAVAILABLE,
                format!(
                    "This node cannot tell where {tool} keeps your state, since {why}. The call \
                     did not run; try again."
                ),
            ),
            Self::AuditUnavailable => retry(
                codes::AUDIT_UNAVAILABLE,
                "The gateway cannot write its audit log, so the call did not run. Try later."
                    .into(),
            ),
            Self::RateLimited(wait) => over_rate("This credential", wait),
            Self::ToolRateLimited(wait) => over_rate(&tool, wait),
            Self::TimedOutWaiting(allowed) => retry(
                codes::TOOL_TIMEOUT,
                format!("The call's {allowed:?} ran out before {tool} took it. It did not run."),
            ),
        };
        error.into()
    }
}

fn over_rate(who: &str, wait: Duration) -> ToolError {
    let wait_ms = wait.as_millis() as u64 + 1;
    let message =
        format!("{who} is over its rate of calls. Retry in {} s.", wait_ms as f64 / 1000.0);
    let error = ToolError::new(codes::RATE_LIMITED, message).with_retryable(true);
    ToolError { retry_after_ms: Some(wait_ms), ..error }
}

fn lacks(tool: &str, model: &str, declared: bool, input: &str) -> String {
    let (name, kind) = (quote(model), quote(input));
    let setting = format!("add {kind} to input under [models.{name}] in the gateway's settings");
    let (finding, remedy) = match (model.is_empty(), declared) {
        (true, _) => (
            "this call names no model".to_owned(),
            "Name the model in the toolgate-model header, or set default_model in the gateway's \
             settings, and declare its input there under [models]."
                .to_owned(),
        ),
        (false, true) => (
            format!("the model {name} does not declare it"),
            format!("If this one does, {setting}."),
        ),
        (false, false) => {
            (format!("the model {name} is unknown here"), format!("If this one does, {setting}."))
        }
    };
    let wanted = if input == "image" { "images".to_owned() } else { format!("{kind} input") };
    format!("{tool} needs {kind} input, and {finding}. Use a model that accepts {wanted}. {remedy}")
}
