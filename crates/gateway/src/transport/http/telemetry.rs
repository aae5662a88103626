//! Records a span and a duration for each HTTP request.

use std::sync::LazyLock;
use std::time::Instant;

use axum::response::Response;
use http::{HeaderMap, Method};
use hub_runtime::telemetry::spans::{self, TraceHeaders};
use hub_runtime::telemetry::{metrics, request_id};
use opentelemetry::KeyValue;
use opentelemetry::metrics::Histogram;
use parking_lot::Mutex;
use tracing::Span;

/// Health probes are frequent, and their traces have no diagnostic value.
const PROBE_ROUTES: [&str; 3] = ["/", "/healthz", "/readyz"];

const MAX_ERROR_LINES_PER_SECOND: u32 = 10;

static REQUEST_DURATION: LazyLock<Histogram<f64>> = LazyLock::new(|| {
    metrics::create_duration_histogram("http.server.request.duration", "Time until the response headers are ready")
});

fn is_probe(method: &str, route: &str) -> bool {
    method != "POST" && PROBE_ROUTES.contains(&route)
}

/// The message of a 500 or 503 error, as an extension of its response.
#[derive(Clone)]
pub struct ServerError(pub String);

/// During an outage every request fails, so the number of lines is limited.
pub fn log_server_error(route: &str, message: &str) {
    static WINDOW: Mutex<(i64, u32)> = Mutex::new((0, 0));
    let (second, mut window) = (hub_model::time::now() / 1000, WINDOW.lock());
    *window = (second, if window.0 == second { window.1 + 1 } else { 1 });
    if window.1 <= MAX_ERROR_LINES_PER_SECOND {
        tracing::warn!(http.route = route, cause = message, "a request failed");
    }
}

/// The span is named by the route pattern, never by the path or query, which contain user input.
pub struct RequestObserver {
    pub span: Span,
    method: &'static str,
    route: &'static str,
    start_time: Instant,
}

impl RequestObserver {
    pub fn start(method: &Method, route: &'static str, headers: &HeaderMap) -> Self {
        let standard_methods = ["POST", "GET", "HEAD", "PUT", "DELETE", "OPTIONS", "PATCH"];
        let method = standard_methods.into_iter().find(|name| method == name).unwrap_or("_OTHER");
        let span = match is_probe(method, route) {
            true => Span::none(),
            false => spans::continue_trace(TraceHeaders::from_headers(headers), || {
                let name = format!("{method} {route}");
                let (name, id) = (name.trim_end(), request_id::get_current_id());
                tracing::info_span!("http", otel.name = name, otel.kind = "server", request.id = id)
            }),
        };
        Self { span, method, route, start_time: Instant::now() }
    }

    pub fn end_request(self, response: Response) -> Response {
        let status = response.status();
        let labels = [
            KeyValue::new("http.request.method", self.method),
            KeyValue::new("http.response.status_code", i64::from(status.as_u16())),
            KeyValue::new("http.route", self.route),
        ];
        REQUEST_DURATION.record(self.start_time.elapsed().as_secs_f64(), &labels);
        if let Some(ServerError(message)) = response.extensions().get()
            && !is_probe(self.method, self.route)
        {
            self.span.in_scope(|| log_server_error(self.route, message));
        }
        spans::end_span(&self.span, labels, status.is_server_error().then_some(status.as_str()));
        response
    }
}
