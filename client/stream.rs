//! A call whose provider can report, log and ask before its result.

use std::collections::HashMap;

use futures_util::{
    StreamExt,
    stream::{AbortHandle, Abortable, FuturesUnordered},
};
use parking_lot::Mutex;
use serde_json::Value;
use tonic::{Status, Streaming};

use super::{Call, Client, Error, call, tools, with_deadline_slack};
use crate::proto::v1::{
    self, Capabilities, Log, LogLevel, Progress, Question, ToolResult,
    answer_question_request::Answer, stream_tool_response::Event,
};

/// The caller's side of a running call. Each method has a default, which wants nothing.
pub trait CallHandler {
    /// The questions that [`answer`](Self::answer) can take.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// The least level of the messages that [`log`](Self::log) is given.
    fn log_level(&self) -> LogLevel {
        LogLevel::Unspecified
    }

    /// How far the call has come.
    fn progress(&self, _: Progress) {}

    /// A log message about the call.
    fn log(&self, _: Log) {}

    /// The result of the question's MCP method, or why there is none. The future is dropped if the
    /// question is withdrawn or the call ends.
    fn answer(&self, _: Question) -> impl Future<Output = Result<Value, String>> + Send {
        async { Err("this caller answers no questions".into()) }
    }
}

struct OnProgress<F>(Mutex<F>);

impl<F: FnMut(Progress)> CallHandler for OnProgress<F> {
    fn progress(&self, progress: Progress) {
        self.0.lock()(progress);
    }
}

impl Client {
    /// Like [`call`](Self::call), and reports the tool's progress on the way.
    pub async fn call_with_progress(
        &self,
        call: Call,
        on_progress: impl FnMut(Progress),
    ) -> Result<ToolResult, Error> {
        self.call_with(call, &OnProgress(Mutex::new(on_progress))).await
    }

    /// Like [`call`](Self::call), with progress, log messages and questions going to `handler`.
    pub async fn call_with(
        &self,
        call: Call,
        handler: &impl CallHandler,
    ) -> Result<ToolResult, Error> {
        let message = v1::StreamToolRequest {
            call: Some(call.wire),
            capabilities: Some(handler.capabilities()),
            log_level: handler.log_level().into(),
        };
        let exchange = |connection| {
            with_deadline_slack(call.timeout, async {
                let events = tools(connection)
                    .stream_tool(self.request(message.clone(), call.timeout))
                    .await?;
                self.follow(events.into_inner(), handler).await
            })
        };
        self.send(exchange).await?.or_else(call::result_of_status)
    }

    async fn follow(
        &self,
        mut events: Streaming<v1::StreamToolResponse>,
        handler: &impl CallHandler,
    ) -> Result<ToolResult, Status> {
        let (mut answering, mut open) = (FuturesUnordered::new(), HashMap::new());
        loop {
            let response = tokio::select! {
                response = events.message() => response?,
                Some(outcome) = answering.next() => match outcome {
                    // The call would wait in vain. Leaving the stream cancels it.
                    Ok(Err(error)) => return Err(Status::unavailable(format!("an answer could not be sent: {error}"))),
                    _ => continue,
                },
            };
            match response
                .ok_or_else(|| Status::unavailable("the stream ended before its result"))?
                .event
            {
                Some(Event::Progress(progress)) => handler.progress(progress),
                Some(Event::Log(log)) => handler.log(log),
                Some(Event::Question(question)) => {
                    let (id, (abort, registration)) =
                        (question.id.clone(), AbortHandle::new_pair());
                    open.insert(id.clone(), abort);
                    let answer = handler.answer(question);
                    answering.push(Abortable::new(
                        async { self.send_answer(id, answer.await).await },
                        registration,
                    ));
                }
                Some(Event::Withdrawn(id)) => open.remove(&id).iter().for_each(AbortHandle::abort),
                Some(Event::Result(result)) => return Ok(result),
                None => {}
            }
        }
    }

    async fn send_answer(&self, id: String, answer: Result<Value, String>) -> Result<(), Error> {
        let answer =
            Some(answer.map_or_else(Answer::Error, |it| Answer::ResultJson(it.to_string())));
        let sent = self
            .unary(
                "/toolgate.v1.ToolService/AnswerQuestion",
                v1::AnswerQuestionRequest { id, answer },
            )
            .await;
        match sent {
            Err(Error::Refused(status)) if status.code() == tonic::Code::NotFound => Ok(()),
            sent => sent.map(|v1::AnswerQuestionResponse {}| ()),
        }
    }
}
