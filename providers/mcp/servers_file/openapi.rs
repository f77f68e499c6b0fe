//! An entry that names an OpenAPI document in place of a server.

use super::{
    entry::{Entry, HEADERS, ValueKind},
    keys::Key,
    policy::Policy,
};
use crate::providers::{
    bridging::personal::Template,
    mcp::server::Target,
    openapi::{self, Api},
};

impl Entry<'_> {
    pub(super) fn api(&mut self, spec: Key<'_>, policy: &Policy) -> Result<Api, String> {
        self.keys.all(&["type"]);
        let spec = openapi::spec_url(
            &self.expand(spec.text()?, ValueKind::Program)?,
            &self.file.layout.folder,
        )?;
        let base_url = self.keys.first(&["baseUrl", "url"]);
        let base_url = base_url
            .map(|it| openapi::web_url(&self.expand(it.text()?, ValueKind::Other)?))
            .transpose()?;
        for url in base_url
            .iter()
            .chain([&spec].into_iter().filter(|it| it.has_host() || base_url.is_none()))
        {
            policy.check_target(
                self.name,
                &Target::Http { url: url.clone(), headers: Default::default() },
            )?;
        }
        let mut tool_filter = self.tool_filter()?;
        policy.restrict(self.name, &mut tool_filter);
        let most = self
            .keys
            .first(&["maxResponseBytes"])
            .map(|it| it.value.as_u64().ok_or_else(|| it.wrong_type()));
        Ok(Api {
            name: self.name.into(),
            has_prefix: true,
            spec,
            base_url,
            headers: self.templates(&HEADERS)?,
            credentials: self.templates(&["credentials"])?,
            tool_filter,
            is_read_only: self.is_set("readOnly")?,
            allows_slashes: self.is_set("allowSlashes")?,
            call_timeout: self.limits()?.0.map(|it| (it.time, it.setting)),
            max_response_bytes: most
                .transpose()?
                .map_or(openapi::DEFAULT_MAX_RESPONSE_BYTES, |it| it as usize),
        })
    }

    fn is_set(&mut self, name: &str) -> Result<bool, String> {
        self.keys.first(&[name]).map_or(Ok(false), Key::flag)
    }

    fn templates(&mut self, names: &[&str]) -> Result<Vec<(String, Template)>, String> {
        let mut templates = Vec::new();
        for key in self.keys.all(names) {
            for (name, value) in key.pairs()?.into_iter().filter_map(|it| Some((it.0, it.1?))) {
                templates.push((
                    name.into(),
                    Template::parse(&value, |it| self.expand(it, ValueKind::Value))?,
                ));
            }
        }
        Ok(templates)
    }
}
