//! The Rust SDK's provider for the suite in `docs/sdk-suite.md`.

use std::{fs::File, io::Write, path::Path, thread, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use toolgate::{
    proto::v1::LogLevel,
    providers::sdk::{
        Context, Error, Options, Prompt, Provider, Question, Resource, ResourceUpdates, Tool,
        ToolError,
    },
};

macro_rules! arguments {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => {$(
        #[derive(Deserialize, JsonSchema)]
        struct $name { $($field: $kind),* }
    )*};
}

arguments! {
    Nothing {}
    Terms { a: i64, b: i64 }
    Echo { text: String, wait_ms: u64 }
    Size { bytes: usize }
    Hold { path: String }
    Block { seconds: u64 }
    Name { name: String }
    Id { id: String }
}

type Outcome = Result<String, ToolError>;

fn hold(path: &str, context: &Context) -> std::io::Result<()> {
    let mut notes = File::options().append(true).create(true).open(path)?;
    notes.write_all(b"began\n")?;
    while !Path::new(&format!("{path}.go")).exists() {
        if context.is_cancelled() {
            return notes.write_all(b"cancelled\n");
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

async fn report(_: Nothing, context: Context) -> Outcome {
    context.log(LogLevel::Debug, "quiet").await;
    context.log(LogLevel::Warning, "loud").await;
    (1..=1000).for_each(|done| context.progress(done.into(), Some(1000.0), ""));
    Ok("reported".into())
}

async fn facts(_: Nothing, context: Context) -> Outcome {
    let (caller, meta) =
        (context.caller(), serde_json::from_str::<Value>(context.meta_json()).ok());
    Ok(json!([
        caller.subject,
        caller.workspace,
        caller.chat_id,
        context.traceparent(),
        context.tracestate(),
        meta
    ])
    .to_string())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let updates = ResourceUpdates::default();
    let touched = updates.clone();
    let tools = [
        Tool::new("add", "Adds two numbers.", async |Terms { a, b }, _| Ok((a + b).to_string()))
            .read_only(),
        Tool::new("echo", "", async |Echo { text, wait_ms }, _| {
            tokio::time::sleep(Duration::from_millis(wait_ms)).await;
            Ok(text)
        }),
        Tool::new("fail", "", async |_: Nothing, _| {
            Outcome::Err(ToolError::new("SUITE_FAILED", "It has failed."))
        }),
        Tool::new("crash", "", async |_: Nothing, _| -> Outcome { panic!("boom") }),
        Tool::new("decline", "", async |_: Nothing, context: Context| {
            Outcome::Err(context.decline(ToolError::new("PROVIDER_UNAVAILABLE", "Not here.")))
        }),
        Tool::new("large", "", async |Size { bytes }, _| Ok("x".repeat(bytes))),
        Tool::new("report", "", report),
        Tool::new("hold", "", async |Hold { path }, context| {
            let _ = spawn_blocking(move || hold(&path, &context)).await;
            Ok("released".to_owned())
        }),
        Tool::new("block", "", async |Block { seconds }, _| {
            let _ = spawn_blocking(move || thread::sleep(Duration::from_secs(seconds))).await;
            Ok("blocked".to_owned())
        }),
        Tool::new("ask", "", async |_: Nothing, context: Context| {
            let answer = context.ask(Question::form::<Name>("Who?")).await?;
            Ok(format!("Hello, {}", answer["content"]["name"].as_str().unwrap_or_default()))
        }),
        Tool::new("facts", "", facts),
        Tool::new("secret", "", async |_: Nothing, context: Context| {
            Ok(String::from_iter(context.secret("notes")?.chars().rev()))
        })
        .needs_secret("notes"),
        Tool::new("touch", "", move |_: Nothing, _| {
            touched.notify("suite://motto");
            async { Ok("touched".to_owned()) }
        }),
    ];
    let greet = Prompt::new("greet", "", async |Name { name }, _| Ok(format!("Greet {name}.")));
    let names = |_: &str, typed: &str| {
        ["ada", "bob"].into_iter().filter(|it| it.starts_with(typed)).map(String::from).collect()
    };
    Provider::new("suite")
        .instructions("For the suite.")
        .bundle("suite", tools)
        .prompt(greet.complete(names))
        .resource(
            Resource::new("suite://motto", "motto", "", async |_| Ok("Be exact.".to_owned()))
                .mime_type("text/plain"),
        )
        .resource(Resource::template("suite://notes/{id}", "note", "", async |Id { id }, _| {
            Ok(id.into_bytes())
        }))
        .resource_updates(updates)
        .run(Options::from_command_line())
        .await
}
