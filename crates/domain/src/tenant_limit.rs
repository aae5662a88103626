//! The limits that the admin can override for one tenant.

use std::collections::BTreeMap;

use hub_model::{Reason, json};
use postgres_types::{FromSql, Type, accepts};
use serde::{Deserialize, Serialize};

use crate::{Limit, SqlResult};

/// The serialized names are stored, and are those of the public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TenantLimit {
    TasksPerMinute,
    ActiveTasks,
    StorageBytes,
    FileBytes,
    OutputBytes,
    Agents,
    RemoteAgents,
    ContactRequestsPerDay,
    Streams,
}

impl std::fmt::Display for TenantLimit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// A value of 0 means no limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitOverrides(pub BTreeMap<TenantLimit, u64>);

impl LimitOverrides {
    pub const NONE: Self = Self(BTreeMap::new());

    /// Returns the override of `name` if there is one, and otherwise `default_limit`.
    pub fn resolve_limit(&self, name: TenantLimit, default_limit: Limit) -> Limit {
        self.0.get(&name).copied().map_or(default_limit, Limit::decode)
    }

    /// Returns a JSON object, or an empty string if there is no override.
    pub fn encode(&self) -> String {
        if self.0.is_empty() { String::new() } else { json::Json::of(&self.0).text().into() }
    }

    /// Ignores unknown names, which a later release may have stored.
    pub fn decode(text: &str) -> Self {
        if text.is_empty() {
            return Self::NONE;
        }
        let values: BTreeMap<String, u64> = json::read_bytes(text.as_bytes()).unwrap_or_default();
        Self(values.into_iter().filter_map(|(name, value)| Some((json::Json::of(&name).parse()?, value))).collect())
    }
}

impl FromSql<'_> for LimitOverrides {
    fn from_sql(_: &Type, bytes: &[u8]) -> SqlResult<Self> {
        Ok(Self::decode(str::from_utf8(bytes)?))
    }

    accepts!(TEXT);
}

/// One limit that a service enforces, and a tenant's current usage.
pub struct LimitUsage {
    pub name: TenantLimit,
    pub default_limit: Limit,
    /// `None` for a limit on the size of one object.
    pub used_amount: Option<i64>,
}

/// Checks `total_bytes` of a tenant's files and messages against its [`TenantLimit::StorageBytes`].
pub fn check_storage_quota(limit: Limit, total_bytes: i64) -> hub_model::Result<()> {
    if limit.allows_total(total_bytes) {
        return Ok(());
    }
    let error = Reason::TooLarge.with_message(format!("the owner's files and messages would exceed {limit} bytes"));
    Err(error.with_hint("Storage is freed as tasks and their files expire."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn override_replaces_only_its_own_default() {
        let overrides = LimitOverrides::decode(r#"{"agents":3,"streams":0,"laterLimit":1}"#);
        let resolve_limit = |name| overrides.resolve_limit(name, Limit::new(7));
        assert_eq!(resolve_limit(TenantLimit::Agents), Limit::new(3));
        assert_eq!(resolve_limit(TenantLimit::Streams), Limit::UNLIMITED);
        assert_eq!(resolve_limit(TenantLimit::ActiveTasks), Limit::new(7));
        assert_eq!(LimitOverrides::decode(&overrides.encode()), overrides);
    }
}
