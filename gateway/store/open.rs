//! Connects to the database, and brings its tables up to date.

use std::{
    error::Error,
    fs::{DirBuilder, File},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path,
    time::Duration,
};

use sqlx::{
    AnyConnection, ConnectOptions, Connection, Executor, SqlSafeStr,
    any::{AnyConnectOptions, AnyPoolOptions, install_default_drivers},
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    sqlite::SqliteConnectOptions,
};
use tokio::time::timeout;

use super::Database;
use crate::gateway::Settings;

/// For SQLite, then for PostgreSQL. A released one is never edited: its checksum is in users' tables.
const MIGRATIONS: [[&str; 2]; 1] =
    [[include_str!("migrations/0001.sqlite.sql"), include_str!("migrations/0001.postgres.sql")]];

const FILE: &str = "toolgate.db";
/// With FULL, a commit survives the loss of power too.
const SQLITE_SET_UP: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
/// The best plan for a search depends on how common its words are.
const POSTGRES_SET_UP: &str = "SET plan_cache_mode = force_custom_plan; SET jit = off";
const CONNECTIONS: u32 = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

impl Database {
    /// Its errors do not repeat the URL, which may hold a password.
    pub async fn open(settings: &Settings) -> Result<Self, String> {
        install_default_drivers();
        let Some(url) = &settings.database else {
            let folder = settings.data_folder().ok_or("name a folder for it with --data-dir")?;
            let opening = async {
                DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
                // Its journal takes this mode too.
                File::options().create(true).append(true).mode(0o600).open(folder.join(FILE))?;
                let file = SqliteConnectOptions::new().filename(path::absolute(folder.join(FILE))?);
                Self::connect(file.to_url_lossy().as_str(), true).await
            };
            return opening
                .await
                .map_err(|error| format!("{}: {error}", folder.join(FILE).display()));
        };
        Self::connect(&url.0, false).await.map_err(|error| error.to_string())
    }

    async fn connect(url: &str, is_sqlite: bool) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
        // Not through the pool, which would retry, and then say only that it timed out.
        let first = timeout(CONNECT_TIMEOUT, AnyConnection::connect_with(&options)).await;
        first.map_err(|_| "it does not answer")??.close().await?;
        let set_up = if is_sqlite { SQLITE_SET_UP } else { POSTGRES_SET_UP };
        let pool = AnyPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(CONNECT_TIMEOUT)
            .after_connect(move |it, _| Box::pin(async move { it.execute(set_up).await.map(drop) }))
            .connect_lazy_with(options);
        let migrations = (1..).zip(MIGRATIONS).map(|(version, texts)| {
            let sql = texts[usize::from(!is_sqlite)].into_sql_str();
            Migration::new(version, "toolgate".into(), MigrationType::Simple, sql, false)
        });
        match Migrator::with_migrations(migrations.collect()).run(&pool).await {
            Ok(()) => Ok(Self { pool, sqlite_turn: is_sqlite.then(Default::default) }),
            Err(MigrateError::VersionMissing(version)) => {
                Err(format!("a later Toolgate has brought it to version {version}").into())
            }
            Err(error) => Err(error.into()),
        }
    }
}
