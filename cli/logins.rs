//! The file in which `toolgate login` keeps a person's tokens, and their renewal.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail};
use atomic_write_file::{AtomicWriteFile, unix::OpenOptionsExt as _};
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::timeout};
use toolgate::{
    client::{self, Client, GatewayUrl},
    proto::v1::{FinishLoginRequest, FinishLoginResponse},
};

use crate::exit::UsageError;

const VERSION: u32 = 1;
/// A token is renewed this long before it expires, so that it outlasts a held call.
const MARGIN_SECONDS: u64 = 120;
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    logins: Vec<Login>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Login {
    /// The nodes of one gateway. Its tokens go to no other address.
    gateways: Vec<String>,
    access_token: String,
    refresh_token: String,
    /// In seconds since 1970.
    renew_at: u64,
    expires: u64,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn path() -> Option<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".config")))?.join("toolgate/logins.json"))
}

fn read() -> anyhow::Result<Vec<Login>> {
    let Some(path) = path() else { return Ok(Vec::new()) };
    let about = || format!("cannot read {}; delete it, and log in again", path.display());
    let text = match fs::read(&path) {
        // As when HOME is another user's.
        Err(error)
            if [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::PermissionDenied]
                .contains(&error.kind()) =>
        {
            return Ok(Vec::new());
        }
        text => text.with_context(about)?,
    };
    let Contents { version, logins } = serde_json::from_slice(&text).with_context(about)?;
    if version != VERSION {
        bail!("{} has version {version}, which is a later Toolgate's", path.display());
    }
    Ok(logins)
}

/// The file, while no other process changes it. An issuer may end a login whose refresh token is used twice.
struct Locked {
    path: PathBuf,
    logins: Vec<Login>,
    _lock: File,
}

impl Locked {
    async fn open() -> anyhow::Result<Self> {
        let path =
            path().context("there is no home folder to keep the login in; set XDG_CONFIG_HOME")?;
        let lock_path = path.with_extension("lock");
        let locking = spawn_blocking(move || {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(lock_path.parent().unwrap_or(&lock_path))?;
            let lock = File::create(&lock_path)?;
            lock.lock().map(|()| lock)
        });
        let locked = timeout(LOCK_TIMEOUT, locking)
            .await
            .context("another toolgate is renewing the login")??;
        Ok(Self {
            _lock: locked.with_context(|| format!("cannot write {}", path.display()))?,
            logins: read()?,
            path,
        })
    }

    /// Returns whether there was one.
    fn remove(&mut self, gateways: &[String]) -> bool {
        self.logins.extract_if(.., |it| it.gateways.iter().any(|it| gateways.contains(it))).count()
            > 0
    }

    fn put(mut self, gateways: Vec<String>, tokens: &FinishLoginResponse) -> anyhow::Result<()> {
        self.remove(&gateways);
        let (lifetime, tokens) = (u64::from(tokens.expires_in), tokens.clone());
        self.logins.push(Login {
            gateways,
            access_token: tokens.access_token,
            refresh_token: tokens.refresh_token,
            renew_at: now() + lifetime - MARGIN_SECONDS.min(lifetime / 2),
            expires: now() + lifetime,
        });
        self.save()
    }

    fn save(self) -> anyhow::Result<()> {
        let text = serde_json::to_vec(&Contents { version: VERSION, logins: self.logins })?;
        let write = || {
            let mut file =
                AtomicWriteFile::options().preserve_mode(false).mode(0o600).open(&self.path)?;
            file.write_all(&text).and_then(|()| file.commit())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn names(gateways: &[GatewayUrl]) -> Vec<String> {
    gateways.iter().map(ToString::to_string).collect()
}

pub async fn keep(gateways: &[GatewayUrl], tokens: &FinishLoginResponse) -> anyhow::Result<()> {
    Locked::open().await?.put(names(gateways), tokens)
}

/// Returns whether there was one.
pub async fn forget(gateways: &[GatewayUrl]) -> anyhow::Result<bool> {
    let mut file = Locked::open().await?;
    let was_there = file.remove(&names(gateways));
    file.save().map(|()| was_there)
}

/// That of the login at these addresses, if there is one. `client` is connected to one of them.
pub async fn token(gateways: &[GatewayUrl], client: &Client) -> anyhow::Result<Option<String>> {
    let names = names(gateways);
    let find = |logins: &[Login]| {
        logins.iter().find(|login| names.iter().all(|it| login.gateways.contains(it))).cloned()
    };
    match find(&read()?) {
        Some(login) if login.renew_at <= now() => {}
        fresh => return Ok(fresh.map(|it| it.access_token)),
    }
    let file = Locked::open().await?;
    let Some(login) = find(&file.logins) else { return Ok(None) };
    if login.renew_at > now() {
        return Ok(Some(login.access_token));
    }
    let request =
        FinishLoginRequest { refresh_token: login.refresh_token.clone(), ..Default::default() };
    let renewed = if request.refresh_token.is_empty() {
        None
    } else {
        Some(client.finish_login(request).await)
    };
    match renewed {
        Some(Ok(mut tokens)) => {
            if tokens.refresh_token.is_empty() {
                tokens.refresh_token = login.refresh_token;
            }
            file.put(login.gateways, &tokens).map(|()| Some(tokens.access_token))
        }
        _ if login.expires > now() => Ok(Some(login.access_token)),
        Some(Err(client::Error::Refused(status))) => {
            Err(ended(&format!(" ({})", status.message())))
        }
        Some(Err(other)) => Err(other.into()),
        None => Err(ended("")),
    }
}

fn ended(why: &str) -> anyhow::Error {
    UsageError(format!(
        "your login has expired{why}. Run `toolgate login`, or `toolgate logout` to go without"
    ))
    .into()
}
