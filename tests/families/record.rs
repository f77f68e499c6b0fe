//! What is recorded, and `ChatService`.

use chat_event::Kind;

use super::*;

on_both_databases!(
    every_call_with_a_chat_is_recorded_however_it_ends,
    a_call_through_call_tool_is_recorded_as_that_tools,
    a_summary_stands_in_place_and_the_originals_stay,
    a_host_reaches_its_own_chats_and_a_token_none,
);

async fn every_call_with_a_chat_is_recorded_however_it_ends(rig: Rig) {
    let (ann, mut provider) = (rig.agent("c"), rig.scripted(&["t"]).await);
    rig.agent("").call("without_a_chat", json!({})).await;
    ann.call("made\0up", json!({"a": "\0"})).await;
    let large = start_call(&ann.0, Call::new("t", json!({"a": "é".repeat(1 << 20)})));
    let invoke = provider.invoke().await;
    provider.finish(&invoke, &"é".repeat(1 << 20)).await;
    assert_eq!(text(&large.await.unwrap()).len(), 2 << 20);
    let abandoned = start_call(&ann.0, Call::new("t", "{}"));
    let invoke = provider.invoke().await;
    abandoned.abort();
    provider.expect_cancel(&invoke).await;

    eventually("three events", async || ann.record_of("c").await.unwrap().len() == 3).await;
    let [Kind::Call(unknown), Kind::Call(cut), Kind::Call(cancelled)] =
        &ann.record_of("c").await.unwrap()[..]
    else {
        panic!()
    };
    assert_eq!(
        [&unknown.tool, &unknown.code, &cut.code, &cancelled.code],
        ["made\0up", "UNKNOWN_TOOL", "", "CANCELLED"]
    );
    assert!(cut.is_cut && cut.result.len() / 1024 == 64 && cut.arguments_json.len() / 1024 == 16);
    assert_eq!(ann.get("chat_list", json!({})).await["total"], 1);
}

async fn a_call_through_call_tool_is_recorded_as_that_tools(rig: Rig) {
    let _answering = rig.scripted(&["t"]).await.answering("ran");
    let searcher = rig.client_as(|it| {
        (it.token, it.chat, it.mode) =
            (Some(secret("ann")), Some("c".into()), Some("search".into()));
    });
    let call = Call::new("call_tool", r#"{"name": "t", "arguments": {"a": 1}}"#);
    assert_eq!(text(&start_call(&searcher, call).await.unwrap()), "ran");
    let [Kind::Call(call)] = &rig.agent("c").record_of("c").await.unwrap()[..] else { panic!() };
    assert_eq!([&call.tool, &call.arguments_json], ["t", r#"{"a": 1}"#]);
}

async fn a_summary_stands_in_place_and_the_originals_stay(rig: Rig) {
    let (host, reader) = (rig.agent(""), rig.agent("reader"));
    assert_eq!(host.say("c", &["one", "two", "three", "four", "five"]).await, 1);
    let compact = async |from_seq, to_seq| {
        let summary = Some(ChatSummary { from_seq, to_seq, text: format!("{from_seq}-{to_seq}") });
        host.0
            .compact_chat(CompactChatRequest { chat_id: "c".into(), summary })
            .await
            .map(|it| it.seq)
            .map_err(|it| it.to_string())
    };
    let read = async |mut arguments: Value| {
        arguments["chat_id"] = "c".into();
        column(&reader.get("chat_read", arguments).await["events"], "text")
    };
    assert_eq!(compact(2, 3).await, Ok(6));
    assert_eq!(read(json!({})).await, json!(["one", "2-3", "four", "five"]));
    assert_eq!(read(json!({"from_seq": 3, "count": 2})).await, json!(["2-3", "four"]));
    for (from, to, why) in [
        (3, 4, "covers 2 to 3"),
        (1, 2, "covers 2 to 3"),
        (0, 1, "within"),
        (4, 7, "within"),
        (5, 4, "within"),
    ] {
        assert_has(&compact(from, to).await.unwrap_err(), why);
    }
    assert_eq!(compact(1, 4).await, Ok(7));
    assert_eq!(read(json!({})).await, json!(["1-4", "five"]));
    assert_eq!(
        read(json!({"originals": true, "from_seq": 3})).await,
        json!(["three", "four", "five", "2-3", "1-4"])
    );
    assert_eq!(reader.get("chat_event", json!({"chat_id": "c", "seq": 2})).await["text"], "two");
    assert_eq!(reader.get("chat_search", json!({"query": "three"})).await["hits"][0]["seq"], 3);
}

async fn a_host_reaches_its_own_chats_and_a_token_none(rig: Rig) {
    let ann = rig.agent("");
    let create = async |host: &Agent, chat: &str, parent: &str| {
        let request =
            CreateChatRequest { chat_id: chat.into(), parent_id: parent.into(), title: "T".into() };
        host.0.create_chat(request).await.map(|it| it.chat.unwrap()).map_err(|it| it.to_string())
    };
    create(&ann, "parent", "").await.unwrap();
    let child = create(&ann, "", "parent").await.unwrap();
    assert_eq!([child.parent_id, child.title], ["parent", "T"]);
    assert_has(&create(&ann, "parent", "").await.unwrap_err(), "exists already");
    assert_has(&create(&ann, "a\nb", "").await.unwrap_err(), "control character");
    ann.say("parent", &["needle"]).await;

    let delete = async |host: &Agent| {
        host.0.delete_chat(DeleteChatRequest { chat_id: "parent".into() }).await
    };
    let minted = ann.0.mint_token(MintTokenRequest::default()).await.unwrap().token;
    for (stranger, why) in [
        (rig.agent_as("", |it| it.token = Some(secret("bob"))), "no such chat"),
        (rig.agent_as("", |it| it.workspace = Some("other".into())), "no such chat"),
        (rig.agent_as("", |it| it.token = Some(minted)), "no delegated token"),
    ] {
        assert_has(&stranger.record_of("parent").await.unwrap_err().to_string(), why);
        assert_has(&delete(&stranger).await.unwrap_err().to_string(), why);
        assert_has(&create(&stranger, "new", "parent").await.unwrap_err(), why);
    }
    delete(&ann).await.unwrap();
    assert!(ann.record_of("parent").await.is_err() && ann.record_of(&child.chat_id).await.is_ok());
    assert_eq!(
        rig.agent("c").get("chat_search", json!({"query": "needle"})).await["hits"],
        json!([])
    );
}
