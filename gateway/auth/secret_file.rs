//! Random secrets that are kept in the data folder, for when the operator gives none.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use tracing::warn;

use crate::gateway::config::{Secret, SettingsError};

/// With the version of the format: 64 hex digits follow.
const PREFIX: &str = "tgs1.";

/// Signs delegated tokens. None if there is none yet and the folder cannot be written, as in a read-only container.
pub(in crate::gateway) fn token_secret(
    folder: Option<&Path>,
) -> Result<Option<Secret>, SettingsError> {
    let path =
        folder.ok_or_else(|| io::Error::other("there is no data folder")).and_then(|folder| {
            let path = folder.join("token-secret");
            if !path.try_exists()? {
                create(folder, &path)?;
            }
            Ok(path)
        });
    let Ok(path) = path.inspect_err(|error| {
        warn!(
            "delegated tokens will end with this process, since their secret cannot be kept \
             ({error}); name a writable --data-dir, or set TOOLGATE_CLUSTER_SECRET"
        );
    }) else {
        return Ok(None);
    };
    read(&path).map(Some).map_err(|problem| {
        SettingsError::Access(format!(
            "cannot use {}: {problem}. Restore it, or delete it, which ends all delegated tokens",
            path.display()
        ))
    })
}

/// Encrypts subjects' secrets. It is not the one above, which is deleted to revoke tokens.
pub(in crate::gateway) fn secrets_key(
    folder: &Path,
    may_create: bool,
) -> Result<Option<Secret>, String> {
    let path = folder.join("secrets-key");
    let reading = || match path.exists() {
        true => read(&path).map(Some),
        false if may_create => create(folder, &path).and_then(|()| read(&path)).map(Some),
        false => Ok(None),
    };
    reading().map_err(|problem| format!("cannot use {}: {problem}", path.display()))
}

fn read(path: &Path) -> io::Result<Secret> {
    let text = fs::read_to_string(path)?;
    let digits = text.trim().strip_prefix(PREFIX).and_then(|it| hex::decode(it).ok());
    match digits.is_some_and(|it| it.len() == 32) {
        true => Ok(Secret(text.trim().into())),
        false => Err(io::Error::other("it is damaged, or of a later Toolgate")),
    }
}

/// The file appears whole, and of gateways that start at once only one makes it.
fn create(folder: &Path, path: &Path) -> io::Result<()> {
    let mut secret = [0; 32];
    aws_lc_rs::rand::fill(&mut secret).map_err(|_| io::Error::other("no random numbers"))?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let draft = path.with_extension(uuid::Uuid::new_v4().simple().to_string());
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{PREFIX}{}", hex::encode(secret))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(draft)?;
    match linked {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => File::open(folder)?.sync_all(),
    }
}
