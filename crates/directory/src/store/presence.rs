//! The `presence` table.

use hub_domain::{AgentId, DurationMs};
use hub_model::Result;
use hub_stores::{Db, Row, Sql};

fn read_agents(rows: Vec<Row>) -> Vec<(AgentId, String)> {
    rows.iter().map(|row| (row.get("key"), row.get("name"))).collect()
}

/// Returns the id and name of each agent that was offline.
pub async fn mark_online(db: &Db, agents: &[AgentId]) -> Result<Vec<(AgentId, String)>> {
    const UPSERT: &str = "
        INSERT INTO presence (agent, last_seen, online)
        SELECT DISTINCT key, now_ms(), false FROM unnest($1::bigint[]) key ORDER BY key
        ON CONFLICT (agent) DO UPDATE SET last_seen = excluded.last_seen";
    const UPDATE: &str = "
        UPDATE presence p SET online = true FROM agent a
        WHERE p.agent = ANY($1) AND NOT p.online AND a.key = p.agent RETURNING a.key, a.name";
    let tx = db.begin().await?;
    tx.query(UPSERT, &[&agents]).await?;
    let rows = tx.query(UPDATE, &[&agents]).await?;
    tx.commit().await.map(|()| read_agents(rows))
}

/// Returns the id and name of each agent that goes offline. Only one replica's call returns a given agent.
pub async fn mark_offline(db: &Db, online_window: DurationMs) -> Result<Vec<(AgentId, String)>> {
    const UPDATE: &str = "
        UPDATE presence p SET online = false FROM agent a WHERE a.key = p.agent AND p.agent = ANY(array(
            SELECT agent FROM presence WHERE online AND last_seen < now_ms() - $1 FOR UPDATE SKIP LOCKED))
        RETURNING a.key, a.name";
    db.query(UPDATE, &[&online_window]).await.map(read_agents)
}

pub async fn filter_online(db: &Db, agents: &[AgentId]) -> Result<Vec<AgentId>> {
    let rows = db.query("SELECT agent FROM presence WHERE agent = ANY($1) AND online", &[&agents]).await?;
    Ok(rows.iter().map(|row| row.get("agent")).collect())
}
