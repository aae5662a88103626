//! Timestamps, as milliseconds since the Unix epoch.

use chrono::{DateTime, SecondsFormat, Utc};

use crate::{Error, Result};

pub fn now() -> i64 {
    Utc::now().timestamp_millis()
}

pub fn to_seconds(millis: i64) -> f64 {
    millis as f64 / 1000.0
}

pub fn format_rfc3339(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Rounds up to a millisecond, so that a `>=` comparison with stored timestamps stays correct.
pub fn parse_rfc3339(field: &str, text: &str) -> Result<i64> {
    let time = DateTime::parse_from_rfc3339(text).map_err(|_| Error::invalid(field, "must be an RFC 3339 time"))?;
    Ok(time.timestamp_millis() + i64::from(time.timestamp_subsec_nanos() % 1_000_000 > 0))
}
