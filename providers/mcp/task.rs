//! Waits for a call that its server runs as a task, so that its caller need know nothing of tasks.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::{
    client::{ActiveCall, Client, Purpose, Request, RequestError, RpcError},
    json::{Object, compact},
};
use crate::proto::{questions::InputRequests, v1::ToolError};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// In a row. The task goes on meanwhile, so asking again is safe.
const MAX_LOST_REQUESTS: usize = 3;

pub(super) enum TaskError {
    Request(RequestError),
    Question(ToolError),
}

/// Dropping it cancels the task, unless that has ended.
pub(super) struct Task {
    client: Arc<Client>,
    call: Arc<ActiveCall>,
    id: String,
    poll_interval: Duration,
    is_over: bool,
}

impl Task {
    /// None if the answer makes no task.
    pub(super) fn of(
        answer: &Object<'_>,
        client: &Arc<Client>,
        call: &Arc<ActiveCall>,
    ) -> Option<Self> {
        let nested = answer.object("task");
        let task = match client.session().is_stateless() {
            true => Some(answer)
                .filter(|it| it.get("resultType").is_some_and(|it| it.get() == r#""task""#))?,
            false => &nested,
        };
        let id = task.string("taskId")?;
        call.task_id.get_or_init(|| id.clone());
        let asked =
            task.parse("pollIntervalMs").or(task.parse("pollInterval")).map(Duration::from_millis);
        let poll_interval =
            asked.unwrap_or(DEFAULT_POLL_INTERVAL).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        Some(Self { client: client.clone(), call: call.clone(), id, poll_interval, is_over: false })
    }

    pub(super) async fn result(mut self) -> Result<Box<RawValue>, TaskError> {
        let outcome = match self.client.session().is_stateless() {
            true => self.poll().await,
            // This request waits for the end, and the task's questions come with it.
            false => tokio::select! {
                result = self.send(self.request("tasks/result", Purpose::Call(self.call.clone()))) => result,
                never = self.report_status() => match never {},
            },
        };
        self.is_over = outcome.is_ok();
        outcome
    }

    async fn report_status(&self) -> Infallible {
        let mut reporter = StatusReporter::default();
        loop {
            if let Ok(task) = self.send(self.request("tasks/get", Purpose::Query)).await {
                reporter.report(&Object::of(&task).unwrap_or_default(), &self.call);
            }
            sleep(self.poll_interval).await;
        }
    }

    async fn poll(&self) -> Result<Box<RawValue>, TaskError> {
        let (mut reporter, mut answered) = (StatusReporter::default(), HashSet::new());
        let as_call = |method| self.request(method, Purpose::Call(self.call.clone()));
        loop {
            let task = self.send(as_call("tasks/get")).await?;
            let task = Object::of(&task).unwrap_or_default();
            reporter.report(&task, &self.call);
            let mut requests: InputRequests = task.parse("inputRequests").unwrap_or_default();
            // It may show a question for a while after its answer.
            requests.retain(|key, _| answered.insert(key.clone()));
            match (&*task.string("status").unwrap_or_default(), task.get("result")) {
                ("completed", Some(result)) => return Ok(result.to_owned()),
                ("input_required", _) if !requests.is_empty() => {
                    let responses =
                        self.call.context.ask_raw(&requests).await.map_err(TaskError::Question)?;
                    let responses = serde_json::to_string(&responses).ok().map(|it| compact(&it));
                    self.send(Request { responses, ..as_call("tasks/update") }).await?;
                }
                ("working" | "input_required", _) => sleep(self.poll_interval).await,
                (status, _) => {
                    let error = task.object("error");
                    let message = error
                        .string("message")
                        .or(task.string("statusMessage"))
                        .unwrap_or_else(|| format!("The task has ended as {status:?}"));
                    let (code, data) = (
                        error.parse("code").unwrap_or(RpcError::INTERNAL),
                        error.get("data").map(RawValue::to_owned),
                    );
                    return Err(TaskError::Request(RequestError::Rpc(RpcError {
                        code,
                        message,
                        data,
                    })));
                }
            }
        }
    }

    fn request(&self, method: &'static str, purpose: Purpose) -> Request {
        Request { purpose, ..Request::new(method) }.with("taskId", &*self.id)
    }

    async fn send(&self, request: Request) -> Result<Box<RawValue>, TaskError> {
        for _ in 0..MAX_LOST_REQUESTS {
            match self.client.request(&request).await {
                Err(failure)
                    if failure.rpc_error().is_none()
                        && !self.client.inbox().closed.is_cancelled() =>
                {
                    sleep(self.poll_interval).await
                }
                answer => return answer.map_err(TaskError::Request),
            }
        }
        self.client.request(&request).await.map_err(TaskError::Request)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_over, tokio::runtime::Handle::try_current()) {
            let (client, request) =
                (self.client.clone(), self.request("tasks/cancel", Purpose::Query));
            runtime
                .spawn(async move { _ = timeout(CANCEL_TIMEOUT, client.request(&request)).await });
        }
    }
}

/// Gives each new status message to the caller as progress.
#[derive(Default)]
struct StatusReporter {
    last: String,
    count: u32,
}

impl StatusReporter {
    fn report(&mut self, task: &Object<'_>, call: &ActiveCall) {
        if let Some(message) = task.string("statusMessage").filter(|it| *it != self.last) {
            self.count += 1;
            call.context.progress(self.count.into(), None, &message);
            self.last = message;
        }
    }
}
