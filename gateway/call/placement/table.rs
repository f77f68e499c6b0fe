//! The database's table of placements.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use crate::gateway::{
    cluster::wire::ChatPlacement,
    db::{LazyDatabase, Param, RequestError, now, params, placeholders, with_short_timeout},
};

/// A chat that has made no call for this long is forgotten.
const RETENTION: Duration = Duration::from_hours(30 * 24);
const MAX_ROWS: i64 = 1_000_000;
const ROWS_PER_INSERT: usize = 200;

type Row = (i64, i64, i64);
type ByChat = HashMap<u64, ChatPlacement>;

fn by_chat(rows: Vec<Row>) -> ByChat {
    let read = |(id, replica, since): Row| {
        (id.cast_unsigned(), ChatPlacement { replica: replica.cast_unsigned(), since })
    };
    rows.into_iter().map(read).collect()
}

pub(super) async fn read(database: &LazyDatabase, ids: [u64; 2]) -> Result<ByChat, RequestError> {
    const SELECT: &str = "SELECT id, replica, since FROM placements WHERE id IN ($1, $2)";
    let (mut read, [a, b]) = (database.get().await?.look_up().await?, ids.map(u64::cast_signed));
    Ok(by_chat(read.all(SELECT, params![a, b]).await?))
}

pub(super) async fn read_latest(
    database: &LazyDatabase,
    most: usize,
) -> Result<ByChat, RequestError> {
    const SELECT: &str = "SELECT id, replica, since FROM placements ORDER BY updated DESC LIMIT $1";
    // Opening has no time limit, since it may have to migrate.
    let database = database.get().await?;
    with_short_timeout(async {
        Ok(by_chat(database.look_up().await?.all(SELECT, params![most as i64]).await?))
    })
    .await
}

/// The map's order makes all nodes lock rows in the same order.
pub(super) async fn write(
    database: &LazyDatabase,
    batch: &BTreeMap<u64, ChatPlacement>,
    sweeps: bool,
) -> Result<(), RequestError> {
    let (mut write, now) = (database.get().await?.write().await?, now());
    let rows = batch
        .iter()
        .flat_map(|it| [it.0.cast_signed(), it.1.replica.cast_signed(), it.1.since, now]);
    for values in Vec::from_iter(rows.map(Param::from)).chunks(4 * ROWS_PER_INSERT) {
        let upsert = format!(
            "INSERT INTO placements (id, replica, since, updated) VALUES {} ON CONFLICT (id) \
             DO UPDATE SET replica = excluded.replica, since = excluded.since, \
             updated = excluded.updated WHERE excluded.since >= placements.since",
            placeholders(values.len() / 4, 4)
        );
        write.execute(&upsert, values).await?;
    }
    if sweeps {
        const DELETE: &str = "DELETE FROM placements WHERE updated < $1 OR updated < \
            (SELECT updated FROM placements ORDER BY updated DESC LIMIT 1 OFFSET $2)";
        write.execute(DELETE, params![now - RETENTION.as_millis() as i64, MAX_ROWS]).await?;
    }
    Ok(write.commit().await?)
}
