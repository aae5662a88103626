//! Hashes passwords on blocking threads. The concurrency limit bounds the memory and CPU time of concurrent logins.

use std::sync::Arc;

use hub_model::{Reason, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::domain::password;

const MAX_QUEUE_LENGTH: usize = 64;

pub struct PasswordHasher {
    queue_permits: Semaphore,
    thread_permits: Arc<Semaphore>,
}

pub struct HashPermit(Arc<OwnedSemaphorePermit>);

impl PasswordHasher {
    pub fn new() -> Self {
        let thread_count =
            std::thread::available_parallelism().map_or(1, |core_count| core_count.get() / 2).clamp(1, 4);
        Self { queue_permits: Semaphore::new(MAX_QUEUE_LENGTH), thread_permits: Arc::new(Semaphore::new(thread_count)) }
    }

    pub async fn acquire_permit(&self) -> Result<HashPermit> {
        let create_error = || {
            Reason::Unavailable
                .with_message(format!("password hash queue is full ({MAX_QUEUE_LENGTH} requests)"))
                .with_retry_after(2)
        };
        let _queue_permit = self.queue_permits.try_acquire().map_err(|_| create_error())?;
        Ok(HashPermit(Arc::new(self.thread_permits.clone().acquire_owned().await.map_err(|_| create_error())?)))
    }
}

impl HashPermit {
    /// The thread shares the permit, because it outlives a dropped request.
    async fn run_blocking_task<T: Send + 'static>(
        &self,
        compute_hash: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.0.clone();
        let result = tokio::task::spawn_blocking(move || (compute_hash(), permit).0).await;
        result.ok().flatten().ok_or_else(|| Reason::Internal.with_message("the password could not be hashed"))
    }

    pub async fn hash_password(&self, password: String) -> Result<String> {
        self.run_blocking_task(move || password::hash_password(&password)).await
    }

    pub async fn verify_password(&self, password: String, stored_hash: Option<String>) -> Result<bool> {
        self.run_blocking_task(move || password::verify_password(&password, stored_hash.as_deref())).await
    }
}
