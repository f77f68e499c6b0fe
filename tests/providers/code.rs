//! `run_code`.

use tokio::task::JoinHandle;
use toolgate::client::Client;

use super::Served;
use crate::harness::*;

struct Coding(Served, Client);

impl Coding {
    async fn start(flags: &[&str]) -> Self {
        let served = Served::start("code", &[("a.txt", "one\n")], |it| _ = it.args(flags)).await;
        let client = served.client_as(|it| it.mode = Some("code".into()));
        Self(served, client)
    }

    fn begin(&self, code: &str) -> JoinHandle<ToolResult> {
        start_call(&self.1, Call::new("run_code", json!({"code": code})))
    }

    async fn run(&self, code: &str) -> ToolResult {
        self.begin(code).await.unwrap()
    }

    async fn value(&self, code: &str) -> Value {
        structured(&self.run(code).await)["value"].take()
    }
}

#[tokio::test]
async fn in_code_mode_run_code_is_the_only_tool_and_it_never_changes() {
    let code = Coding::start(&[]).await;
    let listing = code.1.list_tools().await.unwrap();
    assert_eq!(Vec::from_iter(listing.tools.iter().map(|tool| &tool.name)), ["run_code"]);
    let _echo = code.0.echo().await;
    assert_eq!(code.1.list_tools().await.unwrap(), listing);
    refusal(&code.1.call(Call::new("echo", json!({"text": "x"}))).await.unwrap(), "UNKNOWN_TOOL");
    refusal(&code.0.gateway.call("run_code", json!({"code": ""})).await, "UNKNOWN_TOOL");
    assert_eq!(code.0.offered().await, ["echo"]);
}

#[tokio::test]
async fn a_script_calls_tools_and_its_logs_and_value_are_the_result() {
    let code = Coding::start(&[]).await;
    let _providers = (code.0.echo().await, code.0.provide_on("files", code.0.root.path()).await);
    let result = code
        .run(
            "const page = await tools.read_file({path: 'a.txt'}); // a comment\n\
              console.log('lines:', page.total_lines, new Set([1n]));\n\
              return {said: await tools.echo({text: page.content + '😀'})} // and another",
        )
        .await;
    assert_eq!(text(&result), "lines: 1 [\"1\"]\n{\"said\":\"one\\n😀\"}");
    assert_eq!(
        structured(&result),
        json!({"value": {"said": "one\n😀"}, "logs": ["lines: 1 [\"1\"]"]})
    );

    let codes = "const of = (call) => call.catch((error) => error instanceof Error && error.code);\
        return Promise.all([tools.read_file({path: 'x'}), tools.echo(), tools.nothing(), tools.run_code({code: ''})].map(of))";
    assert_eq!(
        code.value(codes).await,
        json!(["FS_NOT_FOUND", "INVALID_ARGS", "UNKNOWN_TOOL", "UNKNOWN_TOOL"])
    );
    let uncaught = code.run("console.log('so far');\nawait tools.read_file({path: 'x'})").await;
    let message = refusal(&uncaught, "CODE_ERROR").message;
    assert!(
        message.contains("FS_NOT_FOUND")
            && message.contains("(line 2)")
            && uncaught.text() == "so far",
        "{uncaught:?}"
    );
}

#[tokio::test]
async fn the_allow_list_governs_what_a_script_lists_describes_and_calls() {
    let Coding(served, _) = Coding::start(&[]).await;
    let client = served.client_as(|it| {
        (it.mode, it.allow) = (Some("code".into()), Some("web_search,odd-*".into()))
    });
    let schema = r##"{"properties": {"a-b": {"type": "array", "items": {"enum": ["x", 1]}},
        "next": {"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]}}, "$defs": {"n": {"type": "integer"}}}"##;
    let offers =
        [offer("hidden"), offer_with("odd-one", |it| it.input_schema_json = schema.into())];
    let _provider = Scripted::offering(&served, offers).await;
    let code = Coding(served, client);
    assert_eq!(
        code.value("return (await listTools()).map((tool) => tool.name)").await,
        json!(["odd-one", "web_search"])
    );
    for asking in ["tools.hidden()", "describeTool('hidden')"] {
        assert_eq!(
            code.value(&format!("return {asking}.catch((error) => error.code)")).await,
            "UNKNOWN_TOOL"
        );
    }
    let expected = "/** The description of odd-one. */\ntools[\"odd-one\"](args: {\n  \"a-b\"?: (\"x\" | 1)[];\n  \
                    next?: number | null;\n}): Promise<string>";
    assert_eq!(code.value("return describeTool('odd-one')").await, expected);
    let search = text(&code.run("return describeTool('web_search')").await);
    assert_has(&search, "  /** What to search for. */\n  query: string;");
    assert_has(&search, "    snippet: string;\n  }[];\n}>");
}

#[tokio::test]
async fn inner_calls_run_in_parallel_and_are_cancelled_with_the_outer_one() {
    let code = Coding::start(&[]).await;
    let mut provider = Scripted::offering(&code.0, [offer("t")]).await;
    let outer = code.begin("await Promise.all([tools.t(), tools.t()])");
    let both = [provider.invoke().await, provider.invoke().await];
    outer.abort();
    for _ in both {
        assert!(matches!(provider.next().await, Down::Cancel(_)));
    }
    assert_has(&text(&code.run("tools.t()").await), "not awaited");
    code.0.until_idle().await;
}

#[tokio::test]
async fn a_running_script_can_still_call_while_the_gateway_stops() {
    let code = Coding::start(&[]).await;
    let mut provider = Scripted::offering(&code.0, [offer("t")]).await;
    let outer = code.begin("return await tools.t() + await tools.t()");
    let first = provider.invoke().await;
    code.0.process.signal(Signal::TERM);
    assert_eq!(provider.next().await, Down::GoAway(GoAway {}));
    provider.finish(&first, "a").await;
    let _answering = provider.answering("b");
    assert_eq!(text(&outer.await.unwrap()), "ab");
}

#[tokio::test]
async fn each_run_is_fresh_and_has_no_way_out() {
    let code = Coding::start(&[]).await;
    text(&code.run("globalThis.kept = 1; Object.prototype.tainted = 1").await);
    let probe = "return [typeof kept, typeof ({}).tainted, typeof std, typeof os, typeof process, typeof require, \
                 typeof fetch, typeof host, await import('os').catch(() => 'undefined')].join(' ')";
    assert_eq!(code.value(probe).await, ["undefined"; 9].join(" "));
}

#[tokio::test]
async fn each_cap_gives_its_code_and_leaves_the_provider_serving() {
    let code = Coding::start(&["--max-seconds", "3600", "--max-memory-mib", "8"]).await;
    for (script, expected) in [
        ("return 1 +", "CODE_SYNTAX_ERROR"),
        ("throw new TypeError('no')", "CODE_ERROR"),
        ("await new Promise(() => {})", "CODE_ERROR"),
        ("const a = {}; a.a = a; return a", "CODE_ERROR"),
        ("const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)", "CODE_MEMORY_LIMIT"),
        ("globalThis.list = null; for (;;) list = {list}", "CODE_MEMORY_LIMIT"),
        ("return new ArrayBuffer(1e9)", "CODE_MEMORY_LIMIT"),
        ("for (;;) try { new ArrayBuffer(1e9) } catch {}", "CODE_MEMORY_LIMIT"),
        ("const text = 'x'.repeat(1e6); for (;;) tools.t({text})", "CODE_MEMORY_LIMIT"),
        ("throw null", "CODE_ERROR"),
        ("const f = () => f() + 1; f()", "CODE_STACK_LIMIT"),
        ("return JSON.parse('['.repeat(1e5))", "CODE_STACK_LIMIT"),
        ("for (;;) try { console.log('x'.repeat(100)) } catch {}", "CODE_OUTPUT_LIMIT"),
        ("return 'x'.repeat(1e6)", "CODE_OUTPUT_LIMIT"),
        ("for (;;) try { await tools.nothing() } catch {}", "CODE_CALL_LIMIT"),
    ] {
        let result = code.run(script).await;
        assert_eq!(result.code(), Some(expected), "{script}: {:?}", result.error);
        assert_eq!(code.value("return 1").await, 1);
    }
}

#[tokio::test]
async fn a_script_that_runs_out_of_time_really_stops() {
    let code = Coding::start(&["--max-seconds", "1"]).await;
    let scripts = || children_of(code.0.provider.id, "script-engine").len();
    for script in [
        "for (;;) try { for (;;); } catch {} finally { continue }",
        "for (;;) await null",
        "const f = () => Promise.resolve().then(f).catch(f); f(); await new Promise(() => {})",
        "for (;;) new Promise(() => { for (;;); })",
        "for (;;) (async () => { for (;;); })()",
        "for (;;) Promise.resolve({get then() { for (;;); }})",
        "/(a+)+b/.test('a'.repeat(60))",
        "Array.prototype.includes.call({length: 2 ** 53 - 1}, 1)",
    ] {
        let outer = code.begin(script);
        eventually("its process", async || scripts() == 1 || outer.is_finished()).await;
        let result = outer.await.unwrap();
        assert!(
            matches!(result.code(), Some("CODE_TIMEOUT" | "CODE_MEMORY_LIMIT")),
            "{script}: {result:?}"
        );
        eventually(script, async || scripts() == 0).await;
    }
}

#[tokio::test]
async fn a_script_and_its_provider_each_survive_or_follow_the_other_s_death() {
    let code = Coding::start(&["--max-seconds", "3600"]).await;
    let mut provider = Scripted::offering(&code.0, [offer("t")]).await;
    let mut spinning = async || {
        let outer = code.begin("tools.t(); for (;;);");
        while !matches!(provider.next().await, Down::Invoke(_)) {}
        (outer, children_of(code.0.provider.id, "script-engine")[0])
    };
    let (outer, script) = spinning().await;
    signal(script, Signal::KILL);
    assert_has(&refusal(&outer.await.unwrap(), "CODE_ERROR").message, "crashed");

    let (outer, script) = spinning().await;
    code.0.provider.signal(Signal::KILL);
    refusal(&outer.await.unwrap(), "OUTCOME_UNKNOWN");
    eventually("the script's end", async || !is_running(script)).await;
}

#[tokio::test]
async fn the_kernel_confines_every_thread_of_a_script_s_process() {
    let code = Coding::start(&["--max-memory-mib", "256"]).await;
    let mut provider = Scripted::offering(&code.0, [offer("t")]).await;
    let outer = code.begin(
        "await tools.t({}); \
         return [new Date(2020, 5, 15).getMonth(), Math.random() < 1, 'x'.repeat(1e8).length]",
    );
    let invoke = provider.invoke().await;
    let script = children_of(code.0.provider.id, "script-engine")[0];
    // A container can give every process a filter.
    let filters = |status: &str| {
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
        count.unwrap().trim().parse::<u32>().unwrap()
    };
    let inherited = filters(&std::fs::read_to_string("/proc/self/status").unwrap());
    for thread in std::fs::read_dir(format!("/proc/{script}/task")).unwrap() {
        let status = std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        assert_has(&status, "NoNewPrivs:\t1");
        assert_eq!(filters(&status), inherited + 1);
    }
    provider.finish(&invoke, "").await;
    assert_eq!(structured(&outer.await.unwrap())["value"], json!([5, true, 100_000_000]));
}

#[tokio::test]
async fn more_calls_than_run_at_once_all_get_their_own_answer() {
    let code = Coding::start(&[]).await;
    let _echo = code.0.echo().await;
    let script = "const texts = Array.from({length: 50}, (_, at) => `${at}`.repeat(50000));\
        const said = await Promise.all(texts.map((text) => tools.echo({text})));\
        return said.filter((text, at) => text === texts[at]).length";
    assert_eq!(code.value(script).await, 50);
}

#[tokio::test]
async fn slips_that_models_make_are_named_or_do_no_harm() {
    let code = Coding::start(&[]).await;
    assert_eq!(code.value("return 'ab😀'.slice(0, 3)").await, "ab\u{fffd}");
    let careless = "let over; tools.nothing().finally(() => over = true); \
                    await tools.caught().catch(() => {}); while (!over) await listTools()";
    assert_eq!(
        text(&code.run(careless).await),
        "[Tool calls that failed, and were not awaited: UNKNOWN_TOOL.]"
    );
    for (script, expected, part) in [
        ("```js\nreturn 1\n```", "CODE_SYNTAX_ERROR", "fence"),
        ("let x=", "CODE_SYNTAX_ERROR", "ends too early"),
        ("return Object.keys(tools)", "CODE_ERROR", "listTools"),
        ("throw new Error('stack overflow in the build')", "CODE_ERROR", "in the build"),
    ] {
        assert_has(&refusal(&code.run(script).await, expected).message, part);
    }
}
