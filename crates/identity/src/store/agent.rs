//! The `agent` table.

use hub_domain::{AgentId, ChangeKey, PrincipalName, TenantId};
use hub_model::Result;
use hub_stores::{Db, Sql, Transaction, change_log, read_row};

use crate::domain::admission::AgentCounts;
use crate::domain::agent::{Agent, CardChange, ListedAgent};

pub async fn find_agent(db: &impl Sql, name: &PrincipalName) -> Result<Option<Agent>> {
    const SELECT: &str = r#"
        SELECT key AS id, tenant, name, revoked AS is_revoked FROM agent
        WHERE lower(name COLLATE "C") = $1 AND NOT retired"#;
    Ok(db.query_opt(SELECT, &[&name.key()]).await?.map(|row| read_row!(row => Agent { id, tenant, name, is_revoked })))
}

pub async fn insert_agent(
    tx: &Transaction,
    tenant: TenantId,
    name: &PrincipalName,
    cards: &CardChange,
) -> Result<Agent> {
    const INSERT: &str = "
        INSERT INTO agent (tenant, name, card, extended_card, public) VALUES ($1, $2, $3, $4, coalesce($5, false))
        RETURNING key";
    let row =
        tx.query_one(INSERT, &[&tenant, &name.as_str(), &cards.card, &cards.extended_card, &cards.is_public]).await?;
    Ok(Agent { id: row.get("key"), tenant, name: name.to_string(), is_revoked: false })
}

/// Returns true if a card or the visibility changed.
pub async fn update_cards(tx: &Transaction, id: AgentId, change: &CardChange) -> Result<bool> {
    const UPDATE: &str = "
        UPDATE agent SET (card, extended_card, public) = (coalesce($2, card), coalesce($3, extended_card),
            coalesce($4, public))
        WHERE key = $1 AND (card, extended_card, public)
            IS DISTINCT FROM (coalesce($2, card), coalesce($3, extended_card), coalesce($4, public))
        RETURNING 1";
    Ok(tx.query_opt(UPDATE, &[&id, &change.card, &change.extended_card, &change.is_public]).await?.is_some())
}

/// Also invalidates every token of these agents and of their guests.
pub async fn revoke_agents(tx: &Transaction, ids: &[AgentId]) -> Result<()> {
    const REVOKE: &str = "UPDATE agent SET revoked = true, token_generation = token_generation + 1 WHERE key = ANY($1)";
    tx.query(REVOKE, &[&ids]).await?;
    super::remote_agent::delete_agents(tx, ids).await?;
    tx.query("DELETE FROM agent_token WHERE agent = ANY($1)", &[&ids]).await?;
    tx.query("UPDATE guest_token SET revoked = true WHERE agent = ANY($1)", &[&ids]).await?;
    change_log::record_keys(tx, &ids.iter().copied().map(ChangeKey::from).collect::<Vec<_>>()).await
}

pub async fn restore_agent(tx: &Transaction, id: AgentId) -> Result<()> {
    tx.query("UPDATE agent SET revoked = false WHERE key = $1", &[&id]).await.map(drop)
}

pub async fn retire_agents(tx: &Transaction, tenant: TenantId) -> Result<()> {
    let rows = tx.query("UPDATE agent SET retired = true WHERE tenant = $1 RETURNING key", &[&tenant]).await?;
    revoke_agents(tx, &rows.iter().map(|row| row.get("key")).collect::<Vec<_>>()).await
}

pub async fn count_agents(db: &impl Sql, tenant: TenantId) -> Result<AgentCounts> {
    const SELECT: &str = "
        SELECT count(*) FILTER (WHERE NOT revoked) AS active_count, count(*) AS total_count FROM agent
        WHERE tenant = $1";
    let row = db.query_one(SELECT, &[&tenant]).await?;
    Ok(read_row!(row => AgentCounts { active_count, total_count }))
}

/// Cards beyond the first `max_card_bytes` are not loaded.
pub async fn list_agents(
    db: &Db,
    tenant: Option<TenantId>,
    after_id: i64,
    limit: i64,
    max_card_bytes: usize,
) -> Result<Vec<ListedAgent>> {
    const SELECT: &str = "
        SELECT key AS id, name, revoked AS is_revoked,
            CASE WHEN sum(octet_length(card)) OVER (ORDER BY key) <= $4::bigint THEN card END AS card,
            (SELECT max(expires_at) FROM agent_token WHERE agent = key) AS expires_at
        FROM agent WHERE tenant = $1 AND key > $2 ORDER BY key LIMIT $3";
    let rows = db.query(SELECT, &[&tenant, &after_id, &limit, &(max_card_bytes as i64)]).await?;
    Ok(rows.iter().map(|row| read_row!(row => ListedAgent { id, name, card, is_revoked, expires_at })).collect())
}
