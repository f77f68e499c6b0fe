//! The five tools.

use toolgate::proto::v1::chat_reading_service_client::ChatReadingServiceClient;

use super::*;

on_both_databases!(
    chats_authorise_their_readers,
    a_restriction_leaves_only_the_name_and_the_code,
    a_search_never_reads_an_event_for_a_withheld_word,
    search_ranks_and_takes_any_text_as_text,
    long_answers_say_how_to_narrow_and_have_no_cursor,
);

async fn chats_authorise_their_readers(rig: Rig) {
    rig.agent("").say("old", &["a secret plan"]).await;
    let new = rig.agent("new");
    assert_eq!(new.get("chat_read", json!({})).await["events"], json!([]));
    assert_eq!(
        column(&new.get("chat_read", json!({})).await["events"], "tool"),
        json!(["chat_read"])
    );
    assert_has(
        &text(&new.call("chat_search", json!({"query": "secret"})).await),
        r#""old" #1 user: a secret plan"#,
    );
    refusal(
        &new.call("chat_event", json!({"chat_id": "old", "seq": 2})).await,
        "CHAT_EVENT_NOT_FOUND",
    );
    refusal(&rig.agent("").call("chat_list", json!({})).await, "CHAT_REQUIRED");

    let bob = rig.agent_as("b", |it| it.token = Some(secret("bob")));
    for stranger in [bob, rig.agent_as("b", |it| it.workspace = Some("other".into()))] {
        assert_eq!(hits(&stranger, "secret").await, json!([]));
        assert_eq!(
            column(&stranger.get("chat_list", json!({})).await["chats"], "chat_id"),
            json!(["b"])
        );
        for (tool, mut arguments) in [
            ("chat_read", json!({})),
            ("chat_trace", json!({})),
            ("chat_event", json!({"seq": 1})),
            ("chat_search", json!({"query": "a"})),
        ] {
            arguments["chat_id"] = "old".into();
            let foreign = stranger.call(tool, arguments.clone()).await;
            refusal(&foreign, "CHAT_NOT_FOUND");
            arguments["chat_id"] = "missing".into();
            assert_eq!(stranger.call(tool, arguments).await, foreign);
        }
    }

    // Neither a key nor the token of another tool's call reads anything.
    let mut provider = rig.scripted(&["run_code"]).await;
    let _script = start_call(
        &rig.agent_as("old", |it| it.mode = Some("code".into())).0,
        Call::new("run_code", "{}"),
    );
    for token in [secret("ops"), secret("ann"), provider.invoke().await.call_token] {
        let mut request = tonic::Request::new(ListChatsRequest::default());
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        request.metadata_mut().insert("toolgate-chat", "old".parse().unwrap());
        let refused =
            ChatReadingServiceClient::new(rig.connection().await).list_chats(request).await;
        assert_eq!(refused.unwrap_err().code(), tonic::Code::PermissionDenied);
    }
}

async fn a_restriction_leaves_only_the_name_and_the_code(rig: Rig) {
    let _provider =
        rig.scripted(&["payroll", "open", "run_code"]).await.answering("ninety thousand");
    let wide = rig.agent("c");
    wide.call("open", json!({"who": "alice"})).await;
    wide.call("payroll", json!({"who": "alice"})).await;
    rig.agent_as("c", |it| it.mode = Some("code".into())).call("run_code", json!({})).await;
    wide.call("chat_event", json!({"seq": 2})).await;
    assert_eq!(
        hits(&wide, "ninety").await.as_array().unwrap().len(),
        3,
        "the five are not indexed"
    );

    rig.until_indexed().await;
    let narrow = rig.agent_as("c", |it| it.deny = Some("pay*".into()));
    for query in ["ninety", "alice", "payroll alice"] {
        assert_eq!(
            hits(&narrow, query).await,
            if query == "payroll alice" { json!([]) } else { json!([1]) }
        );
    }
    assert_eq!(
        narrow.get("chat_search", json!({"query": "payroll"})).await["hits"][0]["snippet"],
        "payroll"
    );
    let page = narrow.call("chat_read", json!({"from_seq": 2, "count": 3})).await;
    assert_eq!(
        column(&structured(&page)["events"], "tool"),
        json!(["payroll", "run_code", "chat_event"])
    );
    assert!(!format!("{page:?}").contains("ninety") && !format!("{page:?}").contains("alice"));
}

/// So its time cannot tell whether one holds the word. A damaged event shows whether it is read.
async fn a_search_never_reads_an_event_for_a_withheld_word(rig: Rig) {
    let wide = rig.agent("c");
    wide.call("payroll", json!({"who": "alice"})).await;
    // More tools than one query to the index takes.
    for number in 0..40 {
        wide.call(&format!("open{number}"), json!({"who": "bob", "number": number})).await;
    }
    wide.say("c", &["alice asks"]).await;
    rig.until_indexed().await;
    let damage = if rig.postgres.is_some() { r"'\xff'" } else { "x'ff'" };
    rig.database().await.run(&format!("UPDATE events SET body = {damage} WHERE seq = 1")).await;

    refusal(&wide.call("chat_search", json!({"query": "alice"})).await, "CHAT_STORE_FAILED");
    let narrow = rig.agent_as("c", |it| it.deny = Some("pay*".into()));
    assert_eq!(hits(&narrow, "alice").await, json!([42]));
    assert_eq!(hits(&narrow, "bob").await, json!(Vec::from_iter((22..=41).rev())));
    assert_eq!(hits(&narrow, "bob 0").await, json!([2]));
}

async fn search_ranks_and_takes_any_text_as_text(rig: Rig) {
    let (host, ann) = (rig.agent(""), rig.agent("asker"));
    let padded = format!("{} the key to the deploy {}", "é ".repeat(500), "more ".repeat(500));
    host.say(
        "c",
        &["Deploy key rotated", &padded, "key", "a deploy, with no KEY", "Café 東京都 NOT\0this"],
    )
    .await;
    assert_eq!(hits(&ann, "deploy key").await, json!([1, 4, 2]));
    rig.until_indexed().await;
    assert_eq!(hits(&ann, "deploy key").await, json!([1, 4, 2]), "the same from the index");
    let snippet =
        ann.get("chat_search", json!({"query": "key to"})).await["hits"][0]["snippet"].take();
    assert!(
        snippet
            .as_str()
            .is_some_and(|it| it.len() < 300 && it.starts_with('…') && it.contains("the key to"))
    );
    for query in ["cafe", "東京", "NOT \"this", "this*", "-this:(", "'this' & !café\0"] {
        assert_eq!(hits(&ann, query).await, json!([5]), "{query}");
    }
    for query in ["", "\"*%", "key OR cafe", "'; DROP TABLE events; --", &"x".repeat(2000)] {
        assert_eq!(hits(&ann, query).await, json!([]), "{query}");
    }
    ann.call("missing", serde_json::from_str(r#"{"a": "first\nsecond"}"#).unwrap()).await;
    for (chat, count) in [("asker", 1), ("c", 0)] {
        let found =
            ann.get("chat_search", json!({"query": "second unknown_tool", "chat_id": chat})).await;
        assert_eq!(found["hits"].as_array().unwrap().len(), count);
    }
}

async fn long_answers_say_how_to_narrow_and_have_no_cursor(rig: Rig) {
    let (host, ann) = (rig.agent(""), rig.agent("chat-3"));
    for number in 0..110 {
        let parent_id = if number == 0 { String::new() } else { format!("chat-{}", number - 1) };
        host.0
            .create_chat(CreateChatRequest {
                chat_id: format!("chat-{number}"),
                parent_id,
                ..Default::default()
            })
            .await
            .unwrap();
    }
    host.say("long", &["word"; 1000]).await;
    host.say("large", &[&*"y".repeat(900_000); 5]).await;
    let mut all = format!("{:?}", ann.0.list_tools().await.unwrap().tools);
    for (tool, arguments, advice) in [
        ("chat_list", json!({}), "100 of 112. Narrow it"),
        ("chat_search", json!({"query": "word"}), "Add words"),
        ("chat_read", json!({"chat_id": "long"}), "from_seq 101"),
        ("chat_read", json!({"chat_id": "large"}), "chat_event has more"),
        ("chat_trace", json!({}), "Trace one of these"),
    ] {
        let result = ann.call(tool, arguments).await;
        assert_has(&text(&result), advice);
        all += &result.structured_json;
    }
    assert!(
        ["cursor", "next_", "page_token"]
            .iter()
            .all(|it| !all.replace("next_offset", "").contains(it))
    );
    assert_eq!(
        column(&ann.get("chat_read", json!({"chat_id": "large"})).await["events"], "seq"),
        json!([1, 2, 3, 4, 5])
    );
    assert_eq!(ann.get("chat_list", json!({"matching": "CHAT-10"})).await["total"], 11);
    let family = ann.get("chat_trace", json!({})).await;
    assert_eq!(column(&family["ancestors"], "chat_id"), json!(["chat-2", "chat-1", "chat-0"]));
    assert_eq!(family["descendants"][0]["chat_id"], "chat-4");
}
