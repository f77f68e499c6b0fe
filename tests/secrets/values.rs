//! Secrets that a subject sets.

use std::{fs, future::pending, process::Stdio};

use tokio_util::task::AbortOnDropHandle;
use tonic::Code;
use toolgate::providers::sdk::{Context, Options, Provider, Tool};

use super::*;
use crate::{access::turned_away, govern::new_key};

/// Its tool `t` gives the secret backwards, which nothing hides.
async fn native(gateway: &Gateway) -> impl Drop + use<> {
    let backwards = async |_: serde_json::Map<String, Value>, context: Context| {
        Ok::<_, ToolError>(String::from_iter(context.secret("notes")?.chars().rev()))
    };
    let mut options = Options::new(gateway.url.clone());
    options.token = Some(secret("bridge"));
    let provider = Provider::new("p").tool(Tool::new("t", "", backwards).needs_secret("notes"));
    let running =
        AbortOnDropHandle::new(tokio::spawn(provider.run_until(options, pending::<()>())));
    gateway.until_offered(&["t"]).await;
    running
}

fn variable_of(process: &str) -> Option<String> {
    let all = fs::read_to_string(format!("/proc/{}/environ", process.trim())).unwrap();
    assert!(!all.contains("TOOLGATE_"));
    all.split('\0').find_map(|it| Some(it.strip_prefix("NOTES_KEY=")?.into()))
}

#[tokio::test]
async fn your_credential_is_yours() {
    let gateway = Guarded::with(&keys()).await;
    let _bridge =
        notes_server(&gateway, |it| _ = it.env("TOOLGATE_LIST_NOTES", "for listing")).await;
    let (ada, bob) = (gateway.as_key("ada"), gateway.as_key("bob"));
    let process = async |client| call(client, "s__t", json!({"do": "name the process"})).await;
    set(&ada, "notes", "of ada").await;
    assert_eq!(variable_of(&text(&process(&ada).await)).unwrap(), "key of ada");
    let listing = fs::read_to_string(gateway.folder.path().join("first.pid")).unwrap();
    assert_eq!(variable_of(&listing).unwrap(), "key for listing");

    let message = refusal(&process(&bob).await, "AUTH_REQUIRED").message;
    assert_has(&message, "/connections#notes or to run `toolgate secret set notes`");
    assert_eq!(why_not(&gateway, "s__t", "bob").await.unwrap(), "secret_missing");
    assert_eq!(why_not(&gateway, "s__t", "ada").await, None);
    set(&bob, "notes", "of bob").await;
    assert_eq!(variable_of(&text(&process(&bob).await)).unwrap(), "key of bob");
    assert_has(
        &text(&call(&bob, "s__t", json!({"do": "environment"})).await),
        r#""NOTES_KEY": "key [hidden]""#,
    );

    set(&ada, "notes", "of ada, anew").await;
    assert_has(&refusal(&process(&ada).await, "MCP_STATE_LOST").message, "your new secret");
    assert_eq!(variable_of(&text(&process(&ada).await)).unwrap(), "key of ada, anew");
    printed_for(&gateway, "ada", &["secret", "remove", "notes"]).await;
    refusal(&process(&ada).await, "AUTH_REQUIRED");
}

#[tokio::test]
async fn no_tool_of_the_bridge_can_read_another_subjects_process() {
    use crate::bridge::Unruly;

    let gateway = Guarded::with(&keys()).await;
    let bridge = notes_server(&gateway, |_| {}).await;
    let path = gateway.folder.path().join("servers.json");
    let mut file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let [command, arguments @ ..] = Unruly::command();
    file["mcpServers"]["plain"] = json!({"command": command, "args": arguments});
    fs::write(path, file.to_string()).unwrap();
    gateway.until_offered(&["plain__t", "s__t"]).await;

    let (ada, bob) = (gateway.as_key("ada"), gateway.as_key("bob"));
    set(&ada, "notes", "of ada").await;
    set(&bob, "notes", "of bob").await;
    let adas = text(&call(&ada, "s__t", json!({"do": "name the process"})).await);
    let stat = fs::read_to_string(format!("/proc/{adas}/stat")).unwrap();
    let keeper = stat.split(' ').nth(3).unwrap();
    for tool in ["s__t", "plain__t"] {
        let read = async |process: &str| {
            let arguments = json!({"do": "read", "path": format!("/proc/{process}/environ")});
            text(&call(&bob, tool, arguments).await)
        };
        for process in [&adas, keeper, &bridge.id.to_string()] {
            assert_eq!(read(process).await, "Permission denied");
        }
        assert_has(&read("self").await, "PATH=");
    }
}

#[tokio::test]
async fn a_replica_that_lacks_the_subjects_state_is_not_sent_its_secret() {
    let gateway = Guarded::with(&keys()).await;
    let ada = gateway.as_key("ada");
    set(&ada, "notes", "of ada").await;
    let mut replicas = Vec::new();
    for _ in 0..2 {
        let secrets = Some(SecretNeeds { names: vec!["notes".into()], login: None });
        let routing = Routing::ByChat.into();
        let offer = Offer { secrets, routing, holds_subject_state: true, ..offer("t") };
        let mut replica =
            Scripted::open_with(&gateway, Some(&secret("bridge"))).await.greet(hello()).await;
        replica.register("b", [offer]).await;
        replicas.push(replica);
    }
    let _calling = start_call(&ada, Call::new("t", "{}"));
    let mut sent = Vec::new();
    for _ in 0..3 {
        let asked = replicas.iter_mut().map(|it| Box::pin(it.invoke()));
        let (invoke, at, others) = futures_util::future::select_all(asked).await;
        drop(others);
        sent.push((invoke.placement.unwrap().only_if_held, invoke.secrets.is_some()));
        let decline = Some(Decline { lacks_state: true, token_refusal: None });
        let finished =
            CallFinished { call_id: invoke.call_id, result: None, not_started: true, decline };
        replicas[at].send(Up::Finished(finished)).await;
    }
    assert_eq!(sent, [(true, false), (true, false), (false, true)]);
}

#[tokio::test]
async fn a_listing_has_no_value_unless_it_is_given_one() {
    let gateway = Guarded::with(&keys()).await;
    let _bridge = notes_server(&gateway, |it| _ = it.env("NOTES_KEY", "the bridge's own")).await;
    assert_eq!(
        variable_of(&fs::read_to_string(gateway.folder.path().join("first.pid")).unwrap()),
        None
    );
}

#[tokio::test]
async fn a_header_has_each_subjects_secret_and_a_refused_one_is_named() {
    let (gateway, crm) =
        (Guarded::with(&keys()).await, Crm::start(json!({"isListedOpenly": true})).await);
    let _bridge = gateway
        .provider(crm.bridge(&gateway.address()).arg("--header=Authorization: Bearer ${user:crm}"))
        .await;
    let claims =
        json!({"sub": "ada", "aud": "https://crm.example.com/", "exp": u32::MAX}).to_string();
    let token =
        format!("a.{}.c", base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE, claims));
    let (ada, bob) = (gateway.as_key("ada"), gateway.as_key("bob"));
    set(&ada, "crm", &token).await;
    assert_eq!(text(&whoami(&ada).await), "ada");
    for (value, expected) in
        [("wrong one", "refused your secret"), ("two\nx-more: lines", "control character")]
    {
        set(&bob, "crm", value).await;
        eventually(expected, async || {
            whoami(&bob)
                .await
                .error
                .is_some_and(|it| it.code == "AUTH_REQUIRED" && it.message.contains(expected))
        })
        .await;
    }
}

#[tokio::test]
async fn the_command_line_takes_a_value_as_people_save_it_and_shows_only_names() {
    let gateway = Guarded::with(&keys()).await;
    let _provider = native(&gateway).await;
    let set_from = async |bytes: &[u8]| {
        write(&gateway.folder, "value", bytes);
        let file = Stdio::from(fs::File::open(gateway.folder.path().join("value")).unwrap());
        Process::start(run_as(&gateway, "ada", &["secret", "set", "notes"]).stdin(file))
            .ended()
            .await
    };
    for bytes in [&b"ab"[..], b"ab\n", b"\xef\xbb\xbfab \r\n", b"\xff\xfea\0b\0\r\0\n\0"] {
        set(&gateway.as_key("ada"), "notes", "earlier").await;
        assert_eq!(set_from(bytes).await.code, Some(0));
        assert_eq!(text(&call(&gateway.as_key("ada"), "t", "{}").await), "ba");
    }
    for (bytes, why) in [
        (&b"\n"[..], "1 to 16384 bytes"),
        (&[b'x'; 200_000], "1 to 16384 bytes"),
        (b"\xe9", "not UTF-8"),
    ] {
        assert_has(&set_from(bytes).await.err, why);
    }
    let slip = Process::start(&mut run_as(&gateway, "ada", &["secret", "set", "notes", "hunter3"]))
        .ended()
        .await;
    assert!(slip.code == Some(2) && !slip.err.contains("hunter3"), "{}", slip.err);
    assert_eq!(printed_for(&gateway, "ada", &["secret", "list"]).await, "notes\n");
    assert_eq!(
        printed_for(&gateway, "bob", &["secret", "list", "--json"]).await,
        "{\"secrets\":[]}\n"
    );
}

#[tokio::test]
async fn why_names_the_secret_that_a_bridges_key_lacks() {
    let gateway = Guarded::with(&keys()).await;
    let server = json!({"command": peer("node22"), "args": [peer("node_modules/.bin/mcp-server-everything")], "env": {"K": "${user:bank}"}});
    write(&gateway.folder, "servers.json", json!({"mcpServers": {"s": server}}).to_string());
    let bridge = Process::start(
        run_as(&gateway, "bridge", &["provide", "mcp", "--servers=servers.json"])
            .current_dir(gateway.folder.path()),
    );
    bridge.logged("is active").await;
    let why = gateway.client.explain_tool("s__echo", Some("ada")).await.unwrap();
    assert_has(&why.findings[0].remedy, r#"secrets = ["bank"]"#);
}

#[tokio::test]
async fn a_provider_is_sent_only_what_its_key_and_its_offer_name() {
    let gateway = Guarded::with(&keys()).await;
    let ada = gateway.as_key("ada");
    for name in ["notes", "crm", "bank"] {
        set(&ada, name, &format!("ada's {name}")).await;
    }
    let needing = |name: &str| Offer {
        secrets: Some(SecretNeeds { names: vec![name.into()], login: None }),
        ..offer("t")
    };
    for (holder, name) in [("provider", "notes"), ("admin", "notes"), ("bridge", "bank")] {
        let status =
            gateway.attach_as(holder, hello()).await.register("main", [needing(name)]).await;
        let reason = status.reason.unwrap();
        assert_eq!(reason.code, "NOT_PERMITTED");
        assert_has(&reason.message, &format!("secrets = [\"{name}\"]"));
        let server = ProtectedServer {
            name: name.into(),
            url: "http://a.test".into(),
            ..Default::default()
        };
        let request = GetListingTokenRequest { server: Some(server), ..Default::default() };
        turned_away(
            gateway.as_key(holder).get_listing_token(request).await,
            Code::PermissionDenied,
        );
    }

    let mut provider = gateway.attach_as("bridge", hello()).await;
    provider.register("main", [needing("notes"), offer("plain")]).await;
    for (tool, expected) in
        [("t", Some([("notes".into(), "ada's notes".into())].into())), ("plain", None)]
    {
        let (calling, invoke) = (start_call(&ada, Call::new(tool, "{}")), provider.invoke().await);
        assert_eq!(invoke.secrets.clone().map(|it| it.values), expected);
        provider.finish(&invoke, "done").await;
        text(&calling.await.unwrap());
    }
    gateway.reload(&keys().replace("'crm', 'notes'", "'crm'")).await;
    gateway.until_offered(&[]).await;
}

#[tokio::test]
async fn a_sub_agent_and_a_script_use_their_roots_secrets_and_cannot_change_them() {
    let gateway = Guarded::with(
        &(keys() + &key("code", "provider", "allow = ['run_code']\nworkspace = '*'")),
    )
    .await;
    let (_provider, _code) = (
        native(&gateway).await,
        gateway.provider(&mut run_as(&gateway, "code", &["provide", "code"])).await,
    );
    let ada = gateway.as_key("ada");
    set(&ada, "notes", "ab").await;
    let minted = gateway.holder(&ada.mint_token(Default::default()).await.unwrap().token);
    assert_eq!(text(&call(&minted, "t", "{}").await), "ba");
    let script = json!({"code": "return await tools.t({})"}).to_string();
    assert_has(
        &printed_for(&gateway, "ada", &["call", "run_code", &script, "--mode=code"]).await,
        "ba",
    );

    let request = SetSecretRequest { name: "notes".into(), value: "planted".into() };
    turned_away(minted.set_secret(request).await, Code::PermissionDenied);
    let request = RemoveSecretRequest { name: "notes".into(), ..Default::default() };
    turned_away(minted.remove_secret(request).await, Code::PermissionDenied);
    turned_away(ada.reencrypt_secrets(Default::default()).await, Code::PermissionDenied);
}

#[tokio::test]
async fn a_keys_secrets_outlast_its_rotation_and_end_with_its_revocation() {
    let gateway = Guarded::with(&keys()).await;
    let (_provider, admin) = (native(&gateway).await, &gateway.client);
    set(&gateway.holder(&admin.create_key(new_key("eve")).await.unwrap().secret), "notes", "ab")
        .await;
    let rotated =
        admin.rotate_key(RotateKeyRequest { name: "eve".into(), ..Default::default() }).await;
    assert_eq!(text(&call(&gateway.holder(&rotated.unwrap().secret), "t", "{}").await), "ba");
    admin.revoke_key(RevokeKeyRequest { name: "eve".into() }).await.unwrap();
    let successor = gateway.holder(&admin.create_key(new_key("eve")).await.unwrap().secret);
    refusal(&call(&successor, "t", "{}").await, "AUTH_REQUIRED");
}

#[tokio::test]
async fn the_key_that_encrypts_can_be_rotated() {
    let postgres = Postgres::start().await;
    for database in [String::new(), format!("database = '{}'\n", Postgres::url(&postgres.address))]
    {
        let data = folder(&[]);
        let start = async |variables: &[(&str, &str)]| {
            let gateway = Guarded::run("serve", &(database.clone() + &keys()), |it| {
                it.arg("--data-dir").arg(data.path()).envs(variables.iter().copied());
            })
            .await;
            (native(&gateway).await, gateway)
        };
        let (first, second) = ("the first long key", "the second long key");
        let cluster_secret = ("TOOLGATE_CLUSTER_SECRET", "of the cluster");
        let (_provider, mut gateway) = start(&[]).await;
        if !database.is_empty() {
            // The data folder may not last as long as that database.
            let request = SetSecretRequest { name: "notes".into(), value: "ab".into() };
            let refused = gateway.as_key("ada").set_secret(request).await.unwrap_err();
            assert_has(&refused.to_string(), "sets TOOLGATE_SECRETS_KEY");
            gateway = start(&[cluster_secret]).await.1;
        }
        for at in 0..150 {
            set(&gateway.as_key("ada"), &format!("n{at}"), "x").await;
            set(&gateway.as_key("bob"), &format!("n{at}"), "x").await;
        }
        set(&gateway.as_key("ada"), "notes", "ab").await;
        // That is how all delegated tokens are revoked.
        std::fs::remove_file(data.path().join("token-secret")).unwrap();
        for (variables, changed, unreadable) in [
            (&[("TOOLGATE_SECRETS_KEY", first), cluster_secret][..], 301, 0),
            (&[("TOOLGATE_SECRETS_KEY", second)], 0, 301),
            (&[("TOOLGATE_SECRETS_KEY", second), ("TOOLGATE_SECRETS_OTHER_KEY", first)], 301, 0),
            (&[("TOOLGATE_SECRETS_KEY", second)], 0, 0),
        ] {
            let (_provider, gateway) = start(variables).await;
            let result = call(&gateway.as_key("ada"), "t", "{}").await;
            match unreadable {
                0 => assert_eq!(text(&result), "ba"),
                _ => assert_has(
                    &refusal(&result, "AUTH_REQUIRED").message,
                    "can no longer be decrypted",
                ),
            }
            let counts = gateway.client.reencrypt_secrets(Default::default()).await.unwrap();
            assert_eq!(counts, ReencryptSecretsResponse { changed, unreadable });
        }
    }
}

#[tokio::test]
async fn no_approval_is_asked_for_a_call_that_lacks_its_secret() {
    let gateway = Guarded::with(&(keys() + &crate::govern::rule("review", "t", "ask", ""))).await;
    let _provider = native(&gateway).await;
    refusal(&call(&gateway.as_key("ada"), "t", "{}").await, "AUTH_REQUIRED");
    assert_eq!(crate::govern::pending(&gateway.client).await, []);
}
