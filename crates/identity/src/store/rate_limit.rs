//! The `registration` and `login_attempt` tables, which count recent requests by network.

use hub_domain::{DurationMs, PrincipalName};
use hub_model::Result;
use hub_stores::{Db, Sql, Transaction, read_row};

use crate::domain::rate_limit::Network;

pub struct RecentRequests {
    pub request_count: i64,
    /// The time until `request_count` decreases.
    pub reset_delay: DurationMs,
}

pub async fn count_registrations(db: &impl Sql, network: &Network) -> Result<RecentRequests> {
    const SELECT: &str = "
        SELECT count(*) AS request_count, coalesce(min(expires_at) - now_ms(), 0) AS reset_delay FROM registration
        WHERE network = $1 AND expires_at > now_ms()";
    let row = db.query_one(SELECT, &[&network.as_str()]).await?;
    Ok(read_row!(row => RecentRequests { request_count, reset_delay }))
}

pub async fn insert_registration(tx: &Transaction, network: &Network) -> Result<()> {
    const INSERT: &str = "INSERT INTO registration (network, expires_at) VALUES ($1, now_ms() + $2)";
    tx.query(INSERT, &[&network.as_str(), &DurationMs::HOUR]).await.map(drop)
}

/// The count resets 60 s after the last attempt. Attempts beyond `max_attempts` do not postpone the reset.
pub async fn add_login_attempt(
    db: &Db,
    name: &PrincipalName,
    network: &Network,
    max_attempts: i32,
) -> Result<RecentRequests> {
    const UPSERT: &str = "
        INSERT INTO login_attempt AS old (account, network, attempt_count, expires_at)
        VALUES ($1, $2, 1, now_ms() + 60000) ON CONFLICT (account, network) DO UPDATE
        SET attempt_count = CASE WHEN old.expires_at <= now_ms() THEN 1 ELSE old.attempt_count + 1 END,
            expires_at = CASE WHEN old.expires_at > now_ms() AND old.attempt_count >= $3
                THEN old.expires_at ELSE excluded.expires_at END
        RETURNING attempt_count::bigint AS request_count, expires_at - now_ms() AS reset_delay";
    let row = db.query_one(UPSERT, &[&name.key(), &network.as_str(), &max_attempts]).await?;
    Ok(read_row!(row => RecentRequests { request_count, reset_delay }))
}

pub async fn delete_login_attempts(db: &Db, name: &PrincipalName, network: &Network) -> Result<()> {
    db.query("DELETE FROM login_attempt WHERE account = $1 AND network = $2", &[&name.key(), &network.as_str()])
        .await
        .map(drop)
}
