//! The `contact_request` table. A blocked request is retained after it expires, because its row records the block.

use hub_domain::{PrincipalName, TenantId};
use hub_model::Result;
use hub_stores::{Db, Row, Sql, Transaction, read_row};

use crate::domain::contact_request::{ContactRequest, Denial, NewRequest, REQUEST_LIFETIME};

/// The requests that the tenant `$1` has sent or received.
const SELECT_REQUESTS: &str = "
    SELECT r.id, position, is_sent, from_name, t.name AS from_owner, to_name, note, created_at,
        CASE WHEN NOT is_sent THEN to_agent END AS to_agent, CASE WHEN is_sent THEN sender_state ELSE state END AS state
    FROM contact_request r JOIN tenant t ON t.key = from_tenant, LATERAL (SELECT from_tenant = $1 AS is_sent) viewer
    WHERE (from_tenant = $1 OR to_tenant = $1) AND (expires_at > now_ms() OR (state = 'blocked' AND NOT is_sent))";

fn read_request(row: &Row) -> ContactRequest {
    read_row!(row => ContactRequest {
        id, position, is_sent, from_name, from_owner, to_name, to_agent, note, state, created_at
    })
}

/// Returns the tenant that owns `name`, and the agent's name if `name` identifies an agent.
pub async fn find_target(tx: &Transaction, name: &PrincipalName) -> Result<(Option<TenantId>, Option<String>)> {
    const SELECT: &str = "
        SELECT key AS tenant, NULL AS agent_name FROM tenant WHERE id = $1
        UNION ALL SELECT tenant, name FROM agent WHERE id = $1 COLLATE \"C\" AND NOT revoked
        ORDER BY agent_name NULLS LAST LIMIT 1";
    let row = tx.query_opt(SELECT, &[&name.key()]).await?;
    Ok(row.map_or((None, None), |row| (row.get("tenant"), row.get("agent_name"))))
}

/// Returns the id of a duplicate of `request` whose `sender_state` is `pending`.
pub async fn find_duplicate(tx: &Transaction, request: &NewRequest) -> Result<Option<String>> {
    const SELECT: &str = "
        SELECT min(id) AS id FROM contact_request
        WHERE from_tenant = $1 AND expires_at > now_ms() AND from_name = $2 AND lower(to_name) = $3
            AND sender_state = 'pending'";
    Ok(tx.query_one(SELECT, &[&request.from_tenant, &request.from_name, &request.to_name.key()]).await?.get("id"))
}

/// Counts the requests that `tenant` has sent in the last 24 hours.
pub async fn count_recent_requests(db: &impl Sql, tenant: TenantId) -> Result<i64> {
    const SELECT: &str =
        "SELECT count(*) FROM contact_request WHERE from_tenant = $1 AND created_at > now_ms() - 86400000";
    Ok(db.query_one(SELECT, &[&tenant]).await?.get("count"))
}

/// Returns the id of the new request, which has no recipient yet.
pub async fn insert_request(tx: &Transaction, request: &NewRequest) -> Result<String> {
    const INSERT: &str = "
        INSERT INTO contact_request (from_tenant, from_name, to_name, is_target_visible, note, expires_at)
        VALUES ($1, $2, $3, $4, $5, now_ms() + $6) RETURNING id";
    let NewRequest { from_tenant, from_name, to_name, is_target_visible, note } = request;
    let row = tx
        .query_one(INSERT, &[from_tenant, from_name, &to_name.as_str(), is_target_visible, note, &REQUEST_LIFETIME])
        .await?;
    Ok(row.get("id"))
}

/// Returns the recipient if it is set by this call: the request had none, and `to_tenant` has not blocked its sender.
pub async fn set_recipient(
    tx: &Transaction,
    id: &str,
    (to_tenant, to_agent): (Option<TenantId>, Option<String>),
) -> Result<Option<TenantId>> {
    const UPDATE: &str = "
        UPDATE contact_request r SET to_tenant = $2, to_agent = $3
        WHERE id = $1 AND to_tenant IS NULL AND NOT EXISTS (
            SELECT FROM contact_request WHERE from_tenant = r.from_tenant AND to_tenant = $2 AND state = 'blocked')
        RETURNING to_tenant";
    Ok(tx.query_opt(UPDATE, &[&id, &to_tenant, &to_agent]).await?.and_then(|row| row.get("to_tenant")))
}

/// Deletes the grant of an earlier approval, unless it is `grant_id`.
pub async fn store_approval(tx: &Transaction, id: &str, grant_id: i64) -> Result<()> {
    const UPDATE: &str = "
        WITH replaced AS (
            DELETE FROM contact WHERE key = (SELECT approved_grant FROM contact_request WHERE id = $1) AND key <> $2)
        UPDATE contact_request SET state = 'approved', approved_grant = $2 WHERE id = $1";
    tx.query(UPDATE, &[&id, &grant_id]).await.map(drop)
}

pub async fn find_received_request(db: &Db, tenant: Option<TenantId>, id: &str) -> Result<Option<ContactRequest>> {
    let sql = format!("{SELECT_REQUESTS} AND NOT is_sent AND r.id = $2");
    Ok(db.query_opt(&sql, &[&tenant, &id]).await?.as_ref().map(read_request))
}

pub async fn list_requests(
    db: &Db,
    tenant: Option<TenantId>,
    after_position: i64,
    limit: i64,
) -> Result<Vec<ContactRequest>> {
    let sql = format!("{SELECT_REQUESTS} AND position > $2 ORDER BY position LIMIT $3");
    Ok(db.query(&sql, &[&tenant, &after_position, &limit]).await?.iter().map(read_request).collect())
}

pub async fn count_pending_requests(db: &Db, tenant: Option<TenantId>) -> Result<i64> {
    const SELECT: &str =
        "SELECT count(*) FROM contact_request WHERE to_tenant = $1 AND state = 'pending' AND expires_at > now_ms()";
    Ok(db.query_one(SELECT, &[&tenant]).await?.get("count"))
}

/// Returns false if the request is approved. A block also denies the tenant's other pending requests.
pub async fn store_denial(tx: &Transaction, id: &str, denial: Denial) -> Result<bool> {
    const UPDATE: &str = "
        UPDATE contact_request r SET state = CASE WHEN r.id = $1 THEN $2 ELSE 'denied' END FROM contact_request decided
        WHERE decided.id = $1 AND decided.state <> 'approved'
            AND r.from_tenant = decided.from_tenant AND r.to_tenant = decided.to_tenant
            AND (r.id = $1 OR ($2 = 'blocked' AND r.state = 'pending'))
        RETURNING 1";
    Ok(!tx.query(UPDATE, &[&id, &denial.as_str()]).await?.is_empty())
}

pub async fn delete_expired_requests(db: &Db) -> Result<()> {
    db.query("DELETE FROM contact_request WHERE expires_at < now_ms() AND state <> 'blocked'", &[]).await.map(drop)
}
