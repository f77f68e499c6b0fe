//! Search mode: `call_tool` becomes the call that it names, and the gateway answers `find_tools`.

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Call, CallService, Refusal};
use crate::{
    gateway::{auth::Caller, catalog::search_tools, shutdown::Phase},
    proto::{
        search::{CALL_READ_ONLY_TOOL, CALL_TOOL, FIND_TOOLS, FoundTool},
        v1::{FindToolsRequest, FindToolsResponse, ToolResult},
    },
};
use prost::Message;

/// Ranks the tools that a caller can call now.
pub(in crate::gateway) trait ToolFinder: Send + Sync {
    fn find<'a>(
        &'a self,
        caller: &'a Caller,
        request: &'a FindToolsRequest,
    ) -> BoxFuture<'a, Result<FindToolsResponse, Refusal>>;
}

impl Call {
    /// Before anything else looks at it, so that it is that tool's call in every way. With
    /// arguments that cannot be read it stays as it is, and their check says what is wrong.
    pub(in crate::gateway) fn unwrap_call_tool(&mut self) {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Wrapped<'a> {
            name: String,
            #[serde(borrow)]
            arguments: Option<&'a RawValue>,
        }
        if !self.caller.sees_search_tools()
            || !self.is_of_tool()
            || ![CALL_TOOL, CALL_READ_ONLY_TOOL].contains(&&*self.tool)
            || !self.arguments.trim_start().starts_with('{')
        {
            return;
        }
        let Ok(Wrapped { name, arguments }) = serde_json::from_str(&self.arguments) else { return };
        self.arguments = arguments.map_or("{}".into(), |it| self.arguments.slice_ref(it.get()));
        self.must_be_read_only = self.tool == CALL_READ_ONLY_TOOL;
        (self.tool, self.parsed, self.resolved) = (name, None, None);
        if search_tools().iter().any(|it| it.digest() == self.expected_digest) {
            self.expected_digest.clear();
        }
        self.caller.call_through();
    }
}

impl CallService {
    pub(in crate::gateway) async fn find_tools(
        &self,
        caller: &Caller,
        request: &FindToolsRequest,
    ) -> Result<FindToolsResponse, Refusal> {
        let finding = self.finder.find(caller, request);
        self.shutdown[Phase::Closing].run_until_cancelled(finding).await.ok_or(Refusal::Stopping)?
    }

    /// For a call of one of the three tools, whose arguments fit its schema.
    pub(super) async fn answer_search_tool(&self, call: &Call) -> Result<ToolResult, Refusal> {
        #[derive(Deserialize)]
        struct Arguments {
            query: String,
            /// The check lets null and a number in a string pass.
            #[serde(default)]
            limit: serde_json::Value,
        }
        #[derive(Serialize)]
        struct Found<'a> {
            tools: Vec<FoundTool<'a>>,
            #[serde(skip_serializing_if = "str::is_empty")]
            note: &'a str,
        }
        let invalid = |problem: &str| Refusal::InvalidArguments(problem.into());
        if call.tool != FIND_TOOLS {
            return Err(invalid(
                "it takes only name and arguments; put that tool's own in the object arguments",
            ));
        }
        let Arguments { query, limit } = serde_json::from_str(&call.arguments)
            .map_err(|_| invalid("it takes one query, which is text"))?;
        let limit = limit.as_f64().or_else(|| limit.as_str()?.trim().parse().ok());
        let request = FindToolsRequest { query, limit: limit.unwrap_or_default() as u32 };
        let found = self.find_tools(&call.caller, &request).await?;
        if !call.request_budget.try_add(2 * found.encoded_len()) {
            return Err(Refusal::NodeFull);
        }
        let note = match &*found.note {
            "" if found.tools.is_empty() => "Nothing matches. Try other words.",
            note => note,
        };
        let shown = Found { tools: found.tools.iter().map(FoundTool::from).collect(), note };
        let structured_json = serde_json::to_string(&shown).map_err(|_| Refusal::CheckFailed)?;
        Ok(ToolResult {
            structured_json: structured_json.clone(),
            ..ToolResult::from_text(structured_json)
        })
    }
}
