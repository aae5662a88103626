//! Reads of task trees, and the `pending_cascade` table.

use std::sync::LazyLock;

use hub_domain::TaskId;
use hub_model::Result;
use hub_stores::{Db, Sql};

use super::task::{COLUMNS, read_task};
use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::access::Readable;
use crate::domain::batch::Batch;
use crate::domain::task::Task;

/// The result includes tasks that the viewer of `root` may not read.
pub async fn list_descendants(db: &Db, root: &Readable) -> Result<Vec<Task>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!(
            "WITH RECURSIVE descendant AS (
                SELECT {0} FROM task t WHERE parent = $1
                UNION ALL
                SELECT {0} FROM descendant d, LATERAL (SELECT * FROM task WHERE parent = d.id OFFSET 0) t)
            SELECT * FROM descendant",
            *COLUMNS
        )
    });
    Ok(db.query(&SELECT, &[&root.id()]).await?.iter().map(read_task).collect())
}

pub(super) fn build_cascade_insert(batch: &Batch) -> BulkWrite<'_> {
    const INSERT: &str = "INSERT INTO pending_cascade SELECT * FROM unnest($1::uuid[]) ON CONFLICT DO NOTHING";
    let entries: Vec<_> = batch.iter_changed_entries().filter(|entry| entry.needs_cascade()).collect();
    build_bulk_write!(INSERT, entries, |entry| entry.task.id())
}

pub async fn list_pending_cascades(db: &Db, limit: i64) -> Result<Vec<TaskId>> {
    let rows = db.query("SELECT task FROM pending_cascade ORDER BY task LIMIT $1", &[&limit]).await?;
    Ok(rows.iter().map(|row| row.get("task")).collect())
}

/// Returns the open descendants of `roots` that no detached task separates from them.
pub async fn list_open_attached_descendants(db: &Db, roots: &[TaskId]) -> Result<Vec<TaskId>> {
    const SELECT: &str = "
        WITH RECURSIVE descendant AS (
            SELECT id, NULL::bigint AS due_at FROM unnest($1::uuid[]) id
            UNION
            SELECT child.* FROM descendant d,
                LATERAL (SELECT id, due_at FROM task WHERE parent = d.id AND NOT is_detached OFFSET 0) child)
        SELECT id FROM descendant WHERE due_at IS NOT NULL";
    Ok(db.query(SELECT, &[&roots]).await?.iter().map(|row| row.get("id")).collect())
}

pub async fn delete_pending_cascades(db: &Db, roots: &[TaskId]) -> Result<()> {
    db.query("DELETE FROM pending_cascade WHERE task = ANY($1)", &[&roots]).await.map(drop)
}
