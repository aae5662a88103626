//! The `grant_usage` table. A row's lock serializes the sends under its grant across replicas.

use hub_model::Result;
use hub_stores::{Db, Sql, Transaction, read_row};

use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::batch::Batch;
use crate::domain::terms::{GrantId, GrantUsage};

/// `grants` must be sorted and distinct.
pub(super) async fn lock_usage(tx: &Transaction, batch: &mut Batch, grants: &[GrantId]) -> Result<()> {
    const UPSERT: &str = "
        INSERT INTO grant_usage AS stored SELECT unnest($1::bigint[]), now_ms() / 86400000, 0
        ON CONFLICT (one_way_grant) DO UPDATE SET day = excluded.day, task_count = 0 WHERE stored.day < excluded.day";
    const SELECT: &str = "
        SELECT one_way_grant, task_count,
            (SELECT count(*) FROM task WHERE one_way_grant = u.one_way_grant AND due_at IS NOT NULL) AS open_count
        FROM grant_usage u WHERE one_way_grant = ANY($1)";
    tx.query(UPSERT, &[&grants]).await?;
    for row in tx.query(SELECT, &[&grants]).await? {
        batch.grant_usage.insert(row.get("one_way_grant"), read_row!(row => GrantUsage { task_count, open_count }));
    }
    Ok(())
}

pub(super) fn build_update(batch: &Batch) -> BulkWrite<'_> {
    const UPDATE: &str = "
        UPDATE grant_usage SET task_count = u.task_count FROM unnest($1::bigint[], $2::bigint[]) u (id, task_count)
        WHERE one_way_grant = u.id";
    build_bulk_write!(UPDATE, Vec::from_iter(&batch.grant_usage), |(grant, usage)| *grant, usage.task_count)
}

pub async fn delete_past_days(db: &Db) -> Result<()> {
    const DELETE: &str = "
        DELETE FROM grant_usage WHERE one_way_grant = ANY(array(
            SELECT one_way_grant FROM grant_usage WHERE day < now_ms() / 86400000 FOR UPDATE SKIP LOCKED))";
    db.query(DELETE, &[]).await.map(drop)
}
