//! Typing into terminals, and what comes back.

use super::*;

pub(super) struct Shell {
    pub served: Served,
    pub id: String,
}

impl Shell {
    pub async fn open(flags: &[&str]) -> Self {
        let gateway = Gateway::with("enable = ['terminal']").await;
        let adjust = |it: &mut Command| _ = it.args(flags).env("TOOLGATE_TOKEN", "hunter2");
        let served = Served::on(gateway, "terminal", &[("sub/a.txt", "")], adjust).await;
        let opened = structured(&served.call("terminal_open", json!({"name": "first"})).await);
        Self { id: opened["session_id"].as_str().unwrap().into(), served }
    }

    pub async fn call(&self, tool: &str, mut arguments: Value) -> ToolResult {
        arguments["session_id"] = self.id.clone().into();
        self.served.call(&format!("terminal_{tool}"), arguments).await
    }

    /// The output, the exit code and the reason. It waits on through a silence, which a slow
    /// machine can cause.
    pub async fn send(&self, text: &str) -> (String, Option<i64>, String) {
        self.send_with(json!({"text": text})).await
    }

    async fn send_with(&self, mut arguments: Value) -> (String, Option<i64>, String) {
        let mut output = String::new();
        loop {
            let sent = structured(&self.call("send", arguments).await);
            output += sent["output"].as_str().unwrap();
            if sent["wait_reason"] != "silence" {
                return (
                    output,
                    sent["exit_code"].as_i64(),
                    sent["wait_reason"].as_str().unwrap().into(),
                );
            }
            arguments = json!({"text": "", "submit": false});
        }
    }

    async fn wait_on(&self) -> (String, Option<i64>, String) {
        self.send_with(json!({"text": "", "submit": false})).await
    }

    pub async fn run(&self, command: &str) -> String {
        let (output, code, reason) = self.send(command).await;
        assert_eq!((code, &*reason), (Some(0), "command_ended"), "{output}");
        output
    }

    pub async fn until_shown(&self, part: &str) {
        eventually(part, async || text(&self.call("read", json!({})).await).contains(part)).await;
    }
}

fn ended(output: &str, code: i64) -> (String, Option<i64>, String) {
    (output.into(), Some(code), "command_ended".into())
}

fn waiting(output: &str) -> (String, Option<i64>, String) {
    (output.into(), None, "waiting_for_input".into())
}

#[tokio::test]
async fn a_command_gives_its_own_output_and_exit_code() {
    let shell = Shell::open(&[]).await;
    let long = "é".repeat(5000);
    for (command, output, code) in [
        ("echo hi!there", "hi!there", 0),
        ("cd sub; X=5; (exit 7)", "", 7),
        ("ls; printf $X; false", "a.txt\n5", 1),
        ("test -t 0 && echo '$ '; echo '[Exit code 9.]'\n", "$\n[Exit code 9.]", 0),
        ("echo one\r\nsleep 0.3\ncat <<END | tr '\\t' T\n\ttwo\nEND\n(exit 3)", "one\nTtwo", 3),
        (r"printf '\e[31m 1%%\r50%%\r\e[K100%%\e[0m\n'", "100%", 0),
        (r"printf '\xe6\x97'; sleep 0.2; printf '\xa5\n'", "日", 0),
        (&format!("echo {long}"), &long, 0),
        ("clear; echo same", "same", 0),
        ("clear; echo same", "same", 0),
        (r"printf 'log\e[c\n'; sleep 0.1", "log", 0),
        ("PS1='other> '; PROMPT_COMMAND=true; (exit 4)", "", 4),
        ("env | grep -c -e hunter2 -e TOOLGATE_ -e PROMPT_COMMAND", "0", 1),
    ] {
        assert_eq!(shell.send(command).await, ended(output, code), "{command}");
    }
    assert_eq!(shell.send("echo 'open").await.2, "waiting_for_input");
    assert_has(&shell.run("quote'").await, "open\nquote");
    assert_eq!(
        shell.send_with(json!({"text": "echo ha", "submit": false})).await.2,
        "waiting_for_input"
    );
    assert!(shell.run("lves").await.ends_with("halves"));
    assert_eq!(shell.send("fi").await.1, Some(2));
}

#[tokio::test]
async fn a_repl_and_programs_that_prompt_are_seen_to_wait() {
    let shell = Shell::open(&[]).await;
    assert_eq!(shell.send("PYTHON_BASIC_REPL=1 python3 -q").await, waiting(">>> "));
    assert_eq!(
        shell.send("import time; time.sleep(0.5); 6 * 7").await,
        waiting(">>> import time; time.sleep(0.5); 6 * 7\n42\n>>> ")
    );
    assert_eq!(shell.send_with(json!({"text": "\u{4}", "submit": false})).await.1, Some(0));

    let node = "node -e \"require('readline').createInterface(process.stdin, process.stdout).question('Name? ', () => process.exit())\"";
    for program in [
        "read -p 'Name? '",
        "read -t 99 -p 'Name? '",
        "python3 -c 'import getpass; getpass.getpass(\"Name? \")'",
        node,
    ] {
        assert_eq!(shell.send(program).await, waiting("Name? "), "{program}");
        assert_eq!(shell.send("Ada").await.1, Some(0), "{program}");
    }
    assert_eq!(shell.send("wc -c").await, waiting(""));
    refusal(&shell.call("send", json!({"text": "x".repeat(5000)})).await, "TERMINAL_LINE_TOO_LONG");
    assert_eq!(
        shell.send_with(json!({"text": "abc\n\u{4}", "submit": false})).await,
        ended("abc\n4", 0)
    );
}

#[tokio::test]
async fn a_send_waits_through_silence_for_the_command_s_end() {
    let check = async |flags: &[&str], command: &str, end: &str, reason: &str| {
        let shell = Shell::open(flags).await;
        let sent = shell.call("send", json!({"text": command, "timeout_seconds": 120})).await;
        let sent = structured(&sent);
        assert_eq!(sent["wait_reason"], reason, "{command}: {sent}");
        assert!(sent["output"].as_str().unwrap().ends_with(end), "{command}: {sent}");
        shell
    };
    let (bash, ..) = tokio::join!(
        check(&[], "sleep 5; echo built", "built", "command_ended"),
        check(
            &[],
            "printf 'Building '; sleep 5 | cat; echo done",
            "Building done",
            "command_ended"
        ),
        check(&["--shell", "sh"], "sleep 5; echo $((6 * 7))", "\n42", "command_ended"),
        check(&[], "sleep 5; read -p 'Sure? '", "Sure? ", "waiting_for_input"),
    );
    assert_eq!(bash.run("echo next").await, "next");
}

#[tokio::test]
async fn a_send_ends_on_silence_or_its_timeout_and_a_signal_reaches_the_job() {
    let shell = Shell::open(&[]).await;
    refusal(&shell.call("signal", json!({"signal": "SIGKILL"})).await, "TERMINAL_NO_JOB");
    refusal(&shell.call("signal", json!({"signal": "SIGNONE"})).await, "INVALID_ARGS");
    let watcher = "python3 -c 'import select; select.select([0], [], [])'";
    let silent = structured(&shell.call("send", json!({"text": watcher})).await);
    assert_eq!([&silent["wait_reason"], &silent["exit_code"]], [&json!("silence"), &Value::Null]);
    text(&shell.call("signal", json!({"signal": "SIGINT"})).await);
    assert_eq!(shell.wait_on().await.1, Some(130));

    let chatty = "sh -c 'while :; do echo $((6 * 7)); sleep 0.05; done'";
    assert_eq!(shell.send_with(json!({"text": chatty, "timeout_seconds": 1})).await.2, "timeout");
    assert_eq!(shell.send_with(json!({"text": "\u{3}", "submit": false})).await.1, Some(130));

    let meanwhile = async {
        shell.until_shown("then\n42").await;
        assert!(
            refusal(&shell.call("send", json!({"text": "ls"})).await, "TERMINAL_BUSY").retryable
        );
        text(&shell.call("signal", json!({"signal": "term"})).await);
    };
    let command = format!("echo then; {chatty}");
    assert_eq!(tokio::join!(shell.send(&command), meanwhile).0.1, Some(143));
}

#[tokio::test]
async fn background_returns_at_once_and_no_output_is_lost() {
    let shell = Shell::open(&[]).await;
    let command = "until [ -e go ]; do sleep 0.01; done; echo $((6 * 7)); false";
    assert_eq!(shell.send_with(json!({"text": command, "background": true})).await.2, "not_waited");
    assert_eq!(structured(&shell.call("read", json!({})).await)["running"], true);
    write(&shell.served.root, "go", "");
    shell.until_shown("the last exit code was 1").await;
    let page = structured(&shell.call("read", json!({"offset": 2, "count": 1})).await);
    assert_eq!([&page["output"], &page["total_lines"]], [&json!("42"), &json!(3)]);

    shell.send_with(json!({"text": "echo unread; touch done", "background": true})).await;
    eventually("its end", async || {
        text(&shell.served.call("terminal_list", json!({})).await).contains("was 0")
    })
    .await;
    assert_eq!(
        shell.run("echo next").await,
        "$ echo unread; touch done\nunread\n$ echo next\nnext"
    );
}

#[tokio::test]
async fn without_background_the_word_is_nowhere_and_refused() {
    let shell = Shell::open(&["--no-background"]).await;
    assert!(
        !format!(
            "{:?}",
            shell
                .served
                .list()
                .await
                .tools
                .iter()
                .map(|it| (&it.description, &it.input_schema_json, &it.output_schema_json))
                .collect::<Vec<_>>()
        )
        .contains("background")
    );
    let refused = shell.call("send", json!({"text": "ls", "background": false})).await;
    assert_has(&refusal(&refused, "INVALID_ARGS").message, "background");
}

#[tokio::test]
async fn a_flood_keeps_its_end_and_can_be_stopped() {
    let shell = Shell::open(&[]).await;
    let sent =
        structured(&shell.call("send", json!({"text": "seq 20000", "timeout_seconds": 600})).await);
    let lines = Vec::from_iter(sent["output"].as_str().unwrap().lines());
    assert_eq!((lines.len(), lines[4999], &sent["omitted_lines"]), (5000, "20000", &json!(15000)));
    let oldest = structured(&shell.call("read", json!({"offset": 1, "count": 1})).await);
    assert_eq!(oldest["output"], "10001");

    shell.send_with(json!({"text": "yes", "background": true})).await;
    shell.until_shown("y\ny\ny").await;
    text(&shell.call("signal", json!({"signal": "SIGINT"})).await);
    assert_eq!(shell.wait_on().await.1, Some(130));
    shell.run("head -c 100000 /dev/urandom").await;
    assert_eq!(shell.run("echo well").await, "well");
}

#[tokio::test]
async fn another_shell_gives_exit_codes_too() {
    let shell = Shell::open(&["--shell", "sh"]).await;
    assert_eq!(shell.send("echo a; false").await, ended("$ echo a; false\na", 1));
}

#[tokio::test]
async fn nothing_is_lost_and_nothing_runs_unasked() {
    let shell = Shell::open(&[]).await;
    shell.run("(until [ -e go ]; do sleep 0.01; done; echo FAILED; touch said) & disown").await;
    write(&shell.served.root, "go", "");
    eventually("the job", async || shell.served.path("said").exists()).await;
    assert_has(&shell.run("echo next").await, "FAILED");

    shell.send("read a; read b; echo [$a][$b]").await;
    assert_eq!(shell.send("yes\n").await, waiting("yes"));
    assert_eq!(shell.run("no").await, "no\n[yes][no]");

    for (job, signal, code) in [
        ("sh -c 'echo $((6 * 7)); exec sleep 600'", "SIGINT", 130),
        ("x=$(echo $((6 * 8)) >&2; exec sleep 600)", "SIGKILL", 137),
    ] {
        shell.send_with(json!({"text": job, "background": true})).await;
        shell.until_shown(if code == 130 { "\n42" } else { "\n48" }).await;
        if code == 130 {
            shell.send_with(json!({"text": "touch deployed", "background": true})).await;
        }
        text(&shell.call("signal", json!({"signal": signal})).await);
        assert_eq!(shell.wait_on().await.1, Some(code));
    }
    assert!(!shell.served.path("deployed").exists());
}

#[tokio::test]
async fn one_call_runs_a_command_and_keeps_the_terminal_only_while_it_is_needed() {
    let Shell { served, .. } = Shell::open(&["--terminals-per-chat=3"]).await;
    let run = async |command: &str| {
        served.call("terminal_open", json!({"command": command, "cwd": "sub"})).await
    };
    let open = async || {
        structured(&served.call("terminal_list", json!({})).await)["terminals"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(text(&run("ls\n(exit 3)").await), "a.txt\n[Exit code 3.]");
    let exited = structured(&run("exit 4").await);
    assert_eq!(json!([exited["exit_code"], exited["closed"], open().await]), json!([4, true, 1]));

    let asking = structured(&run("read -p 'Name? ' name; echo hello $name").await);
    assert_eq!(
        json!([asking["wait_reason"], asking["closed"]]),
        json!(["waiting_for_input", false])
    );
    let answer = json!({"session_id": asking["session_id"], "text": "ada"});
    assert_has(&text(&served.call("terminal_send", answer).await), "hello ada");
    assert_has(&text(&run("seq 20000").await), "[Exit code 0.]\n[The terminal stays open");

    let abandoned =
        served.start_call("terminal_open", json!({"command": "touch began; sleep 600"}));
    eventually("its start", async || served.path("began").exists()).await;
    abandoned.abort();
    eventually("its end", async || open().await == 2).await;
}

#[tokio::test]
async fn a_command_in_terminal_open_is_no_way_around_what_restricts_terminal_send() {
    let rule = |tools, more| {
        "enable = ['terminal']\n".to_owned() + &crate::govern::rule("r", tools, "deny", more)
    };
    for (settings, deny, is_allowed) in [
        (rule("none", ""), "terminal_send", false),
        (rule("terminal_send", ""), "none", false),
        (
            rule("terminal_*", "when = 'has(args.text) && args.text.contains(\"rm\")'"),
            "none",
            false,
        ),
        (rule("terminal_*", "when = 'tool.name == \"terminal_send\"'"), "none", false),
        (rule("none", "[[rates]]\ntools = ['terminal_*']\ncalls = 9\nper = '1h'"), "none", true),
    ] {
        let served = Served::on(Gateway::with(&settings).await, "terminal", &[], |_| {}).await;
        let client = served.client_as(|it| it.deny = Some(deny.into()));
        let open = async |arguments| {
            start_call(&client, Call::new("terminal_open", arguments)).await.unwrap()
        };
        assert_eq!(
            open(json!({"command": "true"})).await.code(),
            (!is_allowed).then_some("POLICY_DENIED")
        );
        text(&open(json!({"command": null})).await);
    }
}
