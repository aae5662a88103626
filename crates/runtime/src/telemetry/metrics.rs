//! Metric instruments and the Prometheus text format. Every label's values must come from a fixed set.

use std::sync::LazyLock;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};
use opentelemetry_prometheus::PrometheusExporter;
use prometheus::{Registry, TextEncoder};

const BUCKET_BOUNDARIES_SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

pub(super) fn build_prometheus_reader() -> anyhow::Result<PrometheusExporter> {
    Ok(opentelemetry_prometheus::exporter().with_registry(REGISTRY.clone()).scope_info_enabled(false).build()?)
}

pub fn render_metrics() -> String {
    TextEncoder::new().encode_to_string(&REGISTRY.gather()).unwrap_or_default()
}

pub fn get_meter() -> Meter {
    opentelemetry::global::meter(super::SCOPE)
}

pub fn create_duration_histogram(name: &'static str, description: &'static str) -> Histogram<f64> {
    get_meter()
        .f64_histogram(name)
        .with_description(description)
        .with_unit("s")
        .with_boundaries(BUCKET_BOUNDARIES_SECONDS.into())
        .build()
}

#[derive(Clone, Copy)]
pub enum Store {
    Postgres,
    Redis,
    S3,
}

/// Call it with a `failure_count` of 0 at start-up, because a series whose first sample is 1 reports no increase.
pub fn record_write_failures(store: Store, failure_count: u64) {
    static COUNTER: LazyLock<Counter<u64>> = LazyLock::new(|| {
        get_meter().u64_counter("a2a.write_failures").with_description("Writes that a store did not accept").build()
    });
    COUNTER.add(failure_count, &[KeyValue::new("store", ["postgres", "redis", "s3"][store as usize])]);
}
