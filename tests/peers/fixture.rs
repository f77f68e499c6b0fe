//! The tools that the MCP conformance suite calls.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::sync::watch;
use toolgate::{
    proto::v1::{self, Content, Media, content::Kind},
    providers::sdk::{Context, Error, Options, Provider, Tool, ToolError, ToolResult},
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
    let fail = async |_, _| Err::<String, _>(ToolError::new("FIXTURE_FAILED", "As intended."));
    let tools = [
        giving("test_simple_text", any(), &[&text]),
        giving("test_image_content", any(), &[&image]),
        giving("test_audio_content", any(), &[&audio]),
        giving("test_embedded_resource", any(), &[&resource]),
        giving("test_multiple_content_types", any(), &[&text, &image, &resource]),
        giving("test_logging_tool", any(), &[&text]),
        giving("test_streaming_elicitation", any(), &[&text]),
        giving("test_reconnection", any(), &[&text]),
        giving("test_with_a_header", mirrored, &[&text]),
        giving("json_schema_2020_12_tool", rich, &[&text]),
        Tool::raw(definition("test_error_handling", any()), fail),
        Tool::raw(definition("test_tool_with_progress", any()), report),
        Tool::raw(definition("test_trigger_tool_change", any()), toggle),
    ];
    let provider = Provider::new("fixture").bundle("fixture", tools);
    provider.changing_bundle("extra", changing).run(Options::from_command_line()).await
}
