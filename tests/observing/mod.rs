//! Traces, metrics, logs and the console.

mod audit;
mod calls;
mod console;
mod dashboards;
mod logs;
pub mod metrics;
mod traces;

pub use metrics::scrape;
use tokio::process::Command;

use crate::harness::*;

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLERS_SPAN: &str = "b7ad6b7169203331";

/// It is linked to the others when this returns.
async fn node(etcd: &Etcd, adjust: impl Fn(&mut Command)) -> Gateway {
    let mut command = toolgate(["serve", "--listen=127.0.0.1:0", "--etcd", &etcd.address]);
    adjust(command.env("TOOLGATE_CLUSTER_SECRET", "a cluster's secret"));
    Gateway::from_command(&mut command).await
}

async fn pair(etcd: &Etcd, adjust: impl Fn(&mut Command)) -> [Gateway; 2] {
    [node(etcd, &adjust).await, node(etcd, &adjust).await]
}

/// Over MCP, in the caller's trace. `flags` says whether that is sampled.
async fn traced_call(gateway: &Gateway, flags: &str, tool: &str, arguments: Value) -> Value {
    let mcp = mcp::Mcp::connect(gateway, mcp::MODERN).await;
    let request = mcp.request("tools/call", json!({"name": tool, "arguments": arguments}));
    let request = request.header("traceparent", format!("00-{TRACE_ID}-{CALLERS_SPAN}-{flags}"));
    let mode = if tool == "run_code" { "code" } else { "direct" };
    mcp::answer(request.header("toolgate-chat", "chat-1").header("toolgate-mode", mode)).await.1["result"].take()
}
