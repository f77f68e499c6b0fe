//! Ranking with an embeddings endpoint.

use std::sync::Arc;

use axum::{Router, routing::post};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::*;

/// None while it is down.
type Embedded = Arc<Mutex<Option<Vec<String>>>>;

/// Its model knows that cars are vehicles, and takes only short texts.
async fn endpoint(embedded: Embedded) -> WebServer {
    let embed = async move |headers: HeaderMap, body: String| {
        let request: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(
            (&request["model"], headers["authorization"].as_bytes()),
            (&json!("m"), &b"Bearer hunter2"[..])
        );
        let texts: Vec<String> = serde_json::from_value(request["input"].clone()).unwrap();
        let mut embedded = embedded.lock();
        let embedded = embedded.as_mut().ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
        if texts.iter().any(|it| it.len() > 200 || it.starts_with("Hidden")) {
            return Err(StatusCode::PAYLOAD_TOO_LARGE);
        }
        embedded.extend(texts.clone());
        let vector =
            |text: &String| [f32::from(text.contains("car") || text.contains("vehicle")), 0.1];
        let data = texts
            .iter()
            .enumerate()
            .rev()
            .map(|(at, it)| json!({"index": at, "embedding": vector(it)}));
        Ok(json!({"data": Value::from_iter(data)}).to_string())
    };
    WebServer::serve(Router::new().route("/v1/embeddings", post(embed))).await
}

#[tokio::test]
async fn meaning_and_words_are_blended_and_words_serve_alone_in_an_outage() {
    let embedded = Embedded::new(Some(Vec::new()).into());
    let server = endpoint(embedded.clone()).await;
    let settings =
        format!("[search]\nembeddings_url = '{}/v1'\nembeddings_model = 'm'", server.url);
    let gateway =
        Guarded::run("serve", &settings, |it| _ = it.env("TOOLGATE_EMBEDDINGS_KEY", "hunter2"))
            .await;
    let attach = async || {
        let mut provider = gateway.attach_as("provider", hello()).await;
        let long = "Bakes. ".repeat(100);
        provider
            .register(
                "main",
                [
                    described("a", "Sells a car."),
                    described("b", "Rents a car."),
                    described("c", &long),
                    offer("hidden"),
                ],
            )
            .await;
        provider
    };
    let (client, provider) = (searcher(&gateway, &["hidden"]), attach().await);
    let is_blended = async || search(&client, "rent a vehicle").await["note"].is_null();
    eventually("embeddings", is_blended).await;
    assert_eq!(find(&client, "rent a vehicle").await, "b a c");

    drop(provider);
    eventually("their absence", async || find(&client, "car").await.is_empty()).await;
    let _provider = attach().await;
    assert_eq!(find(&client, "c").await.split(' ').next(), Some("c"));
    let texts = embedded.lock().take().unwrap();
    assert_eq!(texts.iter().filter(|it| it.contains(':')).count(), 3, "{texts:?}");

    let found = search(&client, "rent a vehicle").await;
    assert_eq!(names(&found), "b");
    assert_has(found["note"].as_str().unwrap(), "words alone");
    assert_has(&gateway.process.logged("embeddings_url fails").await, "503");
    *embedded.lock() = Some(Vec::new());
    eventually("its return", is_blended).await;
}
