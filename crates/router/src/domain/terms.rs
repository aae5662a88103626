//! The terms of a one-way grant, which limit the tasks that are sent under it.

use hub_domain::{DurationMs, Limit, Timestamp};
use hub_model::{Reason, Result};
use postgres_types::{FromSql, ToSql};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromSql, ToSql)]
#[postgres(transparent)]
pub struct GrantId(pub i64);

#[derive(Clone, Copy)]
pub struct Terms {
    pub grant: GrantId,
    pub tasks_per_day: Limit,
    pub active_tasks: Limit,
    pub priority: i32,
}

#[derive(Clone, Copy, Default)]
pub struct GrantUsage {
    /// The number of tasks sent in the current UTC day.
    pub task_count: i64,
    pub open_count: i64,
}

impl Terms {
    pub fn has_limits(&self) -> bool {
        [self.tasks_per_day, self.active_tasks] != [Limit::UNLIMITED; 2]
    }

    /// Returns `usage` with both counts incremented. Fails if either exceeds its limit.
    pub fn admit_task(&self, usage: GrantUsage, now: Timestamp) -> Result<GrantUsage> {
        let usage = GrantUsage { task_count: usage.task_count + 1, open_count: usage.open_count + 1 };
        let (name, limit, retry_seconds) = if !self.tasks_per_day.allows_total(usage.task_count) {
            ("tasksPerDay", self.tasks_per_day, (DurationMs::DAY.0 - now.0 % DurationMs::DAY.0) / 1000 + 1)
        } else if !self.active_tasks.allows_total(usage.open_count) {
            ("activeTasks", self.active_tasks, 5)
        } else {
            return Ok(usage);
        };
        let error = Reason::TooMany.with_message(format!("the task would exceed the grant's terms: {name} is {limit}"));
        Err(error.with_retry_after(retry_seconds as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_message_contains_the_exceeded_limit() {
        let terms = Terms { grant: GrantId(1), tasks_per_day: Limit::new(3), active_tasks: Limit::new(1), priority: 0 };
        let admit_task = |task_count, open_count| {
            let result = terms.admit_task(GrantUsage { task_count, open_count }, Timestamp(0));
            result.map(|usage| usage.task_count).map_err(|error| error.message)
        };
        assert_eq!(admit_task(2, 0), Ok(3));
        assert!(admit_task(3, 0).unwrap_err().ends_with("tasksPerDay is 3"));
        assert!(admit_task(2, 1).unwrap_err().ends_with("activeTasks is 1"));
    }
}
