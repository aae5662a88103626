//! The private HTTP port for health probes and Prometheus metrics.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use hub_runtime::Lifecycle;
use hub_runtime::telemetry::metrics;
use tokio::net::TcpListener;
use tokio::sync::SetOnce;

/// Once `readiness` is set, the probe ignores the stores. A store outage affects all replicas equally, and a 503 with
/// `Retry-After` is more useful to clients than having no ready replica.
pub fn start_server(lifecycle: &Lifecycle, listener: TcpListener, readiness: Arc<SetOnce<()>>) {
    let lifecycle = lifecycle.clone();
    let get_readiness = async move || match (lifecycle.is_draining(), readiness.initialized()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        (_, false) => {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the database, `a2a-hub migrate` or another service\n")
        }
        (false, true) => (StatusCode::OK, "ready\n"),
    };
    let routes = axum::Router::new()
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(get_readiness))
        .route("/metrics", get(async || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::render_metrics())));
    // Runs until the process exits, so that the liveness probe does not fail during a drain.
    hub_runtime::supervision::spawn_permanent_task("ops server", axum::serve(listener, routes).into_future());
}
