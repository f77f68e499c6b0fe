//! The `[[keys]]`, `[oidc]` and `[tls]` tables.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    net::IpAddr,
    num::NonZeroU32,
    path::PathBuf,
    time::Duration,
};

use http::uri::Authority;
use serde::{Deserialize, Deserializer, Serialize, de};
use sha2::{Digest, Sha256};

use super::{Glob, Secret, WorkspaceGlob, limits::time, parsed};
use crate::{
    common::text::{counted, quote},
    proto::{ANONYMOUS, Scope},
};

/// What a credential is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Lists and calls tools, and mints tokens
    Caller,
    /// Offers tools
    Provider,
    /// Does all of these, manages keys, and sees the gateway's state
    Admin,
    /// Is a caller, and decides on others' calls that a rule holds
    Approver,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Caller => "caller",
            Self::Provider => "provider",
            Self::Admin => "admin",
            Self::Approver => "approver",
        })
    }
}

/// An API key, known by its digest.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Key {
    /// Its holder's subject.
    pub name: String,
    /// The SHA-256 of the key.
    #[serde(deserialize_with = "digest")]
    pub sha256: [u8; 32],
    /// What it is for.
    pub role: Role,
    /// The workspace that it calls in or offers to. None: `default`, or any for an admin.
    #[serde(default, deserialize_with = "scope")]
    pub workspace: Option<Scope>,
    /// Further workspaces that its holder may name.
    #[serde(default)]
    pub workspaces: Vec<WorkspaceGlob>,
    /// The tools that it may call or offer. None: all.
    pub allow: Option<Vec<Glob>>,
    /// The tools that it may not.
    #[serde(default)]
    pub deny: Vec<Glob>,
    /// How often it, and the tokens that descend from it, may call.
    pub rate: Option<Rate>,
    /// The model of a call that names none.
    pub default_model: Option<String>,
    /// The mode of its holder, whatever a header, a token or a profile says.
    pub mode: Option<super::Mode>,
    /// The names of the callers' secrets and logins that its provider may be sent.
    #[serde(default)]
    pub secrets: Vec<Glob>,
}

impl Key {
    pub(in crate::gateway) const PREFIX: &str = "tgk_";

    /// An unrestricted key whose holder presents `secret`.
    pub fn new(name: &str, role: Role, secret: &str) -> Self {
        let sha256 = Sha256::digest(secret).into();
        Self {
            name: name.into(),
            sha256,
            role,
            workspace: None,
            workspaces: Vec::new(),
            allow: None,
            deny: Vec::new(),
            rate: None,
            default_model: None,
            mode: None,
            secrets: Vec::new(),
        }
    }

    /// A new secret, with 244 random bits.
    pub fn random_secret() -> String {
        format!(
            "{}{}{}",
            Self::PREFIX,
            uuid::Uuid::new_v4().simple(),
            uuid::Uuid::new_v4().simple()
        )
    }

    /// Checks what no single field shows.
    pub fn validate(&self) -> Result<(), String> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte);
        let problem = if !(1..=64).contains(&self.name.len()) || !self.name.bytes().all(legal) {
            "needs a name of 1 to 64 letters, digits and ._-@"
        } else if self.name == ANONYMOUS {
            "has the name of callers without a key"
        } else if self.workspace == Some(Scope::Everyone) && self.role != Role::Provider {
            "has the workspace *, which only a provider's key can have"
        } else if !self.secrets.is_empty() && !matches!(self.role, Role::Provider | Role::Admin) {
            "has secrets, which only a provider can be sent"
        } else if self.sha256 == Self::new("", self.role, "").sha256 {
            "has the digest of an empty string"
        } else {
            return Ok(());
        };
        Err(format!("the key {} {problem}", quote(&self.name)))
    }
}

pub(super) fn validate_keys<'a>(keys: impl Iterator<Item = &'a Key>) -> Result<(), String> {
    let (mut names, mut digests) = (HashSet::new(), HashSet::new());
    for key in keys {
        key.validate()?;
        if !(names.insert(&key.name) && digests.insert(key.sha256)) {
            return Err(format!(
                "the key {} has the name or the digest of another",
                quote(&key.name)
            ));
        }
    }
    Ok(())
}

/// So many calls in so much time, all of which may come at once.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"{ calls = 60, per = "1min" }"#)]
pub struct Rate {
    pub(in crate::gateway) calls: NonZeroU32,
    #[serde(deserialize_with = "period")]
    pub(in crate::gateway) per: Duration,
}

impl Rate {
    pub(in crate::gateway) fn new(calls: u32, per: Duration) -> Result<Self, &'static str> {
        let sensible = Duration::from_millis(1)..=Duration::from_secs(366 * 24 * 3600);
        let calls = NonZeroU32::new(calls).ok_or("a rate has at least one call")?;
        sensible
            .contains(&per)
            .then_some(Self { calls, per })
            .ok_or("a rate's period is from 1ms to a year")
    }
}

/// As in "60 calls in 1m".
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} in {}",
            counted(self.calls.get(), "call"),
            humantime::format_duration(self.per)
        )
    }
}

/// The OpenID Connect issuer whose access tokens make callers.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Oidc {
    /// Exactly as tokens have it in `iss`.
    pub issuer: String,
    /// What tokens must have in `aud`, unless they have `resource` there.
    #[serde(default)]
    pub audience: String,
    /// The MCP URL as clients know it. None: taken from each request.
    pub resource: Option<String>,
    /// The scopes that clients are told to ask the issuer for.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// For an issuer whose access tokens have the form of ID tokens.
    #[serde(default)]
    pub accept_id_tokens: bool,
    /// The claim that names the workspace. None: every token is in `default`.
    pub workspace_claim: Option<String>,
    /// The claim that lists the tools to allow. A token without it may use none.
    pub allow_claim: Option<String>,
    /// The claim that lists the tools to deny.
    pub deny_claim: Option<String>,
    /// The claim that lists the holder's groups. With it, a token has only what they give.
    pub groups_claim: Option<String>,
    /// How often each subject may call.
    pub rate: Option<Rate>,
    /// The client as which people log in to the console and the command line.
    pub client_id: Option<String>,
    /// For an issuer that has no public clients.
    pub client_secret: Option<Secret>,
    /// Further parameters of that login, such as an `audience`.
    #[serde(default)]
    pub login_parameters: BTreeMap<String, String>,
    /// By name, the servers for which the issuer is asked to exchange people's tokens.
    #[serde(default)]
    pub exchange: BTreeMap<String, Exchange>,
}

/// What to ask the issuer for in a token exchange (RFC 8693).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Exchange {
    /// The server's URL.
    pub resource: Option<String>,
    /// The server's name at the issuer.
    pub audience: Option<String>,
    /// Empty: the issuer's choice.
    pub scopes: Vec<String>,
}

impl Oidc {
    pub(super) fn validate(&self) -> Result<(), String> {
        if !is_trustworthy(&self.issuer) {
            return Err("oidc.issuer must be an https:// URL, or http:// on loopback".into());
        }
        let is_url = |text: &String| {
            !text.contains(['"', '\\', '#'])
                && text.parse::<http::Uri>().is_ok_and(|uri| uri.scheme().is_some())
        };
        if !self.resource.as_ref().is_none_or(is_url) {
            return Err("oidc.resource must be a URL, such as https://tools.example.com/mcp".into());
        }
        if self.audience.is_empty() && self.resource.is_none() {
            return Err(
                "[oidc] needs an audience or a resource, which tokens must have in aud".into()
            );
        }
        if self.client_secret.is_some() && self.client_id.is_none() {
            return Err("oidc.client_secret needs oidc.client_id".into());
        }
        for (name, Exchange { resource, audience, .. }) in &self.exchange {
            if self.client_id.is_none() || resource.is_none() && audience.is_none() {
                return Err(format!(
                    "[oidc.exchange.{}] needs a resource or an audience, and oidc.client_id",
                    quote(name)
                ));
            }
        }
        // RFC 6749, section 3.3.
        let is_legal = |c: char| c.is_ascii_graphic() && !['"', '\\'].contains(&c);
        if let Some(bad) = self.scopes.iter().find(|it| it.is_empty() || !it.chars().all(is_legal))
        {
            return Err(format!(
                r#"{} in oidc.scopes is not one scope; write them like ["openid", "toolgate"]"#,
                quote(bad)
            ));
        }
        Ok(())
    }
}

/// Whether signing keys can be fetched from there without anyone changing them on the way.
pub(in crate::gateway) fn is_trustworthy(url: &str) -> bool {
    let Ok(uri) = url.parse::<http::Uri>() else { return false };
    let on_loopback = uri.authority().is_some_and(is_loopback);
    uri.scheme_str() == Some("https") || uri.scheme_str() == Some("http") && on_loopback
}

/// The port's TLS, as PEM files.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tls {
    /// The certificate, then its chain.
    pub cert: Option<PathBuf>,
    /// Its private key.
    pub key: Option<PathBuf>,
    /// If set, clients must also present a certificate from one of these authorities.
    pub client_ca: Option<PathBuf>,
}

/// The error never repeats the text: it may be the key itself, pasted by mistake.
fn digest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[u8; 32], D::Error> {
    let bytes =
        String::deserialize(deserializer).ok().and_then(|text| hex::decode(text.trim()).ok());
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| {
        de::Error::custom("write the key's SHA-256 in 64 hex digits, as `toolgate token` prints it")
    })
}

fn scope<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Scope>, D::Error> {
    parsed(deserializer).map(Some)
}

pub(super) fn period<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Ok(Rate::new(1, time(deserializer)?).map_err(de::Error::custom)?.per)
}

pub(in crate::gateway) fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host().trim_matches(['[', ']']);
    let names_loopback = host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
    names_loopback && !authority.as_str().contains('@')
}
