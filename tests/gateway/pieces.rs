//! A result that its provider sends in pieces.

use prost::Message;

use crate::harness::*;

fn halves(message: Up) -> [Up; 2] {
    let whole = AttachRequest::from(message).encode_to_vec();
    <[_; 2]>::from(whole.split_at(whole.len() / 2))
        .map(|it| Up::Piece(Piece { message_bytes: whole.len() as u64, data: it.to_vec().into() }))
}

fn result_of(invoke: &Invoke, text: &str) -> Up {
    let result = Some(ToolResult::from_text(text));
    Up::Finished(CallFinished { call_id: invoke.call_id, result, ..CallFinished::default() })
}

#[tokio::test]
async fn another_result_passes_it_and_half_of_it_is_none() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let large = gateway.start_call("t", json!({}));
    let [first, second] = halves(result_of(&provider.invoke().await, &"語".repeat(99_999)));
    provider.send(first).await;
    let small = gateway.start_call("t", json!({}));
    let invoke = provider.invoke().await;
    provider.finish(&invoke, "small").await;
    assert_eq!(text(&small.await.unwrap()), "small");
    provider.send(second).await;
    assert!(text(&large.await.unwrap()) == "語".repeat(99_999));

    let cut_off = gateway.start_call("t", json!({}));
    let [first, _] = halves(result_of(&provider.invoke().await, "never whole"));
    provider.send(first).await;
    drop(provider);
    refusal(&cut_off.await.unwrap(), "OUTCOME_UNKNOWN");
}

#[tokio::test]
async fn results_whose_last_pieces_end_the_stream_all_arrive() {
    let gateway = Gateway::start().await;
    let (mut provider, long) =
        (Scripted::offering(&gateway, [offer("t")]).await, "語".repeat(1 << 20));
    let calls = [(); 3].map(|()| gateway.start_call("t", json!({})));
    for invoke in [provider.invoke().await, provider.invoke().await, provider.invoke().await] {
        for piece in halves(result_of(&invoke, &long)) {
            provider.send(piece).await;
        }
    }
    provider.send(Up::Hello(hello())).await;
    for call in calls {
        assert!(text(&call.await.unwrap()) == long);
    }
}

#[tokio::test]
async fn pieces_that_make_no_message_end_their_stream() {
    let gateway = Gateway::start().await;
    let piece = |message_bytes| Up::Piece(Piece { message_bytes, data: "abc".into() });
    for (pieces, why) in [
        (vec![piece(u64::MAX)], "and the limit is"),
        (vec![piece(9), piece(8)], "does not fit the pieces so far"),
        (vec![piece(3)], "failed to decode"),
        (halves(piece(3)).into(), "may not join to another Piece"),
    ] {
        let mut provider = Scripted::attach(&gateway, hello()).await;
        for piece in pieces {
            provider.send(piece).await;
        }
        assert_has(provider.end().await.message(), why);
    }
}
