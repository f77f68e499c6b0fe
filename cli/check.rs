//! `toolgate check`.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{
    output::{self, Format},
    serve::Serve,
};

#[derive(clap::Args)]
pub struct Check {
    /// The settings file; the same as --config
    file: Option<PathBuf>,
    #[command(flatten)]
    serve: Serve,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub fn run(mut self) -> anyhow::Result<()> {
        self.serve.config = self.file.or(self.serve.config);
        let settings = self.serve.settings()?;
        if let Some(folder) = settings.audit_log.as_ref().and_then(|it| it.parent()) {
            let exists = Path::new(".").join(folder).is_dir();
            anyhow::ensure!(
                exists,
                "cannot write the audit log: there is no folder {}",
                folder.display()
            );
        }
        let families: Vec<String> = settings.enable.iter().map(ToString::to_string).collect();
        let models: Vec<String> = settings.models.keys().cloned().collect();
        let mut credentials: Vec<String> =
            settings.keys.iter().map(|key| format!("{} ({})", key.name, key.role)).collect();
        credentials.extend(settings.oidc.as_ref().map(|oidc| oidc.issuer.clone()));
        let (listen, pins) = (settings.listen.to_string(), settings.load_pins()?.tools().count());
        let rules = Vec::from_iter(settings.rules.iter().map(|it| it.name.clone()));
        let groups = Vec::from_iter(settings.groups.keys().cloned());
        if self.format.json {
            let summary = json!({"listen": listen, "enable": families, "models": models, "credentials": credentials, "groups": groups, "rules": rules, "pins": pins});
            return Ok(output::print(&summary.to_string())?);
        }
        let verdict = match &self.serve.config {
            Some(file) => format!("{} is valid.", file.display()),
            None => {
                "No settings file is named (--config). The flags and defaults are valid.".into()
            }
        };
        let tls = if settings.tls.cert.is_some() { ", with TLS" } else { "" };
        let listed =
            |names: Vec<String>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let [families, models, groups, rules] = [families, models, groups, rules].map(listed);
        for (line, key) in credentials.iter_mut().zip(&settings.keys) {
            *line += &format!(" in {}", key.describe_workspaces());
        }
        let access =
            if credentials.is_empty() { "none".into() } else { credentials.join("\n            ") };
        Ok(output::print(&format!(
            "{verdict}\n  listen    {listen}{tls}\n  families  {families}\n  models    {models}\n  access    {access}\n  groups    {groups}\n  rules     {rules}\n  pins      {pins}"
        ))?)
    }
}
