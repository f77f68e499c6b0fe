//! What becomes of a document.

use super::*;

async fn list(files: &TempDir, flags: &[&str]) -> ProcessOutput {
    let mut command = toolgate(["provide", "openapi", "--name=api", "--spec=api/spec", "--list"]);
    Process::start(command.args(flags).current_dir(files.path())).ended().await
}

#[tokio::test]
async fn the_list_names_each_tool_and_says_why_an_operation_has_none() {
    let yaml = "\u{feff}openapi: 3.0.3\r
servers: [{url: 'https://{zone}.a.test', variables: {zone: {default: eu}}}]
paths:
  /pets/{id}:
    get: &plain {responses: {200: {description: no}}}
    put: {<<: *plain, operationId: same, tags: [admin]}
    post: {operationId: same, requestBody: {content: {application/json: {schema: {$ref: '#/none'}}}}}
    delete: {parameters: [{$ref: 'http://127.0.0.1:1/p'}]}
  /toys: {$ref: '../more/toys.json'}
";
    let toys = r#"{"get": {"operationId": "toys/list", "parameters": [{"$ref": "p.yaml#/p"}]}}"#;
    let files = folder(&[
        ("api/spec", yaml),
        ("more/toys.json", toys),
        ("more/p.yaml", "p: {in: query, name: on}"),
    ]);
    let listed: Value =
        serde_json::from_str(&list(&files, &["--json", "--exclude=tag:admin"]).await.out).unwrap();
    let all = listed["operations"].as_array().unwrap();
    assert_eq!(all.len(), 5);
    for (operation, (tool, note)) in all.iter().zip([
        ("api__get_pets_by_id\"", ""),
        ("null", "excluded"),
        ("api__same_POST__pets__id__", "\"#/none\" is broken: nothing is there"),
        ("null", "another host"),
        ("api__toys_list_", ""),
    ]) {
        assert_has(&operation["tool"].to_string(), tool);
        assert_has(operation["note"].as_str().unwrap(), note);
        assert_eq!(note.is_empty(), operation["note"] == "");
    }
    assert_has(
        &list(&files, &["--read-only", "--include=/pets/*"]).await.out,
        "Operations: 5. Tools: 1.",
    );
}

#[tokio::test]
async fn what_is_no_document_gets_a_message_that_names_the_cause() {
    let bomb = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, it| {
        text + &format!("a{it}: &a{it} [{}]\n", format!("*a{},", it - 1).repeat(9))
    });
    for (text, words) in [
        ("<!doctype html>", "web page"),
        (r#"{"openapi": "3.1.0", "paths": {"#, "not valid JSON"),
        ("a: [\nb", "not valid YAML"),
        (&bomb, "not valid YAML"),
        ("", "no OpenAPI document"),
        (r#"{"swaggerVersion": "1.2"}"#, "no OpenAPI document"),
    ] {
        let ended = list(&folder(&[("api/spec", text)]), &[]).await;
        assert_eq!(ended.code, Some(2));
        assert_has(&ended.err, words);
    }
}

#[tokio::test]
async fn a_schema_stands_alone_and_is_small_however_its_types_grow() {
    let to = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let mut schemas = Value::from_iter((0..40).map(|level| {
        let properties = Value::from_iter((0..8).map(|it| (format!("f{it}"), to(&format!("T{}", (level + 1) % 40)))));
        (format!("T{level}"), json!({"type": "object", "description": "Long. ".repeat(100), "properties": properties}))
    }));
    schemas["Loop"] = json!({"allOf": [to("Loop"), to("Loop"), to("T0")]});
    schemas["Base"] = json!({"type": "object", "additionalProperties": false, "required": ["id"], "properties": {"id": {"readOnly": true}}});
    schemas["Pet"] = json!({"allOf": [to("Base"), {"required": ["age"], "properties": {
        "age": {"type": "integer", "nullable": true, "minimum": 0, "exclusiveMinimum": true},
        "responses": {"type": "array", "items": to("Pet")},
    }}]});
    let paths = Value::from_iter(["T0", "Loop", "Pet"].map(|it| {
        let body =
            json!({"content": {"application/xml": {}, "application/json": {"schema": to(it)}}});
        (format!("/{it}"), json!({"post": {"operationId": it, "requestBody": body}}))
    }));
    let document = json!({"openapi": "3.0.0", "paths": paths, "components": {"schemas": schemas}});
    let api = Offered::start(document, &["--base-url=http://127.0.0.1:1"]).await;
    for name in ["T0", "Loop"] {
        let schema = api.tool(name).await.input_schema_json;
        assert!(
            schema.len() <= 12_000 && !schema.contains("$ref") && schema.contains("f7"),
            "{schema}"
        );
    }
    let pet = json!({"type": "object", "required": ["age"], "properties": {
        "age": {"type": ["integer", "null"], "exclusiveMinimum": 0},
        "responses": {"type": "array", "items": {"description": "Another Pet, like the one that it is in."}},
    }});
    assert_eq!(api.arguments("Pet").await, json!({"body": pet}));
}
