//! The `agent_token` table, which has one row for each instance of an agent.

use hub_domain::{AgentId, DurationMs, TenantId, Timestamp};
use hub_model::Result;
use hub_runtime::keys::Digest;
use hub_stores::{Sql, Transaction};

/// Returns the token's expiry time.
pub async fn insert_token(
    tx: &Transaction,
    agent: AgentId,
    instance: &str,
    digest: &Digest,
    lifetime: DurationMs,
) -> Result<Timestamp> {
    const INSERT: &str = "
        INSERT INTO agent_token (agent, instance, digest, expires_at) VALUES ($1, $2, $3, now_ms() + $4)
        RETURNING expires_at";
    Ok(tx.query_one(INSERT, &[&agent, &instance, &digest.as_slice(), &lifetime]).await?.get("expires_at"))
}

/// Returns whether the instance had a token.
pub async fn delete_token(tx: &Transaction, agent: AgentId, instance: &str) -> Result<bool> {
    const DELETE: &str = "DELETE FROM agent_token WHERE agent = $1 AND instance = $2 RETURNING 1";
    Ok(tx.query_opt(DELETE, &[&agent, &instance]).await?.is_some())
}

/// Returns the number of tokens that remain.
pub async fn delete_expired_tokens(tx: &Transaction, agent: AgentId) -> Result<i64> {
    const DELETE: &str = "
        WITH expired AS (DELETE FROM agent_token WHERE agent = $1 AND expires_at <= now_ms())
        SELECT count(*) FROM agent_token WHERE agent = $1 AND expires_at > now_ms()";
    Ok(tx.query_one(DELETE, &[&agent]).await?.get("count"))
}

/// Extends each token that was valid at the start of the suspension to expire at least `period` from now.
pub async fn extend_suspended_tokens(tx: &Transaction, tenant: TenantId, period: DurationMs) -> Result<()> {
    const UPDATE: &str = "
        UPDATE agent_token k SET expires_at = now_ms() + $2 FROM agent a JOIN tenant t ON t.key = a.tenant
        WHERE t.key = $1 AND k.agent = a.key AND k.expires_at > t.suspended_at AND k.expires_at < now_ms() + $2";
    tx.query(UPDATE, &[&tenant, &period]).await.map(drop)
}
