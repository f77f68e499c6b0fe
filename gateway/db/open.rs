//! Connects to the database, and closes it.

use std::{
    error::Error,
    fs::{DirBuilder, File},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{self, Path},
    time::Duration,
};

use futures_util::future::BoxFuture;
use sqlx::{
    ConnectOptions, Connection,
    postgres::{PgConnectOptions, PgPoolOptions},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::time::timeout;
use tracing::warn;

use super::{
    Database,
    checkpoint::{Checkpointer, TIMEOUT},
    sql::Pool,
    vacuum::Vacuum,
};
use crate::gateway::config::Settings;

pub(super) type OpenError = Box<dyn Error + Send + Sync>;

pub(super) const FILE: &str = "toolgate.db";
const READERS: u32 = 8;
const LOOKUPS: u32 = 4;
const POSTGRES_WRITERS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a writer queues for SQLite's one connection.
const TURN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long SQLite waits for another program's lock. Calls wait as long.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

impl Database {
    /// Its errors do not repeat the URL, which may hold a password.
    ///
    /// Boxed, or the program's crate would compile both drivers again.
    pub fn open(settings: &Settings) -> BoxFuture<'_, Result<Self, String>> {
        Box::pin(async {
            if let Some(url) = &settings.database {
                return Self::open_postgres(&url.0).await.map_err(|error| error.to_string());
            }
            let folder = settings.data_folder().ok_or("name a folder for it with --data-dir")?;
            let opened = Self::open_sqlite(&folder).await;
            opened.map_err(|error| format!("{}: {error}", folder.join(FILE).display()))
        })
    }

    async fn open_sqlite(folder: &Path) -> Result<Self, OpenError> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let file = path::absolute(folder.join(FILE))?;
        // Its journal takes this mode too.
        File::options().create(true).append(true).mode(0o600).open(&file)?;
        let options = SqliteConnectOptions::new()
            .filename(file)
            .journal_mode(SqliteJournalMode::Wal)
            // With FULL, a commit survives the loss of power too.
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "ON")
            .busy_timeout(BUSY_TIMEOUT)
            .disable_statement_logging();
        let pool = |size| {
            let pool = SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
            pool.acquire_timeout(TURN_TIMEOUT)
        };
        let writer = pool(1).connect_with(options.clone()).await?;
        let checkpointer = Checkpointer::new(writer.clone(), options.clone());
        let vacuum = Vacuum::new(writer.clone(), options.clone());
        let [readers, lookups] =
            [READERS, LOOKUPS].map(|it| pool(it).connect_lazy_with(options.clone()));
        Self::start([readers, lookups, writer].map(Pool::Sqlite), Some((checkpointer, vacuum)))
            .await
    }

    async fn open_postgres(url: &str) -> Result<Self, OpenError> {
        // PgBouncer refuses the first, and named statements would outlive its transactions.
        let options = url.parse::<PgConnectOptions>()?.extra_float_digits(None);
        let options = options.statement_cache_capacity(0).disable_statement_logging();
        // Not through the pool, which would retry, and then say only that it timed out.
        let first = timeout(CONNECT_TIMEOUT, options.connect()).await;
        first.map_err(|_| "it does not answer")??.close().await?;
        let pools = [READERS, LOOKUPS, POSTGRES_WRITERS].map(|size| {
            let pool = PgPoolOptions::new().max_connections(size).acquire_timeout(CONNECT_TIMEOUT);
            // The pool's own check has no time limit, and a server that has gone silent would fill it.
            let pool = pool.after_release(|connection, _| {
                Box::pin(async {
                    let answer = timeout(CONNECT_TIMEOUT, connection.ping()).await;
                    answer.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map(|()| true)
                })
            });
            Pool::Postgres(pool.connect_lazy_with(options.clone()))
        });
        let database = Self::start(pools, None).await?;
        let encoding = database.read().await?.optional("SHOW server_encoding", &[]).await?;
        if let Some((encoding,)) = encoding.filter(|(it,): &(String,)| it != "UTF8") {
            warn!("the database is in {encoding}, not UTF8, so it may refuse some chats' ids");
        }
        Ok(database)
    }

    async fn start(
        [readers, lookups, writers]: [Pool; 3],
        for_sqlite: Option<(Checkpointer, Vacuum)>,
    ) -> Result<Self, OpenError> {
        let (checkpointer, vacuum) = for_sqlite.unzip();
        let writer_id = uuid::Uuid::new_v4().simple().to_string();
        let database = Self {
            writer_id,
            readers,
            lookups,
            writers,
            checkpointer,
            vacuum,
            chat_deleted: Default::default(),
        };
        database.migrate().await?;
        database.vacuum_at_start().await?;
        database.renew_writer().await?;
        Ok(database)
    }

    /// Afterwards SQLite's main file holds everything.
    pub async fn close(&self) {
        self.vacuum.iter().for_each(Vacuum::give_way);
        self.readers.close().await;
        self.lookups.close().await;
        self.require_checkpoint();
        match self.checkpoint(TIMEOUT).await {
            Ok(true) => {}
            Ok(false) => warn!("another program is using {FILE}, so {FILE}-wal still holds data"),
            Err(error) => warn!("{FILE}-wal still holds data: {error}"),
        }
        if let Some(checkpointer) = &self.checkpointer {
            checkpointer.close().await;
        }
        self.writers.close().await;
    }
}
