//! OIDC access tokens, from an issuer of our own.

use std::{sync::Arc, time::SystemTime};

use axum::{Router, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::HeaderMap;
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use parking_lot::Mutex;

use super::*;

/// Its id, its algorithm, its secret half, and its public half as a JWK.
struct SigningKey(&'static str, Algorithm, EncodingKey, Value);

impl SigningKey {
    fn elliptic(id: &'static str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let [x, y] =
            [1..33, 33..65].map(|at| BASE64_URL_SAFE_NO_PAD.encode(&pair.public_key_raw()[at]));
        let jwk = json!({"kty": "EC", "crv": "P-256", "x": x, "y": y});
        Self(id, Algorithm::ES256, EncodingKey::from_ec_der(&pair.serialize_der()), jwk)
    }

    fn rsa(id: &'static str) -> Self {
        let wrapped =
            rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_der();
        // PKCS #8 puts 26 bytes before the PKCS #1 key.
        let key = EncodingKey::from_rsa_der(&wrapped[26..]);
        let jwk = json!(Jwk::from_encoding_key(&key, Algorithm::RS256).unwrap());
        Self(id, Algorithm::RS256, key, jwk)
    }

    fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: Some(self.0.into()), ..Header::new(self.1) };
        jsonwebtoken::encode(&header, claims, &self.2).unwrap()
    }
}

struct Issuer {
    url: String,
    _site: WebServer,
    /// The key set, and how often it was fetched.
    published: Arc<Mutex<(Value, usize)>>,
}

impl Issuer {
    async fn publishing(key: &SigningKey) -> Self {
        Self::at("", "/.well-known/openid-configuration", key).await
    }

    async fn at(path: &'static str, metadata_path: &str, key: &SigningKey) -> Self {
        let published = Arc::new(Mutex::new((Value::Null, 0)));
        let shared = published.clone();
        let discovery = async move |headers: HeaderMap| {
            let site = format!("http://{}", headers["host"].to_str().unwrap());
            json!({"issuer": format!("{site}{path}"), "jwks_uri": format!("{site}/keys")})
                .to_string()
        };
        let keys = async move || {
            let (keys, fetches) = &mut *shared.lock();
            *fetches += 1;
            keys.to_string()
        };
        let routes = Router::new().route(metadata_path, get(discovery)).route("/keys", get(keys));
        let site = WebServer::serve(routes).await;
        let issuer = Self { url: format!("{}{path}", site.url), _site: site, published };
        issuer.publish(key);
        issuer
    }

    fn publish(&self, key: &SigningKey) {
        let mut jwk = key.3.clone();
        jwk["kid"] = key.0.into();
        self.published.lock().0 = json!({"keys": [{"kty": "future"}, jwk]});
    }

    async fn gateway(&self, more: &str) -> Guarded {
        Guarded::with(&format!("[oidc]\nissuer = '{}'\naudience = 'toolgate'\n{more}", self.url))
            .await
    }

    fn claims(&self, changes: Value) -> Value {
        let mut claims =
            json!({"iss": self.url, "aud": ["x", "toolgate"], "sub": "ada", "exp": now() + 3600});
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[tokio::test]
async fn issuer_audience_expiry_and_signature_are_checked() {
    let key = SigningKey::rsa("k");
    let issuer = Issuer::publishing(&key).await;
    let gateway = issuer.gateway("").await;
    let good = issuer.claims(json!({}));
    gateway.holder(&key.sign(&good)).list_tools().await.unwrap();
    turned_away(gateway.holder(&key.sign(&good)).list_providers().await, Code::PermissionDenied);

    let shared_secret =
        SigningKey("k", Algorithm::HS256, EncodingKey::from_secret(&[7; 32]).unwrap(), Value::Null);
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", key.sign(&good).split('.').nth(1).unwrap());
    let with = |changes| key.sign(&issuer.claims(changes));
    for (token, why) in [
        (with(json!({"iss": "https://other.test"})), "another issuer"),
        (with(json!({"aud": "other"})), "another audience"),
        (with(json!({"aud": null})), "lacks"),
        (with(json!({"exp": null})), "lacks"),
        (with(json!({"exp": now() - 1})), "expired"),
        (with(json!({"nbf": now() + 3000})), "not valid yet"),
        (SigningKey::rsa("k").sign(&good), "signature"),
        (shared_secret.sign(&good), "signature"),
        (unsigned, "no key"),
    ] {
        assert_has(
            &turned_away(gateway.holder(&token).list_tools().await, Code::Unauthenticated),
            why,
        );
    }
    assert_eq!(issuer.published.lock().1, 1, "the keys are cached");
}

#[tokio::test]
async fn keys_rotate_and_an_outage_spares_the_known_ones() {
    let (old, new) = (SigningKey::elliptic("old"), SigningKey::elliptic("new"));
    let issuer = Issuer::publishing(&old).await;
    let gateway = issuer.gateway("").await;
    let list_with = async |key: &SigningKey| {
        gateway.holder(&key.sign(&issuer.claims(json!({})))).list_tools().await
    };
    list_with(&old).await.unwrap();
    issuer.publish(&new);
    list_with(&new).await.unwrap();
    turned_away(list_with(&old).await, Code::Unauthenticated);

    issuer.published.lock().0 = json!("down");
    assert_has(&turned_away(list_with(&old).await, Code::FailedPrecondition), "cannot be fetched");
    let token = old.sign(&issuer.claims(json!({})));
    assert_eq!(gateway.cli(&["tools", "--token", &token]).await.code, Some(3));
    list_with(&new).await.unwrap();
}

#[tokio::test]
async fn claims_give_the_workspace_and_the_restrictions() {
    let key = SigningKey::elliptic("k");
    let issuer = Issuer::publishing(&key).await;
    let mapping = "workspace_claim = 'team'\nallow_claim = '/tools/allow'\ndeny_claim = 'no'\nrate = { calls = 1, per = '1h' }";
    let gateway = issuer.gateway(mapping).await;
    let mut provider = gateway.offering(&["a", "b", "c"]).await;
    let holder = |changes| gateway.holder(&key.sign(&issuer.claims(changes)));
    let ada = holder(json!({"team": "acme", "tools": {"allow": ["a", "b"]}, "no": "b x*"}));
    let child = gateway.holder(&ada.mint_token(MintTokenRequest::default()).await.unwrap().token);
    assert_eq!([sees(&ada).await, sees(&child).await], ["a", "a"]);
    let _call = start_call(&child, Call::new("a", "{}"));
    let Caller { subject, workspace, .. } = provider.invoke().await.caller.unwrap();
    assert_eq!([subject, workspace], ["oidc:ada", "acme"]);
    refusal(&ada.call(Call::new("a", "{}")).await.unwrap(), "RATE_LIMITED");

    let unentitled = holder(json!({"sub": "bob", "team": "acme"}));
    refusal(&unentitled.call(Call::new("a", "{}")).await.unwrap(), "UNKNOWN_TOOL");
    for bad in [json!({}), json!({"team": "*"}), json!({"team": "acme", "no": 7})] {
        turned_away(holder(bad).list_tools().await, Code::Unauthenticated);
    }
    let mut watch = holder(json!({"team": "acme", "exp": now() + 5})).watch_tools().await.unwrap();
    watch.next().await.unwrap();
    turned_away(within("the expiry", watch.next()).await, Code::Unauthenticated);
}

#[tokio::test]
async fn the_mcp_door_says_where_to_get_a_token() {
    let issuer = Issuer::publishing(&SigningKey::elliptic("k")).await;
    let gateway = issuer.gateway("").await;
    let response = mcp::http().post(format!("{}/mcp", gateway.url)).send().await.unwrap();
    assert_eq!(response.status(), 401);
    let challenge = response.headers()["www-authenticate"].to_str().unwrap();
    let url = challenge.split("resource_metadata=\"").nth(1).unwrap().trim_end_matches('"');
    let (_, metadata) = mcp::answer(mcp::http().get(url)).await;
    assert_eq!(metadata["resource"], format!("{}/mcp", gateway.url));
    assert_eq!(metadata["authorization_servers"], json!([issuer.url]));
}

#[tokio::test]
async fn id_tokens_and_key_bound_tokens_are_not_access_tokens() {
    let key = SigningKey::elliptic("k");
    let issuer = Issuer::publishing(&key).await;
    let gateway = issuer.gateway("").await;
    let sign = |kind: &str, claims| {
        let header = Header { kid: Some("k".into()), typ: Some(kind.into()), ..Header::new(key.1) };
        jsonwebtoken::encode(&header, &issuer.claims(claims), &key.2).unwrap()
    };
    for (kind, claims, why) in [
        ("JWT", json!({"nonce": "n"}), "ID token"),
        ("JWT", json!({"at_hash": "h", "scope": "openid"}), "ID token"),
        ("JWT", json!({"token_use": "id"}), "ID token"),
        ("JWT", json!({"typ": "ID"}), "ID token"),
        ("id_token+jwt", json!({}), "ID token"),
        ("logout+jwt", json!({}), "not an access token"),
        ("JWT", json!({"typ": "Refresh"}), "not an access token"),
        ("at+jwt", json!({"cnf": {"jkt": "thumbprint"}}), "bound to a key"),
        ("JWT", json!({"cnf": {"x5t#S256": "thumbprint"}}), "bound to a key"),
    ] {
        let listing = gateway.holder(&sign(kind, claims)).list_tools().await;
        assert_has(&turned_away(listing, Code::Unauthenticated), why);
    }
    for (kind, claims) in [
        ("application/AT+JWT", json!({"nonce": "n"})),
        ("JWT", json!({"typ": "Bearer", "nonce": "n", "auth_time": 1})),
        ("JWT", json!({"scp": "toolgate", "nonce": "n"})),
        ("JWT", json!({"token_use": "access"})),
    ] {
        gateway.holder(&sign(kind, claims)).list_tools().await.unwrap();
    }
    let lenient = issuer.gateway("accept_id_tokens = true").await;
    lenient.holder(&sign("JWT", json!({"at_hash": "h"}))).list_tools().await.unwrap();
}

#[tokio::test]
async fn a_client_that_follows_the_challenge_gets_a_token_that_is_accepted() {
    let key = SigningKey::elliptic("k");
    let issuer = Issuer::publishing(&key).await;
    for (resource, path) in [
        (Some("https://tools.test/team/mcp"), "/team/mcp"),
        (Some("https://tools.test"), ""),
        (None, "/mcp"),
    ] {
        let line = resource.map(|it| format!("resource = '{it}'")).unwrap_or_default();
        let gateway = issuer.gateway(&format!("scopes = ['toolgate', 'a:b']\n{line}")).await;
        let response = mcp::http().post(format!("{}/mcp", gateway.url)).send().await.unwrap();
        let path = format!("/.well-known/oauth-protected-resource{path}");
        let origin = resource.map_or(gateway.url.to_string(), |_| "https://tools.test".into());
        assert_eq!(
            response.headers()["www-authenticate"],
            format!(
                r#"Bearer realm="toolgate", scope="toolgate a:b", resource_metadata="{origin}{path}""#
            )
        );
        let (_, metadata) = mcp::answer(mcp::http().get(format!("{}{path}", gateway.url))).await;
        assert_eq!(metadata["scopes_supported"], json!(["toolgate", "a:b"]));
        let token = |audience: &Value| key.sign(&issuer.claims(json!({"aud": audience})));
        gateway.holder(&token(&metadata["resource"])).list_tools().await.unwrap();

        // A `Host` does not make another server's token ours.
        let post = mcp::http().post(format!("{}/mcp", gateway.url)).header("host", "localhost:1");
        let post = post.bearer_auth(token(&json!("http://localhost:1/mcp")));
        assert_eq!(post.send().await.unwrap().status(), 401);
    }
}

#[tokio::test]
async fn an_issuer_is_found_by_either_kind_of_metadata() {
    let key = SigningKey::elliptic("k");
    for (path, metadata_path) in [
        ("", "/.well-known/oauth-authorization-server"),
        ("/realm", "/.well-known/oauth-authorization-server/realm"),
        ("/realm", "/.well-known/openid-configuration/realm"),
        ("/realm/", "/realm/.well-known/openid-configuration"),
    ] {
        let issuer = Issuer::at(path, metadata_path, &key).await;
        let gateway = issuer.gateway("").await;
        gateway.holder(&key.sign(&issuer.claims(json!({})))).list_tools().await.unwrap();
    }
}

#[tokio::test]
async fn es512_is_verified_and_an_unknown_algorithm_is_named_as_the_cause() {
    use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair};

    let [pair, stranger] =
        [(); 2].map(|()| EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap());
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let [x, y] = [1..67, 67..133].map(|at| encode(&pair.public_key().as_ref()[at]));
    let mut key = SigningKey::elliptic("k");
    key.3 = json!({"kty": "EC", "crv": "P-521", "alg": "ES512", "use": "sig", "x": x, "y": y});
    let issuer = Issuer::publishing(&key).await;
    let gateway = issuer.gateway("").await;
    let list = async |pair: &EcdsaKeyPair, algorithm: &str| {
        let parts = [json!({"alg": algorithm, "kid": "k"}), issuer.claims(json!({}))];
        let signed = parts.map(|it| encode(it.to_string().as_bytes())).join(".");
        let signature =
            pair.sign(&aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes()).unwrap();
        gateway.holder(&format!("{signed}.{}", encode(signature.as_ref()))).list_tools().await
    };
    list(&pair, "ES512").await.unwrap();
    assert_has(&turned_away(list(&stranger, "ES512").await, Code::Unauthenticated), "signature");
    assert_has(&turned_away(list(&pair, "ES256K").await, Code::Unauthenticated), "algorithm");
}

#[tokio::test]
async fn a_profile_is_a_resource_and_its_token_keeps_to_it_everywhere() {
    let key = SigningKey::elliptic("k");
    let issuer = Issuer::publishing(&key).await;
    let gateway = issuer.gateway("[profiles.review]\nallow = ['a']").await;
    let _provider = gateway.offering(&["a", "b"]).await;
    let resource = format!("{}/mcp/review", gateway.url);
    let refused = mcp::http().post(&resource).send().await.unwrap();
    let challenge = refused.headers()["www-authenticate"].to_str().unwrap();
    let metadata = mcp::http().get(challenge.rsplit('"').nth(1).unwrap()).send().await.unwrap();
    assert_eq!(metadata.json::<Value>().await.unwrap()["resource"], resource);
    let holder =
        |audience: Value| gateway.holder(&key.sign(&issuer.claims(json!({"aud": audience}))));
    let narrow = holder(json!(resource));
    let child = gateway.holder(&narrow.mint_token(Default::default()).await.unwrap().token);
    assert_eq!([sees(&narrow).await, sees(&child).await], ["a", "a"]);
    assert_eq!(sees(&holder(json!([resource, "toolgate"]))).await, "a b");
    turned_away(holder(json!(resource + "2")).list_tools().await, Code::Unauthenticated);
}
