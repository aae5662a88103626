//! Loads the content of tasks within each tenant's share of memory and of Postgres.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use hub_domain::{Event, EventSeq, Principal, TaskId, TaskView};
use hub_model::Result;
use hub_runtime::fair_share::{FairSemaphore, SharePermit};
use hub_stores::Db;
use parking_lot::Mutex;

use crate::domain::access::Readable;
use crate::domain::checkpoint::CHECKPOINT_INTERVAL;
use crate::domain::task::Detail;
use crate::store::event::{self, ViewRequest};
use crate::store::{checkpoint, task};

/// Content of at most this size requires no permit.
const MAX_SMALL_BYTES: usize = 64 << 10;
const LOAD_SHARE_BYTES: u32 = 4 << 20;
const UNSENT_SHARE_BYTES: u32 = 128 << 20;
const EVENT_PAGE_BYTES: usize = 1 << 20;
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct ContentReader {
    pub db: Db,
    /// Limits the total bytes of concurrent queries. A task that exceeds the share acquires the whole share.
    loading_bytes: FairSemaphore,
    unsent_bytes: FairSemaphore,
    checkpoint_candidates: Mutex<HashSet<TaskId>>,
}

async fn acquire_permit_if_large(semaphore: &FairSemaphore, byte_count: usize) -> Result<Option<SharePermit>> {
    if byte_count <= MAX_SMALL_BYTES {
        Ok(None)
    } else {
        Box::pin(semaphore.wait_for_permit(byte_count)).await.map(Some)
    }
}

impl ContentReader {
    pub fn new(db: Db) -> Self {
        Self {
            db,
            loading_bytes: FairSemaphore::new("large reads", LOAD_SHARE_BYTES, WAIT_TIMEOUT)
                .with_capacity(3 * LOAD_SHARE_BYTES),
            unsent_bytes: FairSemaphore::new("unread stream items", UNSENT_SHARE_BYTES, WAIT_TIMEOUT)
                .with_capacity(2 * UNSENT_SHARE_BYTES),
            checkpoint_candidates: Mutex::default(),
        }
    }

    /// Reserves memory for a stream item, which stays in this process for as long as its reader stalls.
    pub async fn reserve_unsent_bytes(&self, byte_count: usize) -> Result<Option<SharePermit>> {
        acquire_permit_if_large(&self.unsent_bytes, byte_count).await
    }

    pub async fn load_views(&self, requests: &[ViewRequest<'_>]) -> Result<Vec<TaskView>> {
        let has_output = |detail: Detail| detail.has_artifacts || detail.progress_count > 1;
        let byte_count = requests.iter().map(|request| request.task.estimate_size(has_output(request.detail))).sum();
        let _permit = acquire_permit_if_large(&self.loading_bytes, byte_count).await?;
        let views = event::load_views(&self.db, requests).await?;
        for (request, view) in requests.iter().zip(&views) {
            if view.events.len() >= CHECKPOINT_INTERVAL as usize && request.detail.has_artifacts {
                self.request_checkpoint(request.task.id());
            }
        }
        Ok(views)
    }

    pub async fn load_view(&self, viewer: &Principal, task: &Readable, detail: Detail) -> Result<TaskView> {
        Ok(self.load_views(&[ViewRequest { viewer, task, detail }]).await?.swap_remove(0))
    }

    /// Returns up to `limit` events after `seq`, with the permit for sending them.
    pub async fn load_events_after(
        &self,
        task: &Readable<TaskId>,
        seq: EventSeq,
        limit: i32,
    ) -> Result<(Vec<Event>, Option<SharePermit>)> {
        match event::load_events_after(&self.db, task, seq, limit, MAX_SMALL_BYTES).await? {
            (events, Some(required_bytes)) if events.is_empty() => {
                let max_bytes = required_bytes.max(EVENT_PAGE_BYTES);
                let permit = self.reserve_unsent_bytes(max_bytes).await?;
                let _load_permit = self.loading_bytes.wait_for_permit(max_bytes).await?;
                Ok((event::load_events_after(&self.db, task, seq, limit, max_bytes).await?.0, permit))
            }
            (events, _) => Ok((events, None)),
        }
    }

    pub fn request_checkpoint(&self, task: TaskId) {
        self.checkpoint_candidates.lock().insert(task);
    }

    /// Updates the checkpoint of each requested task, one at a time.
    pub async fn write_checkpoints(self: Arc<Self>) -> Result<bool> {
        let candidates = std::mem::take(&mut *self.checkpoint_candidates.lock());
        for id in candidates {
            let old_checkpoint = checkpoint::load_checkpoint(&self.db, id).await?;
            let task = task::find_task(&self.db, id).await?;
            let Some(task) = task.filter(|task| old_checkpoint.is_outdated(task.execution.seq)) else { continue };
            let (task, detail) = (Readable::for_checkpoint(task), Detail { history_length: Some(0), ..Detail::FULL });
            let request = ViewRequest { viewer: &Principal::Anonymous, task: &task, detail };
            let mut view = event::load_views(&self.db, &[request]).await?.swap_remove(0);
            view.events.retain(|event| !event.is_status());
            let previous_seq = old_checkpoint.seq;
            let advance_checkpoint = move || old_checkpoint.advance_to(view.seq, &view.events);
            let new_checkpoint =
                hub_runtime::offload::compute_off_thread(task.estimate_size(true), advance_checkpoint).await?;
            checkpoint::store_checkpoint(&self.db, id, previous_seq, &new_checkpoint).await?;
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use hub_runtime::Settings;
    use hub_runtime::fair_share::run_as_tenant;
    use hub_stores::Database;

    use super::*;

    #[tokio::test]
    async fn unsent_stream_items_are_bounded_per_tenant_and_in_total() {
        // The pool connects on first use, and this test runs no query.
        let settings = Settings::new([("A2A_DATABASE_URL".into(), "postgres://127.0.0.1/unused".into())]);
        let reader = ContentReader::new(Database::from_settings(&settings).create_pool("router", 1, "").unwrap());
        let try_reserve_bytes = |tenant, byte_count| {
            run_as_tenant(Some(tenant), reader.reserve_unsent_bytes(byte_count)).now_or_never().map(Result::unwrap)
        };
        let permits =
            [1, 2, 3].map(|tenant| Vec::from_iter(std::iter::from_fn(|| try_reserve_bytes(tenant, 32 << 20))));
        assert_eq!(permits.each_ref().map(Vec::len), [4, 4, 0]);
        assert!(try_reserve_bytes(1, MAX_SMALL_BYTES).is_some());
        drop(permits);
        assert!(try_reserve_bytes(3, 32 << 20).is_some());
    }
}
