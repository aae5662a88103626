//! Records a span and a duration for each gRPC call, up to its response or the start of its stream.

use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Instant;

use futures::future::BoxFuture;
use http::{Request, Response};
use opentelemetry::metrics::Histogram;
use opentelemetry::{KeyValue, StringValue};
use tonic::{Code, Status};
use tracing::{Instrument, Span};

use crate::telemetry::metrics;
use crate::telemetry::spans::{self, TraceHeaders};

static CALL_DURATION: LazyLock<Histogram<f64>> = LazyLock::new(|| {
    metrics::create_duration_histogram("rpc.server.call.duration", "Time until the response to a gRPC call starts")
});

#[derive(Clone)]
pub struct ObservedService<S> {
    service: S,
    starts_traces: bool,
}

impl<S> ObservedService<S> {
    pub fn new_public(service: S) -> Self {
        Self { service, starts_traces: true }
    }

    /// Starts no traces: an internal call without a `traceparent` is either not sampled or a background poll.
    pub fn new_internal(service: S) -> Self {
        Self { service, starts_traces: false }
    }
}

/// Returns the name of `code` in the gRPC specification.
pub fn get_code_name(code: Code) -> &'static str {
    const NAMES: [&str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
    NAMES[code as usize]
}

impl<S, RequestBody, ResponseBody> tower::Service<Request<RequestBody>> for ObservedService<S>
where
    S: tower::Service<Request<RequestBody>, Response = Response<ResponseBody>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let (start_time, uri) = (Instant::now(), request.uri().clone());
        let span = start_call_span(TraceHeaders::from_headers(request.headers()), self.starts_traces);
        let response_future = self.service.call(request).instrument(span.clone());
        Box::pin(async move {
            let response = response_future.await?;
            let code = response.headers().get("grpc-status").map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
            // The client chooses the path, so only implemented methods become labels, which bounds cardinality.
            let method = if code == Code::Unimplemented { "_OTHER" } else { uri.path().trim_start_matches('/') };
            record_call(&span, start_time, method.to_owned().into(), code);
            Ok(response)
        })
    }
}

/// Records one request of a batch as a separate call.
pub async fn observe_call<T>(
    method: &'static str,
    parent: TraceHeaders<&str>,
    operation: impl Future<Output = hub_model::Result<T>>,
) -> hub_model::Result<T> {
    let (start_time, span) = (Instant::now(), start_call_span(parent, false));
    let result = operation.instrument(span.clone()).await;
    let code = result.as_ref().map_or_else(|error| Status::from(error.clone()).code(), |_| Code::Ok);
    record_call(&span, start_time, method.into(), code);
    result
}

fn start_call_span(parent: TraceHeaders<&str>, starts_trace: bool) -> Span {
    if parent.traceparent.is_empty() && !starts_trace {
        return Span::none();
    }
    spans::continue_trace(parent, || tracing::info_span!("grpc", otel.kind = "server", rpc.system.name = "grpc"))
}

fn record_call(span: &Span, start_time: Instant, method: StringValue, code: Code) {
    spans::rename_span(span, method.as_str());
    let labels = [KeyValue::new("rpc.method", method), KeyValue::new("rpc.response.status_code", get_code_name(code))];
    CALL_DURATION.record(start_time.elapsed().as_secs_f64(), &labels);
    let error_type = matches!(code, Code::Unknown | Code::Internal | Code::Unavailable).then(|| get_code_name(code));
    spans::end_span(span, labels, error_type);
}
