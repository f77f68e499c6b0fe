//! The streams that announce changes to a caller's lists, and updates of its resources.

use std::future::ready;

use futures_util::{StreamExt, future::BoxFuture, stream};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Exchange, McpService,
    render::{Meta, Outcome},
    reply::Reply,
    rpc::{self, RpcError},
    session::{SUM_MASK, Session},
    version::Version,
};
use crate::gateway::{
    auth::Caller,
    budget::RequestBudget,
    call::{Change, MAX_SUBSCRIPTIONS, Subscriptions},
    catalog::ListSums,
    shutdown::Phase,
};

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const MAX_SUBSCRIPTIONS_BYTES: usize = 256 << 10;

/// A notification's method and params.
type Notice = (&'static str, Value);

fn notice_of(change: Change) -> Notice {
    match change {
        Change::Prompts => ("notifications/prompts/list_changed", json!({})),
        Change::Resources => ("notifications/resources/list_changed", json!({})),
        Change::Updated(uri) => ("notifications/resources/updated", json!({"uri": uri})),
    }
}

fn tagged(id: &RawValue, (method, rest): Notice) -> String {
    #[derive(Serialize)]
    struct Params<'a> {
        #[serde(rename = "_meta")]
        meta: Meta<'a>,
        #[serde(flatten)]
        rest: Value,
    }
    let mut meta = Meta::default();
    meta.subscription = Some(id);
    rpc::notification(method, &Params { meta, rest })
}

fn read_uris(json: &RawValue) -> Result<Subscriptions, RpcError> {
    let small = Some(json.get()).filter(|it| it.len() <= MAX_SUBSCRIPTIONS_BYTES);
    let uris = small.and_then(|it| serde_json::from_str::<Subscriptions>(it).ok());
    uris.filter(|it| it.len() <= MAX_SUBSCRIPTIONS).ok_or_else(|| {
        RpcError::invalid_params(format!(
            "resourceSubscriptions is a list of at most {MAX_SUBSCRIPTIONS} URIs."
        ))
    })
}

impl McpService {
    /// `subscriptions/listen`.
    pub(super) fn listen(
        &self,
        exchange: &Exchange<'_>,
        id: &RawValue,
        wanted: rpc::Subscriptions,
    ) -> Result<BoxFuture<'static, Reply>, RpcError> {
        let uris = wanted
            .resource_subscriptions
            .as_deref()
            .map(read_uris)
            .transpose()?
            .unwrap_or_default();
        let lists =
            [wanted.tools_list_changed, wanted.prompts_list_changed, wanted.resources_list_changed];
        let [wants_tools, wants_prompts, wants_resources] = lists.map(|it| it == Some(true));
        let names = [
            ("toolsListChanged", wants_tools),
            ("promptsListChanged", wants_prompts),
            ("resourcesListChanged", wants_resources),
        ];
        let mut honoured = Value::from_iter(names.into_iter().filter(|it| it.1));
        if !uris.is_empty() {
            honoured["resourceSubscriptions"] = json!(uris);
        }
        let acknowledged =
            ("notifications/subscriptions/acknowledged", json!({"notifications": honoured}));

        // Begun before the acknowledgment leaves, so that no later change is missed.
        let (caller, stopping) =
            (exchange.caller.clone(), self.shutdown[Phase::EndingWatches].clone());
        let tools = self.registry.list_changes(caller.clone(), stopping.clone());
        let tools = tools.filter(move |()| ready(wants_tools)).map(|()| (TOOLS_CHANGED, json!({})));
        let lists = (wants_prompts || wants_resources)
            .then(|| self.calls.list_changes(caller.clone(), None));
        let lists = stream::iter(lists).flatten().filter(move |it| {
            ready(if let Change::Prompts = it { wants_prompts } else { wants_resources })
        });

        let mut last_response = Outcome::new(Version::July2026, json!({}));
        last_response.meta.subscription = Some(id);
        // A result would say that the subscription is over, and the client would not renew it.
        let invalid_credential = RpcError::invalid_request(
            "The credential has expired or was revoked. Listen again with a valid one.",
        );
        let (last_response, invalid_credential) =
            (rpc::response(id, &last_response), invalid_credential.to_json(Some(id)));
        let last =
            async move { if stopping.is_cancelled() { last_response } else { invalid_credential } };

        let (calls, id, budget) =
            (self.calls.clone(), id.to_owned(), exchange.request_budget.clone());
        Ok(Box::pin(async move {
            let updates = calls.follow_resources(&caller, uris, &budget).await;
            let changes = stream::select(tools, stream::select(lists, updates).map(notice_of));
            let notices =
                stream::iter([acknowledged]).chain(changes).map(move |it| tagged(&id, it));
            Reply::Events(notices.chain(stream::once(last)).boxed())
        }))
    }

    /// A session's GET stream. Clients open it some time after they first list, so it starts with a
    /// notice for each list that is not as it was at `initialize`. A client that `resumes` it has
    /// seen other lists since, and gets one for its tools, and for each other list that it can have had.
    pub(super) fn session_stream(
        &self,
        caller: Caller,
        session: &Session<'_>,
        resumes: bool,
        budget: RequestBudget,
    ) -> Reply {
        // A message may go to only one of a session's streams, and the older may be dead.
        self.mcp_requests.cancel(&session.change_stream(&caller));
        let replaced = self.mcp_requests.enter(session.change_stream(&caller)).cancelled();
        let known = if resumes { "" } else { session.first_revision };
        let revisions = self.registry.revisions(
            caller.clone(),
            known.into(),
            self.shutdown[Phase::EndingWatches].clone(),
        );
        let tools = revisions.map(|_| (TOOLS_CHANGED, json!({})));
        let first = session.first_sums();
        let unknown_if_any = |sum: u64| if resumes && sum != 0 { !sum } else { sum };
        let known = ListSums {
            prompts: unknown_if_any(first.prompts),
            resources: unknown_if_any(first.resources),
        };
        let lists = self.calls.list_changes(caller.clone(), Some((known, SUM_MASK)));

        // This node may have joined since the session subscribed.
        let (key, sessions, cluster) =
            (session.update(&caller), self.sessions.clone(), self.cluster.clone());
        let updates =
            self.calls.follow_changing_resources(caller, sessions.subscriptions(&key), budget);
        let catching_up = async move {
            if let (Some(cluster), key) = (cluster, &key) {
                let copies =
                    cluster.ask_all(|it| async move { it.update_session(key.clone()).await }).await;
                copies.into_iter().for_each(|theirs| sessions.adopt(key, theirs));
            }
            None
        };
        let updates = stream::select(updates, stream::once(catching_up).filter_map(ready));
        let notices = stream::select(tools, stream::select(lists, updates).map(notice_of));
        let messages = notices.map(|(method, params)| rpc::notification(method, &params));
        Reply::Resumable(messages.take_until(replaced).boxed())
    }
}
