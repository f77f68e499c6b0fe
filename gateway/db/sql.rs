//! Runs one text of SQL on either database.
//!
//! Every statement runs in a transaction. PgBouncer may give each round trip outside one to another
//! server, and a statement takes two.

use sqlx::{
    AssertSqlSafe, FromRow, PgPool, Postgres, Result, Sqlite, SqlitePool, postgres::PgRow,
    sqlite::SqliteRow,
};

/// The timeouts free the locks of a node that is cut off. LOCAL, since a session may be shared.
const BEGIN_IN_POSTGRES: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off; \
    SET LOCAL statement_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '15s'";

#[derive(Clone, Copy)]
pub(in crate::gateway) enum Param<'a> {
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for Param<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a Vec<u8>> for Param<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

/// The values of `$1`, `$2` and so on.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::gateway::db::Param::from($value)),*] };
}
pub(in crate::gateway) use params;

/// `($1, $2), ($3, $4)` for two rows of two columns.
pub(in crate::gateway) fn placeholders(rows: usize, columns: usize) -> String {
    let row = |row| Vec::from_iter((1..=columns).map(|it| format!("${}", row * columns + it)));
    Vec::from_iter((0..rows).map(|it| format!("({})", row(it).join(", ")))).join(", ")
}

pub(in crate::gateway) trait Row:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{
}

impl<R> Row for R where R: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{}

pub(super) enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

impl Pool {
    pub(super) async fn begin(&self, in_sqlite: &'static str) -> Result<Transaction> {
        Ok(match self {
            Self::Sqlite(pool) => Transaction::Sqlite(pool.begin_with(in_sqlite).await?),
            Self::Postgres(pool) => {
                Transaction::Postgres(pool.begin_with(BEGIN_IN_POSTGRES).await?)
            }
        })
    }

    pub(super) async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

/// Dropping it rolls it back. Users' text goes into parameters, and never into the SQL.
pub(in crate::gateway) enum Transaction {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(sqlx::Transaction<'static, Postgres>),
}

macro_rules! on_either {
    ($transaction:expr, $inner:ident => $work:expr) => {
        match $transaction {
            Transaction::Sqlite($inner) => $work,
            Transaction::Postgres($inner) => $work,
        }
    };
}

macro_rules! bind {
    ($query:expr, $params:expr) => {{
        let mut query = $query;
        for param in $params {
            query = match *param {
                Param::Integer(number) => query.bind(number),
                Param::Text(text) => query.bind(text),
                Param::Bytes(bytes) => query.bind(bytes),
            };
        }
        query
    }};
}

impl Transaction {
    pub fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    /// Returns how many rows it changed.
    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        on_either!(self, it => {
            let query = bind!(sqlx::query(AssertSqlSafe(sql)), params);
            Ok(query.execute(&mut **it).await?.rows_affected())
        })
    }

    pub async fn all<R: Row>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<R>> {
        on_either!(self, it => {
            bind!(sqlx::query_as(AssertSqlSafe(sql)), params).fetch_all(&mut **it).await
        })
    }

    pub async fn optional<R: Row>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Option<R>> {
        Ok(self.all(sql, params).await?.into_iter().next())
    }

    /// The one value of the one row.
    pub async fn number(&mut self, sql: &str, params: &[Param<'_>]) -> Result<i64> {
        Ok(self.optional::<(i64,)>(sql, params).await?.ok_or(sqlx::Error::RowNotFound)?.0)
    }

    /// Several statements, without parameters.
    pub(super) async fn script(&mut self, sql: &'static str) -> Result<()> {
        on_either!(self, it => sqlx::raw_sql(sql).execute(&mut **it).await.map(drop))
    }

    /// Waits for the other transactions that hold this lock. SQLite has only one writer anyway.
    pub async fn lock(&mut self, lock: Lock) -> Result<()> {
        const PREFIX: i64 = i64::from_be_bytes(*b"toolgat\0");
        if !self.is_sqlite() {
            self.execute("SELECT pg_advisory_xact_lock($1)", params![PREFIX + lock as i64]).await?;
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        on_either!(self, it => it.commit().await)
    }
}

/// Nodes of different releases must agree on the numbers.
#[derive(Clone, Copy)]
pub(in crate::gateway) enum Lock {
    Migration = 1,
    /// Indexing and deleting take the same rows in different orders.
    Index = 2,
    Approvals = 3,
    Keys = 4,
}

/// Some outages have these codes too, as when PostgreSQL stops writes before a wraparound.
pub(in crate::gateway) fn may_be_about_the_data(error: &sqlx::Error) -> bool {
    let Some(error) = error.as_database_error() else { return false };
    let code = error.code().unwrap_or_default();
    if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
        // SQLITE_TOOBIG and SQLITE_CONSTRAINT, in the low byte of an extended code.
        return code.parse::<u32>().is_ok_and(|it| [18, 19].contains(&(it & 0xff)));
    }
    // SQLSTATE's classes for data, constraints, size limits, and what a trigger raises.
    ["22", "23", "54", "P0"].iter().any(|class| code.starts_with(class))
}
