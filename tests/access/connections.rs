//! What strangers and callers can take of the port.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;

async fn probe(gateway: &Gateway) -> u16 {
    mcp::http().get(format!("{}/readyz", gateway.url)).send().await.unwrap().status().as_u16()
}

async fn new_caller(gateway: &Gateway, name: &str) -> Client {
    let mut identity = toolgate::client::Identity::default();
    identity.token = Some(secret(name));
    Client::connect([gateway.url.clone()], &identity).await.unwrap()
}

#[tokio::test]
async fn callers_cannot_use_up_the_connections_of_providers_nodes_probes_and_admins() {
    let etcd = Etcd::start(&[]).await;
    let join = |command: &mut tokio::process::Command| {
        command.args(["--etcd", &etcd.address]).env("TOOLGATE_CLUSTER_SECRET", "our own secret");
    };
    let settings = format!("limits.connections = 3\n{}", key("ci", "caller", ""));
    let gateway = Guarded::run("serve", &settings, join).await;
    let mut callers = Vec::new();
    for _ in 0..3 {
        callers.push(new_caller(&gateway, "ci").await);
        callers.last().unwrap().list_tools().await.unwrap();
    }
    let late = new_caller(&gateway, "ci").await;
    let refusal = turned_away(late.call(Call::new("t", "{}")).await, Code::FailedPrecondition);
    assert_has(&refusal, "limits.connections");

    assert_eq!(probe(&gateway).await, 200);
    let _provider = gateway.offering(&["t"]).await.answering("ran");
    assert_eq!(gateway.providers().await.len(), 1);
    let other = Guarded::run("serve", "", join).await;
    eventually("a call from the new node", async || other.call("t", "{}").await.error.is_none())
        .await;

    callers.pop();
    eventually("a free slot", async || late.list_tools().await.is_ok()).await;
}

#[tokio::test]
async fn silent_connections_make_way_before_the_descriptors_run_out() {
    let mut command = tokio::process::Command::new("sh");
    command.args(["-c", r#"ulimit -n 128 && exec "$0" serve --listen=127.0.0.1:0"#]);
    command.arg(env!("CARGO_BIN_EXE_toolgate")).env_clear().env("TOOLGATE_LOG_FORMAT", "text");
    let gateway = Gateway::from_command(&mut command).await;
    let mut watch = gateway.client.watch_tools().await.unwrap();
    watch.next().await.unwrap();
    let mut silent = Vec::new();
    for _ in 0..200 {
        silent.push(TcpStream::connect(gateway.address()).await.unwrap());
    }
    assert_eq!(probe(&gateway).await, 200);
    let _provider = Scripted::offering(&gateway, [offer("t")]).await.answering("ran");
    watch.next().await.unwrap();
    assert_eq!(
        text(&new_caller(&gateway, "any").await.call(Call::new("t", "{}")).await.unwrap()),
        "ran"
    );
    assert!(within("the oldest to close", silent[0].read_u8()).await.is_err());
    assert!(!gateway.process.log().contains("cannot accept"));
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Opens 500 streams with `ending` after each, and says whether a ping is then answered.
async fn survives(gateway: &Gateway, token: &str, ending: impl Fn(u32) -> Vec<u8>) -> bool {
    let literal = |name: &str, value: &str| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let head = [
        literal(":method", "POST"),
        literal(":scheme", "http"),
        literal(":authority", "localhost"),
        literal(":path", "/mcp"),
        literal("authorization", &format!("Bearer {token}")),
    ];
    let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
    let mut bytes = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(4, 0, 0, &[])[..]].concat();
    for stream in (1..1000).step_by(2) {
        bytes.extend(frame(1, 4, stream, &head.concat()));
        bytes.extend(ending(stream));
    }
    // The later pings follow the gateway's answers to all that came before.
    let mut heard = Vec::new();
    for ping in [b"ping one", b"ping two", b"the last"] {
        bytes.extend(frame(6, 0, 0, ping));
        let _ = socket.write_all(&std::mem::take(&mut bytes)).await;
        while !heard.windows(ping.len()).any(|it| it == ping) {
            if within("the gateway", socket.read_buf(&mut heard)).await.unwrap_or(0) == 0 {
                return false;
            }
        }
    }
    true
}

#[tokio::test]
async fn a_connection_may_reset_many_streams_only_with_a_credential() {
    let gateway = Guarded::with("").await;
    let cancel = |stream| frame(3, 0, stream, &8u32.to_be_bytes());
    // A window that overflows is an error of the stream, for which the gateway resets it.
    let provoke = |stream| frame(8, 0, stream, &(u32::MAX >> 1).to_be_bytes());
    assert!(survives(&gateway, &secret("admin"), cancel).await);
    assert!(survives(&gateway, &secret("admin"), provoke).await);
    assert!(!survives(&gateway, "wrong", cancel).await);
    assert!(!survives(&gateway, "wrong", provoke).await);
}
