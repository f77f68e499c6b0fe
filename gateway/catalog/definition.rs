//! What a tool is: the part of an offer that callers see.

use std::{
    fmt,
    sync::{Arc, LazyLock, OnceLock},
};

use jsonschema::Validator;
use prost::Message as _;
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};
use tokio::sync::Semaphore;

use super::metadata::Metadata;
use crate::{
    gateway::{
        auth::Caller,
        budget::{Account, Charge},
        json::Tree,
        schema::{self, Metered, Notes, Schema, Side},
    },
    proto::{ToolName, mirrored::HeaderParam, pinned::Pinned, v1},
};

/// How many slow argument checks of one tool may hold a thread at once.
const SLOW_CHECKS: usize = 2;

/// A checked definition, with everything derived from it that calls and listings need.
pub(in crate::gateway) struct Definition {
    pub name: ToolName,
    /// As callers are listed it: with its digest set, and with valid schemas.
    pub tool: v1::Tool,
    /// Set if its schemas had to be repaired.
    original: Option<Box<v1::Tool>>,
    pub pinned: Option<&'static Pinned>,
    /// None if the input schema is invalid, so that no provider can be relying on it.
    strict: Option<ArgumentCheck>,
    /// Where the first provider had no use for it, it is made when it is first needed.
    lenient: OnceLock<ArgumentCheck>,
    pub notes: Notes,
    /// An estimate.
    memory_bytes: usize,
    charge: OnceLock<Charge>,
    pub slow_checks: Arc<Semaphore>,
    pub mcp: McpSchemas,
    pub metadata: Metadata,
    /// Set if it has metadata, which its digest leaves out.
    listing_digest: Option<String>,
}

pub(in crate::gateway) struct ArgumentCheck {
    pub validator: Validator<Metered>,
    pub is_hard_to_meter: bool,
}

impl From<Schema> for ArgumentCheck {
    fn from(schema: Schema) -> Self {
        Self { is_hard_to_meter: schema.is_hard_to_meter(), validator: schema.validator }
    }
}

pub(in crate::gateway) struct McpSchemas {
    pub input: Box<RawValue>,
    pub output: Option<Box<RawValue>>,
    /// Whether clients of the 2025 versions can be shown `output`.
    pub output_suits_2025: bool,
    pub mirrored: Vec<HeaderParam>,
}

impl Definition {
    /// Fails unless its schemas are valid.
    pub(super) fn check(name: ToolName, mut tool: v1::Tool) -> Result<Self, String> {
        let input = Schema::compile(&tool.input_schema_json)
            .and_then(Schema::into_input)
            .map_err(|problem| format!("its input schema {problem}"))?;
        let output = (!tool.output_schema_json.is_empty())
            .then(|| Schema::compile(&tool.output_schema_json))
            .transpose()
            .map_err(|problem| format!("its output schema {problem}"))?;
        set_digest(&mut tool, &input.tree, output.as_ref().map(|it| &it.tree));
        Ok(Self::new(name, tool, input, output, Notes::default()))
    }

    /// Takes any schemas. For a pin, and for a provider that checks its own arguments.
    pub(super) fn repair(name: ToolName, mut tool: v1::Tool) -> Self {
        let mut notes = Notes::default();
        schema::note_shortening(&tool, &mut notes);
        let input = schema::read(&tool.input_schema_json, Side::Input, &mut notes);
        let input = input.unwrap_or(Tree::object([]));
        let output = schema::read(&tool.output_schema_json, Side::Output, &mut notes);
        set_digest(&mut tool, &input, output.as_ref());

        // An equal digest must mean an equal check, also where only the JSON needed mending.
        let valid = |text: &str, tree: &Tree| {
            Schema::compile(text).or_else(|_| Schema::compile(&tree.to_string()))
        };
        let strict = valid(&tool.input_schema_json, &input).and_then(Schema::into_input).ok();
        let is_valid = strict.is_some();
        // Both of these repair it, and its faults are noted once.
        let mut repeated = Notes::default();
        let lenient = Schema::lenient(&input, if is_valid { &mut notes } else { &mut repeated });
        let input = strict.unwrap_or_else(|| Schema::repaired(&input, Side::Input, &mut notes));
        let output = output.map(|tree| {
            valid(&tool.output_schema_json, &tree)
                .unwrap_or_else(|_| Schema::repaired(&tree, Side::Output, &mut notes))
        });

        let listed = v1::Tool {
            input_schema_json: input.text().into(),
            output_schema_json: output.as_ref().map_or("", Schema::text).into(),
            ..tool.clone()
        };
        let original = (listed != tool).then(|| Box::new(tool));
        let more_bytes = lenient.compiled_bytes()
            + lenient.text().len()
            + original.as_ref().map_or(0, |it| it.encoded_len());
        let base = Self::new(name, listed, input, output, notes);
        Self {
            original,
            strict: base.strict.filter(|_| is_valid),
            lenient: ArgumentCheck::from(lenient).into(),
            memory_bytes: base.memory_bytes + more_bytes,
            ..base
        }
    }

    fn new(
        name: ToolName,
        tool: v1::Tool,
        input: Schema,
        output: Option<Schema>,
        mut notes: Notes,
    ) -> Self {
        let output = output.map(|it| match it.suits_clients() {
            true => it,
            false => Schema::repaired(&it.tree, Side::Output, &mut notes),
        });
        let mcp = McpSchemas {
            input: input.for_mcp(true),
            output: output.as_ref().map(|output| output.for_mcp(false)),
            output_suits_2025: output.as_ref().is_some_and(Schema::describes_objects),
            mirrored: input.mirrored().unwrap_or_default(),
        };
        // Its text is kept as it came, for MCP, and in the validator.
        let memory_bytes = 3 * tool.encoded_len() + input.compiled_bytes();
        let listing_digest = (!tool.metadata_json.is_empty()).then(|| {
            hex::encode(
                Sha256::new()
                    .chain_update(&tool.digest)
                    .chain_update(&tool.metadata_json)
                    .finalize(),
            )
        });
        Self {
            name,
            metadata: Metadata::read(&tool.metadata_json),
            listing_digest,
            tool,
            original: None,
            pinned: None,
            strict: Some(input.into()),
            lenient: OnceLock::new(),
            notes,
            memory_bytes,
            charge: OnceLock::new(),
            slow_checks: Arc::new(Semaphore::new(SLOW_CHECKS)),
            mcp,
        }
    }

    pub(super) fn of_pinned(pinned: &'static Pinned) -> Self {
        let name = pinned.name.parse().expect("pinned names are legal");
        let checked = Self::check(name, pinned.tool()).expect("pinned schemas are valid");
        Self { pinned: Some(pinned), ..checked }
    }

    /// Stands for every prompt and resource on a call's path: it takes any object, and is safe to repeat.
    pub(super) fn of_extras() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Definition>> = LazyLock::new(|| {
            let tool = v1::Tool {
                input_schema_json: r#"{"type":"object","properties":{}}"#.into(),
                hints: Some(v1::Hints { read_only: Some(true), ..v1::Hints::default() }),
                ..v1::Tool::default()
            };
            let name = "extras".parse().expect("the name is legal");
            Arc::new(Definition::check(name, tool).expect("the schema is valid"))
        });
        SHARED.clone()
    }

    /// Returns whether it is paid for now.
    pub(super) fn charge_to(&self, account: &Arc<Account>) -> bool {
        if self.charge.get().is_none() && account.has_room_for(self.memory_bytes) {
            self.charge.get_or_init(|| account.charge(self.memory_bytes));
        }
        self.charge.get().is_some()
    }

    /// What its digest is made of. Pins and other nodes get this, so that no digest depends on how a
    /// release repairs schemas.
    pub fn as_offered(&self) -> &v1::Tool {
        self.original.as_deref().unwrap_or(&self.tool)
    }

    /// None if it has yet to be compiled.
    pub fn ready_check(&self, is_lenient: bool) -> Option<&ArgumentCheck> {
        self.strict.as_ref().filter(|_| !is_lenient).or_else(|| self.lenient.get())
    }

    /// This may have to compile it, which is slow.
    pub fn argument_check(&self, is_lenient: bool) -> &ArgumentCheck {
        self.ready_check(is_lenient).unwrap_or_else(|| {
            self.lenient.get_or_init(|| {
                let notes = &mut Notes::default();
                let written = schema::read(&self.tool.input_schema_json, Side::Input, notes);
                Schema::lenient(&written.unwrap_or(Tree::object([])), notes).into()
            })
        })
    }

    pub fn digest(&self) -> &str {
        &self.tool.digest
    }

    /// Equal for definitions that a listing need not tell apart.
    pub(super) fn listing_digest(&self) -> &str {
        self.listing_digest.as_deref().unwrap_or(self.digest())
    }

    pub(super) fn is_listed_for(&self, caller: &Caller) -> bool {
        caller.may_use(self.name.as_str()) && (caller.shows_apps || !self.metadata.is_app_only)
    }

    /// Whether a call that may have started can safely be sent again.
    pub fn is_repeatable(&self) -> bool {
        self.tool.hints.is_some_and(|hints| hints.read_only() || hints.idempotent())
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, &self.digest()[..8])
    }
}

fn set_digest(tool: &mut v1::Tool, input: &Tree, output: Option<&Tree>) {
    tool.required_model_inputs.sort();
    tool.required_model_inputs.dedup();
    tool.hints = tool.hints.filter(|hints| *hints != v1::Hints::default());
    tool.digest = digest(tool, input, output);
}

/// Callers store digests, so this form is fixed: a new field may join it only when it is set.
fn digest(tool: &v1::Tool, input: &Tree, output: Option<&Tree>) -> String {
    let hints = tool.hints.unwrap_or_default();
    let canonical = |schema: &Tree| {
        let mut tree = schema.clone();
        tree.canonicalize();
        tree
    };
    let parts = (
        &tool.name,
        &tool.title,
        &tool.description,
        canonical(input),
        output.map(canonical),
        [hints.read_only, hints.idempotent, hints.destructive, hints.open_world],
        &tool.required_model_inputs,
    );
    hex::encode(Sha256::digest(serde_json::to_vec(&parts).expect("all of it is JSON")))
}
