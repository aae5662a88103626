//! A service's background tasks, and its shutdown signal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hub_model::Result;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::supervision::supervise_task;
use crate::telemetry::request_id;

const JOB_ERROR_LOG_INTERVAL: Duration = Duration::from_mins(1);

#[derive(Clone, Default)]
pub struct Lifecycle {
    drain_token: CancellationToken,
    shutdown_token: CancellationToken,
    task_tracker: TaskTracker,
    /// Write-locked while periodic jobs must not start.
    job_start_lock: Arc<RwLock<()>>,
}

/// Limits the log lines of a failing job to one in each [`JOB_ERROR_LOG_INTERVAL`].
#[derive(Default)]
struct ErrorLogLimiter {
    last_log_time: Option<Instant>,
    error_count: u64,
}

impl ErrorLogLimiter {
    /// If this error is to be logged, returns the number of errors since the previous log line.
    fn record_error(&mut self, now: Instant) -> Option<u64> {
        self.error_count += 1;
        self.last_log_time.is_none_or(|time| now - time >= JOB_ERROR_LOG_INTERVAL).then(|| {
            self.last_log_time = Some(now);
            std::mem::take(&mut self.error_count)
        })
    }
}

impl Lifecycle {
    /// Spawns one operation that finishes even if its request is dropped. Shutdown waits for it.
    pub fn spawn_tracked_task<T: Send + 'static>(
        &self,
        operation: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.task_tracker.spawn(request_id::run_with_request_id(request_id::get_current_header(), operation))
    }

    /// Spawns one operation that is dropped at shutdown. If it panics, the process stops.
    pub fn spawn_cancelable_task(&self, name: &'static str, operation: impl Future<Output = ()> + Send + 'static) {
        self.task_tracker.spawn(supervise_task(
            name,
            || true,
            self.shutdown_token.clone().run_until_cancelled_owned(operation),
        ));
    }

    /// Spawns a loop that handles the shutdown signal itself. If it panics or returns earlier, the process stops.
    pub fn spawn_draining_loop(&self, name: &'static str, task: impl Future<Output: Send> + Send + 'static) {
        let shutdown_token = self.shutdown_token.clone();
        self.task_tracker.spawn(supervise_task(name, move || shutdown_token.is_cancelled(), task));
    }

    /// Spawns a loop that is dropped at shutdown. If it panics or returns, the process stops.
    pub fn spawn_loop(&self, name: &'static str, task: impl Future<Output: Send> + Send + 'static) {
        self.spawn_draining_loop(name, self.shutdown_token.clone().run_until_cancelled_owned(task));
    }

    /// Runs `job` after each `interval`, or again immediately if it returns true.
    pub fn spawn_periodic_job<F>(&self, name: &'static str, interval: Duration, job: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<bool>> + Send,
    {
        let job_start_lock = self.job_start_lock.clone();
        self.spawn_loop(name, async move { drop(job_start_lock.read().await); let mut limiter = ErrorLogLimiter::default();
            loop {
                match job().await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => {
                        if let Some(error_count) = limiter.record_error(Instant::now()) {
                            tracing::warn!(job = name, %error, error_count, "a periodic job failed, and will be retried");
                        }
                    }
                }
                tokio::time::sleep(interval).await;
            }
        });
    }

    /// Periodic jobs that are spawned later start only once the guard is dropped.
    pub async fn defer_periodic_jobs(&self) -> impl Send + use<> {
        self.job_start_lock.clone().write_owned().await
    }

    /// Resolves at the start of the drain or of the shutdown.
    pub fn wait_for_drain(&self) -> impl Future<Output = ()> + Send + use<> {
        self.drain_token.child_token().cancelled_owned()
    }

    /// Makes the readiness probe fail. Requests are still served.
    pub fn begin_drain(&self) {
        self.drain_token.cancel();
    }

    pub fn is_draining(&self) -> bool {
        self.drain_token.is_cancelled()
    }

    pub fn is_stopping(&self) -> bool {
        self.shutdown_token.is_cancelled()
    }

    pub fn wait_for_shutdown(&self) -> impl Future<Output = ()> + Send + use<> {
        // A child token has its own lock, so thousands of waiters do not contend for one.
        self.shutdown_token.child_token().cancelled_owned()
    }

    /// Signals shutdown, and returns whether every task finished within `timeout`.
    pub async fn stop_tasks(&self, timeout: Duration) -> bool {
        self.begin_drain();
        self.shutdown_token.cancel();
        self.task_tracker.close();
        tokio::time::timeout(timeout, self.task_tracker.wait()).await.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_errors_are_logged_once_in_each_interval_with_their_count() {
        let (mut limiter, start_time) = (ErrorLogLimiter::default(), Instant::now());
        let error_counts =
            [0, 1, 59, 60, 61].map(|seconds| limiter.record_error(start_time + Duration::from_secs(seconds)));
        assert_eq!(error_counts, [Some(1), None, None, Some(3), None]);
    }

    #[tokio::test]
    async fn only_an_exit_before_shutdown_fails_the_process() {
        let stopped_lifecycle = Lifecycle::default();
        stopped_lifecycle.spawn_loop("poller", std::future::pending::<()>());
        stopped_lifecycle.spawn_draining_loop("server", stopped_lifecycle.wait_for_shutdown());
        assert!(stopped_lifecycle.stop_tasks(Duration::from_mins(1)).await);
        Lifecycle::default().spawn_draining_loop("writer", async {});
        assert_eq!(crate::supervision::wait_for_failure().await.to_string(), "the background task `writer` exited");
    }
}
