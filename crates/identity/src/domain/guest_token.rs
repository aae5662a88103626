//! Tokens that authorize an external caller to call one agent.

use hub_domain::{DurationMs, Timestamp};
use hub_model::names::require_id;
use hub_model::{Error, Result};

pub const DEFAULT_LIFETIME: DurationMs = DurationMs::from_seconds(900);
pub const MAX_LIFETIME: DurationMs = DurationMs::from_days(366);
/// The period after expiry during which a token is still listed.
pub const LISTING_PERIOD: DurationMs = DurationMs::DAY;
/// Limits the token size, because the token is sent in an HTTP header.
const MAX_SCOPE_BYTES: usize = 4096;

pub struct MintRequest {
    pub subject: String,
    pub scopes: Vec<String>,
    pub lifetime: DurationMs,
}

pub struct GuestToken {
    pub position: i64,
    pub id: String,
    pub subject: String,
    pub scopes: Vec<String>,
    pub valid_until: Timestamp,
    pub is_revoked: bool,
}

impl MintRequest {
    pub fn validate_fields(&self) -> Result<()> {
        require_id("subject", &self.subject)?;
        self.scopes.iter().try_for_each(|scope| require_id("scopes", scope))?;
        if self.scopes.is_empty() {
            Err(Error::invalid("scopes", "must contain a skill id, or `*` for every skill"))
        } else if self.scopes.iter().map(|scope| scope.len() + 3).sum::<usize>() > MAX_SCOPE_BYTES {
            Err(Error::invalid("scopes", format!("must not exceed {MAX_SCOPE_BYTES} bytes")))
        } else if self.lifetime > MAX_LIFETIME {
            Err(Error::invalid("ttl", "must be at most 366 days"))
        } else {
            Ok(())
        }
    }
}
