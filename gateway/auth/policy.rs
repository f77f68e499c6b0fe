//! The part of the settings that a reload replaces.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use sha2::{Digest, Sha256};

use tokio_util::sync::CancellationToken;

use super::{
    Limiter,
    credential::{Credential, Root},
    oidc::{self, Issuer},
    restriction::Restriction,
    workspaces::Workspaces,
};
use crate::gateway::config::{Key, Model, Rate, Role, ServerTls, Settings, SettingsError};
use crate::proto::ANONYMOUS;

pub(in crate::gateway) struct Policy {
    /// By name.
    pub(super) roots: HashMap<String, Arc<Root>>,
    pub(super) keys: HashMap<[u8; 32], Arc<Credential>>,
    /// Set while no credential is configured.
    pub(super) anonymous: Option<Arc<Credential>>,
    pub issuer: Option<Arc<Issuer>>,
    pub models: BTreeMap<String, Model>,
    pub allowed_origins: Vec<String>,
    pub tls: Option<Arc<ServerTls>>,
}

impl Policy {
    /// What has not changed since `earlier` keeps its streams, its count of calls and its cache.
    pub fn new(settings: &Settings, earlier: Option<&Self>) -> Result<Self, SettingsError> {
        let mut roots = HashMap::new();
        let mut adopt = |mut root: Root, rate| {
            root.default_model = root.default_model.or(settings.default_model.clone());
            let root = Arc::new(inherit(root, rate, earlier));
            roots.insert(root.name.clone(), root.clone());
            root
        };
        let credential = |root| Arc::new(Credential::of_root(root));
        let keys =
            settings.all_keys().map(|key| (key.sha256, credential(adopt(of_key(key), key.rate))));
        let keys = keys.collect();
        // A reload never opens the gateway: an emptied file would make everyone an admin.
        let was_open = earlier.is_none_or(|earlier| earlier.anonymous.is_some());
        let anonymous = (was_open && !settings.has_credentials())
            .then(|| credential(adopt(unrestricted(ANONYMOUS, Role::Admin, ""), None)));

        let mut issuer = None;
        if let Some(oidc) = &settings.oidc {
            let meaning = (&oidc.workspace_claim, &oidc.allow_claim, &oidc.deny_claim);
            let identity = serde_json::json!([oidc.issuer, oidc.audience, meaning]).to_string();
            adopt(unrestricted(oidc::ROOT, Role::Caller, &identity), oidc.rate);
            let same = earlier.and_then(|it| it.issuer.clone()).filter(|it| it.settings == *oidc);
            issuer = Some(
                same.map_or_else(|| Issuer::new(oidc, &own_urls(settings)).map(Arc::new), Ok)?,
            );
        }
        Ok(Self {
            roots,
            keys,
            anonymous,
            issuer,
            models: settings.models.clone(),
            allowed_origins: settings.allowed_origins.clone(),
            tls: ServerTls::new(&settings.tls).map_err(SettingsError::Access)?.map(Arc::new),
        })
    }

    /// Ends the streams of every root that `successor` does not carry on.
    pub(super) fn revoke_for(&self, successor: &Self) {
        for (name, root) in &self.roots {
            if !successor.roots.get(name).is_some_and(|next| has_same_rights(root, next)) {
                root.revoked.cancel();
            }
        }
    }

    pub fn admits_nobody(&self) -> bool {
        self.roots.is_empty()
    }

    /// Of the keys that can call.
    pub fn key_names(&self) -> BTreeSet<&str> {
        self.keys.values().filter(|it| it.acts_as(Role::Caller)).map(|it| it.subject()).collect()
    }

    pub fn key_named(&self, name: &str) -> Option<Arc<Credential>> {
        self.keys.get(&self.roots.get(name)?.fingerprint).cloned()
    }
}

/// Our MCP URLs, as far as we know them without trusting a request's `Host`.
fn own_urls(settings: &Settings) -> Vec<String> {
    let scheme = settings.scheme();
    let Some(address) = settings.bound.filter(|it| !it.ip().is_unspecified()) else {
        return Vec::new();
    };
    let by_name = address.ip().is_loopback().then(|| format!("localhost:{}", address.port()));
    let hosts = [address.to_string()].into_iter().chain(by_name);
    hosts.map(|host| format!("{scheme}://{host}/mcp")).collect()
}

fn unrestricted(name: &str, role: Role, identity: &str) -> Root {
    Root {
        name: name.into(),
        fingerprint: Sha256::digest(identity).into(),
        role,
        scope: None,
        workspaces: Workspaces::Any,
        restriction: Restriction::default(),
        default_model: None,
        limiter: None,
        revoked: CancellationToken::new(),
    }
}

fn of_key(key: &Key) -> Root {
    Root {
        fingerprint: key.sha256,
        scope: key.workspace.clone(),
        workspaces: Workspaces::of(key),
        default_model: key.default_model.clone(),
        restriction: Restriction {
            source: "the key's",
            allow: key.allow.clone(),
            deny: key.deny.clone(),
        },
        ..unrestricted(&key.name, key.role, "")
    }
}

fn inherit(mut root: Root, rate: Option<Rate>, earlier: Option<&Policy>) -> Root {
    let before = earlier.and_then(|earlier| earlier.roots.get(&root.name));
    let counting = before.and_then(|it| it.limiter.clone()).filter(|it| Some(it.rate) == rate);
    root.limiter = counting.or_else(|| rate.map(|rate| Arc::new(Limiter::new(rate))));
    if let Some(before) = before.filter(|before| has_same_rights(before, &root)) {
        root.revoked = before.revoked.clone();
    }
    root
}

fn has_same_rights(a: &Root, b: &Root) -> bool {
    (a.fingerprint, a.role, &a.scope, &a.workspaces, &a.restriction)
        == (b.fingerprint, b.role, &b.scope, &b.workspaces, &b.restriction)
}
