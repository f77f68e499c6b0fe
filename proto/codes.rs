//! The codes of the gateway and the SDK. `docs/codes.md` gives each one's remedy.

macro_rules! codes {
    ($($(#[$meaning:meta])* $code:ident,)*) => {
        $($(#[$meaning])* pub const $code: &str = stringify!($code);)*

        /// Every code of this module.
        pub const ALL: &[&str] = &[$($code),*];
    };
}

codes! {
    /// This caller has no such tool. The call did not run.
    UNKNOWN_TOOL,
    /// This caller has no such prompt. Nothing ran.
    UNKNOWN_PROMPT,
    /// This caller has no such resource, or its provider does not know it.
    UNKNOWN_RESOURCE,
    /// The arguments do not fit the tool's schema. The call did not run.
    INVALID_ARGS,
    /// The gateway failed while it checked the arguments. The call did not run.
    CHECK_FAILED,
    /// The tool's digest is not the expected one. The call did not run.
    TOOL_CHANGED,
    /// No provider serves `web_search` or `web_fetch`. The call did not run.
    WEB_UNAVAILABLE,
    /// No language server can take the call. It did not run.
    LSP_UNAVAILABLE,
    /// The tool is listed, but no provider can take this call. It did not run.
    PROVIDER_UNAVAILABLE,
    /// The calling model does not declare an input that the tool needs. The call did not run.
    MODEL_INPUT_UNSUPPORTED,
    /// The call's time ran out.
    TOOL_TIMEOUT,
    /// The call may have run, and its answer is lost.
    OUTCOME_UNKNOWN,
    /// `toolgate stdio` reaches no gateway. The call did not run.
    GATEWAY_UNAVAILABLE,
    /// There was no room for the call. It did not run.
    OVERLOADED,
    /// The caller's key, or the tool, has used up its rate. The call did not run.
    RATE_LIMITED,
    /// A rule forbids the call. It did not run.
    POLICY_DENIED,
    /// The call needs an approval, which was refused. It did not run.
    APPROVAL_DENIED,
    /// The call needs an approval, and has none yet. It did not run.
    APPROVAL_PENDING,
    /// The call needs an approval, and the database fails. It did not run.
    APPROVAL_UNAVAILABLE,
    /// The call needs a secret or a login of its caller's. It did not run.
    AUTH_REQUIRED,
    /// The call needs a secret or a token, which cannot be read or renewed now. It did not run.
    AUTH_UNAVAILABLE,
    /// The audit log cannot be written. The call did not run.
    AUDIT_UNAVAILABLE,
    /// The call ran, and its result was over the limit.
    RESULT_TOO_LARGE,
    /// The call ran, and its result holds JSON that MCP cannot carry.
    INVALID_RESULT,
    /// The provider's handler panicked.
    PROVIDER_PANIC,
    /// The provider has a question of a kind that the caller cannot answer.
    MCP_INPUT_REQUIRED,
    /// The caller refused a question, or the question could not be put to it.
    QUESTION_FAILED,
    /// A question had no answer in time, so the call was cancelled.
    QUESTION_TIMEOUT,
    /// The caller withdrew the call.
    CANCELLED,
    /// A bundle holds a malformed name, schema or offer.
    INVALID_TOOL,
    /// A bundle holds a name that no tool may have.
    RESERVED_NAME,
    /// A bundle holds a tool of a family that is off.
    FAMILY_DISABLED,
    /// A bundle holds part of a family.
    FAMILY_INCOMPLETE,
    /// A bundle's definition differs from the one that holds the name.
    SCHEMA_CONFLICT,
    /// A bundle works on another folder than the one that its tools are served on.
    FOLDER_CONFLICT,
    /// The provider of another folder has just left, and may be restarting.
    FOLDER_RESERVED,
    /// A provider may not offer a name to the callers that it asked for.
    NOT_PERMITTED,
    /// A bundle is over a limit.
    LIMIT_EXCEEDED,
    /// The node has not joined its cluster, and the call did not run. Or a bundle is pending,
    /// because etcd cannot be reached.
    CLUSTER_UNAVAILABLE,
    /// A chat tool was called without a chat.
    CHAT_REQUIRED,
    /// The chat is missing, or somebody else's.
    CHAT_NOT_FOUND,
    /// The chat has no event with that seq.
    CHAT_EVENT_NOT_FOUND,
    /// Nothing was found, but the record or its index lacks the latest events.
    CHAT_RECORD_BEHIND,
    /// A team tool was called without a chat.
    TEAM_CHAT_REQUIRED,
    /// A team is at one of its caps.
    TEAM_LIMIT,
    /// The asker may not do that in its team.
    TEAM_NOT_PERMITTED,
    /// The team has had a member of that name.
    TEAM_NAME_TAKEN,
    /// The team has no member of that name.
    TEAM_NO_SUCH_MEMBER,
    /// The board has no task with that id.
    TEAM_NO_SUCH_TASK,
    /// The task has changed, or is somebody else's.
    TEAM_TASK_CONFLICT,
    /// The task waits for others.
    TEAM_TASK_BLOCKED,
    /// The task would wait for itself.
    TEAM_TASK_CYCLE,
}

/// The codes of a call that promise that it did not run.
pub const DID_NOT_RUN: &[&str] = &[
    UNKNOWN_TOOL,
    UNKNOWN_PROMPT,
    INVALID_ARGS,
    CHECK_FAILED,
    TOOL_CHANGED,
    WEB_UNAVAILABLE,
    LSP_UNAVAILABLE,
    PROVIDER_UNAVAILABLE,
    MODEL_INPUT_UNSUPPORTED,
    GATEWAY_UNAVAILABLE,
    OVERLOADED,
    RATE_LIMITED,
    CLUSTER_UNAVAILABLE,
    AUDIT_UNAVAILABLE,
    POLICY_DENIED,
    APPROVAL_DENIED,
    APPROVAL_PENDING,
    APPROVAL_UNAVAILABLE,
    AUTH_REQUIRED,
    AUTH_UNAVAILABLE,
];
