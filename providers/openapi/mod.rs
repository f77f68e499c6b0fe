//! Offers the operations of a REST API as tools, from its OpenAPI or Swagger document.

mod arguments;
mod body;
mod call;
mod credentials;
mod document;
mod fetch;
#[cfg(test)]
mod fuzz;
mod operation;
mod path;
mod read;
mod request;
mod response;
mod schema;
mod style;
mod tools;
mod transfer;

use std::{path::Path, sync::Arc, time::Duration};

use clap::builder::BoolishValueParser;
use serde::Serialize;
use tokio::{runtime::Handle, sync::watch, task::spawn_blocking};
use url::Url;

use self::{document::Document, read::Reader};
use super::{
    SetupError,
    bridging::{
        names,
        personal::{Template, for_listing},
        tool_filter::ToolFilter,
    },
    sdk::{Provider, Tool},
    time,
};

pub(super) const DEFAULT_MAX_RESPONSE_BYTES: usize = 1 << 20;

/// The flags of `toolgate provide openapi`.
#[derive(Clone, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// What to call the API. Its tools are named NAME__operationId
    #[arg(long, env = "TOOLGATE_NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: String,
    /// Its Swagger 2.0 or OpenAPI 3 document, in JSON or YAML
    #[arg(long, env = "TOOLGATE_SPEC", value_name = "FILE|URL", hide_env_values = true)]
    pub spec: String,
    /// What comes before each operation's path [default: the document's first server]
    #[arg(long, env = "TOOLGATE_BASE_URL", value_name = "URL", hide_env_values = true)]
    pub base_url: Option<String>,
    /// A header for every request. ${user:NAME} in it is each subject's own secret
    #[arg(
        long,
        env = "TOOLGATE_HEADER",
        value_name = "'NAME: VALUE'",
        value_delimiter = '\n',
        hide_env_values = true
    )]
    pub header: Vec<String>,
    /// The key, token or USER:PASSWORD for one of the document's security schemes, or ${user:NAME}
    #[arg(
        long,
        env = "TOOLGATE_CREDENTIAL",
        value_name = "SCHEME=VALUE",
        value_delimiter = '\n',
        hide_env_values = true
    )]
    pub credential: Vec<String>,
    /// Offer only the operations whose id, tool name, path or tag:NAME matches one of these
    #[arg(long, env = "TOOLGATE_INCLUDE", value_name = "GLOB", value_delimiter = ',')]
    pub include: Vec<String>,
    /// Leave out those that match one of these
    #[arg(long, env = "TOOLGATE_EXCLUDE", value_name = "GLOB", value_delimiter = ',')]
    pub exclude: Vec<String>,
    /// Offer only GET, HEAD, OPTIONS and TRACE
    #[arg(long, env = "TOOLGATE_READ_ONLY", value_parser = BoolishValueParser::new())]
    pub read_only: bool,
    /// Let any value in a path have slashes, sent as %2F. Only for a server that does not route on those
    #[arg(long, env = "TOOLGATE_ALLOW_SLASHES", value_parser = BoolishValueParser::new())]
    pub allow_slashes: bool,
    /// How long a call may take [default: the gateway's limit]
    #[arg(long, env = "TOOLGATE_CALL_TIMEOUT", value_name = "TIME", value_parser = time)]
    pub call_timeout: Option<Duration>,
    /// A longer response is cut, and says so
    #[arg(long, env = "TOOLGATE_MAX_RESPONSE_BYTES", value_name = "N", default_value_t = DEFAULT_MAX_RESPONSE_BYTES)]
    pub max_response_bytes: usize,
}

/// One operation, and what has become of it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// Such as `GET`.
    pub method: String,
    /// As the document has it.
    pub path: String,
    /// None: it is left out.
    pub tool: Option<String>,
    /// The size of its tool's input schema.
    pub schema_bytes: usize,
    /// Why it is left out, or what its tool lacks. Empty: nothing.
    pub note: String,
}

/// An API, as flags or an entry of a servers file describe it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Api {
    pub name: String,
    pub has_prefix: bool,
    pub spec: Url,
    pub base_url: Option<Url>,
    pub headers: Vec<(String, Template)>,
    /// By security scheme.
    pub credentials: Vec<(String, Template)>,
    pub tool_filter: ToolFilter,
    pub is_read_only: bool,
    pub allows_slashes: bool,
    /// With the flag or key that sets it.
    pub call_timeout: Option<(Duration, String)>,
    pub max_response_bytes: usize,
}

/// Its error does not repeat the text, which may hold a key.
pub(super) fn web_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|it| ["http", "https"].contains(&it.scheme()) && !text.contains("${"));
    url.ok_or_else(|| "its base URL is not a whole http:// or https:// one".into())
}

/// A path is relative to `folder`.
pub(super) fn spec_url(text: &str, folder: &Path) -> Result<Url, String> {
    let of_path = || Url::from_file_path(std::path::absolute(folder.join(text)).ok()?).ok();
    let mut url =
        web_url(text).ok().or_else(of_path).ok_or("its document is neither a path nor a URL")?;
    url.set_fragment(None);
    // Parsed again, so that `..` is gone, as it is from references to it.
    Url::parse(url.as_str()).map_err(|it| it.to_string())
}

impl Config {
    fn api(&self) -> Result<Api, String> {
        let pairs = |texts: &[String], separator: char, form: &str| {
            Result::<Vec<_>, String>::from_iter(texts.iter().map(|text| {
                let (name, value) =
                    text.split_once(separator).ok_or(format!("write each {form}"))?;
                Ok((name.trim().into(), Template::parse(value, |it| Ok(it.into()))?))
            }))
        };
        let mut tool_filter = ToolFilter::default();
        let included = self.include.iter().map(|it| (it.trim(), true));
        let rules = self.include.first().map(|_| ("*", false)).into_iter().chain(included);
        tool_filter.add("", rules.chain(self.exclude.iter().map(|it| (it.trim(), false))));
        tool_filter.named =
            self.include.iter().chain(&self.exclude).map(|it| it.trim().into()).collect();
        Ok(Api {
            name: self.name.clone(),
            has_prefix: true,
            spec: spec_url(&self.spec, Path::new("."))?,
            base_url: self.base_url.as_deref().map(web_url).transpose()?,
            headers: pairs(&self.header, ':', "--header as 'NAME: VALUE'")?,
            credentials: pairs(&self.credential, '=', "--credential as SCHEME=VALUE")?,
            tool_filter,
            is_read_only: self.read_only,
            allows_slashes: self.allow_slashes,
            call_timeout: self.call_timeout.map(|it| (it, "the provider's --call-timeout".into())),
            max_response_bytes: self.max_response_bytes,
        })
    }
}

/// Reads the document, and says what becomes of each operation.
pub async fn list(config: &Config) -> Result<Vec<Listed>, SetupError> {
    let all = config.api().map_err(SetupError)?.load().await.map_err(SetupError)?;
    Ok(all.into_iter().map(|it| it.0).collect())
}

/// Reads the document, and gives the provider of its tools, ready to run.
pub async fn provider(config: &Config) -> Result<Provider, SetupError> {
    config.api().map_err(SetupError)?.provider().await.map_err(SetupError)
}

impl Api {
    pub(super) async fn provider(&self) -> Result<Provider, String> {
        let all = self.load().await?;
        if all.iter().any(|(listed, tool)| listed.tool.is_some() && tool.is_none()) {
            return Err("its document does not say where the API is; give --base-url, or baseUrl in a servers file".into());
        }
        let tools: Arc<[Tool]> = all.into_iter().filter_map(|it| it.1).collect();
        if tools.is_empty() {
            return Err(
                "none of its operations is offered; `toolgate provide openapi --list` says why"
                    .into(),
            );
        }
        let name = names::sanitized(&self.name);
        Ok(Provider::new(&name)
            .version(env!("CARGO_PKG_VERSION"))
            .changing_bundle(&name, watch::channel(tools).1))
    }

    async fn load(&self) -> Result<Vec<(Listed, Option<Tool>)>, String> {
        for (name, value) in &self.headers {
            request::header_pair(name, &value.fill(|_| Some(String::new())).unwrap_or_default())?;
        }
        let (api, http, runtime) = (self.clone(), transfer::client()?, Handle::current());
        let loading = spawn_blocking(move || {
            let filled = api
                .headers
                .iter()
                .filter_map(|(name, it)| Some((name.clone(), it.fill(for_listing)?.trim().into())));
            let headers = Vec::from_iter(filled);
            let fetch = |url: &Url| match url.scheme() {
                "file" => Ok((fetch::from_disk(url)?, url.clone())),
                _ => runtime.block_on(fetch::over_http(
                    &http,
                    url,
                    (api.base_url.as_ref(), &headers),
                )),
            };
            let tools = Reader::new(Document::new(api.spec.clone(), &fetch))
                .and_then(|it| api.tools(it, http.clone()));
            tools.map_err(|why| format!("cannot use the document: {why}"))
        });
        loading.await.map_err(|it| it.to_string())?
    }
}
