//! What the rules, rates and groups would make of a call.

use bytestring::ByteString;
use tokio::task::spawn_blocking;

use super::{Admin, explain::finding, unmatched};
use crate::{
    common::text::quote,
    gateway::{
        auth::{Caller, Decision, Match, Rules},
        catalog::ResolvedTool,
        config::{Action, Approver},
    },
    proto::{codes, v1::Finding},
};

/// Also returns whether the call would be refused. `arguments` is empty if none are given.
pub(super) async fn rulings(
    admin: &Admin,
    caller: &Caller,
    found: &ResolvedTool,
    arguments: &str,
) -> (Vec<Finding>, bool) {
    let (tool, text) = (found.definition.name.as_str(), ByteString::from(arguments));
    let rules = admin.authority.policy().rules.naming(tool).unwrap_or_default();
    let (open, settled): (Vec<_>, _) =
        rules.rules.iter().cloned().partition(|it| arguments.is_empty() && it.reads_arguments());
    let (settled, checker) = (Rules { rules: settled, rates: Vec::new() }, &admin.checker);
    let decision = match arguments {
        "" => checker.decide_blocking(&settled, caller, found, &"{}".into()).await,
        _ => checker.try_out(&settled, caller, found, &text).await,
    };
    let mut findings = match decision {
        Err(refusal) => {
            let message = refusal.into_result(tool).error.unwrap_or_default().message;
            return (vec![finding("invalid_args", message, "Correct --args.")], true);
        }
        Ok(Decision::Deny(it)) => {
            let (name, code) = (quote(&it.rule.settings.name), codes::POLICY_DENIED);
            let fact =
                format!("The rule {name} denies it, so the call gives {code}.{}", it.explanation());
            return (
                vec![finding(
                    "rule_denies",
                    fact,
                    "Change the call, or that rule in the settings.",
                )],
                true,
            );
        }
        Ok(Decision::Ask(asking)) => Vec::from_iter(asking.iter().map(asks)),
        Ok(Decision::Allow) if settled.rules.is_empty() || !open.is_empty() => Vec::new(),
        Ok(Decision::Allow) => vec![finding(
            "rules_pass",
            "None of the rules that name this tool matches the call.",
            "",
        )],
    };
    findings.extend(open.iter().map(|it| {
        let (name, when) =
            (quote(&it.settings.name), it.settings.when.as_deref().unwrap_or_default().trim());
        let does = if it.settings.action == Action::Deny { "denies" } else { "holds" };
        finding(
            "rule_depends",
            format!("The rule {name} {does} it when {when}"),
            "Give --args to try a call.",
        )
    }));
    findings.extend(rules.rates.iter().map(|it| {
        let whose = if it.settings.each_subject { "each subject" } else { "all callers together" };
        finding(
            "rate",
            format!("Beyond {} by {whose}, calls give RATE_LIMITED.", it.settings.rate()),
            "",
        )
    }));
    (findings, false)
}

fn asks(asking: &Match) -> Finding {
    let rule = &asking.rule.settings;
    let who = match (rule.approver, &rule.approvers[..]) {
        (Approver::Caller, _) => "the caller's own user".into(),
        (_, []) => "an approver".into(),
        (_, names) => format!("an admin, or an approver among {},", names.join(", ")),
    };
    let fact = format!(
        "The rule {} holds the call until {who} approves it.{}",
        quote(&rule.name),
        asking.explanation()
    );
    finding("rule_asks", fact, "")
}

pub(super) fn groups(admin: &Admin, caller: &Caller) -> Option<Finding> {
    let (policy, credential) = (admin.authority.policy(), &caller.credential);
    let (known, unknown): (Vec<_>, Vec<_>) =
        credential.groups().iter().partition(|it| policy.has_group(it));
    let listed =
        |names: &[&String]| Vec::from_iter(names.iter().take(20).map(|it| quote(it))).join(", ");
    let unknown = if unknown.is_empty() {
        String::new()
    } else {
        format!(" The settings have no table for {}.", listed(&unknown))
    };
    credential.goes_by_groups().then(|| match &known[..] {
        [] => finding(
            "groups",
            format!("The caller is in no group of the settings, and so has no tool.{unknown}"),
            "Add a [groups.NAME] table for one of their groups, and see that their token has the claim.",
        ),
        known => {
            let (role, workspace) = (credential.role(), &caller.workspace);
            finding("groups", format!("By the groups {}, the caller has the role {role}, in the workspace {workspace}.{unknown}", listed(known)), "")
        }
    })
}

/// Of the rules and rates, and of this caller's deny lists.
pub(super) async fn unmatched_globs(admin: &Admin, caller: &Caller) -> Vec<Finding> {
    let (rules, caller, snapshot) =
        (admin.authority.policy().rules.clone(), caller.clone(), admin.registry.snapshot());
    let checking = spawn_blocking(move || {
        let globs = Vec::from_iter(caller.deny_globs().chain(rules.globs()));
        if globs.is_empty() { Vec::new() } else { unmatched::among(globs, &snapshot.all_names()) }
    });
    checking
        .await
        .into_iter()
        .flatten()
        .map(|it| finding("unmatched", it.fact, it.remedy))
        .collect()
}
