//! Where a server is, or how it is started.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use http::{HeaderName, HeaderValue, header::AUTHORIZATION};
use url::Url;

use super::{personal::PersonalValues, tool_filter::ToolFilter};
use crate::{client::GatewayUrl, common::text::quote, proto::v1::Grant, providers::openapi::Api};

/// What an entry of a servers file asks for.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Desired {
    Server(Box<Server>),
    Api(Box<Api>),
}

impl Desired {
    pub(super) fn tool_filter(&self) -> &ToolFilter {
        match self {
            Self::Server(it) => &it.tool_filter,
            Self::Api(it) => &it.tool_filter,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Server {
    pub name: String,
    /// Without the values that are in `personal`.
    pub target: Target,
    pub personal: PersonalValues,
    pub auth: Auth,
    pub tool_filter: ToolFilter,
    /// Its processes are kept from inspecting others, since some of those have a subject's secrets.
    pub is_isolated: bool,
    /// Without these three, the bridge's flags apply.
    pub is_shared: Option<bool>,
    pub call_timeout: Option<Limit>,
    pub start_timeout: Option<Limit>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Auth {
    /// None: it takes logins if it answers 401 with OAuth metadata.
    pub mode: Option<AuthMode>,
    /// Each of these is empty unless an operator gives it.
    pub client_id: String,
    pub client_secret: String,
    pub scope: String,
    pub issuer: String,
}

/// How a server's OAuth tokens are obtained.
#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
#[non_exhaustive]
pub enum AuthMode {
    /// Each subject logs in
    Oauth,
    /// One token of the OAuth client serves every subject
    ClientCredentials,
    /// The gateway's OIDC issuer exchanges each person's token
    TokenExchange,
    /// No token is sent, even after a 401
    None,
}

impl Auth {
    pub(super) fn grant(&self) -> Grant {
        match self.mode {
            Some(AuthMode::ClientCredentials) => Grant::ClientCredentials,
            Some(AuthMode::TokenExchange) => Grant::TokenExchange,
            _ => Grant::Unspecified,
        }
    }

    pub(super) fn is_required(&self) -> bool {
        self.mode.is_some_and(|it| it != AuthMode::None)
    }
}

/// A time limit, and the flag or key that sets it, for messages.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Limit {
    pub time: Duration,
    pub setting: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Target {
    Stdio {
        program: String,
        arguments: Vec<String>,
        /// None removes one.
        variables: Vec<(String, Option<String>)>,
        folder: Option<PathBuf>,
    },
    Http {
        url: Url,
        headers: HashMap<HeaderName, HeaderValue>,
    },
}

impl Target {
    /// Its errors repeat neither the URL nor a value, which may hold a key.
    pub(super) fn http<'a>(
        url: &str,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let url = url.ok_or("its URL is not a whole http:// or https:// one")?;
        let headers = headers.into_iter().map(|(name, value)| header(name, value));
        Ok(Self::Http { url, headers: headers.collect::<Result<_, String>>()? })
    }
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let name: HeaderName = name.trim().parse().map_err(|_| "a header's name is illegal")?;
    let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
        format!(
            "the header {} holds a control character or one outside ASCII",
            quote(name.as_str())
        )
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}

impl Server {
    /// Refuses what contradicts itself, and turns OAuth off where it cannot be meant.
    pub(super) fn checked(mut self) -> Result<Self, String> {
        let can_take_token = match self.target_with(|_| Some("value".into()))? {
            Target::Http { url, headers } => {
                !headers.contains_key(&AUTHORIZATION) && url.password().is_none()
            }
            Target::Stdio { .. } => false,
        };
        let Auth { client_id, client_secret, .. } = &self.auth;
        let has_logins = self.auth.is_required() && self.auth.grant() != Grant::ClientCredentials;
        if self.is_shared == Some(true) && (has_logins || !self.personal.0.is_empty()) {
            return Err("it has each subject's own secret or login, and so cannot be shared".into());
        } else if self.auth.is_required() && !can_take_token {
            return Err(
                "OAuth is for a server that has a URL, and no Authorization header of its own"
                    .into(),
            );
        } else if self.auth.grant() == Grant::ClientCredentials
            && (client_id.is_empty() || client_secret.is_empty())
        {
            return Err("client credentials need a client id and a client secret".into());
        } else if !can_take_token {
            self.auth.mode = Some(AuthMode::None);
        }
        Ok(self)
    }

    /// It goes without each value for which `secret` lacks one.
    pub(super) fn target_with(
        &self,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<Target, String> {
        let mut target = self.target.clone();
        for (name, template) in &self.personal.0 {
            match (&mut target, template.fill(&secret)) {
                (Target::Stdio { variables, .. }, value) => variables.push((name.clone(), value)),
                (Target::Http { headers, .. }, Some(value)) => {
                    headers.extend([header(name, &value)?])
                }
                (Target::Http { .. }, None) => {}
            }
        }
        Ok(target)
    }

    pub(super) fn is_one_of(&self, gateways: &[GatewayUrl]) -> bool {
        let Target::Http { url, .. } = &self.target else { return false };
        let spelled_alike = |address: String| address.replace("localhost:", "127.0.0.1:");
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
        let own = spelled_alike(format!("{host}:{}", port.unwrap_or_default()));
        gateways.iter().any(|it| spelled_alike(it.address()) == own)
    }
}
