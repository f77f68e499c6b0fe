//! `toolgate why`.

use super::*;

#[tokio::test]
async fn each_reason_is_found_with_its_remedy() {
    let keys = [
        key("ci", "caller", "allow = ['t', 'x*']\ndeny = ['x?']"),
        key("far", "caller", "workspace = 'far'"),
    ];
    let gateway = Guarded::with(&keys.concat()).await;
    let mut provider = gateway.attach_as("provider", hello()).await;
    let look = offer_with("look", |it| it.required_model_inputs = vec!["image".into()]);
    provider.register("main", [offer("t"), offer("u"), offer("xy"), look]).await;
    provider.register("waiting", [offer("w"), offer_with("t", |it| it.title = "New".into())]).await;
    provider.register("bad", [offer("innocent"), offer("compact")]).await;
    let mut leaver = gateway.attach_as("provider", hello()).await;
    leaver.register("main", [offer("gone"), named("lsp")]).await;
    drop(leaver);
    gateway.until_providers(1).await;

    for (question, kinds, part) in [
        ("u", "served", "u can be called"),
        ("nothing", "never_offered", "start its provider"),
        ("gone", "provider_left", "\"scripted\", left at 20"),
        ("lsp", "no_backend provider_left", "toolgate provide lsp"),
        ("terminal_open", "family_off", "--enable terminal"),
        ("innocent", "rejected", "RESERVED_NAME"),
        ("w", "standby", "takes over"),
        ("u --as far", "other_workspace", "--workspace far"),
        ("u --as ci", "restricted served", r#"the key's allow list ["t","x*"]"#),
        ("xy --as ci", "restricted served", r#""x?" in the key's deny list"#),
        ("u --deny u", "restricted served", "the request's deny list"),
        ("u --mode code", "code_mode served", "only tool is run_code"),
        ("u --mode code --as ci", "code_mode restricted served", "allow list"),
        ("run_code", "code_mode never_offered", "--mode code"),
        ("look --model m", "model served", "[models.\"m\"]"),
        ("a/b", "bad_name", "spelling"),
    ] {
        let admin = secret("admin");
        let arguments =
            Vec::from_iter(["why", "--token", &admin].into_iter().chain(question.split(' ')));
        assert_has(&gateway.cli(&arguments).await.out, part);
        let answer: Value =
            serde_json::from_str(&gateway.cli(&[&arguments[..], &["--json"]].concat()).await.out)
                .unwrap();
        let found =
            answer["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap());
        assert_eq!(
            (Vec::from_iter(found).join(" "), &answer["callable"]),
            (kinds.into(), &json!(question == "u"))
        );
    }
    turned_away(gateway.as_key("ci").explain_tool("u", None).await, Code::PermissionDenied);
    turned_away(gateway.client.explain_tool("u", Some("nobody")).await, Code::NotFound);
}

#[tokio::test]
async fn a_bundle_that_was_too_large_to_read_is_named() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    provider.register("large", (0..2001).map(|it| offer(&format!("t{it}")))).await;
    let answer = gateway.cli(&["why", "t5"]).await.out;
    assert_has(&answer, r#"The bundle "large" of provider "scripted" may have it"#);
    assert_has(&answer, "limits.tools_per_bundle");
    assert!(!gateway.cli(&["why", "t"]).await.out.contains("large"));
}
