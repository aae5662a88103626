//! The order of an agent's queue: by descending priority, then round-robin by sender, then each sender's oldest task.
//!
//! The SQL function `lock_queued_tasks` selects the tasks that are first in this order.

use std::cmp::Reverse;
use std::collections::HashMap;

use hub_domain::{MAX_PRIORITY, TaskId};

use super::task::TaskDefinition;

pub const PRIORITY_COUNT: usize = 2 * MAX_PRIORITY as usize + 1;

/// For each priority from the lowest, the encoded `sender_tenant` of the last task that was claimed.
#[derive(Clone, Copy)]
pub struct QueueCursor(pub [i64; PRIORITY_COUNT]);

impl Default for QueueCursor {
    fn default() -> Self {
        Self([i64::MAX; PRIORITY_COUNT])
    }
}

fn get_priority_index(task: &TaskDefinition) -> usize {
    (task.priority + MAX_PRIORITY) as usize
}

impl QueueCursor {
    /// `tasks` must be in order of id.
    pub fn order_tasks(&self, tasks: &[&TaskDefinition]) -> Vec<TaskId> {
        let mut task_counts = HashMap::<_, usize>::new();
        let compute_sort_key = |task: &&TaskDefinition| {
            let sender = task.sender_tenant.encode();
            let round = task_counts.entry((task.priority, sender)).or_default();
            *round += 1;
            (Reverse(task.priority), *round, sender >= self.0[get_priority_index(task)], Reverse(sender), task.id)
        };
        let mut sort_keys: Vec<_> = tasks.iter().map(compute_sort_key).collect();
        sort_keys.sort_unstable();
        sort_keys.into_iter().map(|(.., id)| id).collect()
    }

    pub fn record_claim(&mut self, task: &TaskDefinition) {
        self.0[get_priority_index(task)] = task.sender_tenant.encode();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::test_support::{create_agent, create_definition};

    #[test]
    fn single_claims_alternate_between_senders_after_higher_priorities() {
        let create_task =
            |(tenant, priority)| TaskDefinition { priority, ..create_definition(&create_agent(tenant, 10)) };
        let tasks = [(1, 0), (1, 0), (1, 0), (3, 0), (3, 0), (4, 1), (5, -1)].map(create_task);
        let (mut cursor, mut queue, mut claimed_indexes) = (QueueCursor::default(), Vec::from_iter(&tasks), Vec::new());
        while let Some(&id) = cursor.order_tasks(&queue).first() {
            let index = tasks.iter().position(|task| task.id == id).unwrap();
            cursor.record_claim(&tasks[index]);
            queue.retain(|task| task.id != id);
            claimed_indexes.push(index);
        }
        assert_eq!(claimed_indexes, [5, 3, 0, 4, 1, 2, 6]);
    }
}
