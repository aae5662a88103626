//! Reads of the `inbox` table.

use std::collections::HashMap;
use std::sync::LazyLock;

use hub_domain::{AgentId, InboxSeq, TaskId};
use hub_model::Result;
use hub_stores::postgres::Param;
use hub_stores::{Db, Row, Sql};

use super::task::{COLUMNS, decode_state, read_task};
use crate::domain::inbox::{InboxItem, ItemKind};
use crate::domain::task::Task;

pub struct ItemRange<'a> {
    pub agent: AgentId,
    pub after_seq: InboxSeq,
    pub head: InboxSeq,
    pub kinds: &'a [ItemKind],
    pub limit: i64,
}

/// The additions of 0 make Postgres use the index on `task`.
const IS_IN_RANGE_BY_TASK: &str = "agent + 0 = $1 AND seq + 0 > $2 AND seq + 0 <= $3 AND kind = ANY($4)";

impl ItemRange<'_> {
    async fn run_query(&self, db: &Db, sql: &str, last_param: Param<'_>) -> Result<Vec<Row>> {
        let kinds: Vec<_> = self.kinds.iter().map(|kind| *kind as i32).collect();
        db.query(sql, &[&self.agent, &self.after_seq, &self.head, &kinds, last_param]).await
    }
}

fn format_query(item_condition: &str, task_condition: &str) -> String {
    format!(
        "SELECT {}, i.seq AS item_seq, i.kind, i.state AS item_state FROM (
            SELECT seq, task, kind, state FROM inbox
            WHERE agent = $1 AND kind = ANY($4) AND {item_condition}
        ) i, LATERAL (SELECT * FROM task WHERE id = i.task OFFSET 0) t WHERE {task_condition} ORDER BY i.seq",
        *COLUMNS
    )
}

/// If `open_seqs` is set, returns those of its items whose tasks are still open.
pub async fn list_items(
    db: &Db,
    range: &ItemRange<'_>,
    open_seqs: Option<&[InboxSeq]>,
) -> Result<Vec<(InboxItem, Task)>> {
    static SELECT_RANGE: LazyLock<String> =
        LazyLock::new(|| format_query("seq > $2 AND seq <= $3 ORDER BY seq LIMIT $5", "true"));
    static SELECT_OPEN: LazyLock<String> =
        LazyLock::new(|| format_query("seq = ANY($5) AND seq + 0 > $2 AND seq + 0 <= $3", "t.due_at IS NOT NULL"));
    let rows = match open_seqs {
        Some(seqs) => range.run_query(db, &SELECT_OPEN, &seqs).await?,
        None => range.run_query(db, &SELECT_RANGE, &range.limit).await?,
    };
    let read_item = |row: &Row| {
        let (kind, state) = (ItemKind::from_stored(row.get("kind")), decode_state(row.get("item_state")));
        (InboxItem { seq: row.get("item_seq"), kind, state, is_superseded: false }, read_task(row))
    };
    Ok(rows.iter().map(read_item).collect())
}

/// Returns the sequence numbers of the first items of open tasks. Its cost is linear in the agent's open tasks.
pub async fn list_open_seqs(db: &Db, range: &ItemRange<'_>) -> Result<Vec<InboxSeq>> {
    let sql = format!(
        "SELECT seq FROM (
            SELECT id FROM task WHERE executor = $1 AND due_at IS NOT NULL
            UNION SELECT id FROM task WHERE sender_agent = $1 AND due_at IS NOT NULL AND notify_sender) t,
        LATERAL (SELECT seq FROM inbox WHERE task = t.id AND {IS_IN_RANGE_BY_TASK} OFFSET 0) i ORDER BY seq LIMIT $5"
    );
    Ok(range.run_query(db, &sql, &range.limit).await?.iter().map(|row| row.get("seq")).collect())
}

/// Returns the sequence number of each task's last item in `range`.
pub async fn find_last_seqs(db: &Db, range: &ItemRange<'_>, tasks: &[TaskId]) -> Result<HashMap<TaskId, InboxSeq>> {
    if tasks.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = format!("SELECT task, max(seq) FROM inbox WHERE task = ANY($5) AND {IS_IN_RANGE_BY_TASK} GROUP BY task");
    Ok(range.run_query(db, &sql, &tasks).await?.iter().map(|row| (row.get("task"), row.get("max"))).collect())
}
