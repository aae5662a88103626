//! The `task_file` table, which links files to tasks.

use std::sync::LazyLock;

use hub_domain::{FileId, Principal};
use hub_model::Result;
use hub_stores::{Db, Row, Sql};

use super::channel::SELECT_MEMBERSHIPS;
use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::access::Readable;
use crate::domain::batch::Batch;
use crate::domain::command::FileLink;

fn read_link(row: Row) -> FileLink {
    FileLink { id: row.get("file"), name: row.get("name") }
}

/// Finds the newest link that has `id` or `name`.
pub async fn find_link_in_task(
    db: &Db,
    task: &Readable,
    id: Option<FileId>,
    name: Option<&str>,
) -> Result<Option<FileLink>> {
    const SELECT: &str =
        "SELECT file, name FROM task_file WHERE task = $1 AND (file = $2 OR name = $3) ORDER BY position DESC LIMIT 1";
    Ok(db.query_opt(SELECT, &[&task.id(), &id, &name]).await?.map(read_link))
}

/// Finds a link to any task that `viewer` can read. The condition is the SQL form of `Readable::authorize`.
pub async fn find_readable_link(db: &Db, viewer: &Principal, id: Option<FileId>) -> Result<Option<FileLink>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT f.file, f.name FROM task_file f JOIN task t ON t.id = f.task WHERE f.file = $3 AND (
                (t.sender = $2 AND ($4::text[] IS NULL OR t.skill = ANY($4)))
                OR $1::bigint IN (t.sender_tenant, t.executor_tenant) OR t.channel IN ({SELECT_MEMBERSHIPS})
                OR t.parent = $5)
            LIMIT 1"
        )
    });
    let delegating_task = viewer.delegating_task();
    Ok(db
        .query_opt(&SELECT, &[&viewer.tenant(), &viewer.party(), &id, &viewer.skill_restriction(), &delegating_task])
        .await?
        .map(read_link))
}

pub async fn filter_linked_files(db: &Db, ids: &[FileId]) -> Result<Vec<FileId>> {
    const SELECT: &str = "SELECT id FROM unnest($1::uuid[]) id WHERE EXISTS (SELECT FROM task_file WHERE file = id)";
    Ok(db.query(SELECT, &[&ids]).await?.iter().map(|row| row.get("id")).collect())
}

pub(super) fn build_insert(batch: &Batch) -> BulkWrite<'_> {
    const INSERT: &str = "
        INSERT INTO task_file (task, file, name) SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::text[])
        ON CONFLICT DO NOTHING";
    build_bulk_write!(
        INSERT,
        batch.collect_changes(|entry| &entry.files),
        |(entry, file)| entry.task.id(),
        file.id,
        &file.name
    )
}
