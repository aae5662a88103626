//! Accepts HTTP/1.1 and HTTP/2 connections, and drains them when the gateway stops.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use axum::serve::Listener;
use futures::{FutureExt, TryFutureExt};
use http::header::{CONNECTION, HOST, ORIGIN};
use http::{HeaderValue, Uri, Version};
use hub_model::Reason;
use hub_runtime::Lifecycle;
use hub_runtime::fair_share::run_as_tenant;
use hub_runtime::offload::run_offloadable_future;
use hub_runtime::telemetry::request_id;
use hub_runtime::unsent::track_response;
use hyper::body::Body as _;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tower::ServiceExt;

use super::errors;
use crate::config::is_loopback;
use crate::service::Gateway;
use crate::service::admission::{MAX_SMALL_RESPONSE_BYTES, OpenRequest};

/// The HTTP/2 ping interval. Pings prevent a proxy from closing an HTTP/2 connection as idle while a blocking gRPC call
/// waits.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;

pub async fn serve_connections(gateway: Gateway, mut listener: TcpListener, router: axum::Router) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(gateway.config.idle_timeout);
    (builder.http2().timer(TokioTimer::new()))
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(16 << 20)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(gateway.config.idle_timeout);

    loop {
        let accept_connection = async {
            let (socket, peer) = Listener::accept(&mut listener).await;
            (socket, peer, gateway.connections.add_connection(peer.ip()).await)
        };
        let (socket, peer, (connection, slot)) = tokio::select! {
            accepted_connection = accept_connection => accepted_connection,
            () = gateway.lifecycle.wait_for_shutdown() => break,
        };
        socket.set_nodelay(true).ok();
        let (lifecycle, is_http2) = (gateway.lifecycle.clone(), Arc::new(SetOnce::new()));
        let (gateway, router, served_connection, http2_flag) =
            (gateway.clone(), router.clone(), connection.clone(), is_http2.clone());
        let service = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
            gateway.connections.record_use(&served_connection);
            let version = request.version();
            if version == Version::HTTP_2 {
                http2_flag.set(()).ok();
            }
            let id = request_id::read_request_id(request.headers()).unwrap_or_else(request_id::generate_request_id);
            let open_request = Arc::new(OpenRequest::new(served_connection.clone()));
            let request = prepare_request(&gateway, peer, request.map(Body::new));
            let response = serve_request(gateway.clone(), router.clone(), open_request.clone(), request);
            // A request uses the share of anonymous callers until it is authenticated.
            let response = run_as_tenant(Some(0), track_response(open_request, response));
            let gateway = gateway.clone();
            run_offloadable_future(request_id::run_with_request_id(Some(id.clone()), response)).map_ok(
                move |mut response| {
                    response.headers_mut().insert(request_id::HEADER, id);
                    if version != Version::HTTP_2 && gateway.lifecycle.is_draining() {
                        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                    }
                    response
                },
            )
        });
        let connection_future = builder.serve_connection(TokioIo::new(socket), service).into_owned();
        lifecycle.clone().spawn_tracked_task(async move {
            let (_slot, mut connection_future) = (slot, pin!(connection_future));
            let mut close_signal = pin!(wait_for_close_signal(&lifecycle, &is_http2).fuse());
            loop {
                tokio::select! {
                    biased;
                    _ = &mut connection_future => break,
                    () = connection.wait_for_eviction() => break,
                    () = &mut close_signal => connection_future.as_mut().graceful_shutdown(),
                }
            }
        });
    }
}

/// HTTP/2 gets its GOAWAY at the start of the drain. HTTP/1 gets `Connection: close` in its next response instead,
/// because closing an idle connection would fail a request in flight.
async fn wait_for_close_signal(lifecycle: &Lifecycle, is_http2: &SetOnce<()>) {
    lifecycle.wait_for_drain().await;
    tokio::select! {
        _ = is_http2.wait() => {}
        () = lifecycle.wait_for_shutdown() => {}
    }
}

async fn serve_request(
    gateway: Gateway,
    router: axum::Router,
    open_request: Arc<OpenRequest>,
    request: hub_model::Result<Request>,
) -> Result<Response, Infallible> {
    let mut request = match request {
        Ok(request) => request,
        Err(error) => return Ok(errors::to_relay_response(&error)),
    };
    request.extensions_mut().insert(open_request.clone());
    let is_read = request.method() == http::Method::GET;
    let mut response = router.oneshot(request).await?;
    let byte_count = response.size_hint().exact().map(|size| size as usize);
    if let Some(byte_count) = byte_count.filter(|_| is_read)
        && let Err(error) = open_request.admit_response(&gateway, byte_count)
    {
        response = errors::to_relay_response(&error);
    } else if byte_count.is_none_or(|byte_count| byte_count > MAX_SMALL_RESPONSE_BYTES) {
        open_request.watch_revocation(&gateway);
    }
    if errors::is_throttling_response(&response) {
        open_request.record_throttling(&gateway);
    }
    Ok(response)
}

fn prepare_request(gateway: &Gateway, peer: SocketAddr, mut request: Request) -> hub_model::Result<Request> {
    if gateway.config.allow_anonymous && !is_local_request(&request) {
        return Err(Reason::Forbidden
            .with_message("a hub that allows anonymous callers requires a loopback Host and a matching Origin"));
    }
    if let Some(uri) = strip_path_prefix(request.uri(), &gateway.config.path_prefix) {
        *request.uri_mut() = uri;
    }
    request.extensions_mut().insert(ConnectInfo(peer));
    Ok(request)
}

fn strip_path_prefix(uri: &Uri, path_prefix: &str) -> Option<Uri> {
    let suffix = uri.path_and_query().filter(|_| !path_prefix.is_empty())?.as_str().strip_prefix(path_prefix)?;
    match suffix.chars().next() {
        Some('/') => suffix.parse().ok(),
        None | Some('?') => format!("/{suffix}").parse().ok(),
        Some(_) => None,
    }
}

/// Whether `Host` is loopback and `Origin` matches it. This blocks cross-origin requests and DNS rebinding.
fn is_local_request(request: &Request) -> bool {
    let host_header = request.headers().get(HOST).and_then(|host| host.to_str().ok());
    let own_origin =
        format!("http://{}", host_header.or(request.uri().authority().map(|host| host.as_str())).unwrap_or_default());
    is_loopback(&own_origin) && request.headers().get(ORIGIN).is_none_or(|origin| origin == &own_origin)
}
