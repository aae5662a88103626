//! Reads of the `agent` table through the consent and visibility rules.

use hub_domain::{AgentId, AgentRef, Principal, PrincipalName, TenantId};
use hub_model::Result;
use hub_stores::{Db, Row, Sql, read_row};

use super::contact::read_terms;
use crate::domain::card::{Route, StoredCards, VisibleAgent};

/// Returns the tenant id and agent id arguments of the SQL functions `visible` and `reachable`.
pub(super) fn encode_viewer(viewer: &Principal) -> (i64, i64) {
    match viewer.as_delegate() {
        Some(delegate) => (TenantId::encode(delegate.agent.tenant), AgentId::encode(delegate.agent.id)),
        None => (TenantId::encode(viewer.tenant()), AgentId::encode(viewer.agent_id())),
    }
}

fn read_cards(row: &Row) -> StoredCards {
    read_row!(row => StoredCards { card, extended_card })
}

pub async fn find_visible_agent(
    db: &Db,
    viewer: &Principal,
    name: &PrincipalName,
    is_grant_optional: bool,
) -> Result<Option<VisibleAgent>> {
    const SELECT: &str = "SELECT key, name, card, extended_card, modified_at FROM visible($2, $3, $4) WHERE id = $1";
    let (tenant, agent) = encode_viewer(viewer);
    let row = db.query_opt(SELECT, &[&name.key(), &tenant, &agent, &is_grant_optional]).await?;
    Ok(row.map(|row| read_row!(row => VisibleAgent { id: row.get("key"), name, cards: read_cards(&row), modified_at })))
}

/// Whether `name` identifies an agent that is visible to `viewer`, or the owner of such an agent.
pub async fn is_name_visible(
    db: &Db,
    viewer: &Principal,
    name: &PrincipalName,
    is_grant_optional: bool,
) -> Result<bool> {
    const SELECT: &str = r#"
        SELECT EXISTS (SELECT FROM visible($2, $3, $4) WHERE id = $1)
            OR EXISTS (SELECT FROM visible($2, $3, $4)
                WHERE tenant = ANY(array(SELECT key FROM tenant WHERE id = $1 COLLATE "default"))) AS is_visible"#;
    let (tenant, agent) = encode_viewer(viewer);
    Ok(db.query_one(SELECT, &[&name.key(), &tenant, &agent, &is_grant_optional]).await?.get("is_visible"))
}

pub async fn find_route(db: &Db, sender: &Principal, name: &PrincipalName) -> Result<Option<Route>> {
    // The most specific one-way grant applies, and otherwise the pair of mutual grants that expires last.
    const SELECT_BY_CONSENT: &str = "
        SELECT a.key, a.name, a.tenant, a.tenant_name, a.card, a.extended_card, r.until - now_ms() AS remaining_time,
            c.last_seq, r.one_way_grant, g.skills, g.tasks_per_day, g.active_tasks, g.priority
        FROM live_agent a JOIN reachable($2, $3) r ON r.agent = a.key LEFT JOIN contact g ON g.key = r.one_way_grant,
            change_counter c
        WHERE a.id = $1 ORDER BY g.to_agent DESC NULLS LAST, g.only_agent DESC, r.until DESC NULLS FIRST LIMIT 1";
    // The local guest has no audience, and may call any agent.
    const SELECT_BY_AUDIENCE: &str = "
        SELECT a.key, a.name, a.tenant, a.tenant_name, a.card, a.extended_card, NULL::bigint AS remaining_time,
            c.last_seq, NULL::bigint AS one_way_grant
        FROM live_agent a, change_counter c WHERE a.id = $1 AND a.key = coalesce($2, a.key)";
    let (tenant, agent) = encode_viewer(sender);
    let row = match sender.as_guest() {
        Some(_) => db.query_opt(SELECT_BY_AUDIENCE, &[&name.key(), &sender.audience().map(|agent| agent.id)]).await?,
        None => db.query_opt(SELECT_BY_CONSENT, &[&name.key(), &tenant, &agent]).await?,
    };
    Ok(row.map(|row| Route {
        agent: read_row!(row => AgentRef { id: row.get("key"), name, tenant, tenant_name }),
        cards: read_cards(&row),
        remaining_time: row.get("remaining_time"),
        seq: row.get("last_seq"),
        one_way_grant: row.get::<_, Option<i64>>("one_way_grant").map(|id| (id, read_terms(&row))),
    }))
}

pub async fn find_own_agent(db: &Db, tenant: TenantId, name: &PrincipalName) -> Result<Option<AgentId>> {
    let row = db.query_opt("SELECT key FROM agent WHERE id = $1 AND tenant = $2", &[&name.key(), &tenant]).await?;
    Ok(row.map(|row| row.get("key")))
}
