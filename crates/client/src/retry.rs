//! Retry conditions and backoff delays.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use crate::{Error, Result};

/// A single call fails immediately if the response's `Retry-After` exceeds this value.
const MAX_CALL_RETRY_AFTER: Duration = Duration::from_secs(10);
/// Jitter adds up to 100% to each of these two maximums.
const MAX_DELAY: Duration = Duration::from_secs(1);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(3);
const SUSPENSION_RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) fn build_backoff(max_retries: usize) -> ExponentialBuilder {
    let builder = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(MAX_DELAY);
    builder.with_max_times(max_retries).with_jitter()
}

/// Adds `Retry-After` to the backoff `delay`, whose jitter prevents clients from retrying simultaneously.
pub(crate) fn add_retry_after(error: &Error, delay: Option<Duration>) -> Option<Duration> {
    let hub_delay = if error.is_suspension() { Some(SUSPENSION_RETRY_INTERVAL) } else { error.retry_after() };
    Some(delay? + hub_delay.unwrap_or_default())
}

/// Whether a single call is retried after `error`.
pub(crate) fn is_call_retryable(error: &Error) -> bool {
    let is_throttled = error.status() == Some(429) && error.retry_after().is_some();
    (error.is_transient() || is_throttled) && error.retry_after() <= Some(MAX_CALL_RETRY_AFTER)
}

/// Whether a worker retries after `error`.
pub(crate) fn is_retryable(error: &Error) -> bool {
    error.is_transient() || error.is_suspension() || error.status() == Some(429)
}

/// Retries an idempotent `operation` up to 4 times.
pub(crate) async fn retry_call<T, F: Future<Output = Result<T>>>(operation: impl FnMut() -> F) -> Result<T> {
    operation.retry(build_backoff(4)).when(is_call_retryable).adjust(add_retry_after).await
}

/// Retries `operation` for as long as the hub is unavailable or overloaded, or the tenant is suspended. The delay grows
/// to `MAX_RECONNECT_DELAY`, which spreads the reconnects of thousands of workers.
pub async fn retry_transient_errors<T, F: Future<Output = Result<T>>>(operation: impl FnMut() -> F) -> Result<T> {
    retry_indefinitely(MAX_RECONNECT_DELAY, operation).await
}

/// Like [`retry_transient_errors`], with delays up to `MAX_DELAY`, because the lease can expire between retries.
pub(crate) async fn retry_under_lease<T, F: Future<Output = Result<T>>>(operation: impl FnMut() -> F) -> Result<T> {
    retry_indefinitely(MAX_DELAY, operation).await
}

async fn retry_indefinitely<T, F: Future<Output = Result<T>>>(
    max_delay: Duration,
    operation: impl FnMut() -> F,
) -> Result<T> {
    let mut logged_status = None;
    let log_error = |error: &Error, _| {
        if logged_status.replace(error.status()) != Some(error.status()) {
            tracing::warn!("{error}; retrying");
        }
    };
    let backoff = build_backoff(usize::MAX).with_max_delay(max_delay);
    operation.retry(backoff).when(is_retryable).adjust(add_retry_after).notify(log_error).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_is_retried_only_if_retry_after_is_at_most_the_maximum() {
        let create_error =
            |seconds| Error::from_response(429, b"").with_retry_after(Some(Duration::from_secs(seconds)));
        assert!(is_call_retryable(&create_error(10)) && !is_call_retryable(&create_error(11)));
        assert!(is_retryable(&create_error(11)));
        assert_eq!(add_retry_after(&create_error(5), Some(MAX_DELAY)), Some(Duration::from_secs(6)));
    }
}
