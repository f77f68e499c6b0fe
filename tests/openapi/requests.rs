//! What is sent, and what becomes of the answer.

use std::sync::Arc;

use axum::{Router, body::Body, extract::Request, response::Response, routing::any};
use futures_util::stream;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::{io::AsyncReadExt, net::TcpListener};

use super::*;

/// Keeps each request as text, and answers with `routes` or else with 204.
async fn recording(routes: Router) -> (WebServer, Arc<Mutex<Vec<String>>>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let kept = seen.clone();
    let record = async move |request: Request| {
        let (head, body) = request.into_parts();
        let mut lines = vec![format!("{} {}", head.method, head.uri)];
        let own = head.headers.iter().filter(|it| {
            !["host", "user-agent", "accept", "accept-encoding", "content-length"]
                .contains(&it.0.as_str())
        });
        lines.extend(own.map(|(name, it)| format!("{name}: {}", it.to_str().unwrap())));
        lines[1..].sort();
        lines.push(
            String::from_utf8(axum::body::to_bytes(body, 1 << 20).await.unwrap().into()).unwrap(),
        );
        kept.lock().push(lines.join("\n").trim().to_owned());
        StatusCode::NO_CONTENT
    };
    (WebServer::serve(routes.fallback(record)).await, seen)
}

#[tokio::test]
async fn an_argument_stays_in_its_place() {
    let (server, seen) = recording(Router::new()).await;
    let at = |place: &str, name: &str| json!({"in": place, "name": name});
    let filter = json!({"in": "query", "name": "filter", "schema": {"properties": {"a": {}}}});
    let parameters = [
        at("query", "id"),
        json!({"in": "query", "name": "more", "schema": {"type": "object"}}),
        filter,
        at("query", "key"),
        at("header", "X-A"),
        at("header", "Host"),
        at("header", "X-Fixed"),
        at("cookie", "c"),
    ];
    let schemes = json!({"q": {"type": "apiKey", "in": "query", "name": "key"}, "b": {"type": "http", "scheme": "basic"}, "o": {"type": "oauth2"}});
    let document = json!({
        "openapi": "3.1.0", "servers": [{"url": "http://127.0.0.1:1"}], "components": {"securitySchemes": schemes},
        "security": [{"o": []}, {"q": [], "b": []}],
        "paths": {"/a/{id}": {"get": {"operationId": "a", "parameters": parameters}}, "/open": {"get": {"security": [], "parameters": [at("query", "key")]}}},
    });
    let base = format!("--base-url={}/v1/", server.url);
    let api = Offered::start(
        document,
        &[
            &base,
            "--credential=q=k&1",
            "--credential=b=u:p",
            "--header=X-Fixed: 1",
            "--allow-slashes",
        ],
    )
    .await;
    let names = Vec::from_iter(api.arguments("a").await.as_object().unwrap().keys().cloned());
    assert_eq!(names, ["id", "id_query", "more", "filter", "X-A", "c"]);
    let sly = "@b.test/x?key=2#; d=%2e";
    assert_eq!(
        text(
            &api.call(
                "a",
                json!({"id": sly, "id_query": sly, "c": sly, "X-A": "1", "more": {"m": 1}})
            )
            .await
        ),
        "HTTP 204 No Content"
    );
    api.call("get_open", "{}").await;
    let encoded = "%40b.test%2Fx%3Fkey%3D2%23%3B%20d%3D%252e";
    let whole = format!(
        "GET /v1/a/{encoded}?id={encoded}&m=1&key=k%261\nauthorization: Basic dTpw\ncookie: c=@b.test/x?key=2#%3B%20d=%2e\nx-a: 1\nx-fixed: 1"
    );
    assert_eq!(std::mem::take(&mut *seen.lock()), [&whole, "GET /v1/open?key=k%261\nx-fixed: 1"]);
    for arguments in [
        json!({"id": ".."}),
        json!({"id": ""}),
        json!({"id": "1", "X-A": "1\r\nX-B: 2"}),
        json!({"id": "1", "Host": "b.test"}),
        json!({"id": "1", "key": "other"}),
        json!({"id": "1", "more": {"KEY": "other"}}),
        json!({"id": "1", "more": {"id[]": 2}}),
        json!({"id": "1", "id_query": {"admin": true}}),
        json!({"id": "1", "filter": {"admin": true}}),
    ] {
        refusal(&api.call("a", arguments).await, "INVALID_ARGS");
    }
    assert!(seen.lock().is_empty());
}

#[tokio::test]
async fn swaggers_parameters_forms_and_bodies_are_sent() {
    let (server, seen) = recording(Router::new()).await;
    let list = |place: &str, name: &str, format: &str| json!({"in": place, "name": name, "type": "array", "items": {"type": "integer"}, "collectionFormat": format});
    let document = json!({"swagger": "2.0", "host": format!("127.0.0.1:{}", server.port), "schemes": ["http"], "basePath": "/v2", "paths": {
        "/form": {"post": {"parameters": [list("query", "a", "csv"), list("query", "b", "multi"), list("formData", "c", "pipes")]}},
        "/json": {"patch": {"parameters": [{"in": "body", "name": "pet", "schema": {"type": "object"}}]}},
        "/file": {"put": {"parameters": [{"in": "formData", "name": "f", "type": "file"}]}},
    }});
    let api = Offered::start(document, &[]).await;
    api.call("post_form", json!({"a": [1, 2], "b": [3, 4], "body": {"c": [5, 6]}})).await;
    api.call("patch_json", r#"{"body": {"n": 0.10000000000000000001}}"#).await;
    api.call("put_file", json!({"body": {"f": {"filename": "a\"\r\nb", "text": "hi"}}})).await;
    let seen = seen.lock();
    assert_eq!(
        seen[0],
        "POST /v2/form?a=1,2&b=3&b=4\ncontent-type: application/x-www-form-urlencoded\nc=5%7C6"
    );
    assert_eq!(
        seen[1],
        "PATCH /v2/json\ncontent-type: application/json\n{\"n\": 0.10000000000000000001}"
    );
    assert_has(
        &seen[2],
        "name=\"f\"; filename=\"a%22%0D%0Ab\"\r\nContent-Type: application/octet-stream\r\n\r\nhi\r\n--",
    );
}

fn one_path() -> Value {
    json!({"openapi": "3.0.0", "paths": {"/{p}": {"get": {"operationId": "get"}, "post": {"operationId": "post"}}}})
}

#[tokio::test]
async fn a_response_is_bounded_and_no_credential_leaves_by_a_redirect_or_an_echo() {
    let (other, reached) = recording(Router::new()).await;
    let answer = |status: u16, header: (&'static str, &str), body: &'static [u8]| {
        let value = header.1.to_owned();
        any(async move || {
            Response::builder()
                .status(status)
                .header(header.0, value)
                .body(Body::from(body))
                .unwrap()
        })
    };
    let endless = async || Body::from_stream(stream::repeat(Ok::<_, String>("0123456789")));
    let routes = Router::new()
        .route("/away", answer(307, ("location", &other.url), b""))
        .route("/moved", answer(308, ("location", "/new"), b""))
        .route("/done", answer(303, ("location", "/result"), b""))
        .route("/loop", answer(302, ("location", "/loop"), b""))
        .route("/busy", answer(429, ("retry-after", "7"), b"hunter33 is over its rate"))
        .route("/latin", answer(200, ("content-type", "text/plain; charset=iso-8859-1"), b"\xe9"))
        .route("/image", answer(200, ("content-type", "image/png"), b"\x89PNG"))
        .route("/endless", any(endless));
    let (server, seen) = recording(routes).await;
    let flags = [
        &format!("--base-url={}", server.url),
        "--header=X-Key: hunter33",
        "--max-response-bytes=100",
    ];
    let api = Offered::start(one_path(), &flags).await;
    let ask = async |method: &str, path: &str| api.call(method, json!({"p": path})).await;
    for (method, path, words) in [
        ("get", "away", &*other.url),
        ("post", "done", "location: /result"),
        ("get", "loop", "302"),
    ] {
        assert_has(&refusal(&ask(method, path).await, "HTTP_ERROR").message, words);
    }
    assert_eq!(ask("post", "moved").await.error, None);
    assert_eq!(
        (seen.lock().concat(), reached.lock().len()),
        ("POST /new\nx-key: hunter33".into(), 0)
    );
    let busy = ask("post", "busy").await;
    assert_eq!(busy.structured_json, r#"{"status":429,"body":"[hidden] is over its rate"}"#);
    assert!(busy.error.is_some_and(|it| it.retryable && it.retry_after_ms == Some(7000)));
    assert_eq!(text(&ask("get", "latin").await), "é");
    assert!(
        matches!(&ask("get", "image").await.content[0].kind, Some(content::Kind::Media(it)) if it.mime_type == "image/png")
    );
    let cut = ask("get", "endless").await;
    assert_eq!(cut.content[0], Content::text("0123456789".repeat(10)));
    assert_has(&text(&cut), "is not whole: it is over 100 bytes");
}

#[tokio::test]
async fn only_a_request_that_was_never_sent_did_not_run() {
    let listener = TcpListener::bind(own_address()).await.unwrap();
    let api = Offered::start(
        one_path(),
        &[&format!("--base-url=http://{}", listener.local_addr().unwrap())],
    )
    .await;
    for (method, is_retryable) in [("post", false), ("get", true)] {
        let hanging_up =
            async { within("a request", listener.accept()).await.unwrap().0.read_u8().await };
        let result = tokio::join!(api.call(method, json!({"p": "1"})), hanging_up).0;
        assert_eq!(refusal(&result, "OUTCOME_UNKNOWN").retryable, is_retryable);
    }
    drop(listener);
    assert_has(
        &refusal(&api.call("post", json!({"p": "1"})).await, "PROVIDER_UNAVAILABLE").message,
        "did not run",
    );
}

#[tokio::test]
async fn what_real_documents_get_wrong_or_leave_out_is_sent_as_their_servers_take_it() {
    let (server, seen) = recording(Router::new()).await;
    let port = json!({"schema": {"type": "object", "properties": {"port": {"type": "string", "format": "int-or-string"}}}});
    let patches =
        json!({"application/json-patch+json": port, "application/merge-patch+json": port});
    let upload = json!({"multipart/form-data": {"schema": {"type": "string", "format": "binary"}}});
    let item = json!({"patch": {"requestBody": {"content": patches}}, "post": {"requestBody": {"content": upload}}});
    let document = json!({"openapi": "3.0.0", "paths": {"/a": item}});
    let api = Offered::start(document, &[&format!("--base-url={}", server.url)]).await;
    api.call("patch_a", json!({"body": {"port": 80}})).await;
    api.call("post_a", json!({"body": {"file": {"filename": "f", "text": "hi"}}})).await;
    let seen = seen.lock();
    assert_eq!(seen[0], "PATCH /a\ncontent-type: application/merge-patch+json\n{\"port\":80}");
    assert_has(&seen[1], "filename=\"f\"");
}

#[tokio::test]
async fn a_slash_is_sent_only_where_the_document_expects_one() {
    let (server, seen) = recording(Router::new()).await;
    let parameters = json!([{"in": "path", "name": "path", "x-multi-segment": true}]);
    let paths = json!({
        "/{repo}/files/{path}": {"get": {"operationId": "a", "parameters": parameters}},
        "/{repo}/files/{name}/history": {"get": {}},
    });
    let document = json!({"openapi": "3.1.0", "servers": [{"url": server.url}], "paths": paths});
    let api = Offered::start(document, &[]).await;
    for (repo, path, why) in
        [("a/b", "c", "slash"), ("a\\b", "c", "slash"), ("a", "b/history", "another operation")]
    {
        let result = api.call("a", json!({"repo": repo, "path": path})).await;
        assert_has(&refusal(&result, "INVALID_ARGS").message, why);
    }
    api.call("a", json!({"repo": "a", "path": "b/c"})).await;
    assert_eq!(*seen.lock(), ["GET /a/files/b%2Fc"]);
}
