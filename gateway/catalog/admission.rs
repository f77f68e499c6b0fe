//! Checks a registration against everything but other providers' offers.
//!
//! Compiling schemas is slow, so this runs before the catalog is locked.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use prost::Message;
use sha2::{Digest as _, Sha256};

use super::Definition;
use crate::{
    common::text::{abridge, quote},
    gateway::{
        budget::{Account, Budget},
        config::{Family, Limits, Settings},
        schema,
    },
    proto::{
        Scope, ToolName, codes, duration_from_wire,
        extras::ALL_PARTS,
        pinned,
        v1::{self, Grant, Routing, SecretNeeds, SuffixMatch, ToolError},
    },
};

/// How many names or faults a message spells out. `BundleStatus.tools` has them all.
const SPELLED_OUT: usize = 5;
const CALL_TIMEOUT_SETTING: &str = "the gateway's limits.call_timeout";
const MAX_EXTENSIONS: usize = 256;
const MAX_SECRETS: usize = 16;

/// One checked offer.
#[derive(Debug, Clone)]
pub(in crate::gateway) struct Offer {
    pub definition: Arc<Definition>,
    pub terms: Arc<OfferTerms>,
}

impl Offer {
    /// None if there are none.
    pub(super) fn names_where(
        offers: &[Self],
        test: impl Fn(&Definition) -> bool,
    ) -> Option<Vec<String>> {
        let matching = offers.iter().map(|offer| &offer.definition).filter(|it| test(it));
        let names: Vec<String> = matching.map(|it| it.name.to_string()).collect();
        (!names.is_empty()).then_some(names)
    }

    /// As a provider would make it, with the defaults filled in.
    pub fn to_wire(&self) -> v1::Offer {
        let Self { definition, terms } = self;
        let tool = match definition.pinned {
            Some(_) => v1::Tool { name: definition.name.to_string(), ..v1::Tool::default() },
            None => definition.as_offered().clone(),
        };
        v1::Offer {
            tool: Some(tool),
            routing: terms.routing.into(),
            priority: terms.priority,
            only_for: terms.only_for.clone(),
            timeout: terms.timeout.try_into().ok(),
            instance_argument: terms.instance_argument.clone().unwrap_or_default(),
            folder: terms.folder.clone(),
            timeout_setting: terms.timeout_setting.to_string(),
            checks_own_arguments: terms.checks_own_arguments,
            secrets: terms.secrets.clone(),
            holds_subject_state: terms.holds_subject_state,
        }
    }
}

/// How an offer wants its calls. Replicas may differ in these.
#[derive(Debug, Default)]
pub(in crate::gateway) struct OfferTerms {
    pub routing: Routing,
    pub priority: u32,
    /// With its suffixes in lower case.
    pub only_for: Option<SuffixMatch>,
    pub timeout: Duration,
    /// Where an operator changes `timeout`. Empty: nowhere.
    pub timeout_setting: Cow<'static, str>,
    pub instance_argument: Option<String>,
    pub folder: Option<v1::Folder>,
    pub checks_own_arguments: bool,
    /// Its provider's key allows them.
    pub secrets: Option<SecretNeeds>,
    pub holds_subject_state: bool,
}

/// Why a bundle is not active.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::gateway) struct RegistrationError {
    pub error: ToolError,
    pub tools: Vec<String>,
}

impl RegistrationError {
    /// `message` gets the names as a short list.
    pub(super) fn about(
        code: &str,
        tools: Vec<String>,
        message: impl FnOnce(&str) -> String,
    ) -> Self {
        Self { error: ToolError::new(code, message(&summary(&tools, ", "))), tools }
    }

    pub(super) fn other_definition(tools: Vec<String>) -> Self {
        Self::about(codes::SCHEMA_CONFLICT, tools, |tools| {
            format!(
                "A different definition holds these names: {tools}. This bundle takes over when \
                 the last provider of that definition leaves."
            )
        })
    }

    pub(super) fn other_scope(own: &Scope, tools: Vec<String>) -> Self {
        let (theirs, ours) = match own {
            Scope::Everyone => ("a single workspace", "everyone"),
            Scope::Workspace(_) => ("everyone", "a single workspace"),
        };
        Self::about(codes::NOT_PERMITTED, tools, |tools| {
            format!(
                "These names are offered or pinned for {theirs}, so they cannot also be offered \
                 to {ours}: {tools}. Rename them, or change one side's --workspace."
            )
        })
    }

    /// `forbids` says why the provider may not be sent a secret.
    pub fn check_secrets(
        offers: &[v1::Offer],
        extras: Option<&v1::Extras>,
        forbids: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Self> {
        let of_tools = offers.iter().map(|it| (name_of(it), &it.secrets));
        let all = of_tools.chain(extras.map(|it| (ALL_PARTS, &it.secrets)));
        let (parts, reasons): (Vec<_>, Vec<_>) = all
            .filter_map(|(part, needs)| {
                let why = needs.as_ref()?.all_names().find_map(|it| forbids(it))?;
                Some((abridge(part, 256).into_owned(), why))
            })
            .unzip();
        let Some(why) = reasons.first() else { return Ok(()) };
        Err(Self::about(codes::NOT_PERMITTED, parts, |parts| format!("{why}. Rejected: {parts}.")))
    }

    pub fn limit(message: String) -> Self {
        Self { error: ToolError::new(codes::LIMIT_EXCEEDED, message), tools: Vec::new() }
    }
}

/// The names that were offered, and what became of the offers.
pub(in crate::gateway) type CheckedOffers = (Vec<String>, Result<Vec<Offer>, RegistrationError>);

/// What an installation lets providers offer.
#[derive(Debug)]
pub(in crate::gateway) struct Admission {
    pub(super) pinned: Arc<[Arc<Definition>]>,
    enabled: BTreeSet<Family>,
    pub(super) limits: Limits,
    memory: Arc<Budget>,
}

impl Admission {
    pub fn new(settings: &Settings) -> Self {
        Self {
            pinned: pinned::ALL.into_iter().map(Definition::of_pinned).map(Arc::new).collect(),
            enabled: settings.enable.clone(),
            limits: settings.limits.clone(),
            memory: Budget::new(settings.limits.catalog_bytes),
        }
    }

    /// For one provider's definitions.
    pub fn open_account(&self) -> Arc<Account> {
        self.memory.for_connection()
    }

    /// Differs between releases that define the built-in pinned tools differently.
    pub fn pinned_digest(&self) -> String {
        let mut hash = Sha256::new();
        self.pinned.iter().for_each(|definition| hash.update(definition.digest()));
        hex::encode(&hash.finalize()[..16])
    }

    /// `forbids` says why the provider may not offer one.
    /// The definitions are charged to `account` for as long as they are kept.
    pub fn check(
        &self,
        offers: Vec<v1::Offer>,
        account: Option<&Arc<Account>>,
        forbids: impl Fn(&str) -> Option<String>,
    ) -> CheckedOffers {
        let names = offers.iter().take(self.limits.tools_per_bundle);
        let names: Vec<String> =
            names.map(|offer| abridge(name_of(offer), 256).into_owned()).collect();
        let checked = self.check_all(offers, &names, account, forbids);
        (names, checked)
    }

    fn check_all(
        &self,
        offers: Vec<v1::Offer>,
        names: &[String],
        account: Option<&Arc<Account>>,
        forbids: impl Fn(&str) -> Option<String>,
    ) -> Result<Vec<Offer>, RegistrationError> {
        let most = self.limits.tools_per_bundle;
        if offers.len() > most {
            return Err(RegistrationError::limit(format!(
                "The bundle has {} tools, and limits.tools_per_bundle is {most}. Split it.",
                offers.len()
            )));
        }
        self.check_families(names)?;
        if let Some(why) = names.iter().find_map(|name| forbids(name)) {
            let tools = names.iter().filter(|name| forbids(name).is_some()).cloned().collect();
            return Err(RegistrationError::about(codes::NOT_PERMITTED, tools, |tools| {
                format!("{why}: {tools}.")
            }));
        }
        let mut seen = HashSet::new();
        let mut checked = Vec::new();
        let mut faults = Vec::new();
        for (name, offer) in names.iter().zip(offers) {
            let outcome = match seen.insert(name) {
                true => self.check_offer(offer),
                false => Err((codes::INVALID_TOOL, "it is offered twice".into())),
            };
            match outcome {
                Ok(offer) => {
                    account.map_or(Ok(()), |it| charge(&offer.definition, it))?;
                    checked.push(offer);
                }
                Err((code, problem)) => faults.push((code, name, problem)),
            }
        }
        let Some(&(code, ..)) = faults.first() else { return Ok(checked) };
        // A status has one code, so it names the tools that share the first fault's.
        faults.retain(|fault| fault.0 == code);
        let problems: Vec<String> =
            faults.iter().map(|(_, name, why)| format!("Tool {}: {why}.", quote(name))).collect();
        Err(RegistrationError {
            error: ToolError::new(code, summary(&problems, " ")),
            tools: faults.iter().map(|(_, name, _)| String::clone(name)).collect(),
        })
    }

    fn check_families(&self, names: &[String]) -> Result<(), RegistrationError> {
        for family in Family::ALL {
            let all = family.tools().iter().map(|&tool| tool.to_owned());
            let (offered, missing): (Vec<_>, Vec<_>) = all.partition(|tool| names.contains(tool));
            if offered.is_empty() {
                continue;
            }
            if !self.enabled.contains(&family) {
                return Err(RegistrationError::about(codes::FAMILY_DISABLED, offered, |tools| {
                    format!(
                        "The {family} family is off, and these names belong to it: {tools}. \
                         Start the gateway with --enable {family}."
                    )
                }));
            }
            if !missing.is_empty() {
                return Err(RegistrationError::about(codes::FAMILY_INCOMPLETE, missing, |tools| {
                    format!("The {family} family is offered whole, in one bundle. Add: {tools}.")
                }));
            }
        }
        Ok(())
    }

    fn check_offer(&self, mut offer: v1::Offer) -> Result<Offer, (&'static str, String)> {
        let invalid = |problem: String| (codes::INVALID_TOOL, problem);
        let name: ToolName = name_of(&offer).parse().map_err(|e| invalid(format!("{e}")))?;
        if name.as_str().eq_ignore_ascii_case("compact") {
            let why = "compaction is the host application's business, so no tool has this name";
            return Err((codes::RESERVED_NAME, why.into()));
        }
        if offer.checks_own_arguments {
            self.shorten(&mut offer);
        }
        self.check_size(&offer).map_err(|problem| (codes::LIMIT_EXCEEDED, problem))?;
        let tool = v1::Tool { digest: String::new(), ..offer.tool.take().unwrap_or_default() };
        let definition = match self.pinned.iter().find(|pinned| pinned.name == name) {
            Some(pinned) if stands_for(tool.clone(), pinned) => pinned.clone(),
            Some(_) => {
                let why = "the gateway has a pinned tool of this name, and defines it differently; \
                           rename yours, or to serve that one offer its name alone";
                return Err((codes::SCHEMA_CONFLICT, why.into()));
            }
            None if offer.checks_own_arguments => Arc::new(Definition::repair(name, tool)),
            None => Arc::new(Definition::check(name, tool).map_err(invalid)?),
        };
        Ok(Offer { definition, terms: Arc::new(self.terms(offer).map_err(invalid)?) })
    }

    fn shorten(&self, offer: &mut v1::Offer) {
        let (bytes, most) = (offer.encoded_len(), self.limits.schema_bytes);
        let Some(tool) = &mut offer.tool else { return };
        let texts =
            [&tool.title, &tool.description, &tool.input_schema_json, &tool.output_schema_json];
        let rest =
            bytes - tool.metadata_json.len() - texts.iter().map(|it| it.len()).sum::<usize>();
        schema::shorten(tool, most, most.saturating_sub(rest));
        super::metadata::shorten(&mut tool.metadata_json, most);
    }

    fn check_size(&self, offer: &v1::Offer) -> Result<(), String> {
        let Some(tool) = &offer.tool else { return Ok(()) };
        let (input, output) = (tool.input_schema_json.len(), tool.output_schema_json.len());
        let metadata = tool.metadata_json.len();
        let rest = offer.encoded_len() - input - output - metadata;
        let most = self.limits.schema_bytes;
        [
            ("input schema", input),
            ("output schema", output),
            ("metadata", metadata),
            ("description", rest),
        ]
        .into_iter()
        .find(|&(_, size)| size > most)
        .map_or(Ok(()), |(part, size)| {
            Err(format!("its {part} has {size} bytes, and limits.schema_bytes is {most}"))
        })
    }

    fn terms(&self, offer: v1::Offer) -> Result<OfferTerms, String> {
        let routing = Routing::try_from(offer.routing)
            .map_err(|_| format!("this gateway knows no routing {}", offer.routing))?;
        let mut only_for = offer.only_for;
        if let Some(SuffixMatch { argument, suffixes }) = &mut only_for {
            if argument.is_empty() || suffixes.is_empty() {
                return Err("only_for needs an argument and at least one suffix".into());
            }
            suffixes.iter_mut().for_each(|suffix| *suffix = suffix.to_lowercase());
        }
        if offer.timeout.is_some_and(|timeout| timeout.seconds < 0 || timeout.nanos < 0) {
            return Err("its timeout is negative".into());
        }
        if offer
            .folder
            .as_ref()
            .is_some_and(|it| it.path.is_empty() || it.extensions.len() > MAX_EXTENSIONS)
        {
            return Err(format!(
                "its folder needs a path, and at most {MAX_EXTENSIONS} extensions"
            ));
        }
        let timeout = duration_from_wire(offer.timeout);
        let timeout_setting = match (timeout, abridge(&offer.timeout_setting, 256)) {
            (Some(_), own) => own.into_owned().into(),
            (None, own) if own.is_empty() => CALL_TIMEOUT_SETTING.into(),
            (None, own) => format!("{own}, or else {CALL_TIMEOUT_SETTING}").into(),
        };
        Ok(OfferTerms {
            secrets: check_needs(offer.secrets)?,
            holds_subject_state: offer.holds_subject_state && routing == Routing::ByChat,
            folder: offer.folder,
            checks_own_arguments: offer.checks_own_arguments,
            routing,
            priority: offer.priority,
            only_for,
            timeout: timeout.unwrap_or(self.limits.call_timeout),
            timeout_setting,
            instance_argument: Some(offer.instance_argument).filter(|name| !name.is_empty()),
        })
    }
}

/// None if there are none.
pub(super) fn check_needs(needs: Option<SecretNeeds>) -> Result<Option<SecretNeeds>, String> {
    let Some(needs) = needs.filter(|it| *it != SecretNeeds::default()) else { return Ok(None) };
    if needs.names.len() > MAX_SECRETS {
        return Err(format!("it needs more than {MAX_SECRETS} secrets"));
    }
    if let Some(name) = needs.all_names().find(|it| it.parse::<ToolName>().is_err()) {
        return Err(format!("a secret is named as a tool is, and {} is not", quote(name)));
    }
    let is_known = |it: &v1::LoginNeed| {
        Grant::try_from(it.grant).is_ok()
            && hex::decode(&it.server_digest).is_ok_and(|it| it.len() == 32)
    };
    match needs.login.as_ref().is_none_or(is_known) {
        true => Ok(Some(needs)),
        false => {
            Err("its login has no server_digest, or a grant that this gateway does not know".into())
        }
    }
}

/// A built-in definition is the gateway's own, and costs its provider nothing.
fn charge(definition: &Definition, account: &Arc<Account>) -> Result<(), RegistrationError> {
    if definition.pinned.is_some() || definition.charge_to(account) {
        return Ok(());
    }
    Err(RegistrationError::limit(
        "This provider's definitions would take more memory than it may have of \
         limits.catalog_bytes. Offer fewer or smaller schemas, or raise that limit."
            .into(),
    ))
}

fn name_of(offer: &v1::Offer) -> &str {
    offer.tool.as_ref().map_or("", |tool| &tool.name)
}

/// Whether `tool` is the pinned tool's bare name, or its very definition.
fn stands_for(mut tool: v1::Tool, pinned: &Definition) -> bool {
    tool.hints = tool.hints.filter(|hints| *hints != v1::Hints::default());
    tool == v1::Tool { name: tool.name.clone(), ..v1::Tool::default() }
        || Definition::check(pinned.name.clone(), tool)
            .is_ok_and(|offered| offered.digest() == pinned.digest())
}

fn summary(items: &[String], separator: &str) -> String {
    let shown = items[..items.len().min(SPELLED_OUT)].join(separator);
    match items.len().saturating_sub(SPELLED_OUT) {
        0 => shown,
        more => format!("{shown} ({more} more)"),
    }
}
