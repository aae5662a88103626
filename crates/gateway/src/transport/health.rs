//! The public probes.

use axum::extract::State;
use axum::response::IntoResponse;
use http::HeaderMap;
use hub_model::{Error, Result};

use super::http::console;
use super::http::errors::ErrorFormat;
use super::http::response::{OkResponse, respond_ok};
use super::http::table::Table;
use crate::service::{Gateway, availability};
use crate::transport::http::head::get_header;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "GET /", "Check that this replica accepts connections", check_drain_state)
        .with_cors();
    table.add_route(ErrorFormat::Relay, "GET /healthz", "Check liveness", || async { respond_ok() });
    table.add_route(ErrorFormat::Relay, "GET /readyz", "Check readiness to accept tasks", check_readiness);
}

/// The default health check of some load balancers. It ignores the stores, whose outage affects every replica.
/// A browser is redirected to the console.
async fn check_drain_state(State(gateway): State<Gateway>, headers: HeaderMap) -> Result<OkResponse> {
    if get_header(&headers, "accept").is_some_and(|media_types| media_types.contains("text/html")) {
        return Ok(OkResponse::from_untyped(console::build_redirect(&gateway.config.path_prefix).into_response()));
    }
    if gateway.lifecycle.is_draining() { Err(Error::shutting_down()) } else { respond_ok() }
}

async fn check_readiness(State(gateway): State<Gateway>) -> Result<OkResponse> {
    if gateway.lifecycle.is_draining() {
        return Err(Error::shutting_down());
    }
    availability::probe_services(&gateway).await.and_then(|()| respond_ok())
}
