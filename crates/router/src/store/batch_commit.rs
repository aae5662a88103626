//! A batch's second round trip, which writes its changes and commits.

use hub_model::Result;
use hub_stores::Transaction;

use super::counter::CounterChanges;
use super::{channel, event, grant_usage, idempotency, task, task_count, task_file, tree, webhook};
use crate::domain::batch::Batch;
use crate::domain::notice::InboxNotice;
use crate::domain::transition::TaskChangeSet;

/// Returns the new head of each inbox to which `batch` appended items.
pub async fn commit_batch(tx: Transaction, batch: &Batch) -> Result<Vec<InboxNotice>> {
    let select_tasks = |predicate: fn(&TaskChangeSet) -> bool| {
        batch.iter_changed_entries().filter(|entry| predicate(entry)).map(|entry| &entry.task).collect::<Vec<_>>()
    };
    let (counter_changes, counter_write) = CounterChanges::build_write(batch);
    let has_counter_changes = counter_write.row_count > 0;
    let writes = [
        // Updates precede inserts, because a new task may reuse the fingerprint that a stored task releases.
        task::build_execution_update(select_tasks(|entry| !entry.is_new)),
        task::build_insert(select_tasks(|entry| entry.is_new)),
        task::build_definition_update(select_tasks(|entry| entry.has_new_definition)),
        task::build_executor_metadata_update(batch),
        event::build_insert(batch),
        idempotency::build_insert(batch),
        task_file::build_insert(batch),
        tree::build_cascade_insert(batch),
        grant_usage::build_update(batch),
        channel::build_member_insert(batch),
        webhook::build_upsert(batch),
        webhook::build_head_update(select_tasks(|entry| entry.task.execution.has_webhook)),
        task_count::build_upsert(
            select_tasks(|entry| (entry.was_open || entry.is_new) && entry.task.state().is_terminal()),
            1,
        ),
        counter_write,
    ];
    let statements: Vec<_> =
        writes.iter().filter(|write| write.row_count > 0).map(|write| write.to_statement()).collect();
    let results = tx.commit_with(&statements).await?;
    Ok(counter_changes.read_notices(results.last().filter(|_| has_counter_changes).and_then(|rows| rows.first())))
}
