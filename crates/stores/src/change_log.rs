//! A service's change log, which caches poll.
//!
//! It consists of a one-row `change_counter` table, and a `change` table with each key's latest change.

use hub_domain::{ChangeKey, ChangeSeq, ChangeSet};
use hub_model::Result;

use crate::{Db, Sql, Transaction};

const MAX_LISTED_KEYS: i64 = 10_000;

/// Allocates the next sequence number. The counter's row stays locked until commit, which serializes changes.
pub async fn begin_change(db: &Db) -> Result<(Transaction, ChangeSeq)> {
    const INCREMENT: &str = "UPDATE change_counter SET last_seq = last_seq + 1 RETURNING last_seq";
    let tx = db.begin().await?;
    let seq = tx.query_one(INCREMENT, &[]).await?.get("last_seq");
    Ok((tx, seq))
}

pub async fn record_keys(tx: &Transaction, keys: &[ChangeKey]) -> Result<()> {
    const UPSERT: &str = "
        INSERT INTO change (key, number) SELECT DISTINCT key, last_seq FROM unnest($1::bigint[]) key, change_counter
        ON CONFLICT (key) DO UPDATE SET number = excluded.number";
    tx.query(UPSERT, &[&keys]).await.map(drop)
}

pub async fn load_last_seq(db: &Db) -> Result<ChangeSeq> {
    Ok(db.query_one("SELECT last_seq FROM change_counter", &[]).await?.get("last_seq"))
}

/// If `after_seq` is `None`, returns only the current sequence number.
pub async fn load_changes(db: &Db, after_seq: Option<ChangeSeq>) -> Result<ChangeSet> {
    const SELECT: &str = "
        SELECT last_seq, epoch_start_seq, array(SELECT key FROM change WHERE number > $1 ORDER BY number LIMIT $2) AS keys
        FROM change_counter";
    let row = db.query_one(SELECT, &[&after_seq, &MAX_LISTED_KEYS]).await?;
    let keys: Vec<ChangeKey> = row.get("keys");
    // A position before the epoch's start may refer to changes that a restore has undone.
    let is_truncated = after_seq < Some(row.get("epoch_start_seq")) || keys.len() as i64 == MAX_LISTED_KEYS;
    Ok(ChangeSet { last_seq: row.get("last_seq"), keys, is_truncated })
}
