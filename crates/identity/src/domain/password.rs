//! Password rules, and Argon2id hashes.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use hub_model::{Error, Result};
use hub_runtime::keys::generate_token;

const LENGTH_RANGE: RangeInclusive<usize> = 8..=1024;

/// Verified for an unknown user, so that the response time does not reveal whether a user exists.
static DUMMY_HASH: LazyLock<String> = LazyLock::new(|| hash_password(&generate_token("")).unwrap_or_default());

pub fn check_length(field: &str, password: &str) -> Result<()> {
    if LENGTH_RANGE.contains(&password.chars().count()) {
        return Ok(());
    }
    Err(Error::invalid(field, format!("must have {} to {} characters", LENGTH_RANGE.start(), LENGTH_RANGE.end())))
}

pub fn hash_password(password: &str) -> Option<String> {
    Some(Argon2::default().hash_password(password.as_bytes()).ok()?.to_string())
}

/// Returns `None` if `stored_hash` is malformed.
pub fn verify_password(password: &str, stored_hash: Option<&str>) -> Option<bool> {
    let stored_hash = PasswordHash::new(stored_hash.unwrap_or_else(|| &DUMMY_HASH)).ok()?;
    Some(Argon2::default().verify_password(password.as_bytes(), &stored_hash).is_ok())
}
