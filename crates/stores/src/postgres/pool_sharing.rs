//! Shares a connection pool among concurrent callers, by per-tenant limits or by pipelining.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hub_model::{Reason, Result};
use hub_runtime::fair_share::{FairSemaphore, SharePermit};
use parking_lot::Mutex;

use super::database::Object;

/// The number of statements after which a pipeline's connection returns to the pool, which checks its health.
const MAX_PIPELINED_STATEMENTS: usize = 32;

pub struct PoolSharing {
    pub is_pipelined: bool,
    /// The two shares are separate, so that a statement inside a transaction cannot wait for that transaction.
    statements: FairSemaphore,
    transactions: FairSemaphore,
    timeout: Duration,
    last_response_time: Mutex<Instant>,
    /// The connection of the current pipeline, and its statement count.
    pipeline: tokio::sync::Mutex<(Weak<Object>, usize)>,
}

impl PoolSharing {
    pub fn new(pool_size: usize, timeout: Duration, is_pipelined: bool) -> Self {
        Self {
            is_pipelined,
            statements: FairSemaphore::new("database queries", pool_size as u32 / 2, timeout),
            transactions: FairSemaphore::new("database transactions", pool_size as u32 / 4, timeout),
            timeout,
            last_response_time: Mutex::new(Instant::now()),
            pipeline: Default::default(),
        }
    }

    pub fn record_response(&self) {
        *self.last_response_time.lock() = Instant::now();
    }

    pub async fn acquire_statement_permit(&self) -> Result<SharePermit> {
        self.acquire_share_permit(&self.statements).await
    }

    pub async fn acquire_transaction_permit(&self) -> Result<SharePermit> {
        self.acquire_share_permit(&self.transactions).await
    }

    /// If Postgres has not responded recently, the cause of a timeout is an outage, not the tenant's load.
    async fn acquire_share_permit(&self, semaphore: &FairSemaphore) -> Result<SharePermit> {
        semaphore.wait_for_permit(1).await.map_err(|error| {
            let is_outage = self.last_response_time.lock().elapsed() > self.timeout / 2;
            if is_outage { Reason::Unavailable.with_message("the database is unavailable") } else { error }
        })
    }

    /// Returns the current pipeline's connection, or starts a pipeline on `new_connection`.
    pub async fn join_pipeline(&self, new_connection: impl Future<Output = Result<Object>>) -> Result<Arc<Object>> {
        let lock_result = tokio::time::timeout(self.timeout, self.pipeline.lock()).await;
        let mut pipeline = lock_result.map_err(|_| Reason::Unavailable.with_message("the database is unavailable"))?;
        if pipeline.1 < MAX_PIPELINED_STATEMENTS
            && let Some(connection) = pipeline.0.upgrade().filter(|connection| !connection.is_closed())
        {
            pipeline.1 += 1;
            return Ok(connection);
        }
        let connection = Arc::new(Box::pin(new_connection).await?);
        *pipeline = (Arc::downgrade(&connection), 1);
        Ok(connection)
    }
}
