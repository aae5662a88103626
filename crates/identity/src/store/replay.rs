//! The `registration_replay` table, which stores the encrypted responses to recent registrations.

use hub_domain::DurationMs;
use hub_model::Result;
use hub_runtime::keys::Digest;
use hub_stores::{Sql, Transaction};

const REPLAY_PERIOD: DurationMs = DurationMs::from_seconds(300);

pub async fn upsert_response(
    tx: &Transaction,
    fingerprint: &Digest,
    token_digest: &Digest,
    response: &[u8],
) -> Result<()> {
    const UPSERT: &str = "
        INSERT INTO registration_replay (request, token, response, expires_at) VALUES ($1, $2, $3, now_ms() + $4)
        ON CONFLICT (request)
        DO UPDATE SET token = excluded.token, response = excluded.response, expires_at = excluded.expires_at";
    tx.query(UPSERT, &[&fingerprint.as_slice(), &token_digest.as_slice(), &response, &REPLAY_PERIOD]).await.map(drop)
}

/// Returns a response only while the token in it is valid.
pub async fn find_response(tx: &Transaction, fingerprint: &Digest) -> Result<Option<Vec<u8>>> {
    const SELECT: &str = "
        SELECT r.response FROM registration_replay r
        JOIN agent_token k ON k.digest = r.token JOIN agent a ON a.key = k.agent JOIN tenant t ON t.key = a.tenant
        WHERE r.request = $1 AND r.expires_at > now_ms() AND k.expires_at > now_ms() AND NOT t.suspended";
    Ok(tx.query_opt(SELECT, &[&fingerprint.as_slice()]).await?.map(|row| row.get("response")))
}
