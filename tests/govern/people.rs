//! Groups and logging in, against `oidc-provider` and in Chromium.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use tokio::process::Command;
use tonic::Code;

use super::*;
use crate::access::{sees, turned_away};

const GROUPS: &str = "[groups.support]\nallow = ['crm__*']\ndeny = ['crm__purge']\nworkspace = 'support'\n\
                      [groups.leads]\nrole = 'approver'\n\
                      [groups.ops]\nallow = ['*']\nrole = 'admin'\n";

struct Company {
    issuer: Process,
    oidc: String,
    gateway: Guarded,
    /// One person's `XDG_CONFIG_HOME`.
    home: TempDir,
}

impl Company {
    async fn with(token_seconds: u32, more: &str) -> Self {
        let mut node = Command::new(peer("node22"));
        node.current_dir(peer("")).args([
            "--input-type=module",
            "--eval",
            include_str!("../peers/issuer.mjs"),
        ]);
        let issuer = Process::start(node.arg(token_seconds.to_string()));
        let oidc = format!(
            "[oidc]\nissuer = '{}'\nresource = 'https://tools.example.com/mcp'\nscopes = ['tools']\n\
             client_id = 'toolgate'\ngroups_claim = 'groups'\n",
            issuer.printed("issuer at ").await
        );
        let gateway = Guarded::with(&format!("{oidc}{GROUPS}{more}")).await;
        Self { issuer, oidc, gateway, home: folder(&[]) }
    }

    fn start(&self, arguments: &[&str]) -> Process {
        Process::start(self.gateway.command(arguments).env("XDG_CONFIG_HOME", self.home.path()))
    }

    /// Returns what the command prints, and a client with the token that it has kept.
    async fn log_in(&self, person: &str) -> (String, Client) {
        let mut login = self.start(&["login"]);
        browse(&login.logged("Log in at ").await, person, false).await;
        let ended = login.ended().await;
        assert_eq!(ended.code, Some(0), "{}", ended.err);
        let file = self.home.path().join("toolgate/logins.json");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let kept: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        (ended.out, self.gateway.holder(kept["logins"][0]["access_token"].as_str().unwrap()))
    }
}

async fn browse(url: &str, person: &str, is_console: bool) {
    let mut browser = Command::new("node");
    browser.env("PATH", path_with(&["chromium"])).current_dir(peer(""));
    browser.args(["--input-type=module", "--eval", include_str!("../peers/approver.mjs")]);
    let facts = json!({"url": url, "person": person, "isConsole": is_console, "pictures": env!("CARGO_TARGET_TMPDIR")});
    let ended = Process::start(browser.arg(facts.to_string())).ended().await;
    assert_eq!((ended.code, &*ended.out), (Some(0), "done\n"), "{}", ended.err);
}

#[tokio::test]
async fn groups_give_tools_a_workspace_and_a_role() {
    let rules = rule("no-lunch", "crm__eat", "deny", "when = \"'cafeteria' in caller.groups\"");
    let company = Company::with(3600, &rules).await;
    let gateway = &company.gateway;
    let mut provider = gateway.offering(&["crm__eat", "crm__find", "crm__purge", "db__drop"]).await;
    let (said, ada) = company.log_in("ada").await;
    assert_has(&said, "oidc:ada (ada@example.com), with the role caller, in support, cafeteria");
    let minted = gateway.holder(&ada.mint_token(Default::default()).await.unwrap().token);
    for client in [&ada, &minted] {
        assert_eq!(sees(client).await, "crm__eat crm__find");
        refusal(&call(client, "crm__eat", "{}").await, "POLICY_DENIED");
    }
    let mut calling = company.start(&["call", "crm__find"]);
    let invoke = provider.invoke().await;
    provider.finish(&invoke, "found").await;
    assert_eq!(
        (&*calling.ended().await.out, &*invoke.caller.unwrap().workspace),
        ("found\n", "support")
    );
    assert_has(
        &company.start(&["tools", "--workspace=default"]).ended().await.err,
        "give only the workspace support",
    );
    turned_away(ada.list_approvals(Default::default()).await, Code::PermissionDenied);

    // A change to another group spares her streams, and one to hers ends them.
    let mut watch = ada.watch_tools().await.unwrap();
    watch.next().await.unwrap();
    gateway.reload(&format!("{}{GROUPS}[groups.other]\nallow = ['a']", company.oidc)).await;
    provider.register("more", [offer("crm__new")]).await;
    watch.next().await.unwrap();
    gateway
        .reload(&format!("{}{GROUPS}[groups.cafeteria]\ndeny = ['crm__[fn]*']", company.oidc))
        .await;
    assert!(within("the watch's end", watch.next()).await.is_err());
    assert_eq!(sees(&minted).await, "crm__eat");

    let (_, olga) = company.log_in("olga").await;
    let why =
        async |groups| company.start(&["why", "db__drop", "--as=zoe", groups]).ended().await.out;
    assert_has(&why("--groups=support,ops").await, "db__drop can be called");
    assert_has(&why("--groups=support").await, "matches nothing in the groups' allow list");
    assert_has(&why("--groups=Support").await, "no group of the settings, and so has no tool");
    let minted = gateway.holder(&olga.mint_token(Default::default()).await.unwrap().token);
    turned_away(minted.list_providers().await, Code::PermissionDenied);

    let (_, stranger) = company.log_in("stranger").await;
    assert_eq!(stranger.list_tools().await.unwrap().tools, []);
    let other = Guarded::with(&company.oidc).await;
    let elsewhere =
        Process::start(other.command(&["tools"]).env("XDG_CONFIG_HOME", company.home.path()))
            .ended()
            .await;
    assert_has(&elsewhere.err, "needs a credential");
    company.start(&["logout"]).ended().await;
    assert_has(&company.start(&["tools"]).ended().await.err, "needs a credential");
}

#[tokio::test]
async fn an_approver_follows_a_link_signs_in_and_decides_with_no_key() {
    let company = Company::with(
        10,
        &format!(
            "[approvals]\nwait = '0s'\n{}",
            rule("refunds", "crm__refund", "ask", "approvers = ['leads']")
        ),
    )
    .await;
    let gateway = &company.gateway;
    let _answering = gateway.offering(&["crm__refund"]).await.answering("refunded");
    company.log_in("ada").await;
    let arguments = [1, 2]
        .map(|it| json!({"amount": it, "note": "<b id=injected>\u{202e}gpj.exe"}).to_string());
    let refund =
        async |at: usize| company.start(&["call", "crm__refund", &arguments[at]]).ended().await;
    assert_has(&refund(0).await.err, "APPROVAL_PENDING");
    let link = format!("{}/#approval-{}", gateway.url, until_pending(&gateway.client, 1).await.id);
    refund(1).await;

    browse(&link, "grace", true).await;
    // Ada's token is due for renewal by now. The issuer ends a login whose refresh token comes twice.
    let renewals = || company.issuer.output().matches("granted refresh_token").count();
    let (approved, denied) = tokio::join!(refund(0), refund(1));
    assert_has(&approved.out, "refunded");
    assert_has(&denied.err, "Too much.");
    assert!(renewals() >= 2, "{}", company.issuer.output());
}

#[tokio::test]
async fn the_official_client_logs_in_at_a_profiles_url() {
    let Company { gateway, oidc, issuer: _issuer, .. } = Company::with(3600, "").await;
    let oidc = oidc.replace("https://tools.example.com", &gateway.url.to_string());
    gateway.reload(&format!("{oidc}{GROUPS}[profiles.review]\nallow = ['a']")).await;
    let _provider = gateway.offering(&["a", "b"]).await;
    let (script, url) =
        (include_str!("../peers/logging_in_client.mjs"), format!("{}/mcp/review", gateway.url));
    let ended = Process::start(&mut crate::secrets::node_script(script, url)).ended().await;
    assert_eq!(ended.out, "a\n", "{}", ended.err);
}
