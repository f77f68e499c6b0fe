//! `toolgate pin`.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, anyhow, bail};
use atomic_write_file::AtomicWriteFile;
use clap::builder::BoolishValueParser;
use serde_json::json;
use toolgate::{
    gateway::PinsFile,
    proto::{
        Scope,
        v1::{BundleState, ListDefinitionsResponse, OfferedDefinition, Tool},
    },
};

use crate::{
    exit::FAILED,
    output::{self, Format},
    remote::AdminFlags,
};

#[derive(clap::Args)]
pub struct Pin {
    /// The tools to pin as their providers offer them now, or to check
    #[arg(required_unless_present = "check", value_name = "TOOL")]
    tools: Vec<String>,
    /// Write nothing. Print each drift from the pins as a diff, and exit with 1 if there is any
    #[arg(long, env = "TOOLGATE_CHECK", value_parser = BoolishValueParser::new())]
    check: bool,
    /// Take these tools out of the file
    #[arg(long, env = "TOOLGATE_REMOVE", value_parser = BoolishValueParser::new(), conflicts_with = "check")]
    remove: bool,
    /// The pins file [default: toolgate.pins.json]
    #[arg(long, env = "TOOLGATE_PINS", value_name = "FILE")]
    pins: Option<PathBuf>,
    /// The workspace whose tools are meant. A tool that serves everyone is pinned for everyone
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "NAME", default_value = "default")]
    workspace: Scope,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    admin: AdminFlags,
}

/// A definition, and whom it is for.
struct ScopedDefinition {
    workspace: Scope,
    tool: Tool,
    provider: String,
    is_rejected: bool,
}

fn scoped_definitions(all: Vec<OfferedDefinition>) -> Vec<ScopedDefinition> {
    let checked = all.into_iter().filter_map(|it| {
        let is_rejected = it.state() == BundleState::Rejected;
        Some(ScopedDefinition {
            workspace: it.workspace.parse().ok()?,
            tool: it.tool?,
            provider: it.provider,
            is_rejected,
        })
    });
    checked.collect()
}

impl Pin {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        self.tools
            .iter()
            .try_for_each(|name| PinsFile::check_name(name))
            .map_err(|why| anyhow!(why))?;
        let must_exist = self.remove || self.check && self.pins.is_some();
        let file = (must_exist || self.path().exists())
            .then(|| PinsFile::load(self.path()))
            .transpose()?;
        if self.remove {
            return self.unpin(file.unwrap_or_default());
        }
        let in_file = file.iter().flat_map(PinsFile::tools).map(|(_, tool)| tool.name.clone());
        let names = in_file.chain(self.tools.clone()).collect();
        let ListDefinitionsResponse { pins, offers } =
            self.admin.connect().await?.list_definitions(names).await?;
        let (in_force, offers) = (scoped_definitions(pins), scoped_definitions(offers));
        match file {
            Some(file) if self.check => self.report_drift(file.tools(), &offers),
            None if self.check => {
                self.report_drift(in_force.iter().map(|it| (&it.workspace, &it.tool)), &offers)
            }
            file => self.pin(file.unwrap_or_default(), &offers, &in_force),
        }
    }

    fn path(&self) -> &Path {
        self.pins.as_deref().unwrap_or(PinsFile::USUAL_NAME.as_ref())
    }

    fn pin(
        &self,
        mut file: PinsFile,
        offers: &[ScopedDefinition],
        in_force: &[ScopedDefinition],
    ) -> anyhow::Result<ExitCode> {
        let (mut lines, mut outcomes) = (Vec::new(), Vec::new());
        for name in &self.tools {
            let is_meant = |it: &&ScopedDefinition| {
                it.tool.name == *name
                    && [&self.workspace, &Scope::Everyone].contains(&&it.workspace)
            };
            let (drifted, served): (Vec<_>, Vec<_>) =
                offers.iter().filter(is_meant).partition(|it| it.is_rejected);
            if drifted.iter().any(|it| it.tool.digest != drifted[0].tool.digest) {
                bail!(
                    "providers offer several new definitions of {name}; `toolgate pin --check` shows them. Stop those that are wrong"
                );
            }
            let Some(chosen) =
                drifted.into_iter().chain(served).chain(in_force.iter().filter(is_meant)).next()
            else {
                bail!(
                    "no provider offers {name} in the workspace {}; `toolgate why {name}` says why",
                    self.workspace
                );
            };
            let ScopedDefinition { workspace, tool, .. } = chosen;
            let outcome =
                match file.pin(workspace.clone(), tool.clone()).map_err(|why| anyhow!(why))? {
                    None => "pinned",
                    Some(earlier) if earlier.digest == tool.digest => {
                        // Its spelling stays, and with it every byte of the listing.
                        let is_same = earlier.metadata_json == tool.metadata_json;
                        let kept = Tool { metadata_json: tool.metadata_json.clone(), ..earlier };
                        file.pin(workspace.clone(), kept).map_err(|why| anyhow!(why))?;
                        if is_same { "unchanged" } else { "pinned" }
                    }
                    Some(earlier) => {
                        lines.push(diff(&earlier, chosen));
                        "changed"
                    }
                };
            lines.push(format!("{name} (workspace {workspace}): {outcome}"));
            outcomes.push(json!({"name": name, "workspace": workspace.to_string(), "outcome": outcome, "digest": tool.digest}));
        }
        self.save(&file, lines, outcomes)
    }

    fn unpin(&self, mut file: PinsFile) -> anyhow::Result<ExitCode> {
        let (mut lines, mut outcomes) = (Vec::new(), Vec::new());
        for name in &self.tools {
            let workspace =
                [&self.workspace, &Scope::Everyone].into_iter().find(|it| file.unpin(it, name));
            let workspace = workspace.with_context(|| {
                format!("{name} is not pinned in the workspace {}", self.workspace)
            })?;
            lines.push(format!("{name} (workspace {workspace}): removed"));
            outcomes.push(
                json!({"name": name, "workspace": workspace.to_string(), "outcome": "removed"}),
            );
        }
        self.save(&file, lines, outcomes)
    }

    fn save(
        &self,
        file: &PinsFile,
        lines: Vec<String>,
        outcomes: Vec<serde_json::Value>,
    ) -> anyhow::Result<ExitCode> {
        let path = self.path();
        let writing = AtomicWriteFile::open(path.canonicalize().unwrap_or(path.into()));
        writing
            .and_then(|mut new| {
                new.write_all(file.to_json().as_bytes()).and_then(|()| new.commit())
            })
            .with_context(|| format!("cannot write {}", path.display()))?;
        output::print(&match self.format.json {
            true => json!({"file": path, "tools": outcomes}).to_string(),
            false => format!(
                "{}\nWrote {path:?}. A gateway with `pins = {path:?}` in its settings reads it at its start and when it changes.",
                lines.join("\n")
            ),
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn report_drift<'a>(
        &self,
        pins: impl Iterator<Item = (&'a Scope, &'a Tool)>,
        offers: &[ScopedDefinition],
    ) -> anyhow::Result<ExitCode> {
        let pins = Vec::from_iter(
            pins.filter(|(_, it)| self.tools.is_empty() || self.tools.contains(&it.name)),
        );
        if let Some(name) =
            self.tools.iter().find(|name| pins.iter().all(|(_, it)| it.name != **name))
        {
            bail!("{name} is not pinned");
        }
        let (mut lines, mut drifts, mut unoffered) = (Vec::new(), Vec::new(), Vec::new());
        for &(workspace, pin) in &pins {
            let mut offered = Vec::from_iter(
                offers.iter().filter(|it| it.workspace == *workspace && it.tool.name == pin.name),
            );
            offered.sort_by_key(|it| &it.tool.digest);
            offered.dedup_by_key(|it| &it.tool.digest);
            if offered.is_empty() {
                lines.push(format!(
                    "{} (workspace {workspace}) has no provider, so it is not checked.",
                    pin.name
                ));
                unoffered.push(json!({"name": pin.name, "workspace": workspace.to_string()}));
            }
            for offer in offered.into_iter().filter(|it| it.tool.digest != pin.digest) {
                let diff = diff(pin, offer);
                drifts.push(json!({"name": pin.name, "workspace": workspace.to_string(), "provider": offer.provider, "diff": diff}));
                lines.push(diff);
            }
        }
        lines.push(match drifts.len() {
            0 => format!("Pins: {}. No drift.", pins.len()),
            count => {
                format!("Pins: {}. Drifts: {count}. `toolgate pin TOOL` accepts one.", pins.len())
            }
        });
        output::print(&match self.format.json {
            true => {
                json!({"pins": pins.len(), "drifts": drifts, "unoffered": unoffered}).to_string()
            }
            false => lines.join("\n"),
        })?;
        Ok(if drifts.is_empty() { ExitCode::SUCCESS } else { FAILED.into() })
    }
}

fn diff(
    pinned: &Tool,
    ScopedDefinition { workspace, tool, provider, .. }: &ScopedDefinition,
) -> String {
    PinsFile::diff(workspace, pinned, tool, provider)
}
