//! The statements of `a2a-hub restore`. They are valid in every storage format.

use hub_model::Result;
use hub_stores::Sql;

/// Whether any tenant or account exists.
pub async fn has_user_data(db: &impl Sql) -> Result<bool> {
    Ok(db.query_one("SELECT EXISTS (SELECT FROM tenant) OR EXISTS (SELECT FROM account)", &[]).await?.get(0))
}

/// Revokes every agent, task and guest token, because any of them may have been revoked after the backup.
pub async fn revoke_restored_tokens(db: &impl Sql) -> Result<()> {
    // Format 1 has neither task tokens nor this column.
    const REVOKE_TASK_TOKENS: &str = "
        DO $$ BEGIN UPDATE change_counter SET task_tokens_since = now_ms(); EXCEPTION WHEN undefined_column THEN END $$";
    db.query(REVOKE_TASK_TOKENS, &[]).await?;
    db.query("DELETE FROM agent_token", &[]).await?;
    db.query("UPDATE guest_token SET revoked = true WHERE NOT revoked", &[]).await.map(drop)
}
