//! Telemetry setup. Logs are always enabled; spans and metrics only if an exporter or the ops port is configured.

mod logs;
pub mod metrics;
pub mod request_id;
pub mod spans;

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tonic::transport::ClientTlsConfig;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::Settings;

const SCOPE: &str = "a2a-hub";
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static TRACER_PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();
static METER_PROVIDER: OnceLock<SdkMeterProvider> = OnceLock::new();

enum ExportMode {
    /// The standard `OTEL_*` variables fully configure the exporter.
    Standard,
    /// The gRPC exporter has no root certificates by default, so they must be passed explicitly.
    GrpcOverTls,
}

/// Returns `None` if export is disabled. `signal` is `TRACES` or `METRICS`.
fn read_export_mode(settings: &Settings, signal: &str) -> Option<ExportMode> {
    let get_otlp_setting = |name: &str| {
        let general_value = settings.get_text(&format!("OTEL_EXPORTER_OTLP_{name}"));
        settings.get_text(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}")).or(general_value)
    };
    if settings.get_flag("OTEL_SDK_DISABLED") || settings.get_text(&format!("OTEL_{signal}_EXPORTER")) == Some("none") {
        return None;
    }
    let needs_root_certificates =
        get_otlp_setting("ENDPOINT")?.starts_with("https:") && get_otlp_setting("PROTOCOL") == Some("grpc");
    Some(if needs_root_certificates { ExportMode::GrpcOverTls } else { ExportMode::Standard })
}

macro_rules! build_exporter {
    ($type:ty, $mode:expr) => {
        match $mode {
            ExportMode::Standard => <$type>::builder().build()?,
            ExportMode::GrpcOverTls => {
                <$type>::builder().with_tonic().with_tls_config(ClientTlsConfig::new().with_native_roots()).build()?
            }
        }
    };
}

/// Libraries log requests and credentials at debug level, so they are limited to `WARN` regardless of `RUST_LOG`.
fn build_target_filter() -> Targets {
    let hub_targets = ["a2a_hub", "hub_"].map(|target| (target, LevelFilter::TRACE));
    Targets::new().with_default(LevelFilter::WARN).with_targets(hub_targets).with_target("s3s", LevelFilter::OFF)
}

pub fn init_telemetry(service_name: &str, settings: &Settings) -> anyhow::Result<()> {
    let default_attributes = [
        KeyValue::new("service.name", service_name.to_owned()),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        // Without an instance id, a collector would merge the metrics of two replicas into one series.
        KeyValue::new("service.instance.id", hex::encode(rand::random::<[u8; 8]>())),
    ];
    let resource = Resource::builder()
        .with_attributes(default_attributes)
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(
            settings.get_text("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name.to_owned())),
        )
        .build();

    let (metrics_export_mode, is_scraped) =
        (read_export_mode(settings, "METRICS"), settings.get_text("A2A_OPS_LISTEN").is_some());
    // A provider without a reader logs an error for each observable gauge.
    if metrics_export_mode.is_some() || is_scraped {
        let mut provider_builder = SdkMeterProvider::builder().with_resource(resource.clone());
        if let Some(mode) = metrics_export_mode {
            provider_builder = provider_builder.with_periodic_exporter(build_exporter!(MetricExporter, mode));
        }
        if is_scraped {
            provider_builder = provider_builder.with_reader(metrics::build_prometheus_reader()?);
        }
        opentelemetry::global::set_meter_provider(METER_PROVIDER.get_or_init(|| provider_builder.build()).clone());
    }

    let mut span_layer = None;
    if let Some(mode) = read_export_mode(settings, "TRACES") {
        let provider = SdkTracerProvider::builder()
            .with_resource(resource)
            .with_batch_exporter(build_exporter!(SpanExporter, mode));
        let layer =
            tracing_opentelemetry::layer().with_tracer(TRACER_PROVIDER.get_or_init(|| provider.build()).tracer(SCOPE));
        let layer = layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
        span_layer = Some(layer.with_filter(Targets::new().with_target("hub_", LevelFilter::INFO)));
    }
    let level_filter = EnvFilter::try_new(settings.get_text("RUST_LOG").unwrap_or("info"))?;
    // Applied to the whole registry, the target filter also prevents libraries' spans from being created.
    tracing_subscriber::registry()
        .with(logs::build_layer(level_filter))
        .with(span_layer)
        .with(build_target_filter())
        .try_init()?;
    Ok(())
}

/// Exports buffered spans and metrics. Waits at most `FLUSH_TIMEOUT` for the collector.
pub async fn flush_exporters() {
    let span_flush_task =
        tokio::task::spawn_blocking(|| TRACER_PROVIDER.get().map_or(Ok(()), SdkTracerProvider::shutdown));
    let metric_flush_task =
        tokio::task::spawn_blocking(|| METER_PROVIDER.get().map_or(Ok(()), SdkMeterProvider::shutdown));
    let results =
        tokio::time::timeout(FLUSH_TIMEOUT, futures::future::try_join(span_flush_task, metric_flush_task)).await;
    if !matches!(results, Ok(Ok((Ok(()), Ok(()))))) {
        tracing::warn!("some spans or metrics were not exported");
    }
}
