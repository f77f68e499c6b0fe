//! `examples/python`.

use tokio::process::Command;

use crate::{
    access::{key, secret},
    harness::*,
};

#[tokio::test]
async fn the_python_provider_serves_the_python_caller() {
    let generated = folder(&[]);
    let python = || {
        let mut command = Command::new(peer("venv/bin/python"));
        command
            .env_clear()
            .env("PYTHONPATH", generated.path())
            .env("TOOLGATE_TOKEN", secret("ops"));
        command.current_dir(project());
        command
    };
    let outputs =
        ["python", "grpc_python"].map(|it| format!("--{it}_out={}", generated.path().display()));
    let protos = ["tool", "caller", "provider"].map(|it| format!("proto/toolgate/v1/{it}.proto"));
    let mut protoc = Process::start(
        python().args(["-m", "grpc_tools.protoc", "-Iproto"]).args(outputs).args(protos),
    );
    assert_eq!(protoc.ended().await.code, Some(0));

    let gateway = Gateway::with(&key("ops", "admin", "")).await;
    let run = |name| {
        Process::start(python().arg(format!("examples/python/{name}.py")).arg(gateway.address()))
    };
    assert_has(&run("caller").ended().await.err, "UNKNOWN_TOOL: ");
    let provider = run("provider");
    provider.printed("BUNDLE_STATE_ACTIVE").await;
    assert_eq!(
        run("caller").ended().await.out,
        "tools: lsp web_fetch web_search word_count\nwords: 3\n"
    );
}
