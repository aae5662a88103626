//! Deletes expired rows.

use hub_domain::DurationMs;
use hub_model::Result;
use hub_stores::{Db, Sql};

use crate::domain::guest_token::{LISTING_PERIOD, MAX_LIFETIME};
use crate::domain::remote_agent::SERVER_IDS_RETENTION;

const BATCH_SIZE: usize = 1000;

/// Deletes one batch from each table, and returns whether more rows may remain.
pub async fn delete_expired_rows(db: &Db, audit_retention: DurationMs) -> Result<bool> {
    let tables = [
        ("audit", "time", audit_retention),
        ("guest_token", "NOT revoked AND valid_until", LISTING_PERIOD),
        // A revoked token's row disables the webhooks created with it, so it has a longer retention.
        ("guest_token", "revoked AND valid_until", MAX_LIFETIME),
        ("server_ids", "used_at", SERVER_IDS_RETENTION),
        ("registration", "expires_at", DurationMs::ZERO),
        ("login_attempt", "expires_at", DurationMs::ZERO),
        ("registration_replay", "expires_at", DurationMs::ZERO),
    ];
    let mut has_more = false;
    for (table, condition_prefix, retention) in tables {
        let sql = format!(
            "DELETE FROM {table} WHERE ctid = ANY(array(
                SELECT ctid FROM {table} WHERE {condition_prefix} < now_ms() - $1
                LIMIT {BATCH_SIZE} FOR UPDATE SKIP LOCKED)) RETURNING 1"
        );
        has_more |= db.query(&sql, &[&retention]).await?.len() == BATCH_SIZE;
    }
    Ok(has_more)
}
