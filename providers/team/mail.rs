//! `team_send` and `team_inbox`.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, ask};
use crate::{
    proto::v1,
    providers::{
        sdk::{Context, Structured, Tool},
        stored::time_text,
    },
};

const LONGEST_WAIT: u64 = 600;
/// So that mail is never taken for a call that is about to time out.
const MARGIN: Duration = Duration::from_secs(1);

const SEND: &str = "Send a message to a member of your team. It is kept until they read it.";
const INBOX: &str = "Take your unread messages, oldest first. It can wait for the first to come.";

pub(super) fn tools() -> [Tool; 2] {
    let longest = Duration::from_secs(LONGEST_WAIT + 30);
    [
        Tool::new("team_send", SEND, send).title("Send a message").destructive(false),
        Tool::new("team_inbox", INBOX, inbox)
            .title("Read messages")
            .destructive(false)
            .timeout(longest),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Letter {
    /// A teammate's name, "lead", or "*" for everyone else.
    #[schemars(length(max = 64))]
    to: String,
    #[schemars(length(max = 65_536))]
    text: String,
}

#[derive(Serialize, JsonSchema)]
struct Sent {
    recipients: Vec<String>,
}

async fn send(Letter { to, text }: Letter, context: Context) -> Answer<Sent> {
    let v1::SendMailResponse { recipients } =
        ask(&context, "/toolgate.v1.TeamService/SendMail", v1::SendMailRequest { to, text })
            .await?;
    Ok(Structured {
        text: format!("Sent to {}.", recipients.join(", ")),
        value: Sent { recipients },
    })
}

#[derive(Deserialize, JsonSchema)]
struct Inbox {
    /// How long to wait if there is no message. Default 0.
    #[schemars(range(max = LONGEST_WAIT))]
    wait_seconds: Option<u64>,
    /// Show the last messages that you have taken already, instead.
    again: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct Message {
    from: String,
    time: Option<String>,
    text: String,
}

#[derive(Serialize, JsonSchema)]
struct Taken {
    messages: Vec<Message>,
    has_more: bool,
}

async fn inbox(Inbox { wait_seconds, again }: Inbox, context: Context) -> Answer<Taken> {
    let left = context
        .deadline()
        .map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now() + MARGIN));
    let (wait, again) =
        (left.min(Duration::from_secs(wait_seconds.unwrap_or(0))), again.unwrap_or(false));
    let request = v1::TakeMailRequest { wait: wait.try_into().ok(), again };
    let v1::TakeMailResponse { mail, has_more } =
        ask(&context, "/toolgate.v1.TeamService/TakeMail", request).await?;
    let messages = Vec::from_iter(mail.into_iter().map(|it| Message {
        from: it.sender,
        time: time_text(it.time),
        text: it.text,
    }));
    let shown = messages.iter().map(|it| format!("From {}: {}", it.from, it.text));
    let note = (has_more && !again).then(|| "[More are waiting. Call again.]".into());
    let text =
        shown.chain(note).reduce(|all, it| all + "\n\n" + &it).unwrap_or("No messages.".into());
    Ok(Structured { text, value: Taken { messages, has_more } })
}
