//! A caller that answers questions.

use parking_lot::Mutex;
use toolgate::client::CallHandler;

use super::*;

/// Gives every question the same answer, and keeps what it was sent.
#[derive(Default)]
pub struct Answering {
    pub answer: Value,
    pub delay: Duration,
    pub log_level: LogLevel,
    pub heard: Mutex<Vec<String>>,
}

impl Answering {
    pub fn with(answer: Value) -> Self {
        Self { answer, ..Self::default() }
    }

    /// Fills in a form's `name`.
    pub fn as_user(name: &str) -> Self {
        Self::with(json!({"action": "accept", "content": {"name": name}}))
    }

    pub async fn call(
        &self,
        gateway: &Gateway,
        tool: &str,
        arguments: impl ToString,
    ) -> ToolResult {
        within("a result", gateway.client.call_with(Call::new(tool, arguments), self))
            .await
            .unwrap()
    }
}

impl CallHandler for Answering {
    fn capabilities(&self) -> Capabilities {
        Capabilities { form: true, url: true, sampling: true, roots: true, ..Default::default() }
    }

    fn log_level(&self) -> LogLevel {
        self.log_level
    }

    fn log(&self, log: Log) {
        self.heard.lock().push(log.data_json);
    }

    async fn answer(&self, question: Question) -> Result<Value, String> {
        self.heard.lock().push(question.params_json);
        tokio::time::sleep(self.delay).await;
        Ok(self.answer.clone())
    }
}
