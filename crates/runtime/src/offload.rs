//! Moves a request to a separate thread pool once it is known to be large, so that parsing and encoding it do not delay
//! other requests.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::LazyLock;
use std::task::Poll;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Processing fewer bytes than this costs less than a thread switch.
const MIN_OFFLOADED_BYTES: usize = 256 << 10;

static OFFLOAD_RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(Handle::current().metrics().num_workers()).thread_name("large-requests").enable_all();
    builder.build().expect("the process can start threads")
});

tokio::task_local! {
    static IS_OFFLOAD_REQUESTED: Cell<bool>;
}

/// Runs `future` in the current task, until it calls [`offload_if_large`].
pub async fn run_offloadable_future<F: Future<Output: Send> + Send + 'static>(future: F) -> F::Output {
    let mut future = Box::pin(future);
    let local_output = poll_fn(|context| {
        IS_OFFLOAD_REQUESTED.sync_scope(Cell::new(false), || match future.as_mut().poll(context) {
            Poll::Pending if IS_OFFLOAD_REQUESTED.with(Cell::get) => Poll::Ready(None),
            poll => poll.map(Some),
        })
    });
    match local_output.await {
        Some(output) => output,
        None => run_offloaded(future).await,
    }
}

async fn run_offloaded<F: Future<Output: Send> + Send + 'static>(future: F) -> F::Output {
    let result = AbortOnDropHandle::new(OFFLOAD_RUNTIME.spawn(future)).await;
    result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Continues the enclosing [`run_offloadable_future`] on `OFFLOAD_RUNTIME` if `byte_count` is large.
pub async fn offload_if_large(byte_count: usize) {
    if byte_count >= MIN_OFFLOADED_BYTES && IS_OFFLOAD_REQUESTED.try_with(|flag| flag.set(true)).is_ok() {
        tokio::task::yield_now().await;
    }
}

/// Runs `computation` on `OFFLOAD_RUNTIME` if `byte_count` is large.
pub async fn compute_off_thread<T: Send + 'static>(
    byte_count: usize,
    computation: impl FnOnce() -> T + Send + 'static,
) -> T {
    if byte_count < MIN_OFFLOADED_BYTES { computation() } else { run_offloaded(async { computation() }).await }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_large_inputs_are_offloaded() {
        let get_thread_id = || std::thread::current().id();
        for (byte_count, is_offloaded) in [(MIN_OFFLOADED_BYTES - 1, false), (MIN_OFFLOADED_BYTES, true)] {
            let request = async move {
                offload_if_large(byte_count).await;
                get_thread_id()
            };
            assert_eq!(run_offloadable_future(request).await != get_thread_id(), is_offloaded);
            assert_eq!(compute_off_thread(byte_count, get_thread_id).await != get_thread_id(), is_offloaded);
        }
    }
}
