//! The commands, as people and programs use them.

use crate::harness::*;

async fn run(arguments: &[&str]) -> (Option<i32>, String) {
    let ended = Process::start(&mut toolgate(arguments)).ended().await;
    (ended.code, ended.out + &ended.err)
}

#[tokio::test]
async fn call_exits_by_what_happened() {
    let gateway = Gateway::start().await;
    let _echo = gateway.echo().await;
    for (arguments, code, out, err) in [
        (&["call", "echo", r#"{"text": "hi"}"#][..], 0, "hi\n", ""),
        (&["call", "echo"], 1, "", "INVALID_ARGS: "),
        (&["call", "echo", "--deny", "e*"], 1, "", "UNKNOWN_TOOL: "),
        (&["call", "echo", "{text: hi}"], 2, "", "single quotes"),
        (&["call", "echo", "--workspace", "*"], 2, "", "toolgate-workspace"),
        (&["call"], 2, "", "Usage"),
    ] {
        let ended = gateway.cli(arguments).await;
        assert_eq!((ended.code, ended.out.as_str()), (Some(code), out), "{arguments:?}");
        assert_has(&ended.err, err);
    }

    let not_a_gateway = WebServer::serve(axum::Router::new()).await;
    let unlistening = tokio::net::TcpSocket::new_v4().unwrap();
    unlistening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for url in [unlistening.local_addr().unwrap().to_string(), not_a_gateway.url] {
        let (code, said) = run(&["call", "echo", "--gateway", &url]).await;
        assert_eq!(code, Some(3));
        assert_has(&said, "toolgate dev");
        let both = format!("{url},{}", gateway.url);
        assert_eq!(run(&["tools", "--gateway", &both]).await.0, Some(0));
    }
}

#[tokio::test]
async fn call_reads_standard_input_and_gives_up_when_told() {
    let gateway = Gateway::start().await;
    let _providers = (gateway.echo().await, Scripted::offering(&gateway, [offer("hung")]).await);
    let input = folder(&[("in.json", "\u{feff}{\r\n  \"text\": \"é\"\r\n}\r\n")]);
    let file = std::fs::File::open(input.path().join("in.json")).unwrap();
    assert_eq!(
        Process::start(gateway.command(&["call", "echo", "-"]).stdin(file)).ended().await.out,
        "é\n"
    );
    assert_has(&gateway.cli(&["call", "hung", "--timeout", "50ms"]).await.err, "TOOL_TIMEOUT");
}

#[tokio::test]
async fn json_is_for_programs() {
    let gateway = Gateway::start().await;
    let root = folder(&[("f", "")]);
    let _files = gateway.provide_on("files", root.path()).await;
    let json = async |arguments: &[&str]| {
        serde_json::from_str::<Value>(&gateway.cli(&[arguments, &["--json"]].concat()).await.out)
            .unwrap()
    };
    let expected = json!({
        "content": [{"type": "text", "text": "f"}],
        "structured": {"paths": ["f"], "truncated": false},
        "error": null,
    });
    assert_eq!(json(&["call", "glob", r#"{"pattern": "*"}"#]).await, expected);
    assert_eq!(json(&["call", "nothing"]).await["error"]["code"], "UNKNOWN_TOOL");
    let listed = json(&["tools"]).await;
    assert_eq!(listed["revision"], gateway.list().await.revision);
    assert_eq!(listed["tools"][1], json(&["tools", "glob"]).await);
    assert_eq!(listed["tools"][1]["input_schema"]["required"], json!(["pattern"]));
    let provider = json(&["providers"]).await["providers"][0].take();
    assert_eq!([&provider["provider"], &provider["bundles"][0]["state"]], ["files", "active"]);
}

#[tokio::test]
async fn tables_are_aligned_whatever_providers_write() {
    let gateway = Gateway::start().await;
    let hostile = offer_with("a", |tool| tool.description = "Two\nlines \x1b[2J.".into());
    let _provider = Scripted::offering(&gateway, [hostile]).await;
    let table = gateway.cli(&["tools", "--allow", "a,web_search"]).await.out;
    let expected = "TOOL        ARGUMENTS           DESCRIPTION\n\
                    a                               Two lines \\u{1b}[2J.\n\
                    web_search  query max_results?  Search the web.\n";
    assert_eq!(table, expected);
    assert_has(
        &gateway.cli(&["tools", "web_fetch"]).await.out,
        "offset?   integer  How many characters",
    );
}

#[tokio::test]
async fn watch_reports_each_change_and_outlasts_the_gateway() {
    let gateway = Gateway::start().await;
    let watch = Process::start(&mut gateway.command(&["tools", "--watch"]));
    let for_programs = Process::start(&mut gateway.command(&["tools", "--watch", "--json"]));
    watch.printed("web_search").await;
    let mut provider = Scripted::offering(&gateway, ["a", "b"].map(offer)).await;
    watch.printed("  +a +b").await;
    provider.register("main", [offer_with("b", |tool| tool.title = "New".into())]).await;
    watch.printed("  -a ~b").await;
    for_programs.printed(&gateway.list().await.revision).await;
    gateway.process.signal(Signal::TERM);
    watch.logged("waiting for it to come back").await;
}

#[tokio::test]
async fn check_names_the_key_and_the_line() {
    for (settings, parts) in [
        ("enable = []\n\nlisten_on = 1", &["line 3", "unknown field `listen_on`", "`listen`"][..]),
        ("[limits]\ncall_timeuot = '1s'", &["line 2", "call_timeuot"]),
        ("[models.\"m\"]\ninputs = []", &["line 2", "inputs"]),
        ("enable = ['terminals']", &["line 1", "`terminal`"]),
        ("listen = '7400'", &["line 1", "HOST:PORT"]),
        ("[limits]\ncall_timeout = 60", &["line 2", "60s"]),
        ("[limits]\nresult_bytes = 'big'", &["line 2", "8 MiB"]),
        ("[limits]\nresult_bytes = '1 GB'", &["message_bytes must be"]),
        ("[limits]\nconnections = 0", &["connections is 0"]),
        ("allowed_origins = ['*']", &["is not an origin"]),
        ("allowed_origins = ['localhost:3000']", &["is not an origin"]),
        ("[models.gpt-4.1]\ninput = []", &["line 1", "Quote a name"]),
    ] {
        let folder = folder(&[("t.toml", settings)]);
        let file = folder.path().join("t.toml").display().to_string();
        for command in ["check", "serve"] {
            let (code, said) = run(&[command, "--config", &file]).await;
            assert_eq!(code, Some(1), "{settings}");
            parts.iter().for_each(|part| assert_has(&said, part));
        }
    }
    assert_has(
        &run(&["check", "no-such.toml"]).await.1,
        "cannot read the settings file no-such.toml",
    );
}

#[tokio::test]
async fn check_shows_where_each_key_may_be_used() {
    let keys = crate::access::key("web", "provider", "")
        + &crate::access::key("ci", "caller", "workspaces = ['team-*']");
    let folder = folder(&[("t.toml", &keys)]);
    let (_, said) = run(&["check", &folder.path().join("t.toml").display().to_string()]).await;
    assert_has(&said, "web (provider) in the workspace default\n");
    assert_has(&said, "ci (caller) in the workspaces default, team-*\n");
}

#[tokio::test]
async fn a_flag_outranks_its_variable_which_outranks_the_file() {
    let folder = folder(&[("t.toml", "\u{feff}listen = 'localhost:1'\r\nenable = ['team']\r\n")]);
    let check = async |variables: &[(&str, &str)], flags: &[&str]| {
        let mut command = toolgate([&["check", "--json"], flags].concat());
        command
            .env("TOOLGATE_CONFIG", folder.path().join("t.toml"))
            .envs(variables.iter().copied());
        let summary: Value =
            serde_json::from_str(&Process::start(&mut command).ended().await.out).unwrap();
        json!([summary["listen"], summary["enable"]])
    };
    assert_eq!(check(&[], &[]).await, json!(["127.0.0.1:1", ["team"]]));
    let variables = [("TOOLGATE_LISTEN", "127.0.0.1:2"), ("TOOLGATE_ENABLE", "chats,terminal")];
    assert_eq!(check(&variables, &[]).await, json!(["127.0.0.1:2", ["terminal", "chats"]]));
    assert_eq!(check(&variables, &["--listen", "127.0.0.1:3"]).await[0], "127.0.0.1:3");
}

#[tokio::test]
async fn every_flag_has_its_variable() {
    for command in [
        "dev",
        "serve",
        "tools",
        "call",
        "providers",
        "check",
        "provide files",
        "provide web",
        "provide lsp",
        "provide code",
        "why",
        "token",
        "token mint",
    ] {
        let (_, help) = run(&Vec::from_iter(command.split(' ').chain(["-h"]))).await;
        let flags =
            help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
        let flags: Vec<_> = flags.collect();
        assert!(!flags.is_empty(), "{help}");
        for flag in flags {
            assert_has(&help, &format!("TOOLGATE_{}", flag.to_uppercase().replace('-', "_")));
        }
    }
}

#[tokio::test]
async fn a_start_that_fails_says_what_to_do() {
    let gateway = Gateway::start().await;
    for (arguments, advice) in [
        (&["serve", "--listen", &gateway.address()][..], "choose another port with --listen"),
        (&["dev", "--listen", &gateway.address()], "choose another port with --listen"),
        (&["dev", "no-such-folder"], "name an existing folder"),
        (&["provide", "files", "--root", "no-such-folder"], "no-such-folder"),
    ] {
        let (code, said) = run(arguments).await;
        assert_eq!(code, Some(1));
        assert_has(&said, advice);
    }
}

#[tokio::test]
async fn completions_are_valid_scripts() {
    for shell in ["zsh", "fish"] {
        assert_has(&run(&["completions", shell]).await.1, "allow-host");
    }
    let complete = "COMP_WORDS=(toolgate provide we); COMP_CWORD=2; _toolgate toolgate we provide; echo $COMPREPLY";
    let script = run(&["completions", "bash"]).await.1 + complete;
    // It is too long for an argument.
    let folder = folder(&[("script", &script)]);
    let output =
        std::process::Command::new("bash").arg(folder.path().join("script")).output().unwrap();
    assert_eq!(output.stdout, b"web\n");
}
