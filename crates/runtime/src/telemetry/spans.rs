//! Distributed tracing. An operation that is not sampled has no span, and so propagates no trace context.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName};
use hub_model::{Dialect, State};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Link, Span as _, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub use opentelemetry::trace::SpanContext;

const TRACEPARENT_HEADER: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE_HEADER: HeaderName = HeaderName::from_static("tracestate");
const MAX_TRACESTATE_BYTES: usize = 512;

pub fn is_export_enabled() -> bool {
    super::TRACER_PROVIDER.get().is_some()
}

/// Returns true if the current span belongs to a sampled trace.
pub fn is_sampled() -> bool {
    is_export_enabled() && !Span::current().is_none()
}

/// The values of the two W3C headers. An absent header is empty.
#[derive(Clone, Copy, Default)]
pub struct TraceHeaders<T> {
    pub traceparent: T,
    pub tracestate: T,
}

impl<'a> TraceHeaders<&'a str> {
    pub fn new(traceparent: &'a str, tracestate: &'a str) -> Self {
        Self { traceparent, tracestate }
    }

    pub fn from_headers(headers: &'a HeaderMap) -> Self {
        let get_value = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Self::new(get_value(TRACEPARENT_HEADER), get_value(TRACESTATE_HEADER))
    }

    fn to_context(self) -> Context {
        // List members can have surrounding whitespace, which the propagator does not accept.
        let members = self.tracestate.split(',').map(str::trim).filter(|member| !member.is_empty());
        let tracestate = if self.tracestate.len() <= MAX_TRACESTATE_BYTES {
            Vec::from_iter(members).join(",")
        } else {
            String::new()
        };
        let carrier = HashMap::from([
            ("traceparent".to_owned(), self.traceparent.to_owned()),
            ("tracestate".to_owned(), tracestate),
        ]);
        TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
    }

    /// Returns the current span's headers if it is sampled, and otherwise these if they are valid.
    pub fn replace_with_current(self) -> TraceHeaders<String> {
        match is_sampled() {
            true => TraceHeaders::from_context(&Span::current().context()),
            false if self.traceparent.is_empty() => TraceHeaders::default(),
            false => TraceHeaders::from_context(&self.to_context()),
        }
    }
}

impl TraceHeaders<String> {
    fn from_context(context: &Context) -> Self {
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(context, &mut carrier);
        let [traceparent, tracestate] =
            ["traceparent", "tracestate"].map(|name| carrier.remove(name).unwrap_or_default());
        Self { traceparent, tracestate }
    }

    pub fn insert_into(self, headers: &mut HeaderMap) {
        for (name, value) in [(TRACEPARENT_HEADER, self.traceparent), (TRACESTATE_HEADER, self.tracestate)] {
            if !value.is_empty()
                && let Ok(value) = value.try_into()
            {
                headers.insert(name, value);
            }
        }
    }
}

/// Calls `create_span` and sets `parent`, if any, as its parent. Returns a disabled span if it is not sampled.
pub fn continue_trace(parent: TraceHeaders<&str>, create_span: impl FnOnce() -> Span) -> Span {
    if !is_export_enabled() {
        return Span::none();
    }
    let span = create_span();
    if !parent.traceparent.is_empty() {
        span.set_parent(parent.to_context()).ok();
    }
    if span.context().span().span_context().is_sampled() { span } else { Span::none() }
}

/// Returns the attributes of OpenTelemetry's A2A conventions that identify a task.
pub fn build_task_attributes(task_id: String, context_id: String, state: State) -> [KeyValue; 3] {
    [
        KeyValue::new("a2a.task.id", task_id),
        KeyValue::new("gen_ai.conversation.id", context_id),
        KeyValue::new("a2a.task.state", state.name(Dialect::V1)),
    ]
}

/// Calls `build_attributes` only if the current span is sampled.
pub fn add_attributes<I: IntoIterator<Item = KeyValue>>(build_attributes: impl FnOnce() -> I) {
    if is_sampled() {
        end_span(&Span::current(), build_attributes(), None);
    }
}

/// Creates the span of a batch: a child of the first of `request_contexts`, with a link to each.
pub fn create_linked_span<'a>(
    request_contexts: impl Iterator<Item = &'a SpanContext>,
    create_span: impl FnOnce() -> Span,
) -> Span {
    let mut request_contexts = request_contexts.peekable();
    let Some(first_context) = request_contexts.peek() else { return Span::none() };
    let span = create_span();
    span.set_parent(Context::new().with_remote_span_context((*first_context).clone())).ok();
    request_contexts.for_each(|request_context| span.add_link(request_context.clone()));
    span
}

/// Records a finished span, with a link to the current one. `times` are its start and end, in epoch milliseconds.
pub fn record_past_span(parent: TraceHeaders<&str>, name: String, times: [i64; 2], attributes: Vec<KeyValue>) {
    let Some(provider) = super::TRACER_PROVIDER.get() else { return };
    let [start_time, end_time] = times.map(|time| SystemTime::UNIX_EPOCH + Duration::from_millis(time as u64));
    let tracer = provider.tracer(super::SCOPE);
    let span = tracer.span_builder(name).with_start_time(start_time).with_attributes(attributes);
    let span = span.with_links(get_current_context().map(Link::with_context).into_iter().collect());
    tracer.build_with_context(span, &parent.to_context()).end_with_timestamp(end_time);
}

pub fn rename_span(span: &Span, name: &str) {
    if !span.is_none() {
        span.context().span().update_name(name.to_owned());
    }
}

/// Records the result on `span`. `attributes` and `error_type` must not contain user content.
pub fn end_span(span: &Span, attributes: impl IntoIterator<Item = KeyValue>, error_type: Option<&str>) {
    if span.is_none() {
        return;
    }
    attributes.into_iter().for_each(|attribute| span.set_attribute(attribute.key, attribute.value));
    if let Some(error_type) = error_type {
        span.set_attribute("error.type", error_type.to_owned());
        span.set_status(Status::error(""));
    }
}

/// Returns the current span's context. Unlike holding the span, holding its context does not delay the span's end.
pub fn get_current_context() -> Option<SpanContext> {
    is_sampled().then(|| Span::current().context().span().span_context().clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    #[test]
    fn tracestate_is_normalized_or_dropped() {
        let long_state = ["a", "b", "c"].map(|key| format!("{key}={}", "x".repeat(200))).join(",");
        for (tracestate, expected_state) in [("a=1 , b@c=2,", "a=1,b@c=2"), ("no value", ""), (&long_state, "")] {
            let headers = TraceHeaders::new(TRACEPARENT, tracestate).replace_with_current();
            assert_eq!((&headers.traceparent[..], &headers.tracestate[..]), (TRACEPARENT, expected_state));
        }
        assert_eq!(TraceHeaders::new("invalid", "a=1").replace_with_current().tracestate, "");
    }
}
