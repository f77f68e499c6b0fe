//! What a request for approval is bound to, and how a person is shown it.

use std::{fmt::Write, sync::LazyLock};

use regex::{Captures, Regex};
use sha2::{Digest, Sha256};

use crate::{
    gateway::{
        auth::Match,
        call::Call,
        catalog::Definition,
        db::{now, timestamp},
        json,
    },
    proto::v1::{Approval, ApprovalState, AskingRule},
};

/// Nobody reads more.
pub(super) const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// Indenting deep arguments multiplies their size.
const MAX_INDENTED_BYTES: usize = 16 << 10;

const MAX_SHORT_BYTES: usize = 300;

/// What shows as nothing or as a plain space, or moves other text.
static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\x{2800}--[ ]]")
        .expect("it is a pattern")
});

/// With JSON's escapes, so that JSON keeps its value.
pub(super) fn visible(text: &str) -> String {
    let escape = |found: &Captures<'_>| {
        found[0].encode_utf16().fold(String::new(), |mut all, unit| {
            let _ = write!(all, "\\u{unit:04x}");
            all
        })
    };
    HIDDEN.replace_all(text, escape).into()
}

/// The same text for the same value, whatever its order of keys, its spacing and its escapes.
/// Numbers stay as they are spelled, since a provider can tell `1` from `1.0`.
pub(super) fn shown_arguments(call: &Call, max_depth: usize) -> Option<String> {
    let mut tree = json::parse(&call.arguments, max_depth).ok()?;
    tree.sort_keys();
    // So that a file's content does not push its path out of sight.
    if let json::Tree::Object(fields) = &mut tree {
        fields.sort_by_cached_key(|_, it| it.to_string().len() > MAX_SHORT_BYTES);
    }
    let mut text = tree.to_string();
    if text.len() <= MAX_INDENTED_BYTES {
        text = serde_json::to_string_pretty(&tree)
            .ok()
            .filter(|it| it.len() <= 4 * MAX_INDENTED_BYTES)
            .unwrap_or(text);
    }
    Some(Vec::from_iter(text.split('\n').map(visible)).join("\n"))
}

#[derive(Clone)]
pub(super) struct Request {
    pub fingerprint: String,
    /// As the credential has it.
    pub subject: String,
    /// As it will be stored if it is new.
    pub approval: Approval,
}

impl Request {
    pub(super) fn new<'a>(
        call: &Call,
        definition: &Definition,
        arguments_json: String,
        asking: impl Iterator<Item = &'a Match>,
    ) -> Self {
        let rules = Vec::from_iter(asking.map(|it| AskingRule {
            name: it.rule.settings.name.clone(),
            message: visible(it.explanation().trim()),
            approvers: it.rule.settings.approvers.clone(),
        }));
        let (caller, digest, created) = (&call.caller, definition.digest(), now());
        // A rule that is added later may need another approver.
        let mut deciders =
            Vec::from_iter(rules.iter().map(|it| &it.approvers).filter(|it| !it.is_empty()));
        deciders.sort();
        let bound = serde_json::json!([
            caller.subject(),
            caller.workspace.as_str(),
            call.tool,
            digest,
            deciders
        ]);
        let fingerprint = hex::encode(
            Sha256::new().chain_update(bound.to_string()).chain_update(&arguments_json).finalize(),
        );
        let approval = Approval {
            // They sort by age. The random part comes last, where people look for a difference.
            id: format!("{created:011x}{}", &uuid::Uuid::new_v4().simple().to_string()[23..]),
            state: ApprovalState::Pending.into(),
            subject: visible(caller.subject()),
            display_name: visible(caller.credential.display_name()),
            workspace: caller.workspace.to_string(),
            chat: visible(&caller.chat),
            tool: call.tool.clone(),
            digest: digest.into(),
            arguments_json,
            rules,
            request_time: Some(timestamp(created)),
            ..Approval::default()
        };
        Self { fingerprint, subject: caller.subject().into(), approval }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_spelled_out_and_the_rest_stays() {
        assert_eq!(
            visible("a\u{202e}b\u{200b}\u{a0}\u{3164}\u{7f}\u{2028}"),
            r"a\u202eb\u200b\u00a0\u3164\u007f\u2028"
        );
        assert_eq!(visible("\u{e0041}\u{fe0f}\n"), r"\udb40\udc41\ufe0f\u000a");
        assert_eq!(visible("Zoë 東京 🙂 <b>"), "Zoë 東京 🙂 <b>");
    }
}
