//! Reads the tenants and agents that have changed.

use hub_domain::{AgentRecord, ChangeKey, ChangeSeq, FeedPage, TenantRecord};
use hub_model::Result;
use hub_stores::{Db, Row, Sql, read_row};

const PAGE_SIZE: i64 = 200;

fn read_agent(row: Row) -> AgentRecord {
    read_row!(row => AgentRecord { id, tenant, name, is_revoked, is_retired, is_public, card, extended_card })
}

/// A record can be newer than the page's `last_seq`. It then also appears in a later page.
pub async fn load_page(db: &Db, after_seq: ChangeSeq) -> Result<FeedPage> {
    // All keys with the same sequence number are in the same page.
    const SELECT_KEYS: &str = "
        WITH page AS (SELECT coalesce(
            (SELECT number FROM change WHERE number > $1 ORDER BY number OFFSET $2 LIMIT 1), last_seq) AS last_seq
            FROM change_counter)
        SELECT last_seq, array(SELECT key FROM change WHERE number > $1 AND number <= last_seq) AS keys FROM page";
    const SELECT_AGENTS: &str = "
        SELECT key AS id, tenant, name, revoked AS is_revoked, retired AS is_retired, public AS is_public, card,
            extended_card
        FROM agent WHERE key = ANY($1)";
    const SELECT_TENANTS: &str =
        "SELECT key AS id, name, suspended AS is_suspended, retired AS is_retired FROM tenant WHERE key = ANY($1)";
    let row = db.query_one(SELECT_KEYS, &[&after_seq, &PAGE_SIZE]).await?;
    let (last_seq, mut keys): (_, Vec<ChangeKey>) = (row.get("last_seq"), row.get("keys"));
    if keys.is_empty() {
        return Ok(FeedPage { last_seq, tenants: Vec::new(), agents: Vec::new() });
    }
    let agents: Vec<_> = db.query(SELECT_AGENTS, &[&keys]).await?.into_iter().map(read_agent).collect();
    keys.extend(agents.iter().map(|agent| ChangeKey::from(agent.tenant)));
    let rows = db.query(SELECT_TENANTS, &[&keys]).await?;
    let tenants =
        rows.iter().map(|row| read_row!(row => TenantRecord { id, name, is_suspended, is_retired })).collect();
    Ok(FeedPage { last_seq, tenants, agents })
}
