//! Writes to the replicas of identity's tenants and agents.

use hub_domain::{AgentRecord, ChangeSeq, PrincipalName, TenantId, TenantRecord};
use hub_model::Result;
use hub_stores::{Db, Sql, Transaction, read_row};

pub async fn load_applied_seq(db: &Db) -> Result<ChangeSeq> {
    Ok(db.query_one("SELECT identity_number FROM change_counter", &[]).await?.get("identity_number"))
}

/// Returns false if the stored sequence number is no longer `expected_seq`, because another replica has advanced it.
pub async fn advance_applied_seq(tx: &Transaction, expected_seq: ChangeSeq, new_seq: ChangeSeq) -> Result<bool> {
    const UPDATE: &str = "UPDATE change_counter SET identity_number = $2 WHERE identity_number = $1 RETURNING 1";
    Ok(tx.query_opt(UPDATE, &[&expected_seq, &new_seq]).await?.is_some())
}

pub async fn upsert_tenant(tx: &Transaction, tenant: &TenantRecord) -> Result<()> {
    const UPSERT: &str = "
        INSERT INTO tenant (key, id, name, suspended) VALUES ($1, $2, $3, $4)
        ON CONFLICT (key) DO UPDATE SET suspended = $4";
    let name = PrincipalName::from_stored(&tenant.name);
    tx.query(UPSERT, &[&tenant.id, &name.key(), &tenant.name, &tenant.is_suspended]).await.map(drop)
}

pub async fn delete_tenant(tx: &Transaction, tenant: TenantId) -> Result<()> {
    tx.query("DELETE FROM tenant WHERE key = $1", &[&tenant]).await?;
    tx.query("DELETE FROM agent WHERE tenant = $1", &[&tenant]).await?;
    tx.query("DELETE FROM contact_request WHERE from_tenant = $1", &[&tenant]).await?;
    tx.query("UPDATE contact_request SET to_tenant = NULL, state = 'pending' WHERE to_tenant = $1", &[&tenant]).await?;
    tx.query("DELETE FROM contact WHERE tenant = $1 OR to_tenant = $1", &[&tenant]).await.map(drop)
}

pub struct AgentUpsert {
    pub is_new: bool,
    /// False if the agent's search terms must be replaced.
    pub is_indexed: bool,
}

pub async fn upsert_agent(tx: &Transaction, agent: &AgentRecord, skill_names: &[String]) -> Result<AgentUpsert> {
    const UPSERT: &str = "
        INSERT INTO agent AS old (key, tenant, id, name, revoked, public, card, extended_card, skills, modified_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, now_ms())
        ON CONFLICT (key) DO UPDATE
        SET revoked = $5, public = $6, card = $7, extended_card = $8, skills = $9,
            is_indexed = old.is_indexed AND (old.public, old.card) = ($6, $7),
            modified_at = CASE WHEN (old.card, old.extended_card) IS DISTINCT FROM ($7, $8)
                THEN now_ms() ELSE old.modified_at END
        RETURNING xmax = 0 AS is_new, is_indexed";
    let AgentRecord { id, tenant, name, is_revoked, is_public, card, extended_card, .. } = agent;
    let parsed_name = PrincipalName::from_stored(name);
    let row = tx
        .query_one(
            UPSERT,
            &[id, tenant, &parsed_name.key(), name, is_revoked, is_public, card, extended_card, &skill_names],
        )
        .await?;
    Ok(read_row!(row => AgentUpsert { is_new, is_indexed }))
}
