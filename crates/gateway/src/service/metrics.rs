//! The counts of open streams and throttled requests.

use std::sync::LazyLock;

use hub_runtime::telemetry::metrics;
use opentelemetry::metrics::{Counter, UpDownCounter};

static OPEN_STREAMS: LazyLock<UpDownCounter<i64>> = LazyLock::new(|| {
    metrics::get_meter().i64_up_down_counter("a2a.open_streams").with_description("Streams open to clients").build()
});

static THROTTLED_REQUESTS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    metrics::get_meter().u64_counter("a2a.throttled_requests").with_description("Requests refused by a limit").build()
});

pub fn count_throttled_request() {
    THROTTLED_REQUESTS.add(1, &[]);
}

/// Exports each count as 0 before its first change.
pub fn initialize_metrics() {
    OPEN_STREAMS.add(0, &[]);
    THROTTLED_REQUESTS.add(0, &[]);
}

/// Counts as one open stream until it is dropped.
pub struct OpenStream(());

impl OpenStream {
    pub fn new() -> Self {
        OPEN_STREAMS.add(1, &[]);
        Self(())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        OPEN_STREAMS.add(-1, &[]);
    }
}
