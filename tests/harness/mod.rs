//! What the tests share. Everything uses ephemeral ports, and waits on conditions.

mod answering;
mod etcd;
mod gateway;
pub mod mcp;
#[cfg(target_os = "linux")]
mod memory;
mod peers;
mod postgres;
mod process;
mod scenario;
mod scripted;
mod tcp_proxy;
mod web_server;

use std::{fs, path::Path, time::Duration};

pub use answering::Answering;
pub use etcd::Etcd;
pub use gateway::{Gateway, PINNED, start_call};
pub use peers::{installed, path_with, peer};
pub use postgres::{PgBouncer, Postgres};
pub use process::{Process, ProcessOutput, children_of, is_running, signal, toolgate, toolgate_at};
pub use rustix::process::Signal;
pub use scenario::Scenario;
pub use scripted::{
    Scripted, hello, named, offer, offer_with, on_folder, one_at_a_time, read_only,
};
pub use serde_json::{Value, json};
pub use tcp_proxy::{TcpProxy, own_address};
use tempfile::TempDir;
pub use toolgate::{
    client::Call,
    proto::v1::{attach_request::Message as Up, attach_response::Message as Down, *},
};
pub use web_server::WebServer;

/// Only there so that a broken test ends. No test passes or fails by how long it takes.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(WAIT_TIMEOUT, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// For conditions that announce themselves in no way.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    within(what, polling).await;
}

/// The result's error, which must have this code.
#[track_caller]
pub fn refusal(result: &ToolResult, code: &str) -> ToolError {
    assert_eq!(result.code(), Some(code), "{result:?}");
    result.error.clone().unwrap()
}

#[track_caller]
pub fn text(result: &ToolResult) -> String {
    assert_eq!(result.error, None);
    result.text()
}

#[track_caller]
pub fn structured(result: &ToolResult) -> Value {
    assert_eq!(result.error, None);
    serde_json::from_str(&result.structured_json).unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// One of the package's examples.
pub fn example(name: &str) -> tokio::process::Command {
    let folder = Path::new(env!("CARGO_BIN_EXE_toolgate")).with_file_name("examples");
    let mut command = tokio::process::Command::new(folder.join(name));
    command.env_clear().env("TOOLGATE_LOG_FORMAT", "text");
    command
}

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::Builder::new().prefix("toolgate test é ").tempdir().unwrap();
    files.iter().for_each(|(path, content)| write(&folder, path, content));
    folder
}

pub fn write(folder: &TempDir, path: &str, content: impl AsRef<[u8]>) {
    let path = folder.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Settings with a budget that a test can fill.
pub const SMALL_BUDGET: &str = "[limits]\nargument_bytes = '1 MiB'\nresult_bytes = '1 MiB'\n\
                                message_bytes = '2 MiB'\nbytes_in_flight = '16 MiB'\n";
