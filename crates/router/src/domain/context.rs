//! The clock and the limits under which the rules are applied.

use hub_domain::{DurationMs, Limit, LimitOverrides, TenantLimit, Timestamp, check_storage_quota};
use hub_model::Result;

#[derive(Clone, Copy)]
pub struct Limits {
    pub queue_timeout: DurationMs,
    pub task_timeout: DurationMs,
    /// The grace period in which the holder of an expired lease can resume a task that cannot be run again.
    pub lease_grace: DurationMs,
    pub tree_depth: Limit,
    pub tree_tasks: Limit,
    pub output_bytes: Limit,
    pub active_tasks: Limit,
    pub active_tasks_per_owner: Limit,
    pub storage_bytes: Limit,
}

impl Limits {
    pub fn apply_overrides(self, overrides: &LimitOverrides) -> Self {
        Self {
            output_bytes: overrides.resolve_limit(TenantLimit::OutputBytes, self.output_bytes),
            active_tasks_per_owner: overrides.resolve_limit(TenantLimit::ActiveTasks, self.active_tasks_per_owner),
            storage_bytes: overrides.resolve_limit(TenantLimit::StorageBytes, self.storage_bytes),
            ..self
        }
    }
}

#[derive(Clone, Copy)]
pub struct RuleContext {
    pub now: Timestamp,
    /// The hub's cumulative downtime.
    pub downtime: DurationMs,
    pub limits: Limits,
    /// The storage use of the tenant whose command is being applied.
    pub stored_bytes: i64,
}

impl RuleContext {
    pub(super) fn check_storage_limit(self, added_bytes: i64) -> Result<()> {
        if added_bytes > 0 {
            check_storage_quota(self.limits.storage_bytes, self.stored_bytes + added_bytes)
        } else {
            Ok(())
        }
    }
}
