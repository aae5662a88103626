//! Deletes expired rows in small batches. Any number of replicas can run it concurrently.

use hub_domain::DurationMs;
use hub_model::Result;
use hub_stores::{Db, Sql};

use super::task::{COLUMNS, read_task};
use super::{counter, task_count};
use crate::domain::task::Task;

const BATCH_SIZE: i64 = 500;
const MAX_IDEMPOTENCY_RETENTION: DurationMs = DurationMs::DAY;

/// Returns whether more rows may remain.
pub async fn delete_expired_keys_and_channels(db: &Db, retention: DurationMs) -> Result<bool> {
    const DELETE_KEYS: &str = "
        DELETE FROM idempotency WHERE key = ANY(array(
            SELECT key FROM idempotency WHERE created_at < now_ms() - $1 LIMIT $2 FOR UPDATE SKIP LOCKED))
        RETURNING 1";
    // A channel that still has tasks is checked again one retention period later.
    const DELETE_CHANNELS: &str = "
        WITH idle AS (
            SELECT id, EXISTS (SELECT FROM task WHERE channel = c.id) AS is_used FROM channel c
            WHERE NOT is_persistent AND used_at < now_ms() - greatest($1, 60000::bigint)
            LIMIT $2 FOR UPDATE SKIP LOCKED),
        deleted AS (DELETE FROM channel WHERE id IN (SELECT id FROM idle WHERE NOT is_used)),
        renewed AS (UPDATE channel SET used_at = now_ms() WHERE id IN (SELECT id FROM idle WHERE is_used))
        SELECT 1 FROM idle";
    let key_count = db.query(DELETE_KEYS, &[&retention.min(MAX_IDEMPOTENCY_RETENTION), &BATCH_SIZE]).await?.len();
    let channel_count = db.query(DELETE_CHANNELS, &[&retention, &BATCH_SIZE]).await?.len();
    Ok([key_count, channel_count].contains(&(BATCH_SIZE as usize)))
}

/// A task is retained until its children are deleted, because cascades and tree limits depend on it.
pub async fn delete_expired_tasks(db: &Db, retention: DurationMs) -> Result<Vec<Task>> {
    let sql = format!(
        "WITH expired AS (
            SELECT id, seq FROM task WHERE due_at IS NULL AND status_at < now_ms() - $1
                AND (descendant_count = 0 OR (SELECT id FROM task child WHERE child.parent = task.id LIMIT 1) IS NULL)
            LIMIT $2 FOR UPDATE SKIP LOCKED),
        counted AS (SELECT id, sum(seq) OVER (ORDER BY id) - seq AS preceding_event_count FROM expired)
        DELETE FROM task t WHERE id = ANY(array(SELECT id FROM counted WHERE preceding_event_count < 20000))
        RETURNING {}",
        *COLUMNS
    );
    let (tx, results) = db.begin_with(&[(&sql, vec![&retention, &BATCH_SIZE])]).await?;
    let tasks: Vec<_> = results[0].iter().map(read_task).collect();
    let ids: Vec<_> = tasks.iter().map(Task::id).collect();
    let (decrement, storage_release) = (task_count::build_upsert(&tasks, -1), counter::build_storage_release(&tasks));
    tx.commit_with(&[
        // Disable the timeout, because one task can have a million events.
        ("SET LOCAL statement_timeout = 0", vec![]),
        ("DELETE FROM event WHERE task = ANY($1)", vec![&ids]),
        ("DELETE FROM inbox WHERE task = ANY($1)", vec![&ids]),
        ("DELETE FROM task_file WHERE task = ANY($1)", vec![&ids]),
        ("DELETE FROM artifact_checkpoint WHERE task = ANY($1)", vec![&ids]),
        // The statements on counts run last, because their row locks block the writers.
        decrement.to_statement(),
        (&task_count::DELETE_EMPTY_GROUPS, decrement.to_statement().1),
        storage_release.to_statement(),
    ])
    .await?;
    drop(decrement);
    Ok(tasks)
}
