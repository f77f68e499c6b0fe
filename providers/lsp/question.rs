//! The seven operations, as requests to a server.

use std::{path::Path, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    documents::identify,
    error::LspError,
    findings::{self, Finding},
    server::Server,
    source::Source,
    status::at_rest,
};
use crate::proto::text::quote;

const DIAGNOSTICS_WAIT: Duration = Duration::from_secs(10);
/// Servers publish syntax errors first and type errors a moment later.
const DIAGNOSTICS_PAUSE: Duration = Duration::from_millis(300);

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Operation {
    Definition,
    References,
    Implementation,
    Hover,
    DocumentSymbols,
    WorkspaceSymbols,
    Diagnostics,
}

#[derive(Deserialize)]
pub(super) struct Question {
    pub operation: Operation,
    pub path: String,
    line: Option<usize>,
    character: Option<usize>,
    query: Option<String>,
}

#[derive(Default)]
pub(super) struct Answer {
    pub findings: Vec<Finding>,
    pub indexing: bool,
}

impl Question {
    /// What the schema cannot say without becoming hard for models to read.
    pub(super) fn check(&self) -> Result<(), LspError> {
        let missing = match self.operation {
            Operation::DocumentSymbols | Operation::Diagnostics => None,
            Operation::WorkspaceSymbols => {
                self.query.as_ref().is_none_or(|it| it.trim().is_empty()).then_some("a query")
            }
            _ => self.line.and(self.character).is_none().then_some("line and character"),
        };
        missing.map_or(Ok(()), |it| Err(LspError::Arguments(format!("This operation needs {it}."))))
    }

    pub(super) fn spans_files(&self) -> bool {
        !matches!(
            self.operation,
            Operation::Hover | Operation::DocumentSymbols | Operation::Diagnostics
        )
    }

    /// `path` is open on the server at `version`.
    pub(super) async fn put_to(
        &self,
        server: &mut Server,
        (path, source): (&Path, &Source),
        version: u64,
    ) -> Result<Answer, LspError> {
        let was_busy = server.is_busy();
        let (method, capability) = match self.operation {
            Operation::Diagnostics => return diagnostics(server, path, version).await,
            Operation::Definition => ("textDocument/definition", "definitionProvider"),
            Operation::References => ("textDocument/references", "referencesProvider"),
            Operation::Implementation => ("textDocument/implementation", "implementationProvider"),
            Operation::Hover => ("textDocument/hover", "hoverProvider"),
            Operation::DocumentSymbols => ("textDocument/documentSymbol", "documentSymbolProvider"),
            Operation::WorkspaceSymbols => ("workspace/symbol", "workspaceSymbolProvider"),
        };
        if server.capabilities[capability] == false {
            return Err(LspError::Unsupported);
        }
        let mut params = json!({"textDocument": identify(path)});
        let findings = match self.operation {
            Operation::DocumentSymbols => {
                findings::symbols(&server.ask(method, params).await?, path)
            }
            Operation::WorkspaceSymbols => {
                let mut params = json!({"query": self.query});
                if server.is_clangd {
                    // Otherwise it stops at 100, and does not say so.
                    params["limit"] = 0.into();
                }
                findings::symbols(&server.ask(method, params).await?, path)
            }
            operation => {
                let (line, character) = (self.line.unwrap_or(1), self.character.unwrap_or(1));
                let position =
                    source.to_server(line, character, server.encoding).map_err(|has| {
                        LspError::BadPosition(format!("{} {has}.", quote(&self.path)))
                    })?;
                params["position"] = json!(position);
                if operation == Operation::References {
                    params["context"] = json!({"includeDeclaration": true});
                }
                let result = server.ask(method, params).await?;
                match operation {
                    Operation::Hover => findings::hover(&result, path, position),
                    _ => findings::locations(&result),
                }
            }
        };
        Ok(Answer { findings, indexing: was_busy || server.is_busy() })
    }
}

/// Some servers answer when asked, some publish when they are ready, and rust-analyzer does both.
async fn diagnostics(server: &mut Server, path: &Path, version: u64) -> Result<Answer, LspError> {
    if server.wraps_tsserver() {
        let list = server.tsserver_diagnostics(path).await?;
        return Ok(Answer {
            findings: findings::diagnostics([&list].into_iter(), path),
            indexing: false,
        });
    }
    let mut pulled = None;
    if server.offers("diagnosticProvider") {
        let params = json!({"textDocument": identify(path)});
        pulled = match server.ask("textDocument/diagnostic", params).await {
            Err(LspError::Unsupported) => None,
            answer => Some(answer?),
        };
    }
    let (mut status, closed) = (server.status.subscribe(), server.wire.closed().clone());
    let needs_publishing = pulled.is_none();
    let published = async {
        drop(status.wait_for(|it| !needs_publishing || it.has_diagnosed(path, version)).await);
        at_rest(&mut status, DIAGNOSTICS_PAUSE).await;
    };
    let outcome = timeout(DIAGNOSTICS_WAIT, closed.run_until_cancelled(published)).await;
    if outcome == Ok(None) {
        return Err(LspError::Exited(String::new()));
    }
    let status = server.status.borrow();
    let pushed = status.diagnostics.get(path).filter(|_| status.has_diagnosed(path, version));
    let lists: [Option<&Value>; 2] =
        [pulled.as_ref().map(|it| &it["items"]), pushed.map(|it| &it.list)];
    let findings = findings::diagnostics(lists.into_iter().flatten(), path);
    Ok(Answer { findings, indexing: outcome.is_err() })
}
