//! The `guest_token` table.

use hub_domain::AgentId;
use hub_model::Result;
use hub_stores::{Db, Row, Sql, Transaction, read_row};

use crate::domain::guest_token::{GuestToken, LISTING_PERIOD, MintRequest};

const COLUMNS: &str = "key AS position, id, subject, scopes, valid_until, revoked AS is_revoked";

fn read_token(row: Row) -> GuestToken {
    read_row!(row => GuestToken { position, id, subject, scopes, valid_until, is_revoked })
}

pub async fn insert_token(tx: &Transaction, id: &str, agent: AgentId, request: &MintRequest) -> Result<GuestToken> {
    let sql = format!(
        "INSERT INTO guest_token (id, agent, subject, scopes, valid_until) VALUES ($1, $2, $3, $4, now_ms() + $5)
        RETURNING {COLUMNS}"
    );
    tx.query_one(&sql, &[&id, &agent, &request.subject, &request.scopes, &request.lifetime]).await.map(read_token)
}

pub async fn list_tokens(db: &Db, agent: AgentId, before_position: i64, limit: i64) -> Result<Vec<GuestToken>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM guest_token
        WHERE agent = $1 AND key < $2 AND valid_until > now_ms() - $4 ORDER BY key DESC LIMIT $3"
    );
    Ok(db
        .query(&sql, &[&agent, &before_position, &limit, &LISTING_PERIOD])
        .await?
        .into_iter()
        .map(read_token)
        .collect())
}

/// Returns the token's subject, or `None` if the agent has no such token.
pub async fn revoke_token(tx: &Transaction, agent: AgentId, id: &str) -> Result<Option<String>> {
    const UPDATE: &str = "UPDATE guest_token SET revoked = true WHERE agent = $1 AND id = $2 RETURNING subject";
    Ok(tx.query_opt(UPDATE, &[&agent, &id]).await?.map(|row| row.get("subject")))
}
