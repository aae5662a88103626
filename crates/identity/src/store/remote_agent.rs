//! The `remote_agent` and `server_ids` tables.

use hub_domain::{AgentId, ChangeSeq, TenantId};
use hub_model::Result;
use hub_runtime::keys::Digest;
use hub_stores::{Db, Sql, Transaction, read_row};

use crate::domain::remote_agent::{ListVersion, RemoteAgent};

pub async fn find_secrets(db: &impl Sql, agent: AgentId) -> Result<Option<Vec<u8>>> {
    Ok(db
        .query_opt("SELECT secrets FROM remote_agent WHERE agent = $1", &[&agent])
        .await?
        .map(|row| row.get("secrets")))
}

pub async fn count_agents(db: &impl Sql, tenant: TenantId, excluded_agent: Option<AgentId>) -> Result<i64> {
    const SELECT: &str = "SELECT count(*) FROM remote_agent JOIN agent ON key = agent WHERE tenant = $1 AND key <> $2";
    Ok(db.query_one(SELECT, &[&tenant, &AgentId::encode(excluded_agent)]).await?.get("count"))
}

/// Returns false if the agent is revoked.
pub async fn upsert_agent(
    tx: &Transaction,
    agent: AgentId,
    token_digest: &Digest,
    secrets: &[u8],
    seq: ChangeSeq,
) -> Result<bool> {
    const UPSERT: &str = "
        INSERT INTO remote_agent (agent, token_digest, secrets, seq)
        SELECT key, $2, $3, $4 FROM agent WHERE key = $1 AND NOT revoked
        ON CONFLICT (agent) DO UPDATE SET token_digest = $2, secrets = $3, seq = $4 RETURNING 1";
    Ok(tx.query_opt(UPSERT, &[&agent, &token_digest.as_slice(), &secrets, &seq]).await?.is_some())
}

/// Changes nothing if the secrets are no longer `old_secrets`.
pub async fn replace_secrets(db: &Db, agent: AgentId, old_secrets: &[u8], new_secrets: &[u8]) -> Result<()> {
    const UPDATE: &str = "UPDATE remote_agent SET secrets = $3 WHERE agent = $1 AND secrets = $2";
    db.query(UPDATE, &[&agent, &old_secrets, &new_secrets]).await.map(drop)
}

/// Also deletes their id mappings.
pub async fn delete_agents(tx: &Transaction, agents: &[AgentId]) -> Result<()> {
    tx.query("DELETE FROM remote_agent WHERE agent = ANY($1)", &[&agents]).await.map(drop)
}

pub async fn load_version(db: &Db) -> Result<ListVersion> {
    const SELECT: &str = "SELECT count(*) AS agent_count, coalesce(max(seq), 0) AS last_seq FROM remote_agent";
    let row = db.query_one(SELECT, &[]).await?;
    Ok(read_row!(row => ListVersion { agent_count, last_seq }))
}

pub async fn list_agents(db: &Db) -> Result<Vec<RemoteAgent>> {
    const SELECT: &str =
        "SELECT key AS id, name, tenant, seq, secrets AS encrypted_secrets FROM remote_agent JOIN agent ON key = agent";
    let rows = db.query(SELECT, &[]).await?;
    Ok(rows.iter().map(|row| read_row!(row => RemoteAgent { id, name, tenant, seq, encrypted_secrets })).collect())
}

/// Also extends the entry's retention, at most once a day.
pub async fn find_server_ids(db: &Db, agent: AgentId, hub_id: &str) -> Result<Option<Vec<u8>>> {
    const SELECT: &str = "
        WITH extended AS (
            UPDATE server_ids SET used_at = now_ms() WHERE agent = $1 AND hub_id = $2 AND used_at < now_ms() - 86400000)
        SELECT ids FROM server_ids WHERE agent = $1 AND hub_id = $2";
    Ok(db.query_opt(SELECT, &[&agent, &hub_id]).await?.map(|row| row.get("ids")))
}

pub async fn upsert_server_ids(db: &Db, agent: AgentId, hub_id: &str, ids: &[u8]) -> Result<()> {
    const UPSERT: &str = "
        INSERT INTO server_ids (agent, hub_id, ids) SELECT agent, $2, $3 FROM remote_agent WHERE agent = $1
        ON CONFLICT (agent, hub_id) DO UPDATE SET ids = $3, used_at = now_ms()";
    db.query(UPSERT, &[&agent, &hub_id, &ids]).await.map(drop)
}
