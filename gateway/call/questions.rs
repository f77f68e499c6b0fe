//! The questions that are out on callers' streams, and the way back for their answers.
//!
//! An answer comes in a request of its own, to any node. A question's id names the node that has
//! its call, and cannot be guessed. It is good only in the hands of the caller who was asked.

use std::{collections::HashMap, sync::Arc};

use dashmap::DashMap;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::{
    common::text::abridge,
    gateway::{
        auth::Caller,
        cluster::{
            Cluster, Peer,
            wire::{Owner, PassAnswerRequest},
        },
        upstream::{CallEvents, Event, EventReceiver},
    },
    proto::{
        questions::{InputRequests, InputResponses, question_failed},
        v1::{
            AnswerQuestionRequest, Question, ToolError, answer_question_request::Answer,
            stream_tool_response,
        },
    },
};

pub(in crate::gateway) fn owner_of(caller: &Caller) -> Owner {
    Owner {
        subject: caller.subject().into(),
        workspace: caller.workspace.to_string(),
        chat: caller.chat.clone(),
    }
}

/// The questions of one ask, which are answered one by one.
struct Batch {
    owner: Owner,
    events: Arc<CallEvents>,
    ask: u64,
    size: usize,
    responses: Mutex<InputResponses>,
}

pub(in crate::gateway) struct Questions {
    node_id: String,
    cluster: Option<Arc<Cluster>>,
    /// By id, each with its key in its batch.
    open: DashMap<String, (Arc<Batch>, String)>,
}

impl Questions {
    pub fn new(node_id: &str, cluster: Option<Arc<Cluster>>) -> Arc<Self> {
        Arc::new(Self { node_id: node_id.into(), cluster, open: DashMap::new() })
    }

    /// For a question, or for a call that waits on one. It begins with the version of its format.
    pub fn new_id(&self) -> String {
        format!("tgq1.{}.{}", self.node_id, uuid::Uuid::new_v4().simple())
    }

    /// The other node that made an id, if it is linked.
    pub fn maker_of(&self, id: &str) -> Option<Arc<Peer>> {
        self.cluster.as_ref()?.peer_with_id(id.split('.').nth(1)?)
    }

    /// A call's events as its caller is sent them. Its questions can be answered while this lasts.
    pub fn put_to(
        self: &Arc<Self>,
        owner: Owner,
        events: EventReceiver,
    ) -> impl Stream<Item = stream_tool_response::Event> + Send + use<> {
        use stream_tool_response::Event as Sent;
        let mut asker =
            Asker { questions: self.clone(), owner, events: events.0.clone(), ids: HashMap::new() };
        events.flat_map(move |event| {
            stream::iter(match event {
                Event::Progress(progress) => vec![Sent::Progress(progress)],
                Event::Log(log) => vec![Sent::Log(log)],
                Event::Ask(ask, requests) => {
                    asker.open(ask, requests).into_iter().map(Sent::Question).collect()
                }
                Event::Settled(ask) => asker.close(ask).into_iter().map(Sent::Withdrawn).collect(),
            })
        })
    }

    /// Returns whether the question was open, and this caller's.
    pub async fn answer(&self, caller: &Caller, answer: AnswerQuestionRequest) -> bool {
        let peer = self.maker_of(&answer.id);
        let request = PassAnswerRequest { owner: Some(owner_of(caller)), answer: Some(answer) };
        match peer {
            Some(peer) => peer.pass_answer(request).await.unwrap_or(false),
            None => self.answer_here(request),
        }
    }

    pub fn answer_here(&self, PassAnswerRequest { owner, answer }: PassAnswerRequest) -> bool {
        let AnswerQuestionRequest { id, answer } = answer.unwrap_or_default();
        let open = self.open.remove_if(&id, |_, (batch, _)| Some(&batch.owner) == owner.as_ref());
        let Some((_, (batch, key))) = open else { return false };
        let result = match answer {
            Some(Answer::ResultJson(json)) => RawValue::from_string(json)
                .ok()
                .filter(|it| it.get().starts_with('{'))
                .ok_or("its result is no JSON object".into()),
            Some(Answer::Error(why)) => Err(why),
            None => Err("it gave no result".into()),
        };
        let result = match result {
            Ok(result) => result,
            Err(why) => {
                let error =
                    question_failed(format!("The caller did not answer: {}", abridge(&why, 1000)));
                return batch.events.answer(batch.ask, Err(error));
            }
        };
        let mut responses = batch.responses.lock();
        responses.insert(key, result);
        if responses.len() < batch.size
            && let Err(error) = check_held(&responses)
        {
            responses.clear();
            return batch.events.answer(batch.ask, Err(error));
        }
        responses.len() < batch.size
            || batch.events.answer(batch.ask, Ok(std::mem::take(&mut responses)))
    }
}

/// Answers that wait for the rest of their ask outlive the requests whose budget paid for them.
pub(in crate::gateway) fn check_held(responses: &InputResponses) -> Result<(), ToolError> {
    const MAX_HELD_BYTES: usize = 1 << 20;
    if responses.values().map(|it| it.get().len()).sum::<usize>() <= MAX_HELD_BYTES {
        return Ok(());
    }
    Err(question_failed(format!(
        "Answers that wait for further ones may have {MAX_HELD_BYTES} bytes."
    )))
}

/// Keeps one call's questions in the table.
struct Asker {
    questions: Arc<Questions>,
    owner: Owner,
    events: Arc<CallEvents>,
    /// By ask.
    ids: HashMap<u64, Vec<String>>,
}

impl Asker {
    fn open(&mut self, ask: u64, requests: InputRequests) -> Vec<Question> {
        let (owner, events, size) = (self.owner.clone(), self.events.clone(), requests.len());
        let batch = Arc::new(Batch { owner, events, ask, size, responses: Mutex::default() });
        let questions = requests.into_iter().map(|(key, request)| {
            let id = self.questions.new_id();
            self.questions.open.insert(id.clone(), (batch.clone(), key));
            self.ids.entry(ask).or_default().push(id.clone());
            Question { id, params_json: request.params().into(), method: request.method }
        });
        questions.collect()
    }

    /// Returns the ids that had no answer.
    fn close(&mut self, ask: u64) -> Vec<String> {
        let mut ids = self.ids.remove(&ask).unwrap_or_default();
        ids.retain(|id| self.questions.open.remove(id).is_some());
        ids
    }
}

impl Drop for Asker {
    fn drop(&mut self) {
        self.ids.values().flatten().for_each(|id| _ = self.questions.open.remove(id));
    }
}
