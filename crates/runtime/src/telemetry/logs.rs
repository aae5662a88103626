//! Writes logs to stderr: text on a terminal, otherwise JSON with the request, trace and span ids.

use std::io::IsTerminal;

use opentelemetry::trace::TraceContextExt;
use serde_json::json;
use tracing::{Event, Subscriber};
use tracing_serde::fields::AsMap;
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

struct JsonFormatter;

impl<S, N> FormatEvent<S, N> for JsonFormatter
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> std::fmt::Result {
        let mut line = json!({
            "timestamp": hub_model::time::format_rfc3339(hub_model::time::now()),
            "level": event.metadata().level().as_str(),
            "target": event.metadata().target(),
            "fields": event.field_map(),
        });
        let span = opentelemetry::Context::map_current(|context| context.span().span_context().clone());
        if span.is_valid() {
            (line["trace_id"], line["span_id"]) =
                (span.trace_id().to_string().into(), span.span_id().to_string().into());
        }
        if let Some(id) = super::request_id::get_current_id() {
            line["request_id"] = id.into();
        }
        writeln!(writer, "{line}")
    }
}

pub fn build_layer<S: Subscriber + for<'a> LookupSpan<'a>>(level_filter: EnvFilter) -> impl Layer<S> {
    let log_layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let log_layer = if std::io::stderr().is_terminal() {
        log_layer.compact().boxed()
    } else {
        log_layer.event_format(JsonFormatter).boxed()
    };
    log_layer.with_filter(filter_fn(|metadata| metadata.is_event()).and(level_filter))
}
