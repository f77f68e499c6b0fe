//! What a bundle holds beside its tools, checked: prompts, resources, templates and instructions.

use std::{fmt, sync::Arc};

use prost::Message as _;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};
use sha2::{Digest as _, Sha256};

use super::{
    Admission, CheckedOffers, Definition, Offer, OfferTerms, RegistrationError,
    admission::check_needs, shapes::clean,
};
use crate::{
    common::text::{abridge, quote},
    gateway::budget::{Account, Charge},
    proto::{
        ToolName, codes,
        extras::{ALL_PARTS, PROMPT_PART, RESOURCES_PART, is_usable_key},
        v1::{self, ItemKind, Routing, ToolError, UnlistedResources},
    },
};

/// What an item takes in memory besides its text.
const ITEM_BYTES: usize = 128;

/// A prompt, a resource or a template.
pub(super) struct Item {
    /// Its name, URI or URI template.
    pub key: String,
    pub json: Box<RawValue>,
    pub digest: u64,
}

pub(in crate::gateway) struct Extras {
    pub server: ToolName,
    /// As allow lists and metrics name them.
    pub resources_name: String,
    pub(super) instructions: String,
    /// Each sorted by key.
    prompts: Vec<Item>,
    resources: Vec<Item>,
    templates: Vec<Item>,
    pub(super) unlisted: UnlistedResources,
    /// All of its server's tools, the bundle's own first.
    pub(super) tools: Vec<String>,
    own_tools: usize,
    /// Of all the above.
    pub(super) digest: u128,
    /// The sum of the digests of its resources and templates.
    pub(super) resources_sum: u64,
    /// How its calls are routed and timed.
    pub(super) offer: Offer,
    _charge: Option<Charge>,
}

impl Extras {
    pub(super) fn items(&self, kind: ItemKind) -> &[Item] {
        match kind {
            ItemKind::Prompt => &self.prompts,
            ItemKind::Resource => &self.resources,
            ItemKind::ResourceTemplate => &self.templates,
            ItemKind::Unspecified => &[],
        }
    }

    pub(super) fn item(&self, kind: ItemKind, key: &str) -> Option<&Item> {
        let items = self.items(kind);
        items.binary_search_by(|it| it.key.as_str().cmp(key)).ok().map(|at| &items[at])
    }

    pub fn to_wire(&self) -> v1::Extras {
        let array = |items: &[Item]| {
            format!("[{}]", Vec::from_iter(items.iter().map(|it| it.json.get())).join(","))
        };
        v1::Extras {
            server: self.server.to_string(),
            instructions: self.instructions.clone(),
            prompts_json: array(&self.prompts),
            resources_json: array(&self.resources),
            templates_json: array(&self.templates),
            unlisted: self.unlisted.into(),
            other_tools: self.tools[self.own_tools..].into(),
            secrets: self.offer.terms.secrets.clone(),
            holds_subject_state: self.offer.terms.holds_subject_state,
        }
    }
}

impl fmt::Debug for Extras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{:x}", self.server, self.digest >> 96)
    }
}

/// It names the part, so that a provider can go on without it.
fn rejection(code: &str, part: &str, message: String) -> RegistrationError {
    RegistrationError { error: ToolError::new(code, message), tools: vec![part.into()] }
}

impl Admission {
    /// As [`check`](Self::check), with the extras. A fault in them rejects the bundle.
    pub fn check_bundle(
        &self,
        offers: Vec<v1::Offer>,
        extras: Option<v1::Extras>,
        account: Option<&Arc<Account>>,
        forbids: impl Fn(&str) -> Option<String>,
    ) -> (CheckedOffers, Option<Arc<Extras>>) {
        let (names, checked) = self.check(offers, account, &forbids);
        let both = extras.zip(checked.as_ref().ok());
        match both
            .map(|(extras, offers)| self.check_extras(extras, offers, account, forbids))
            .transpose()
        {
            Ok(extras) => ((names, checked), extras),
            Err(rejection) => ((names, Err(rejection)), None),
        }
    }

    fn check_extras(
        &self,
        wire: v1::Extras,
        offers: &[Offer],
        account: Option<&Arc<Account>>,
        forbids: impl Fn(&str) -> Option<String>,
    ) -> Result<Arc<Extras>, RegistrationError> {
        let server: ToolName = wire.server.parse().map_err(|error| {
            rejection(codes::INVALID_TOOL, ALL_PARTS, format!("Extras.server: {error}."))
        })?;
        let mut room = self.limits.items_per_bundle;
        let prompts = self.read_items(&wire.prompts_json, "name", ALL_PARTS, &mut room)?;
        let resources = self.read_items(&wire.resources_json, "uri", RESOURCES_PART, &mut room)?;
        let templates =
            self.read_items(&wire.templates_json, "uriTemplate", RESOURCES_PART, &mut room)?;
        check_prompts(&prompts, &forbids)?;
        let (resources_name, unlisted) = (format!("{server}__resources"), wire.unlisted());
        let has_resources = !resources.is_empty()
            || !templates.is_empty()
            || unlisted != UnlistedResources::Unspecified;
        // Instructions go under the server's name, so the key must cover a name of that server.
        let is_of_server = |offer: &Offer| {
            let rest = offer.definition.name.as_str().strip_prefix(server.as_str());
            rest.is_some_and(|it| it.is_empty() || it.starts_with('_'))
        };
        let has_bare_instructions =
            !wire.instructions.is_empty() && !offers.iter().any(is_of_server);
        if let Some(why) =
            forbids(&resources_name).filter(|_| has_resources || has_bare_instructions)
        {
            let part = if has_resources { RESOURCES_PART } else { ALL_PARTS };
            return Err(rejection(codes::NOT_PERMITTED, part, format!("{why}: {resources_name}.")));
        }
        let bytes = 2 * wire.encoded_len() + (self.limits.items_per_bundle - room) * ITEM_BYTES;
        if account.is_some_and(|it| !it.has_room_for(bytes)) {
            let message = "Its prompts and resources would take more memory than it may have of limits.catalog_bytes.";
            return Err(rejection(
                codes::LIMIT_EXCEEDED,
                if has_resources { RESOURCES_PART } else { ALL_PARTS },
                message.into(),
            ));
        }
        let secrets = check_needs(wire.secrets)
            .map_err(|why| rejection(codes::INVALID_TOOL, ALL_PARTS, format!("Extras: {why}.")))?;
        let own_tools = offers.iter().map(|it| it.definition.name.to_string());
        let tools = Vec::from_iter(own_tools.chain(wire.other_tools));
        let instructions = abridge(wire.instructions.trim(), self.limits.schema_bytes).into_owned();
        let sums = [&prompts, &resources, &templates].map(|it| sum(it.iter()));
        let summary =
            serde_json::json!([server.as_str(), instructions, sums, unlisted as i32, tools]);
        Ok(Arc::new(Extras {
            digest: u128::from_be_bytes(hash(&summary.to_string())),
            resources_sum: sums[1].wrapping_add(sums[2]),
            offer: self.offer_for_extras(offers, secrets, wire.holds_subject_state),
            own_tools: offers.len(),
            _charge: account.map(|it| it.charge(bytes)),
            server,
            resources_name,
            instructions,
            prompts,
            resources,
            templates,
            unlisted,
            tools,
        }))
    }

    /// Of two with one key, the first is kept.
    fn read_items(
        &self,
        array: &str,
        key_field: &str,
        part: &str,
        room: &mut usize,
    ) -> Result<Vec<Item>, RegistrationError> {
        let array = if array.is_empty() { "[]" } else { array };
        let malformed = |problem: String| {
            rejection(
                codes::INVALID_TOOL,
                part,
                format!("A list of its extras is malformed: {problem}."),
            )
        };
        // Counted first: `IgnoredAny` takes no memory, however many there are.
        let count = serde_json::from_str::<Vec<IgnoredAny>>(array)
            .map_err(|it| malformed(it.to_string()))?
            .len();
        let Some(left) = room.checked_sub(count) else {
            let most = self.limits.items_per_bundle;
            return Err(rejection(
                codes::LIMIT_EXCEEDED,
                part,
                format!(
                    "It has more prompts, resources and templates than limits.items_per_bundle ({most})."
                ),
            ));
        };
        *room = left;
        let entries: Vec<&RawValue> = serde_json::from_str(array).unwrap_or_default();
        let read = |entry: &RawValue| {
            let item = Some(entry)
                .filter(|it| it.get().len() <= self.limits.schema_bytes)
                .and_then(|it| read_item(it, key_field));
            item.ok_or_else(|| {
                malformed(format!(
                    "{} has no usable {key_field}, or is over limits.schema_bytes",
                    quote(entry.get())
                ))
            })
        };
        let mut items = entries.into_iter().map(read).collect::<Result<Vec<_>, _>>()?;
        items.sort_by(|a, b| a.key.cmp(&b.key));
        items.dedup_by(|later, first| later.key == first.key);
        Ok(items)
    }

    /// A chat's reads go to the replica that has its calls, and get as long as the slowest tool.
    fn offer_for_extras(
        &self,
        offers: &[Offer],
        secrets: Option<v1::SecretNeeds>,
        holds_subject_state: bool,
    ) -> Offer {
        let slowest = offers.iter().map(|it| &it.terms).max_by_key(|it| it.timeout);
        let terms = OfferTerms {
            routing: Routing::ByChat,
            secrets,
            holds_subject_state,
            timeout: slowest.map_or(self.limits.call_timeout, |it| it.timeout),
            timeout_setting: slowest.map(|it| it.timeout_setting.clone()).unwrap_or_default(),
            ..OfferTerms::default()
        };
        Offer { definition: Definition::of_extras(), terms: terms.into() }
    }
}

fn read_item(entry: &RawValue, key_field: &str) -> Option<Item> {
    let mut fields = clean(entry.get())?;
    let spelled = fields.get(key_field)?.clone();
    let key: String = serde_json::from_str(spelled.get()).ok()?;
    // MCP requires one.
    fields.entry("name".into()).or_insert(spelled);
    let json = to_raw_value(&fields).ok()?;
    is_usable_key(&key).then(|| Item { key, digest: u64::from_be_bytes(hash(json.get())), json })
}

fn check_prompts(
    prompts: &[Item],
    forbids: impl Fn(&str) -> Option<String>,
) -> Result<(), RegistrationError> {
    let check = |code, problem: &dyn Fn(&str) -> Option<String>| {
        let faulty =
            Vec::from_iter(prompts.iter().map(|it| &it.key).filter(|it| problem(it).is_some()));
        let Some(why) = faulty.first().and_then(|it| problem(it)) else { return Ok(()) };
        let parts = faulty.iter().map(|name| format!("{PROMPT_PART}{name}")).collect();
        Err(RegistrationError::about(code, parts, |names| {
            format!("{why}: {}.", abridge(names, 1000).escape_debug())
        }))
    };
    check(codes::INVALID_TOOL, &|name| {
        name.parse::<ToolName>().is_err().then(|| "A prompt is named as a tool is".into())
    })?;
    check(codes::NOT_PERMITTED, &forbids)
}

pub(super) fn sum<'a>(items: impl Iterator<Item = &'a Item>) -> u64 {
    items.fold(0, |sum, it| sum.wrapping_add(it.digest))
}

fn hash<const N: usize>(text: &str) -> [u8; N] {
    let digest = Sha256::digest(text);
    std::array::from_fn(|at| digest[at])
}
