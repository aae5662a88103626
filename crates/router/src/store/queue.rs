//! Reads of open tasks for owners and for the admin.

use hub_domain::{AgentId, QuotaKey, TaskId, TenantId};
use hub_model::Result;
use hub_stores::{Db, Sql, read_row};

use super::task::{COLUMNS, read_task};
use crate::domain::task::Task;
use crate::domain::usage::QueueDepth;

pub async fn load_queue_depth(db: &Db, agent: AgentId) -> Result<QueueDepth> {
    const SELECT: &str = "
        SELECT count(*) FILTER (WHERE is_waiting) AS waiting, count(*) FILTER (WHERE state = 2) AS working,
            count(*) FILTER (WHERE state = 1 AND NOT is_waiting) AS delayed,
            greatest(now_ms() - min(state_since) FILTER (WHERE is_waiting), 0) AS oldest_age
        FROM task, LATERAL (SELECT state = 1 AND not_before IS NULL AS is_waiting) w
        WHERE executor = $1 AND state IN (1, 2) AND due_at IS NOT NULL";
    let row = db.query_one(SELECT, &[&agent]).await?;
    Ok(read_row!(row => QueueDepth { waiting, working, delayed, oldest_age }))
}

/// Returns the submitted tasks that `tenant` has received, or that it or its guests have sent. If `agent_name` is not
/// empty, returns only those of that agent.
pub async fn list_submitted_tasks(
    db: &Db,
    tenant: TenantId,
    is_received: bool,
    agent_name: &str,
) -> Result<Vec<TaskId>> {
    const SELECT: &str = "
        SELECT id FROM task WHERE state = 1 AND due_at IS NOT NULL AND CASE
            WHEN $3 THEN executor_tenant = $1 AND lower($4) IN ('', lower(executor_name))
            WHEN $4 = '' THEN sender_tenant IN ($1, $2)
            ELSE sender_tenant = $1 AND lower(sender_name) = lower($4) END";
    let guests = QuotaKey::GuestsOf(Some(tenant));
    Ok(db
        .query(SELECT, &[&tenant, &guests, &is_received, &agent_name])
        .await?
        .iter()
        .map(|row| row.get("id"))
        .collect())
}

pub async fn list_tasks_in_trace(db: &Db, trace_id: &str) -> Result<Vec<Task>> {
    let sql = format!(
        "SELECT {} FROM (SELECT * FROM task WHERE substr(traceparent, 4, 32) = $1 AND traceparent <> '' OFFSET 0) t
         ORDER BY id LIMIT 1000",
        *COLUMNS
    );
    Ok(db.query(&sql, &[&trace_id]).await?.iter().map(read_task).collect())
}
