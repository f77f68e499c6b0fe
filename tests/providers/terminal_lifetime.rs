//! Whose a terminal is, and how it ends.

use super::{terminal::Shell, *};

#[tokio::test]
async fn a_terminal_exists_only_for_its_chat_and_each_chat_is_capped() {
    let shell = Shell::open(&["--terminals-per-chat=2"]).await;
    let gateway = &shell.served;
    let other = gateway.client_as(|it| it.chat = Some("other".into()));
    let call = async |tool, arguments| {
        other.call(Call::new(format!("terminal_{tool}"), arguments)).await.unwrap()
    };
    assert_eq!(structured(&call("list", json!({})).await), json!({"terminals": []}));
    let missing = call("read", json!({"session_id": format!("{}0", shell.id)})).await;
    refusal(&missing, "TERMINAL_NOT_FOUND");
    for (tool, mut arguments) in [
        ("read", json!({})),
        ("close", json!({})),
        ("send", json!({"text": "ls"})),
        ("signal", json!({"signal": "INT"})),
    ] {
        arguments["session_id"] = shell.id.clone().into();
        assert_eq!(call(tool, arguments).await, missing);
    }
    for cwd in ["..", "sub/a.txt"] {
        refusal(&gateway.call("terminal_open", json!({"cwd": cwd})).await, "TERMINAL_BAD_CWD");
    }
    let second = structured(&gateway.call("terminal_open", json!({"cwd": "sub"})).await);
    let listing = gateway
        .call("terminal_send", json!({"session_id": second["session_id"], "text": "ls"}))
        .await;
    assert_eq!(text(&listing), "a.txt\n[Exit code 0.]");
    refusal(&gateway.call("terminal_open", json!({})).await, "TERMINAL_LIMIT");
    text(&call("open", json!({})).await);
    text(&shell.call("close", json!({})).await);
    text(&gateway.call("terminal_open", json!({})).await);
}

#[tokio::test]
async fn a_new_replica_strands_no_shell_and_a_lost_one_says_so() {
    let mut shell = Shell::open(&[]).await;
    shell.run("X=kept").await;
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(shell.served.provide_on("terminal", shell.served.root.path()).await);
        assert_eq!(shell.run("echo $X").await, "kept");
    }
    shell.served.provider.kill().await;
    shell.served.until_providers(3).await;
    let lost = refusal(&shell.call("send", json!({"text": "ls"})).await, "PROVIDER_UNAVAILABLE");
    assert_has(&lost.message, "session_id belongs to is not connected");
}

#[tokio::test]
async fn however_it_ends_no_descendant_is_left() {
    for end in ["close", "exit", "expiry", "SIGTERM", "SIGKILL"] {
        let mut shell =
            Shell::open(&[if end == "expiry" { "--idle-timeout=3s" } else { "--idle-timeout=1h" }])
                .await;
        let script = r#"echo $$; (setsid sh -c 'trap "" HUP TERM; exec sleep 600' & echo $!); (nohup sleep 600 >/dev/null 2>&1 & echo $!)"#;
        let family =
            Vec::from_iter(shell.run(script).await.lines().map(|it| it.parse::<u32>().unwrap()));
        let are_gone = || !family.iter().any(|&id| is_running(id));
        assert!(family.len() == 3 && family.iter().all(|&id| is_running(id)));
        match end {
            "close" => _ = text(&shell.call("close", json!({})).await),
            "exit" => {
                assert_eq!(
                    shell.send("exit 5").await,
                    ("exit".into(), Some(5), "shell_exited".into())
                );
                refusal(&shell.call("send", json!({"text": "ls"})).await, "TERMINAL_EXITED");
            }
            "expiry" => {
                eventually("expiry", async || {
                    text(&shell.served.call("terminal_list", json!({})).await)
                        .contains("no terminal")
                })
                .await;
            }
            "SIGTERM" => {
                shell.served.provider.signal(Signal::TERM);
                shell.served.provider.ended().await;
            }
            _ => {
                shell.served.provider.kill().await;
                eventually("their end", async || are_gone()).await;
            }
        }
        assert!(are_gone(), "{end}");
    }
}

#[tokio::test]
async fn the_family_is_opt_in_and_dev_starts_it_when_enabled() {
    let (gateway, root) = (Gateway::start().await, folder(&[]));
    let provider =
        Process::start(gateway.command(&["provide", "terminal"]).arg("--root").arg(root.path()));
    provider.logged("FAMILY_DISABLED").await;
    let mut dev = toolgate(["dev", "--listen=127.0.0.1:0", "--enable=terminal"]);
    let dev = Gateway::from_command(dev.arg(root.path())).await;
    eventually("six tools", async || {
        dev.offered().await.iter().filter(|it| it.starts_with("terminal_")).count() == 6
    })
    .await;
}
