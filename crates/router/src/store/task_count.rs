//! The `task_count` table: the number of ended tasks in each group, so that a list's total needs no scan of `task`.
//!
//! An ended task's group is immutable. Its count is incremented when the task ends, and decremented when it is purged.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::unnest::{BulkWrite, build_bulk_write};
use crate::domain::task::Task;

const ROWS: &str =
    "unnest($1::bigint[], $2::text[], $3::bigint[], $4::text[], $5::text[], $6::text[], $7::integer[], $8::bigint[])";
const GROUP: &str = "sender_tenant, sender, executor_tenant, executor_name, executor_owner, skill, state";

/// Takes the arrays of [`build_upsert`].
pub(super) static DELETE_EMPTY_GROUPS: LazyLock<String> = LazyLock::new(|| {
    format!("DELETE FROM task_count WHERE count = 0 AND ({GROUP}) IN (SELECT {GROUP} FROM {ROWS} u ({GROUP}))")
});

/// Adds `increment` for each task. Rows are locked in the order of the arrays, which is the same for every writer.
pub(super) fn build_upsert<'a>(tasks: impl IntoIterator<Item = &'a Task>, increment: i64) -> BulkWrite<'a> {
    static UPSERT: LazyLock<String> = LazyLock::new(|| {
        format!(
            "INSERT INTO task_count ({GROUP}, count) SELECT {GROUP}, count FROM {ROWS} u ({GROUP}, count)
            ON CONFLICT ({GROUP}) DO UPDATE SET count = task_count.count + excluded.count"
        )
    });
    let mut group_counts = BTreeMap::<_, i64>::new();
    for Task { definition, execution } in tasks {
        // Only a guest's list is limited to one sender and to some skills.
        let is_guest = definition.sender_tenant.tenant().is_none();
        let (sender, skill) =
            if is_guest { (definition.sender.to_string(), &definition.skill[..]) } else { (String::new(), "") };
        let (name, owner, state) = (&definition.executor_name, &definition.executor_owner, execution.state as i32);
        *group_counts
            .entry((definition.sender_tenant.encode(), sender, definition.executor_tenant, name, owner, skill, state))
            .or_default() += increment;
    }
    let rows: Vec<_> = group_counts.iter().collect();
    build_bulk_write!(
        &UPSERT,
        rows,
        |(key, increment)| key.0,
        key.1.clone(),
        key.2,
        key.3,
        key.4,
        key.5,
        key.6,
        *increment
    )
}
