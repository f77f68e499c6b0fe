//! Reaches past typescript-language-server to the tsserver behind it.
//!
//! The wrapper outlives a crashed tsserver and then answers everything with nothing. It also
//! publishes a file's diagnostics in parts, with no sign of which is the last.

use std::path::Path;

use serde_json::{Value, json};

use super::{error::LspError, server::Server, status::uri_of};

const COMMAND: &str = "typescript.tsserverRequest";

impl Server {
    pub(super) fn wraps_tsserver(&self) -> bool {
        let commands = self.capabilities["executeCommandProvider"]["commands"].as_array();
        commands.is_some_and(|commands| commands.iter().any(|it| it == COMMAND))
    }

    /// Returns once the file's project is loaded.
    pub(super) async fn check_tsserver(&mut self, path: &Path) -> Result<(), LspError> {
        let arguments = json!({"file": uri_of(path), "needFileNameList": false});
        self.ask_tsserver("projectInfo", arguments).await.map(drop)
    }

    /// A list of LSP diagnostics.
    pub(super) async fn tsserver_diagnostics(&mut self, path: &Path) -> Result<Value, LspError> {
        let mut all = Vec::new();
        for command in
            ["syntacticDiagnosticsSync", "semanticDiagnosticsSync", "suggestionDiagnosticsSync"]
        {
            let body = self.ask_tsserver(command, json!({"file": uri_of(path)})).await?;
            all.extend(body.as_array().into_iter().flatten().map(as_lsp));
        }
        Ok(all.into())
    }

    async fn ask_tsserver(&mut self, command: &str, arguments: Value) -> Result<Value, LspError> {
        let params = json!({"command": COMMAND, "arguments": [command, arguments]});
        let mut response = self.ask("workspace/executeCommand", params).await?;
        if response["type"] != "response" {
            self.wire.closed().cancel();
            return Err(LspError::Exited(String::new()));
        }
        Ok(response["body"].take())
    }
}

fn as_lsp(diagnostic: &Value) -> Value {
    let position = |end: &str| {
        let from_zero =
            |field: &str| diagnostic[end][field].as_u64().unwrap_or(1).saturating_sub(1);
        json!({"line": from_zero("line"), "character": from_zero("offset")})
    };
    let severity = match diagnostic["category"].as_str() {
        Some("warning") => 2,
        Some("suggestion") => 4,
        _ => 1,
    };
    let range = json!({"start": position("start"), "end": position("end")});
    json!({"range": range, "severity": severity, "message": diagnostic["text"]})
}
