//! The settings file: what it may hold, and how it is read.

mod limits;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs, io,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    str::FromStr,
};

pub use limits::Limits;
use serde::{Deserialize, Deserializer, de};

use super::Family;
use crate::proto::text::quote;

/// How a gateway runs. Every key is optional; `docs/settings.md` describes them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The one port.
    pub listen: ListenAddress,
    /// The folder for what the gateway stores.
    pub data_dir: Option<PathBuf>,
    /// The tool families that are on.
    pub enable: BTreeSet<Family>,
    /// `Origin` values to accept besides the gateway's own.
    pub allowed_origins: Vec<String>,
    /// What each model accepts, by its exact name.
    pub models: BTreeMap<String, Model>,
    /// Sizes, counts and times.
    pub limits: Limits,
}

/// What one model accepts.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Model {
    /// Kinds of input, such as `text` and `image`.
    pub input: BTreeSet<String>,
}

/// Settings that a gateway cannot run with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// The file is missing, unreadable or not UTF-8.
    #[error("cannot read the settings file {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// The file is not TOML, or has an unknown key or a value of the wrong kind.
    #[error("{}: {problem}", path.display())]
    Malformed {
        /// The file.
        path: PathBuf,
        /// The line, and what is wrong with it.
        problem: String,
    },
    /// A limit is out of range or contradicts another.
    #[error("in [limits], {0}")]
    Limit(String),
    /// The address is not a loopback one.
    #[error(
        "refusing to listen on {0}: the gateway has no credentials, so anyone who could reach it \
         could call every tool and pose as any provider. Use a loopback address such as \
         127.0.0.1:{port}, and reach it from other machines through a tunnel",
        port = .0.port()
    )]
    BeyondLoopback(SocketAddr),
}

impl Settings {
    /// Reads a settings file. Paths in it are relative to the file.
    pub fn load(path: &Path) -> Result<Self, SettingsError> {
        let text = fs::read_to_string(path)
            .map_err(|cause| SettingsError::Unreadable { path: path.into(), cause })?;
        let mut settings: Self = toml::from_str(&text).map_err(|error| {
            let problem = error.to_string().trim_end().to_owned();
            SettingsError::Malformed { path: path.into(), problem }
        })?;
        let folder = path.parent().unwrap_or(Path::new(""));
        settings.data_dir = settings.data_dir.map(|dir| folder.join(dir));
        Ok(settings)
    }

    /// Checks what no single key shows.
    pub fn validate(&self) -> Result<(), SettingsError> {
        let ListenAddress(address) = self.listen;
        if !address.ip().to_canonical().is_loopback() {
            return Err(SettingsError::BeyondLoopback(address));
        }
        self.limits.validate().map_err(SettingsError::Limit)
    }
}

/// `HOST:PORT`, resolved. Port 0 takes any free one.
#[derive(Debug, Clone, Copy)]
pub struct ListenAddress(pub SocketAddr);

impl Default for ListenAddress {
    fn default() -> Self {
        Self(SocketAddr::from(([127, 0, 0, 1], 7400)))
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // For a name such as localhost, IPv4 is where clients look by default.
        let resolved = text.trim().to_socket_addrs().map(|all| all.min_by_key(SocketAddr::is_ipv6));
        resolved.ok().flatten().map(Self).ok_or_else(|| {
            format!("{} is not HOST:PORT; write it like {}", quote(text), Self::default())
        })
    }
}

impl<'de> Deserialize<'de> for ListenAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
