//! Brings the tables up to date, in one transaction.

use tracing::info;

use super::{Database, Lock, Transaction, open::OpenError, params};

/// For SQLite, then for PostgreSQL. A released one is never edited.
const MIGRATIONS: [[&str; 2]; 5] = [
    [include_str!("migrations/0001.sqlite.sql"), include_str!("migrations/0001.postgres.sql")],
    [include_str!("migrations/0002.sqlite.sql"), include_str!("migrations/0002.postgres.sql")],
    [include_str!("migrations/0003.sqlite.sql"), include_str!("migrations/0003.postgres.sql")],
    [include_str!("migrations/0004.sqlite.sql"), include_str!("migrations/0004.postgres.sql")],
    [include_str!("migrations/0005.sqlite.sql"), include_str!("migrations/0005.postgres.sql")],
];

impl Database {
    pub(super) async fn migrate(&self) -> Result<(), OpenError> {
        let mut write = self.write().await?;
        if !self.is_sqlite() {
            write.script("SET LOCAL statement_timeout = 0").await?;
        }
        write.lock(Lock::Migration).await?;
        if !has_table(&mut write, "toolgate_version").await? {
            let version = take_version_from_sqlx(&mut write).await?;
            write.script("CREATE TABLE toolgate_version (version BIGINT NOT NULL)").await?;
            write.execute("INSERT INTO toolgate_version VALUES ($1)", params![version]).await?;
        }
        let found = write.number("SELECT version FROM toolgate_version", &[]).await?;
        let latest = MIGRATIONS.len() as i64;
        if found > latest {
            return Err(format!("a later Toolgate has brought it to version {found}").into());
        } else if (1..latest).contains(&found) {
            info!("migrating the database from version {found} to {latest}");
        }
        for (version, texts) in (1..).zip(MIGRATIONS).filter(|it| it.0 > found) {
            let applied = write.script(texts[usize::from(!self.is_sqlite())]).await;
            applied.map_err(|error| {
                format!(
                    "cannot bring its tables to version {version}, and nothing was changed: \
                     {error}. If another program has tables of the same names, give Toolgate a \
                     database or schema of its own"
                )
            })?;
        }
        write.execute("UPDATE toolgate_version SET version = $1", params![latest]).await?;
        Ok(write.commit().await?)
    }
}

/// Version 1 noted itself in sqlx's table, which other programs use too. Zero: it is not there.
async fn take_version_from_sqlx(write: &mut Transaction) -> sqlx::Result<i64> {
    const OURS: &str = "FROM _sqlx_migrations WHERE description = 'toolgate'";
    // Another program's table may not even be readable, so it is left alone unless ours are there.
    if !has_table(write, "_sqlx_migrations").await? || !has_table(write, "chats").await? {
        return Ok(0);
    }
    let version = write.number(&format!("SELECT COALESCE(max(version), 0) {OURS}"), &[]).await?;
    if version > 0 {
        write.execute(&format!("DELETE {OURS}"), &[]).await?;
    }
    Ok(version)
}

async fn has_table(write: &mut Transaction, name: &str) -> sqlx::Result<bool> {
    let count = match write.is_sqlite() {
        true => "SELECT count(*) FROM sqlite_schema WHERE name = $1",
        false => {
            "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1"
        }
    };
    Ok(write.number(count, params![name]).await? > 0)
}
