//! Periodic jobs. Each returns whether it must run again immediately.

use std::sync::Arc;

use futures::future::try_join_all;
use hub_domain::{DurationMs, InboxSeq};
use hub_model::Result;
use hub_stores::Db;
use parking_lot::Mutex;

use super::fanout::Fanout;
use super::writer::handle::Writer;
use crate::domain::command::Command;
use crate::domain::notice::{InboxNotice, TaskNotice};
use crate::service::usage_recorder::UsageRecorder;
use crate::store::{availability, counter, grant_usage, purge, task, tree, usage};

const TIMEOUT_BATCH_SIZE: i64 = 500;
const CASCADE_BATCH_SIZE: i64 = 50;

#[derive(Clone)]
pub struct Maintenance {
    db: Db,
    writer: Writer,
    fanout: Arc<Fanout>,
    usage_recorder: Arc<UsageRecorder>,
    retention: DurationMs,
    /// The last value that was read.
    inbox_floor: Arc<Mutex<Option<InboxSeq>>>,
}

impl Maintenance {
    pub fn new(
        db: Db,
        writer: Writer,
        fanout: Arc<Fanout>,
        usage_recorder: Arc<UsageRecorder>,
        retention: DurationMs,
    ) -> Self {
        Self { db, writer, fanout, usage_recorder, retention, inbox_floor: Arc::default() }
    }

    /// The writer rechecks each task under its row lock, so two replicas can safely submit the same task.
    pub async fn apply_timeouts(self) -> Result<bool> {
        let ids = task::list_due_tasks(&self.db, TIMEOUT_BATCH_SIZE).await?;
        try_join_all(ids.iter().map(|id| self.writer.submit_command(Command::Expire(*id)))).await?;
        Ok(ids.len() as i64 == TIMEOUT_BATCH_SIZE)
    }

    /// A cascade ends only when no descendant is open, because a descendant can create a child task and complete before
    /// it is canceled.
    pub async fn cancel_descendants(self) -> Result<bool> {
        let roots = tree::list_pending_cascades(&self.db, CASCADE_BATCH_SIZE).await?;
        if roots.is_empty() {
            return Ok(false);
        }
        let open_ids = tree::list_open_attached_descendants(&self.db, &roots).await?;
        for ids in open_ids.chunks(TIMEOUT_BATCH_SIZE as usize) {
            try_join_all(ids.iter().map(|id| self.writer.submit_command(Command::CancelDescendant(*id)))).await?;
        }
        if open_ids.is_empty() {
            tree::delete_pending_cascades(&self.db, &roots).await?;
        }
        Ok(true)
    }

    /// Finds commits whose notification was lost, because Redis was unavailable or a replica crashed.
    pub async fn poll_heads(self) -> Result<bool> {
        let floor = counter::load_inbox_floor(&self.db).await?;
        // After a restore, a subscriber may be ahead of its task, and would then skip the task's next events.
        if self.inbox_floor.lock().replace(floor).is_some_and(|previous_floor| previous_floor != floor) {
            self.fanout.close_task_topics();
        }
        let (tasks, agents) = self.fanout.prune_topics();
        if !tasks.is_empty() {
            let heads = task::load_heads(&self.db, &tasks).await?.into_iter();
            let notices: Vec<_> = heads
                .map(|(id, seq)| Arc::new(TaskNotice { id, seq, events: Vec::new(), is_stripped: true }))
                .collect();
            self.fanout.notify_tasks(notices.iter());
        }
        if !agents.is_empty() {
            let heads = counter::load_inbox_heads(&self.db, &agents).await?.into_iter();
            self.fanout.notify_inboxes(
                &heads.map(|(agent, head)| InboxNotice { agent, head, kinds: u32::MAX }).collect::<Vec<_>>(),
            );
        }
        Ok(false)
    }

    pub async fn purge_expired_rows(self) -> Result<bool> {
        grant_usage::delete_past_days(&self.db).await?;
        let has_more_rows = purge::delete_expired_keys_and_channels(&self.db, self.retention).await?;
        let deleted_tasks = purge::delete_expired_tasks(&self.db, self.retention).await?;
        deleted_tasks.iter().for_each(|task| self.usage_recorder.pending.lock().add_deletion(task));
        Ok(has_more_rows || !deleted_tasks.is_empty())
    }

    pub async fn purge_statistics(self) -> Result<bool> {
        usage::delete_expired_rows(&self.db).await.map(|()| false)
    }

    /// Records a gateway's periodic report: adds `throttled_counts`, its number of 429 responses by tenant id and
    /// sender name, to the pending usage, and records that the hub is available.
    pub async fn record_gateway_report(
        &self,
        throttled_counts: impl Iterator<Item = ((i64, String), i64)>,
    ) -> Result<()> {
        throttled_counts.for_each(|(key, count)| {
            *self.usage_recorder.pending.lock().throttled_counts.entry(key).or_default() += count
        });
        availability::record_availability(&self.db).await
    }
}
