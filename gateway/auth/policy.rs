//! The part of the settings that a reload replaces, with the keys that the database has.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, atomic::AtomicBool},
};

use sha2::{Digest, Sha256};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::{
    credential::{Credential, Grant, Root},
    groups::Groups,
    oidc::{self, Issuer},
    profiles::ServedProfile,
    rates::{CallRate, RateSharing},
    restriction::Restriction,
    rules::{CompiledRule, CountedRate, Rules},
    workspaces::Workspaces,
};
use crate::{
    gateway::config::{
        ApprovalSettings, Glob, Key, Model, Rate, Role, ServerTls, Settings, SettingsDigests,
        SettingsError,
    },
    proto::ANONYMOUS,
};

#[derive(Clone, Default)]
pub(in crate::gateway) struct Policy {
    /// By id.
    pub(super) roots: HashMap<String, Arc<Root>>,
    pub(super) keys: HashMap<[u8; 32], Arc<Credential>>,
    /// Managed keys that work no more, each with why.
    pub(super) ended_keys: HashMap<[u8; 32], &'static str>,
    /// Set while no credential is configured.
    pub(super) anonymous: Option<Arc<Credential>>,
    pub issuer: Option<Arc<Issuer>>,
    pub profiles: BTreeMap<String, Arc<ServedProfile>>,
    pub rules: Rules,
    /// By name: those of keys, of the issuer and of tools.
    pub rates: HashMap<String, Arc<CallRate>>,
    pub approvals: ApprovalSettings,
    pub console_url: String,
    pub models: BTreeMap<String, Model>,
    pub allowed_origins: Vec<String>,
    pub tls: Option<Arc<ServerTls>>,
    pub digests: SettingsDigests,
    /// Those of the settings, without the program's own.
    pub configured_keys: Vec<Key>,
    default_model: Option<String>,
    pub sharing: Arc<RateSharing>,
}

/// The keys that are kept in the database.
#[derive(Default)]
pub(in crate::gateway) struct ManagedKeys {
    /// One for each secret that works. The flag is set whenever it is used.
    pub working: Vec<(Key, Arc<AtomicBool>)>,
    pub ended: HashMap<[u8; 32], &'static str>,
}

impl Policy {
    /// What has not changed since `earlier` keeps its streams, its count of calls and its cache.
    pub fn new(settings: &Settings, earlier: Option<&Self>) -> Result<Self, SettingsError> {
        let rules = settings.rules.iter().map(CompiledRule::new).collect::<Result<_, _>>();
        let mut policy = Self {
            rules: Rules { rules: rules.map_err(SettingsError::Rule)?, rates: Vec::new() },
            approvals: settings.approvals.clone(),
            console_url: settings.console_url(),
            models: settings.models.clone(),
            allowed_origins: settings.allowed_origins.clone(),
            tls: ServerTls::new(&settings.tls).map_err(SettingsError::Access)?.map(Arc::new),
            digests: settings.digests(),
            configured_keys: settings.keys.clone(),
            default_model: settings.default_model.clone(),
            sharing: earlier.map(|it| it.sharing.clone()).unwrap_or_default(),
            ..Self::default()
        };
        for (name, profile) in &settings.profiles {
            let same =
                earlier.and_then(|it| it.profiles.get(name)).filter(|it| it.settings == *profile);
            let new =
                || ServedProfile { settings: profile.clone(), ended: CancellationToken::new() };
            policy.profiles.insert(name.clone(), same.cloned().unwrap_or_else(|| new().into()));
        }
        for key in settings.all_keys() {
            policy.add_key(of_key(key), key.rate, earlier);
        }
        // A reload never opens the gateway: an emptied file would make everyone an admin.
        if earlier.is_none_or(Self::is_open) && !settings.has_credentials() {
            let secrets = Vec::from_iter("*".parse());
            let root = Root { secrets, ..unrestricted(ANONYMOUS, Role::Admin, "") };
            let root = policy.add_root(root, None, earlier);
            policy.anonymous = Some(Arc::new(Credential::of_root(root)));
        }
        policy.add_issuer(settings, earlier)?;
        for settings in &settings.rates {
            let name = serde_json::json!(settings).to_string();
            let counter = policy.add_rate(name, settings.rate(), earlier);
            policy.rules.rates.push(Arc::new(CountedRate { settings: settings.clone(), counter }));
        }
        Ok(policy)
    }

    fn add_issuer(
        &mut self,
        settings: &Settings,
        earlier: Option<&Self>,
    ) -> Result<(), SettingsError> {
        let Some(oidc) = &settings.oidc else { return Ok(()) };
        let meaning = (&oidc.workspace_claim, &oidc.allow_claim, &oidc.deny_claim);
        let identity = serde_json::json!([oidc.issuer, oidc.audience, meaning]).to_string()
            + oidc.groups_claim.as_deref().unwrap_or_default();
        let groups = oidc.groups_claim.as_ref().map(|_| {
            Arc::new(Groups { by_name: settings.groups.clone(), successor: SetOnce::new() })
        });
        let root = Root {
            groups,
            has_workspace_claim: oidc.workspace_claim.is_some(),
            ..unrestricted(oidc::ROOT, Role::Caller, &identity)
        };
        self.add_root(root, oidc.rate, earlier);
        let same = earlier.and_then(|it| it.issuer.clone()).filter(|it| it.settings == *oidc);
        self.issuer =
            Some(same.map_or_else(|| Issuer::new(oidc, &own_urls(settings)).map(Arc::new), Ok)?);
        Ok(())
    }

    /// The same with these managed keys in place of its own. A name in the settings outranks theirs.
    pub(super) fn with_managed(&self, managed: &ManagedKeys, earlier: &Self) -> Self {
        let mut policy = self.clone();
        for (_, root) in policy.roots.extract_if(|_, it| it.was_used.is_some()) {
            policy.keys.remove(&root.fingerprint);
            policy.rates.remove(&root.name);
        }
        if policy.is_open() {
            return policy;
        }
        policy.ended_keys = managed.ended.clone();
        for (key, was_used) in &managed.working {
            if !policy.roots.contains_key(&key.name) && !policy.keys.contains_key(&key.sha256) {
                // Two secrets of one key overlap, and each has tokens and streams that end with it.
                let id = format!("{}/{}", key.name, hex::encode(&key.sha256[..4]));
                let root = Root { id, was_used: Some(was_used.clone()), ..of_key(key) };
                policy.add_key(root, key.rate, Some(earlier));
            }
        }
        policy
    }

    fn add_key(&mut self, root: Root, rate: Option<Rate>, earlier: Option<&Self>) {
        let root = self.add_root(root, rate, earlier);
        self.keys.insert(root.fingerprint, Arc::new(Credential::of_root(root)));
    }

    fn add_root(
        &mut self,
        mut root: Root,
        rate: Option<Rate>,
        earlier: Option<&Self>,
    ) -> Arc<Root> {
        root.default_model = root.default_model.or(self.default_model.clone());
        root.rate = rate.map(|it| self.add_rate(root.name.clone(), it, earlier));
        if let Some(before) =
            earlier.and_then(|it| it.roots.get(&root.id)).filter(|it| has_same_rights(it, &root))
        {
            root.revoked = before.revoked.clone();
        }
        let root = Arc::new(root);
        self.roots.insert(root.id.clone(), root.clone());
        root
    }

    fn add_rate(&mut self, name: String, rate: Rate, earlier: Option<&Self>) -> Arc<CallRate> {
        let counting =
            earlier.and_then(|it| it.rates.get(&name)).filter(|it| it.rate() == rate).cloned();
        let new = || Arc::new(CallRate::new(name.clone(), rate, self.sharing.clone()));
        self.rates.entry(name.clone()).or_insert_with(|| counting.unwrap_or_else(new)).clone()
    }

    /// Ends the streams of every credential whose rights `successor` does not carry on.
    pub(super) fn revoke_for(&self, successor: &Self) {
        for (name, profile) in &self.profiles {
            if !successor.profiles.get(name).is_some_and(|it| Arc::ptr_eq(it, profile)) {
                profile.ended.cancel();
            }
        }
        for (id, root) in &self.roots {
            match successor.roots.get(id).filter(|next| has_same_rights(root, next)) {
                None => root.revoked.set(),
                Some(next) => {
                    let groups = root.groups.as_ref().zip(next.groups.as_ref());
                    if let Some((old, new)) = groups.filter(|it| !Arc::ptr_eq(it.0, it.1)) {
                        let _ = old.successor.set(new.clone());
                    }
                }
            }
        }
    }

    /// Whether it lets in callers that have no credential.
    pub fn is_open(&self) -> bool {
        self.anonymous.is_some()
    }

    pub fn admits_nobody(&self) -> bool {
        self.roots.is_empty()
    }

    /// Of the keys that can call.
    pub fn key_names(&self) -> BTreeSet<&str> {
        self.keys.values().filter(|it| it.acts_as(Role::Caller)).map(|it| it.subject()).collect()
    }

    pub fn key_named(&self, name: &str) -> Option<Arc<Credential>> {
        self.keys.values().find(|it| it.subject() == name).cloned()
    }

    /// Whether the settings, or the program itself, have a key of this name.
    pub fn is_configured(&self, name: &str) -> bool {
        self.roots.contains_key(name)
    }

    /// The credential that a token of the issuer with these groups would be. None without an issuer.
    pub fn person(&self, subject: &str, groups: Vec<String>) -> Option<Credential> {
        let subject =
            format!("{}{}", oidc::ROOT, subject.strip_prefix(oidc::ROOT).unwrap_or(subject));
        let grant = Grant { subject, groups, ..Grant::default() };
        Some(Credential::of_person(self.roots.get(oidc::ROOT)?.clone(), grant))
    }

    pub fn has_group(&self, name: &str) -> bool {
        let groups = self.roots.get(oidc::ROOT).and_then(|it| it.groups.as_ref());
        groups.is_some_and(|it| it.by_name.contains_key(name))
    }

    /// Each glob that is meant to keep calls from a tool, with where it stands.
    pub fn guarding_globs(&self) -> Vec<(String, &Glob)> {
        let of_keys = self
            .roots
            .values()
            .map(|it| (format!("the deny list of the key {:?}", it.name), &it.restriction.deny));
        let groups = self.roots.values().flat_map(|it| &it.groups).flat_map(|it| &it.by_name);
        let of_groups =
            groups.map(|(name, it)| (format!("the deny list of the group {name:?}"), &it.deny));
        let of_profiles = self.profiles.iter().map(|(name, it)| {
            (format!("the deny list of the profile {name:?}"), &it.settings.deny)
        });
        let lists = of_keys.chain(of_groups).chain(of_profiles).filter(|it| !it.1.is_empty());
        let globs =
            lists.flat_map(|(place, globs)| globs.iter().map(move |it| (place.clone(), it)));
        self.rules.globs().chain(globs).collect()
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
        id: name.into(),
        name: name.into(),
        fingerprint: Sha256::digest(identity).into(),
        role,
        scope: None,
        workspaces: Workspaces::Any,
        restriction: Restriction::default(),
        default_model: None,
        mode: None,
        secrets: Vec::new(),
        rate: None,
        groups: None,
        has_workspace_claim: false,
        was_used: None,
        revoked: Arc::default(),
    }
}

fn of_key(key: &Key) -> Root {
    Root {
        fingerprint: key.sha256,
        scope: key.workspace.clone(),
        workspaces: Workspaces::of(key),
        default_model: key.default_model.clone(),
        mode: key.mode,
        secrets: key.secrets.clone(),
        restriction: Restriction {
            source: "the key's",
            allow: key.allow.clone(),
            deny: key.deny.clone(),
        },
        ..unrestricted(&key.name, key.role, "")
    }
}

fn has_same_rights(a: &Root, b: &Root) -> bool {
    (a.fingerprint, a.role, &a.scope, &a.workspaces, &a.restriction, &a.secrets, a.mode)
        == (b.fingerprint, b.role, &b.scope, &b.workspaces, &b.restriction, &b.secrets, b.mode)
}
