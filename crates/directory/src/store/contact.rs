//! The `contact` table, which has one row for each grant.

use hub_domain::{AgentId, DurationMs, TenantId};
use hub_model::Result;
use hub_stores::{Db, Row, Sql, Transaction, read_row};

use crate::domain::contact::{Contact, GrantKey, GrantRequest, GrantTerms};

/// A grant to an unregistered name binds to the principal that registers the name within this period.
const BINDING_PERIOD: DurationMs = DurationMs::DAY;

pub struct UpsertResult {
    pub grant_id: i64,
    pub is_update: bool,
    /// The number of the tenant's grants before the upsert.
    pub grant_count: i64,
}

pub(super) fn read_terms(row: &Row) -> GrantTerms {
    read_row!(row => GrantTerms { skills, tasks_per_day, active_tasks, priority })
}

pub async fn upsert_grant(tx: &Transaction, key: &GrantKey, request: &GrantRequest) -> Result<UpsertResult> {
    const UPSERT: &str = "
        INSERT INTO contact (tenant, principal, principal_name, only_agent, binds_until, expires_at, is_one_way, skills,
            tasks_per_day, active_tasks, priority)
        VALUES ($1, $2, $3, $4, now_ms() + $5, now_ms() + $6, $7, $8, $9, $10, $11)
        ON CONFLICT (tenant, principal, only_agent, is_one_way)
        DO UPDATE SET binds_until = excluded.binds_until, expires_at = excluded.expires_at, skills = $8,
            tasks_per_day = $9, active_tasks = $10, priority = $11
        RETURNING key AS grant_id, xmax <> 0 AS is_update,
            (SELECT count(*) FROM contact WHERE tenant = $1) AS grant_count";
    let (GrantKey { tenant, grantee, .. }, only_agent, no_terms) =
        (key, AgentId::encode(key.only_agent), GrantTerms::default());
    let GrantTerms { skills, tasks_per_day, active_tasks, priority } = request.terms.as_ref().unwrap_or(&no_terms);
    let row = tx
        .query_one(
            UPSERT,
            &[
                tenant,
                &grantee.key(),
                &grantee.as_str(),
                &only_agent,
                &BINDING_PERIOD,
                &request.lifetime,
                &request.terms.is_some(),
                skills,
                tasks_per_day,
                active_tasks,
                priority,
            ],
        )
        .await?;
    Ok(read_row!(row => UpsertResult { grant_id, is_update, grant_count }))
}

/// If `key.only_agent` is `None`, deletes every grant of `key.tenant` to `key.grantee`.
pub async fn delete_grants(tx: &Transaction, key: &GrantKey) -> Result<()> {
    const DELETE: &str =
        "DELETE FROM contact WHERE tenant = $1 AND principal = $2 AND only_agent = coalesce($3, only_agent)";
    tx.query(DELETE, &[&key.tenant, &key.grantee.key(), &key.only_agent]).await.map(drop)
}

pub async fn delete_expired_grants(db: &Db) -> Result<()> {
    db.query("DELETE FROM contact WHERE expires_at < now_ms()", &[]).await.map(drop)
}

/// Binds unbound grants to the principals named by `name_keys`. A grant to a user applies to all of the user's agents.
pub async fn bind_grants(tx: &Transaction, name_keys: &[&str]) -> Result<()> {
    const BIND_TO_USERS: &str = "
        UPDATE contact c SET to_tenant = t.key, to_agent = 0 FROM tenant t
        WHERE c.principal = ANY($1) AND c.to_tenant IS NULL AND c.binds_until > now_ms() AND t.id = c.principal";
    const BIND_TO_AGENTS: &str = "
        UPDATE contact c SET to_tenant = a.tenant, to_agent = a.key FROM agent a
        WHERE c.principal = ANY($1) AND c.to_tenant IS NULL AND c.binds_until > now_ms() AND a.id = c.principal";
    tx.query(BIND_TO_USERS, &[&name_keys]).await?;
    tx.query(BIND_TO_AGENTS, &[&name_keys]).await.map(drop)
}

pub async fn list_contacts(db: &Db, tenant: Option<TenantId>, after_position: i64, limit: i64) -> Result<Vec<Contact>> {
    const SELECT: &str = "
        SELECT c.key AS position, c.tenant = $1 AS is_given, t.name AS owner_name, c.principal_name AS grantee_name,
            a.name AS agent_name, c.expires_at, c.is_one_way, c.skills, c.tasks_per_day, c.active_tasks, c.priority,
            NOT c.is_one_way AND EXISTS (SELECT FROM live_contact r
                WHERE r.tenant = c.to_tenant AND r.to_tenant = c.tenant AND NOT r.is_one_way) AS is_mutual
        FROM live_contact c JOIN tenant t ON t.key = c.tenant LEFT JOIN agent a ON a.key = c.only_agent
        WHERE (c.tenant = $1 OR c.to_tenant = $1) AND c.key > $2 ORDER BY c.key LIMIT $3";
    let rows = db.query(SELECT, &[&tenant, &after_position, &limit]).await?.into_iter();
    let read_contact = |row: Row| {
        read_row!(row => Contact {
            position, is_given, owner_name, grantee_name, agent_name, expires_at, is_mutual, is_one_way,
            terms: read_terms(&row),
        })
    };
    Ok(rows.map(read_contact).collect())
}

pub async fn is_owner_only(db: &Db, tenant: Option<TenantId>) -> Result<bool> {
    Ok(db.query_opt("SELECT FROM tenant WHERE key = $1 AND contacts_need_owner", &[&tenant]).await?.is_some())
}

/// Returns false if the tenant has not been replicated yet.
pub async fn set_owner_only(db: &Db, tenant: TenantId, is_owner_only: bool) -> Result<bool> {
    const UPDATE: &str = "UPDATE tenant SET contacts_need_owner = $2 WHERE key = $1 RETURNING 1";
    Ok(db.query_opt(UPDATE, &[&tenant, &is_owner_only]).await?.is_some())
}
