//! Collects usage statistics in memory, so that they add no statement to a batch.

use std::sync::Arc;

use hub_model::{Error, Result};
use hub_stores::Db;
use parking_lot::Mutex;

use crate::domain::usage::PendingUsage;
use crate::store::usage;

pub struct UsageRecorder {
    db: Db,
    pub pending: Mutex<PendingUsage>,
    /// Makes a flush wait for the previous one, so that its caller can read all of this replica's statistics.
    flush_lock: tokio::sync::Mutex<()>,
}

impl UsageRecorder {
    pub fn new(db: Db) -> Self {
        Self { db, pending: Mutex::default(), flush_lock: Default::default() }
    }

    /// After an error the statistics are discarded, because the write may have committed.
    pub async fn flush_usage(self: Arc<Self>) -> Result<bool> {
        // The spawned task completes even if the caller is dropped.
        let flush = tokio::spawn(async move {
            let _guard = self.flush_lock.lock().await;
            let usage = std::mem::take(&mut *self.pending.lock());
            let is_empty = usage.pairs.is_empty() && usage.throttled_counts.is_empty();
            if is_empty { Ok(()) } else { usage::add_usage(&self.db, &usage).await }
        });
        flush.await.map_err(|_| Error::shutting_down())?.map(|()| false)
    }
}
