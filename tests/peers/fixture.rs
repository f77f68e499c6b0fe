//! The tools, prompts and resources that the MCP conformance suite calls.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use toolgate::{
    proto::v1::{self, Content, Media, content::Kind},
    providers::sdk::{
        Context, Error, Extras, LogLevel, Message, Options, Prompt, Provider, Question, Resource,
        ResourceUpdates, Tool, ToolError, ToolResult,
    },
};

fn definition(name: &str, schema: Value) -> v1::Tool {
    let (name, input_schema_json) = (name.into(), schema.to_string());
    v1::Tool { name, description: "A fixture.".into(), input_schema_json, ..Default::default() }
}

fn giving(name: &str, schema: Value, blocks: &[&Kind]) -> Tool {
    let content = blocks.iter().map(|&kind| Content { kind: Some(kind.clone()) }).collect();
    let result = ToolResult { content, ..Default::default() };
    Tool::raw(definition(name, schema), move |_, _| std::future::ready(Ok(result.clone())))
}

async fn report(_: String, context: Context) -> Result<String, ToolError> {
    for done in [0.0, 50.0, 100.0] {
        context.progress(done, Some(100.0), "");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok("Done.".into())
}

async fn log(_: String, context: Context) -> Result<String, ToolError> {
    context.log(LogLevel::Debug, "A detail.").await;
    for step in ["Begun.", "Halfway.", "Ended."] {
        context.log(LogLevel::Info, step).await;
    }
    Ok("Logged.".into())
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct Pair {
    /// The first.
    arg1: String,
    arg2: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Embedding {
    resource_uri: String,
}

#[derive(Deserialize)]
struct Id {
    id: String,
}

fn form(properties: Value) -> Question {
    let schema = json!({"type": "object", "properties": properties});
    Question::raw(
        "elicitation/create",
        &json!({"message": "Fill this in.", "requestedSchema": schema}),
    )
}

/// Asks its questions one after another, and gives all the answers.
fn asking(name: &str, questions: Vec<(&'static str, Question)>) -> Tool {
    Tool::raw(definition(name, json!({"type": "object"})), move |_, context: Context| {
        let questions = questions.clone();
        async move {
            let mut answers = Vec::new();
            for question in questions {
                answers.extend(context.ask_all([question]).await?);
            }
            Ok(format!("state-ok {}", json!(answers)))
        }
    })
}

fn asking_tools() -> Vec<Tool> {
    let (name, sample) =
        (Question::form::<Pair>("Who are you?"), Question::sample("Say hello.", 50));
    let with_defaults = form(json!({
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": true},
    }));
    let (plain, titled) = (
        json!(["option1", "option2", "option3"]),
        json!([{"const": "value1", "title": "One"}, {"const": "value2", "title": "Two"}]),
    );
    let with_choices = form(json!({
        "untitledSingle": {"type": "string", "enum": plain},
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": {"type": "string", "enum": plain}},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }));
    let round = |ending: &str, questions: &[(&'static str, &Question)]| {
        asking(
            &format!("test_input_required_result_{ending}"),
            questions.iter().map(|&(key, it)| (key, it.clone())).collect(),
        )
    };
    let three = [
        ("user_name", name.clone()),
        ("greeting", sample.clone()),
        ("client_roots", Question::roots()),
    ];
    let all_at_once = move |_, context: Context| {
        let three = three.clone();
        async move { Ok(json!(context.ask_all(three).await?).to_string()) }
    };
    vec![
        round("elicitation", &[("user_name", &name)]),
        round("sampling", &[("capital_question", &sample)]),
        round("capabilities", &[("greeting", &sample)]),
        round("list_roots", &[("client_roots", &Question::roots())]),
        round("request_state", &[("confirm", &name)]),
        round("tampered_state", &[("confirm", &name)]),
        round("multi_round", &[("step1", &name), ("step2", &name)]),
        Tool::raw(
            definition("test_input_required_result_multiple_inputs", json!({"type": "object"})),
            all_at_once,
        ),
        asking("test_sampling", vec![("a", sample.clone())]),
        asking("test_missing_capability", vec![("a", sample)]),
        asking(
            "test_elicitation",
            vec![("a", form(json!({"username": {"type": "string"}, "email": {"type": "string"}})))],
        ),
        asking("test_elicitation_sep1034_defaults", vec![("a", with_defaults)]),
        asking("test_elicitation_sep1330_enums", vec![("a", with_choices)]),
        asking("test_link", vec![("a", Question::url("Sign in.", "https://example.com/login"))]),
    ]
}

fn with_extras(provider: Provider) -> Provider {
    let block = |content| vec![Message { role: "user", content }, Message::user("Look at that.")];
    let embed = move |it: Embedding, _| async move {
        Ok(block(
            json!({"type": "resource", "resource": {"uri": it.resource_uri, "mimeType": "text/plain", "text": "A note."}}),
        ))
    };
    let show = move |_: Nothing, _| async move {
        Ok(block(json!({"type": "image", "mimeType": "image/png", "data": "AAAA"})))
    };
    let ask = async |_: Nothing, context: Context| {
        Ok(json!(context.ask_all([("user_context", Question::form::<Pair>("On what?"))]).await?)
            .to_string())
    };
    let note = |uri| {
        Resource::new(uri, "note", "A note.", async |_| Ok("Some text.".to_owned()))
            .mime_type("text/plain")
    };
    let suggest = |_: &str, typed: &str| vec![format!("{typed}is"), format!("{typed}ty")];
    provider
        .instructions("Call the fixtures.")
        .prompt(Prompt::new("test_simple_prompt", "Plain.", async |_: Nothing, _| {
            Ok("Hello.".to_owned())
        }))
        .prompt(
            Prompt::new("test_prompt_with_arguments", "Of two.", async |it: Pair, _| {
                Ok(format!("{} and {}", it.arg1, it.arg2))
            })
            .complete(suggest),
        )
        .prompt(Prompt::new("test_prompt_with_embedded_resource", "Embeds.", embed))
        .prompt(Prompt::new("test_prompt_with_image", "Shows.", show))
        .prompt(Prompt::new("test_input_required_result_prompt", "Asks.", ask))
        .resource(note("test://static-text"))
        .resource(note("test://watched-resource"))
        .resource(
            Resource::new("test://static-binary", "picture", "Bytes.", async |_| {
                Ok(b"bytes".to_vec())
            })
            .mime_type("image/png"),
        )
        .resource(
            Resource::template("test://template/{id}/data", "data", "By id.", async |it: Id, _| {
                Ok(format!("Data of {}", it.id))
            })
            .complete(suggest),
        )
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let any = || json!({"type": "object"});
    let text = Kind::Text("Some text.".into());
    let media = |kind: &str| Kind::Media(Media { mime_type: kind.into(), data: "bytes".into() });
    let (image, audio) = (media("image/png"), media("audio/wav"));
    let resource = json!({"uri": "test://note", "mimeType": "text/plain", "text": "A note."});
    let resource = Kind::McpJson(json!({"type": "resource", "resource": resource}).to_string());
    let mirrored = json!({"type": "object", "properties": {"zone": {"type": "string", "x-mcp-header": "Zone"}}});
    let rich = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}, "note": {"type": "string"}},
        "allOf": [{"anyOf": [{"required": ["address"]}, {"required": ["note"]}]}],
        "if": {"required": ["note"]},
        "then": {"maxProperties": 2},
        "else": {"maxProperties": 1},
        "additionalProperties": false,
    });

    let (extra, changing) = watch::channel(Arc::<[Tool]>::default());
    let toggled = giving("toggled", any(), &[&text]);
    let toggle = move |_, _| {
        extra.send_modify(|it| *it = it.is_empty().then(|| toggled.clone()).into_iter().collect());
        async { Ok("Changed.".to_owned()) }
    };
    let (extras, changing_extras) = watch::channel(Extras::default());
    let toggle_prompt = move |_, _| {
        let description = format!("As of {:?}.", std::time::Instant::now());
        extras.send_replace(Extras::default().prompt(Prompt::new(
            "toggled",
            &description,
            async |_: Nothing, _| Ok(String::new()),
        )));
        async { Ok("Changed.".to_owned()) }
    };
    let updates = ResourceUpdates::default();
    let provider = with_extras(Provider::new("fixture")).resource_updates(updates.clone());
    let update = move |_, _| {
        updates.notify("test://watched-resource");
        async { Ok("Updated.".to_owned()) }
    };
    let fail = async |_, _| Err::<String, _>(ToolError::new("FIXTURE_FAILED", "As intended."));
    let tools = [
        giving("test_simple_text", any(), &[&text]),
        giving("test_image_content", any(), &[&image]),
        giving("test_audio_content", any(), &[&audio]),
        giving("test_embedded_resource", any(), &[&resource]),
        giving("test_multiple_content_types", any(), &[&text, &image, &resource]),
        Tool::raw(definition("test_logging_tool", any()), log),
        Tool::raw(definition("test_tool_with_logging", any()), log),
        Tool::raw(definition("test_trigger_prompt_change", any()), toggle_prompt),
        Tool::raw(definition("test_update", any()), update),
        giving("test_streaming_elicitation", any(), &[&text]),
        giving("test_reconnection", any(), &[&text]),
        giving("test_with_a_header", mirrored, &[&text]),
        giving("json_schema_2020_12_tool", rich, &[&text]),
        Tool::raw(definition("test_error_handling", any()), fail),
        Tool::raw(definition("test_tool_with_progress", any()), report),
        Tool::raw(definition("test_trigger_tool_change", any()), toggle),
    ];
    let provider = provider.bundle("fixture", tools).bundle("fixture", asking_tools());
    provider
        .changing_bundle_with_extras("extra", changing, changing_extras)
        .run(Options::from_command_line())
        .await
}
