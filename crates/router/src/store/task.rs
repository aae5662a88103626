//! The `task` table. Its rows are read by position, because a lookup by name is linear in the number of columns.

use std::sync::{Arc, LazyLock};

use crate::domain::batch::Batch;
use hub_domain::{AgentId, DurationMs, EventSeq, TaskId, Timestamp};
use hub_model::{Result, State};
use hub_stores::{Db, Row, Sql, Transaction};

use super::unnest::{Array, BulkWrite, build_bulk_write};
use crate::domain::task::{ExecutionState, Task, TaskDefinition};

/// Maps a struct's fields to columns. `[decode, encode]` converts a field whose column has another type.
macro_rules! map_columns {
    ($module:ident: $name:ident { $($field:ident: $sql_type:literal $([$decode:expr, $encode:expr])?,)* }) => {
        mod $module {
            use super::*;

            /// Each column's name and SQL type.
            pub const COLUMNS: &[(&str, &str)] = &[$((stringify!($field), $sql_type)),*];

            pub fn read_fields(row: &Row, next_index: &mut impl FnMut() -> usize) -> $name {
                $name { $($field: $($decode)?(std::convert::identity(row.get(next_index()))),)* }
            }

            pub fn build_arrays<'a>(rows: impl Iterator<Item = &'a $name> + Clone) -> Vec<Array<'a>> {
                vec![$(Box::new(rows.clone().map(|row| &row.$field)$(.copied().map($encode))?.collect::<Vec<_>>())),*]
            }
        }
    };
}

map_columns!(definition: TaskDefinition {
    id: "uuid",
    channel: "uuid",
    context_name: "text",
    is_tenant_context_name: "boolean",
    sender: "text",
    sender_agent: "bigint" [AgentId::decode, AgentId::encode],
    sender_tenant: "bigint",
    sender_name: "text",
    sender_owner: "text",
    executor: "bigint",
    executor_tenant: "bigint",
    executor_name: "text",
    executor_owner: "text",
    notify_sender: "boolean",
    skill: "text",
    metadata: "bytea",
    executor_metadata: "bytea",
    traceparent: "text",
    tracestate: "text",
    parent: "uuid",
    is_detached: "boolean",
    lineage: "bytea",
    one_way_grant: "bigint",
    priority: "integer",
});

map_columns!(execution: ExecutionState {
    state: "integer" [decode_state, |state| state as i32],
    status_at: "bigint",
    status_seq: "integer",
    state_since: "bigint",
    started_at: "bigint",
    seq: "integer",
    last_activity_at: "bigint",
    deadline: "bigint",
    due_at: "bigint",
    lease: "uuid",
    lease_until: "bigint",
    lease_length: "bigint",
    attempt: "integer",
    step: "integer",
    has_output: "boolean",
    has_webhook: "boolean",
    history_bytes: "bigint",
    output_bytes: "bigint",
    fingerprint: "uuid",
    follow_up: "uuid",
    keep_fingerprint_from: "bigint",
    downtime_ms: "bigint",
    descendant_count: "bigint",
    not_before: "bigint",
    lapsed_at: "bigint",
    retry_count: "integer",
    correction_count: "integer",
    sender_bytes: "bigint",
    executor_bytes: "bigint",
    progress_bytes: "bigint",
});

pub(super) fn decode_state(number: i32) -> State {
    State::from_stored(number)
}

static COLUMNS_WITH_METADATA: LazyLock<String> = LazyLock::new(|| {
    definition::COLUMNS
        .iter()
        .chain(execution::COLUMNS)
        .map(|(name, _)| format!("t.{name}"))
        .collect::<Vec<_>>()
        .join(", ")
});

/// The select list for [`read_task`], of a table named `t`. Metadata can be megabytes, so it is loaded with the events.
pub(super) static COLUMNS: LazyLock<String> = LazyLock::new(|| {
    COLUMNS_WITH_METADATA.replace("t.metadata", "''::bytea").replace("t.executor_metadata", "''::bytea")
});

pub(super) fn read_task(row: &Row) -> Task {
    let mut indexes = 0..;
    let mut next_index = || indexes.next().unwrap_or_default();
    Task {
        definition: Arc::new(definition::read_fields(row, &mut next_index)),
        execution: execution::read_fields(row, &mut next_index),
    }
}

/// The task's `metadata` is empty.
pub async fn find_task(db: &Db, id: TaskId) -> Result<Option<Task>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| format!("SELECT {} FROM task t WHERE id = $1", *COLUMNS));
    Ok(db.query_opt(&SELECT, &[&id]).await?.as_ref().map(read_task))
}

/// Omits tasks whose history and output exceed `max_bytes`.
pub async fn find_tasks_with_metadata(db: &Db, ids: &[TaskId], max_bytes: i64) -> Result<Vec<Task>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT {} FROM task t WHERE id = ANY($1) AND history_bytes + output_bytes <= $2",
            *COLUMNS_WITH_METADATA
        )
    });
    Ok(db.query(&SELECT, &[&ids, &max_bytes]).await?.iter().map(read_task).collect())
}

pub async fn load_heads(db: &Db, ids: &[TaskId]) -> Result<Vec<(TaskId, EventSeq)>> {
    let rows = db.query("SELECT id, seq FROM task WHERE id = ANY($1)", &[&ids]).await?;
    Ok(rows.iter().map(|row| (row.get("id"), row.get("seq"))).collect())
}

pub async fn list_due_tasks(db: &Db, limit: i64) -> Result<Vec<TaskId>> {
    let rows = db.query("SELECT id FROM task WHERE due_at <= now_ms() ORDER BY due_at LIMIT $1", &[&limit]).await?;
    Ok(rows.iter().map(|row| row.get("id")).collect())
}

pub async fn list_latest_states(db: &Db) -> Result<Vec<(State, Timestamp)>> {
    let rows = db.query("SELECT state, status_at FROM task ORDER BY id DESC LIMIT 100", &[]).await?;
    Ok(rows.iter().map(|row| (decode_state(row.get("state")), row.get("status_at"))).collect())
}

/// Returns the number of queued tasks, and the time that the oldest has waited.
pub async fn load_backlog(db: &Db) -> Result<(i64, DurationMs)> {
    const SELECT: &str = "
        SELECT count(*), coalesce(now_ms() - min(state_since), 0) AS age FROM task
        WHERE due_at IS NOT NULL AND state = 1 AND not_before IS NULL";
    let row = db.query_one(SELECT, &[]).await?;
    Ok((row.get("count"), row.get("age")))
}

/// Returns a subquery `u` that unnests one array parameter for each column, and the columns' names. In a select list,
/// `unnest` streams its rows, whereas in `FROM` it first copies each array to a tuple store.
fn format_unnest<'a>(columns: impl Iterator<Item = &'a (&'a str, &'a str)>) -> (String, String) {
    let (arrays, names): (Vec<_>, Vec<_>) = columns
        .zip(1..)
        .map(|((name, sql_type), index)| (format!("unnest(${index}::{sql_type}[]) AS {name}"), *name))
        .unzip();
    (format!("(SELECT {}) u", arrays.join(", ")), names.join(", "))
}

pub(super) fn build_insert(tasks: Vec<&Task>) -> BulkWrite<'_> {
    static INSERT: LazyLock<String> = LazyLock::new(|| {
        let (rows, names) = format_unnest(definition::COLUMNS.iter().chain(execution::COLUMNS));
        format!("INSERT INTO task ({names}) SELECT {names} FROM {rows}")
    });
    let mut arrays = definition::build_arrays(tasks.iter().map(|task| &*task.definition));
    arrays.extend(execution::build_arrays(tasks.iter().map(|task| &task.execution)));
    BulkWrite { sql: &INSERT, row_count: tasks.len(), arrays }
}

pub(super) fn build_execution_update(tasks: Vec<&Task>) -> BulkWrite<'_> {
    static UPDATE: LazyLock<String> = LazyLock::new(|| {
        let (rows, _) = format_unnest([("id", "uuid")].iter().chain(execution::COLUMNS));
        let assignments: Vec<_> = execution::COLUMNS.iter().map(|(name, _)| format!("{name} = u.{name}")).collect();
        format!("UPDATE task SET {} FROM {rows} WHERE task.id = u.id", assignments.join(", "))
    });
    let mut write = build_bulk_write!(&UPDATE, &tasks, |task| task.id());
    write.arrays.extend(execution::build_arrays(tasks.iter().map(|task| &task.execution)));
    write
}

pub(super) fn build_definition_update(tasks: Vec<&Task>) -> BulkWrite<'_> {
    const UPDATE: &str = "
        UPDATE task SET skill = u.skill, metadata = u.metadata, traceparent = u.traceparent, tracestate = u.tracestate
        FROM unnest($1::uuid[], $2::text[], $3::bytea[], $4::text[], $5::text[])
            u (id, skill, metadata, traceparent, tracestate)
        WHERE task.id = u.id";
    build_bulk_write!(
        UPDATE,
        tasks,
        |task| task.id(),
        &task.definition.skill,
        &task.definition.metadata,
        &task.definition.traceparent,
        &task.definition.tracestate
    )
}

/// Loads the executor's metadata of the locked tasks in `ids`.
pub(super) async fn load_executor_metadata(tx: &Transaction, batch: &mut Batch, ids: &[TaskId]) -> Result<()> {
    for row in tx.query("SELECT id, executor_metadata FROM task WHERE id = ANY($1)", &[&ids]).await? {
        batch.entries.entry(row.get("id")).and_modify(|entry| entry.executor_metadata = row.get("executor_metadata"));
    }
    Ok(())
}

pub(super) fn build_executor_metadata_update(batch: &Batch) -> BulkWrite<'_> {
    const UPDATE: &str = "
        UPDATE task SET executor_metadata = u.metadata FROM unnest($1::uuid[], $2::bytea[]) u (id, metadata)
        WHERE task.id = u.id";
    let entries: Vec<_> = batch.iter_changed_entries().filter(|entry| !entry.executor_metadata.is_empty()).collect();
    build_bulk_write!(UPDATE, entries, |entry| entry.task.id(), &entry.executor_metadata)
}
