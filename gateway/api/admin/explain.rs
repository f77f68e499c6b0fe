//! Why a tool is missing or refusing, and what would fix it.

use std::{collections::BTreeSet, sync::Arc};

use http::HeaderMap;
use tonic::Status;

use crate::{
    common::text::{counted, quote},
    gateway::{
        api::admin::{Admin, near_names::near_names},
        auth::{Caller, Credential, Hidden},
        call::check_model,
        catalog::{RESERVED_AGAINST_LOOPS, RESERVED_FOR, Snapshot, search_tools},
        config::{Family, Role},
    },
    proto::{
        Scope, ToolName, Workspace, codes,
        pinned::Pinned,
        v1::{
            AttachedProvider, BundleState, ExplainToolResponse, Finding, Method, Problem, Routing,
        },
    },
};

/// Of replicas that are all in the same trouble, a few say enough.
const MAX_BUNDLES: usize = 5;

pub(super) fn finding(kind: &str, fact: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { kind: kind.into(), fact: fact.into(), remedy: remedy.into() }
}

/// The caller that an admin looks through: the key or the person of this name, or with none their own.
pub(in crate::gateway) fn viewer(
    admin: &Admin,
    own: Arc<Credential>,
    (name, groups): (&str, &[String]),
    headers: &HeaderMap,
) -> Result<Caller, Status> {
    let policy = admin.authority.policy();
    let credential = match name {
        _ if !groups.is_empty() || name.starts_with("oidc:") => {
            let person = policy.person(name, groups.into());
            Arc::new(person.ok_or_else(|| Status::not_found("this gateway has no [oidc], and so no people or groups"))?)
        }
        "" => own,
        // Not repeated: it may be the key itself rather than its name.
        name => policy.key_named(name).ok_or_else(|| {
            Status::not_found("no key has that name; give one that `toolgate keys list` shows as working, or for a person add --groups")
        })?,
    };
    if !credential.acts_as(Role::Caller) {
        return Err(Status::invalid_argument("that is a provider's key, which can call no tool"));
    }
    Ok(Caller::new(credential, headers)?)
}

pub(super) fn availability(
    admin: &Admin,
    providers: &[AttachedProvider],
    caller: &Caller,
    tool: &str,
) -> ExplainToolResponse {
    let snapshot = admin.registry.snapshot();
    if snapshot.offered(caller, tool).is_none() {
        let kinds =
            [(Method::GetPrompt, "prompt", "prompt"), (Method::ReadResource, "resource", "read")];
        if let Some((_, kind, command)) = kinds.into_iter().find(|it| {
            snapshot
                .extras
                .find(caller, it.0, tool)
                .is_some_and(|_| it.0 == Method::GetPrompt || tool.contains(':'))
        }) {
            let findings = vec![finding(
                "not_a_tool",
                format!("It is a {kind}, and not a tool."),
                format!("Use `toolgate {command}`."),
            )];
            return ExplainToolResponse { callable: false, findings };
        }
    }
    if caller.sees_search_tools() && snapshot.find(caller, tool).is_some() {
        let findings = vec![finding("served", "The gateway itself serves it, in search mode.", "")];
        return ExplainToolResponse { callable: true, findings };
    }
    if search_tools().iter().any(|it| it.name.as_str() == tool)
        && snapshot.offered(caller, tool).is_none()
    {
        let fact = "It exists only in search mode, and the caller is in another.";
        let findings =
            vec![finding("search_mode", fact, "Send toolgate-mode: search, or use --mode search.")];
        return ExplainToolResponse { callable: false, findings };
    }
    if let Err(illegal) = tool.parse::<ToolName>() {
        let findings =
            vec![finding("bad_name", format!("{illegal}."), spelling(&snapshot, caller, tool))];
        return ExplainToolResponse { callable: false, findings };
    }
    let mut findings = Vec::from_iter(caller.hidden(tool).map(hidden));
    if matches!(caller.hidden(tool), Some(Hidden::Mode { is_code_mode: true })) {
        findings.extend(caller.in_direct_mode().hidden(tool).map(hidden));
    }
    let found = snapshot.offered(caller, tool);
    if found.as_ref().is_some_and(|it| it.definition.metadata.is_app_only) {
        findings.push(finding(
            "app_only",
            "Its server means it only for the page of an MCP App, and not for a model.",
            "Use a client that shows MCP Apps.",
        ));
    }
    let replicas = found.iter().flat_map(|it| it.routes()).filter(|it| !it.superseded).count();
    if let Some(found) = &found
        && let Err(refusal) =
            check_model(&admin.authority.policy().models, caller.model(), &found.definition)
    {
        let message = refusal.into_result(tool).error.unwrap_or_default().message;
        findings.push(finding("model", message, "Ask again with --model to try another."));
    }
    if admin.monitor.audit.as_ref().is_some_and(|it| it.refuses_calls()) {
        findings.push(finding(
            "audit",
            format!(
                "This node cannot write its audit log, so every call gives {}.",
                codes::AUDIT_UNAVAILABLE
            ),
            "The gateway's log says why. Free space for the audit log, or start its reader again.",
        ));
    }
    let callable = findings.is_empty() && replicas > 0;

    let offers = offers(providers, &caller.workspace, tool, replicas > 0);
    if replicas > 0 {
        let providers = counted(replicas, "provider");
        let routes = found.iter().flat_map(|it| it.routes()).filter(|it| !it.superseded);
        let oldest = routes
            .min_by_key(|it| (it.terms.priority, it.age()))
            .filter(|it| replicas > 1 && it.terms.routing == Routing::Single);
        let sole = oldest
            .map(|it| format!(" Calls go to the oldest, {}.", it.source.replica.instance))
            .unwrap_or_default();
        let folders =
            found.iter().flat_map(|it| it.routes()).filter_map(|it| it.terms.folder.as_ref());
        let folders = BTreeSet::from_iter(folders.map(ToString::to_string));
        let from = match Vec::from_iter(folders.into_iter().take(MAX_BUNDLES)).join(" and ") {
            folders if folders.is_empty() => folders,
            folders => format!(" It works on {folders}."),
        };
        findings.push(finding(
            "served",
            format!(
                "It is served by {providers} in the workspace {}.{sole}{from}",
                caller.workspace
            ),
            "",
        ));
    } else {
        findings.extend(found.as_ref().map(|it| no_backend(it.definition.pinned)));
        let failing = failing(providers, &caller.workspace, tool);
        let is_unexplained = found.is_none() && offers.is_empty() && failing.is_empty();
        findings.extend(failing);
        if is_unexplained {
            findings.extend(rejected_unread(providers, &caller.workspace));
        }
        findings.extend(
            absence(admin, &caller.workspace, tool, offers.is_empty())
                .filter(|it| is_unexplained || it.kind != "never_offered")
                .map(|mut it| {
                    if it.kind == "never_offered" {
                        it.remedy = format!("{} {}", spelling(&snapshot, caller, tool), it.remedy);
                    }
                    it
                }),
        );
        findings.extend(reserved_folder(admin, &caller.workspace, tool));
    }
    if callable && caller.sees_search_tools() {
        findings.push(finding(
            "search_mode",
            "The caller is in search mode, and reaches it through call_tool.",
            "",
        ));
    }
    let notes = found.iter().flat_map(|it| it.definition.notes.sentences());
    findings.extend(notes.map(|it| finding("unchecked", it, "")));
    findings.extend(offers);
    if let Some(rate) = caller.credential.rate().filter(|_| callable) {
        findings.push(finding("rate", format!("Beyond {rate}, calls give RATE_LIMITED."), ""));
    }
    ExplainToolResponse { callable, findings }
}

fn spelling(snapshot: &Snapshot, caller: &Caller, tool: &str) -> String {
    let usable = snapshot.list(&caller.in_direct_mode());
    match near_names(tool, usable.0.iter().map(|it| it.name.as_str()))[..] {
        [] => "Check the spelling.".into(),
        ref names => format!("Did you mean {}?", names.join(" or ")),
    }
}

fn hidden(hidden: Hidden<'_>) -> Finding {
    match hidden {
        Hidden::Mode { is_code_mode: true } => finding(
            "code_mode",
            "The caller is in code mode, where the only tool is run_code.",
            "Call it from a script, or use direct mode.",
        ),
        Hidden::Mode { is_code_mode: false } => finding(
            "code_mode",
            "run_code exists only in code mode, and the caller is in another.",
            "Send toolgate-mode: code, or use --mode code.",
        ),
        Hidden::NotAllowed { source, allow } => finding(
            "restricted",
            format!(
                "It is restricted: it matches nothing in {source} allow list {}.",
                serde_json::json!(allow)
            ),
            "Add it to that list.",
        ),
        Hidden::Denied { source, glob } => finding(
            "restricted",
            format!("It is restricted: it matches \"{glob}\" in {source} deny list."),
            "Remove or narrow that glob.",
        ),
    }
}

/// What attached providers offer under this name without serving this workspace with it.
fn offers(
    providers: &[AttachedProvider],
    workspace: &Workspace,
    tool: &str,
    is_served: bool,
) -> Vec<Finding> {
    let (mut findings, mut elsewhere) = (Vec::new(), BTreeSet::new());
    for provider in providers {
        let bundles = provider.bundles.iter().filter(|it| it.tools.iter().any(|it| it == tool));
        for status in bundles.filter_map(|it| it.status.as_ref()) {
            let whose = format!(
                "The bundle {} of provider {} ({})",
                quote(&status.bundle),
                quote(&provider.provider),
                provider.instance_id
            );
            let reason = status.reason.clone().unwrap_or_default();
            let code = &reason.code;
            match status.state() {
                _ if !serves(provider, workspace) => {
                    elsewhere.insert(provider.workspace.clone());
                }
                BundleState::Rejected => {
                    findings.push(finding(
                        "rejected",
                        format!("{whose} was rejected: {code}."),
                        reason.message,
                    ));
                }
                BundleState::Standby => {
                    findings.push(finding(
                        "standby",
                        format!("{whose} is on standby: {code}."),
                        reason.message,
                    ));
                }
                BundleState::Pending => findings.push(finding(
                    "pending",
                    format!("{whose} waits for etcd."),
                    "`toolgate providers` shows what keeps its node from etcd.",
                )),
                _ => {}
            }
        }
    }
    findings.truncate(MAX_BUNDLES);
    if !is_served && !elsewhere.is_empty() {
        let names = Vec::from_iter(elsewhere.into_iter().take(MAX_BUNDLES)).join(", ");
        findings.push(finding(
            "other_workspace",
            format!("It is offered only in another workspace ({names}), and the caller's is {workspace}."),
            format!("Call in that workspace, or start a provider with --workspace {workspace}."),
        ));
    }
    findings
}

/// The bundles that were too large to read, so that their tools' names are not known.
fn rejected_unread(providers: &[AttachedProvider], workspace: &Workspace) -> Vec<Finding> {
    let here = providers.iter().filter(|it| serves(it, workspace));
    let bundles = here.flat_map(|provider| provider.bundles.iter().map(move |it| (provider, it)));
    let findings = bundles.filter(|it| it.1.tools.is_empty()).filter_map(|(provider, bundle)| {
        let status = bundle.status.as_ref()?;
        let reason = status.reason.as_ref().filter(|it| it.code == codes::LIMIT_EXCEEDED)?;
        let (bundle, provider) = (quote(&status.bundle), quote(&provider.provider));
        let fact = format!(
            "The bundle {bundle} of provider {provider} may have it, and was rejected: {}.",
            reason.code
        );
        Some(finding("rejected", fact, &reason.message))
    });
    findings.take(MAX_BUNDLES).collect()
}

/// The providers whose problem may be what keeps this tool away.
fn failing(providers: &[AttachedProvider], workspace: &Workspace, tool: &str) -> Vec<Finding> {
    let here = providers.iter().filter(|it| serves(it, workspace));
    let findings = here.filter_map(|provider| {
        let Problem { text, tool_prefix } = provider.problem.as_ref()?;
        let name = quote(&provider.provider);
        let fact = match tool_prefix.is_empty() {
            _ if !tool.starts_with(tool_prefix) && tool != provider.provider => return None,
            true => format!("The provider {name} may have it, and offers nothing. {text}"),
            false => format!("Its provider, {name}, offers nothing. {text}"),
        };
        Some(finding(
            "provider_failing",
            fact,
            "Mend what that names. Its tools then come by themselves.",
        ))
    });
    findings.take(MAX_BUNDLES).collect()
}

fn no_backend(built_in: Option<&Pinned>) -> Finding {
    let code = built_in.map_or(codes::PROVIDER_UNAVAILABLE, |it| it.unavailable_code);
    let remedy = built_in.map_or_else(
        || "Start its provider. If that is running, `toolgate pin --check` shows whether the tool has changed.".into(),
        |it| format!("Start one with {}.", it.command()),
    );
    finding("no_backend", format!("It is pinned and has no backend, so calls give {code}."), remedy)
}

fn absence(
    admin: &Admin,
    workspace: &Workspace,
    tool: &str,
    is_unoffered: bool,
) -> Option<Finding> {
    let off =
        |family: &Family| family.tools().contains(&tool) && !admin.settings.enable.contains(family);
    if let Some(family) = Family::ALL.into_iter().find(off) {
        let fact = format!("It belongs to the {family} family, which is off.");
        return Some(finding(
            "family_off",
            fact,
            format!("Start the gateway with --enable {family}."),
        ));
    }
    let left = admin.registry.last_departure(tool, |scope| reaches(scope, workspace));
    is_unoffered.then(|| match left {
        Some(left) => {
            let (time, provider) =
                (humantime::format_rfc3339_seconds(left.at), quote(&left.provider));
            let fact = format!("Its last provider, {provider}, left at {time}: {}.", left.cause);
            finding("provider_left", fact, "Start it again, and look at its log.")
        }
        None => finding(
            "never_offered",
            "It was never offered as a tool in this workspace since the gateway started.",
            "If the name is right, start its provider. For a bridged tool, see that its servers file neither disables nor excludes it.",
        ),
    })
}

fn reserved_folder(admin: &Admin, workspace: &Workspace, tool: &str) -> Option<Finding> {
    let left = admin.registry.last_departure(tool, |scope| reaches(scope, workspace))?;
    let is_recent = left.at.elapsed().unwrap_or_default() < RESERVED_AGAINST_LOOPS;
    let folder = left.folder.as_ref().filter(|_| is_recent)?;
    let [anyone, loops] = [RESERVED_FOR, RESERVED_AGAINST_LOOPS]
        .map(|it| humantime::format_rfc3339_seconds(left.at + it));
    let fact = format!(
        "The provider of {folder} keeps its place in case it is restarting. Another folder is kept \
         out until {anyone}, and one that it has kept out three times for {} minutes, until {loops}.",
        RESERVED_AGAINST_LOOPS.as_secs() / 60
    );
    let remedy = "Start that provider again, or wait, or give the other its own --workspace.";
    Some(finding("folder_reserved", fact, remedy))
}

fn serves(provider: &AttachedProvider, workspace: &Workspace) -> bool {
    ["*", workspace.as_str()].contains(&&*provider.workspace)
}

fn reaches(scope: &Scope, workspace: &Workspace) -> bool {
    !matches!(scope, Scope::Workspace(own) if own != workspace)
}
