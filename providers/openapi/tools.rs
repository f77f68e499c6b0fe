//! Chooses and names an API's operations, and makes their tools.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use http::Method;
use tracing::warn;

use super::{
    Api, Listed,
    call::{ApiTool, Shared},
    credentials::Credential,
    read::{Described, Entry, Reader},
};
use crate::{
    common::text::quote,
    proto::v1::{self, Hints},
    providers::{
        bridging::{names, tool_filter},
        sdk::Tool,
    },
};

/// Its `operationId`, or else one such as `get_pets_by_id`.
fn id_of(entry: &Entry) -> String {
    entry.id.clone().unwrap_or_else(|| {
        let text = format!(
            "{} {}",
            entry.method.as_str().to_ascii_lowercase(),
            entry.path.replace('{', " by ")
        );
        let words = text.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty());
        Vec::from_iter(words).join("_")
    })
}

fn hints(method: &Method) -> Hints {
    Hints {
        read_only: Some(method.is_safe()),
        idempotent: Some(method.is_idempotent()),
        // A POST can do anything.
        destructive: (method != Method::POST).then_some(!method.is_safe()),
        open_world: Some(true),
    }
}

impl Api {
    /// A tool is None if its operation is left out, or has no server to go to.
    pub(super) fn tools(
        &self,
        mut reader: Reader<'_>,
        http: reqwest::Client,
    ) -> Result<Vec<(Listed, Option<Tool>)>, String> {
        let schemes = reader.security_schemes();
        let of_schemes = self.credentials.iter().map(|(name, value)| {
            Ok((&**name, Credential::of_scheme(name, value.clone(), &schemes)?))
        });
        let of_schemes: HashMap<_, _> = of_schemes.collect::<Result<_, String>>()?;
        let headers = Vec::from_iter(
            self.headers.iter().map(|(name, it)| Credential::header(name, it.clone())),
        );
        let entries = reader.entries();
        let routes = entries
            .iter()
            .map(|it| {
                (it.method.clone(), it.path.split(['#', '?']).next().unwrap_or_default().into())
            })
            .collect();
        let shared = Arc::new(Shared { http, routes, max_response_bytes: self.max_response_bytes });
        let mut uses = HashMap::<_, usize>::new();
        entries.iter().for_each(|it| *uses.entry(id_of(it)).or_default() += 1);
        let (mut all, mut unmatched) = (Vec::new(), self.tool_filter.named.clone());
        for entry in &entries {
            let id = id_of(entry);
            let unique = if uses[&id] > 1 {
                format!("{id} {} {}", entry.method, entry.path)
            } else {
                id.clone()
            };
            let name = names::offered(self.has_prefix.then_some(&self.name), &unique);
            let short = name.strip_prefix(&format!("{}__", self.name)).unwrap_or(&name).into();
            let tags = entry.tags.iter().map(|it| format!("tag:{it}"));
            let aliases = Vec::from_iter(
                [id, name.clone(), short, entry.path.clone()].into_iter().chain(tags),
            );
            unmatched.retain(|pattern| !aliases.iter().any(|it| tool_filter::matches(pattern, it)));
            // Some documents declare a key as a parameter, and not as a requirement.
            let sent = RefCell::new(headers.clone());
            let is_taken = |place, name: &str| {
                let mut sent = sent.borrow_mut();
                let is_sent = |all: &[Credential]| all.iter().any(|it| it.is_for(place, name));
                if !is_sent(&sent) {
                    sent.extend(of_schemes.values().find(|it| it.is_for(place, name)).cloned());
                }
                is_sent(&sent)
            };
            let described = match self.is_read_only && !entry.method.is_safe() {
                true => Err("it is not read-only".into()),
                _ if !self.tool_filter.allows_any_of(&aliases) => {
                    Err("it is not included, or is excluded".into())
                }
                _ => reader.describe(entry, is_taken).inspect_err(|why| {
                    warn!(
                        "{} {} of {} is left out: {why}",
                        entry.method,
                        quote(&entry.path),
                        quote(&self.name)
                    );
                }),
            };
            let (method, path) = (entry.method.to_string(), entry.path.clone());
            all.push(match described {
                Err(note) => (Listed { method, path, tool: None, schema_bytes: 0, note }, None),
                Ok(mut described) => {
                    for parameter in &mut described.operation.parameters {
                        parameter.takes_slashes |= self.allows_slashes;
                    }
                    let (schema_bytes, mut note) = (described.schema.len(), described.note.clone());
                    let tool = self.tool(&name, described, &shared, sent.take(), &of_schemes);
                    if tool.is_none() {
                        note = "the document names no server for it, so it needs a base URL".into();
                    }
                    (Listed { method, path, tool: Some(name), schema_bytes, note }, tool)
                }
            });
        }
        for pattern in unmatched {
            warn!("{} matches none of the operations of {}", quote(&pattern), quote(&self.name));
        }
        Ok(all)
    }

    fn tool(
        &self,
        name: &str,
        Described { operation, title, description, schema, .. }: Described,
        shared: &Arc<Shared>,
        mut credentials: Vec<Credential>,
        of_schemes: &HashMap<&str, Credential>,
    ) -> Option<Tool> {
        let definition = v1::Tool {
            name: name.into(),
            title,
            description,
            input_schema_json: schema,
            hints: Some(hints(&operation.method)),
            ..v1::Tool::default()
        };
        let met = operation.security.iter().filter(|it| !it.is_empty()).find_map(|needed| {
            Option::<Vec<_>>::from_iter(needed.iter().map(|it| of_schemes.get(&**it).cloned()))
        });
        let wanted = operation.security.iter().find(|it| !it.is_empty()).filter(|_| met.is_none());
        for credential in met.into_iter().flatten() {
            credentials.retain(|it| !it.is_for(credential.place, &credential.name));
            credentials.push(credential);
        }
        let mut secrets =
            Vec::from_iter(credentials.iter().flat_map(|it| it.value.names()).map(String::from));
        secrets.sort();
        secrets.dedup();
        let hint = match (secrets.first(), wanted) {
            (Some(name), _) => {
                format!("Ask the user to set their secret anew, with `toolgate secret set {name}`.")
            }
            (_, Some(schemes)) => format!(
                "An operator gives the provider a credential for the security scheme {}.",
                schemes.join(" and ")
            ),
            _ => "An operator checks the provider's headers and credentials.".into(),
        };
        let base_url = self.base_url.clone().or(operation.base_url.clone())?;
        let target =
            Arc::new(ApiTool { shared: shared.clone(), operation, base_url, credentials, hint });
        let tool = Tool::raw(definition, move |arguments, context| {
            target.clone().call(arguments, context)
        });
        let tool =
            secrets.iter().fold(tool.checks_own_arguments(), |it, name| it.needs_secret(name));
        Some(
            self.call_timeout
                .iter()
                .fold(tool, |it, (time, setting)| it.timeout(*time).timeout_setting(setting)),
        )
    }
}
