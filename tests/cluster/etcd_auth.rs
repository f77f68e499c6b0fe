//! etcd's tokens expire and are outdated while a node runs.

use super::*;

/// With tokens that last `ttl` whether or not they are used, and authentication still off.
async fn etcd_with_jwt(program: &'static str, keys: &TempDir, ttl: &str) -> Etcd {
    write(keys, "jwt.key", "a key for the tests' tokens");
    let key = keys.path().join("jwt.key");
    let tokens = format!("--auth-token=jwt,priv-key={},sign-method=HS256,ttl={ttl}", key.display());
    let etcd = Etcd::start_as(program, &[&tokens, "--bcrypt-cost=4"]).await;
    for line in [
        "user add root:root",
        "role add root",
        "user grant-role root root",
        "user add gate:hunter2",
        "role add gate",
        "role grant-permission gate --prefix readwrite /toolgate/",
        "user grant-role gate gate",
    ] {
        etcd.ctl(line).await;
    }
    etcd
}

async fn node_as_user(etcd: &Etcd) -> Gateway {
    let mut command = node("127.0.0.1:0", &etcd.address);
    Gateway::from_command(command.arg("--etcd-user=gate").env("TOOLGATE_ETCD_PASSWORD", "hunter2"))
        .await
}

/// It can claim a name, and has never lost etcd.
async fn assert_undisturbed(gateway: &Gateway, name: &str) -> Scripted {
    let provider = told(gateway, BundleState::Active, [offer(name)]).await;
    let log = gateway.process.log();
    assert!(!log.contains("cannot use etcd"), "{log}");
    provider
}

#[tokio::test]
async fn an_expired_token_is_replaced_without_losing_etcd() {
    for program in ["etcd", "etcd-current"] {
        let keys = folder(&[]);
        let etcd = etcd_with_jwt(program, &keys, "2s").await;
        etcd.ctl("auth enable").await;
        let gateway = node_as_user(&etcd).await;
        // The older one sees a token only at a write, and joining has outlasted the first token.
        if program == "etcd-current" {
            etcd.process.logged("invalid auth token").await;
        }
        assert_undisturbed(&gateway, "t").await;
    }
}

#[tokio::test]
async fn changing_etcd_s_users_does_not_lose_etcd() {
    for program in ["etcd", "etcd-current"] {
        let keys = folder(&[]);
        let etcd = etcd_with_jwt(program, &keys, "10m").await;
        let gateway = node_as_user(&etcd).await;
        etcd.ctl("auth enable").await;
        let _first = assert_undisturbed(&gateway, "a").await;
        etcd.ctl("--user root:root role add unrelated").await;
        let _second = assert_undisturbed(&gateway, "b").await;

        etcd.ctl("--user root:root role delete unrelated").await;
        node_as_user(&etcd).await.until_offered(&["a", "b"]).await;
        assert_undisturbed(&gateway, "c").await;
    }
}
