use std::task::{Context, Poll};

use futures::future::{BoxFuture, Either};
use futures::{FutureExt, StreamExt, TryStreamExt};
use hub_model::Error;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;
use tonic::Status;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::tls::Tls;
use super::{
    CONNECT_TIMEOUT, CONNECTION_WINDOW_BYTES, Credential, MAX_FRAME_BYTES, ObservedService, PING_INTERVAL,
    STREAM_WINDOW_BYTES,
};
use crate::telemetry::request_id;
use crate::unsent::{TrackedBody, track_response};
use crate::{Lifecycle, fair_share};

const MAX_CONCURRENT_HANDSHAKES: usize = 1024;

pub type Stream<T> = futures::stream::BoxStream<'static, Result<T, Status>>;

/// Serves `routes` on `listener` until shutdown.
pub fn serve_routes(lifecycle: &Lifecycle, listener: TcpListener, credential: Credential, routes: Routes) {
    let (tls, shutdown_signal) = (credential.tls.clone(), lifecycle.wait_for_shutdown());
    let server_lifecycle = lifecycle.clone();
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(1 << 20)
        // The gateway resets a stream for each client that disconnects, and thousands may do so simultaneously.
        .http2_max_pending_accept_reset_streams(Some(1 << 20))
        .http2_keepalive_interval(Some(PING_INTERVAL * 5))
        .layer(InterceptorLayer::new(move |request| credential.verify_request(request)))
        .layer(tower::layer::layer_fn(RequestScope))
        .layer(tower::layer::layer_fn(move |service| DrainNotifier(service, server_lifecycle.clone())))
        .layer(tower::layer::layer_fn(ObservedService::new_internal))
        .add_routes(routes);
    let sockets = TcpIncoming::from(listener).with_nodelay(Some(true));
    lifecycle.spawn_draining_loop("gRPC server", async {
        let result = match tls {
            None => server.serve_with_incoming_shutdown(sockets, shutdown_signal).await,
            Some(tls) => {
                let handshakes = sockets.map_ok(|socket| accept_tls(tls.clone(), socket));
                let tls_streams =
                    handshakes.try_buffer_unordered(MAX_CONCURRENT_HANDSHAKES).try_filter_map(futures::future::ok);
                server.serve_with_incoming_shutdown(tls_streams, shutdown_signal).await
            }
        };
        if let Err(error) = result {
            tracing::error!(%error, "the gRPC server failed");
        }
    });
}

/// Serves the drain calls, so that clients move to other replicas without waiting for DNS.
#[derive(Clone)]
struct DrainNotifier<S>(S, Lifecycle);

impl<B, R: Default + 'static, S> tower::Service<http::Request<B>> for DrainNotifier<S>
where
    S: tower::Service<http::Request<B>, Response = http::Response<R>, Error: 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<BoxFuture<'static, Result<S::Response, S::Error>>, S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let status = match request.uri().path() {
            super::DRAIN_CHECK_PATH => {
                std::future::ready(if self.1.is_draining() { Status::unavailable("") } else { Status::ok("") }).boxed()
            }
            super::DRAIN_WAIT_PATH => self.1.wait_for_drain().map(|()| Status::ok("")).boxed(),
            _ => return Either::Right(self.0.call(request)),
        };
        Either::Left(status.map(|status| Ok(status.into_http())).boxed())
    }
}

/// Runs each call with the tenant and the request id in its headers, and tracks its response.
#[derive(Clone)]
struct RequestScope<S>(S);

impl<B, R, S> tower::Service<http::Request<B>> for RequestScope<S>
where
    S: tower::Service<http::Request<B>, Response = http::Response<R>, Future: Send + 'static>,
    R: 'static,
    S::Error: 'static,
{
    type Response = http::Response<TrackedBody<R, ()>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let tenant = request.headers().get(super::TENANT_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        let id = request_id::read_request_id(request.headers());
        Box::pin(request_id::run_with_request_id(
            id,
            fair_share::run_as_tenant(tenant, track_response((), self.0.call(request))),
        ))
    }
}

async fn accept_tls(tls: Tls, socket: TcpStream) -> std::io::Result<Option<TlsStream<TcpStream>>> {
    let tls_stream =
        async { anyhow::Ok(tokio::time::timeout(CONNECT_TIMEOUT, tls.build_acceptor()?.accept(socket)).await??) };
    Ok(tls_stream.await.inspect_err(|cause| tracing::warn!(%cause, "a TLS handshake failed")).ok())
}

/// Converts `items` to a tonic response stream. At shutdown, the stream ends with an `Unavailable` error.
pub fn to_response_stream<T: Send + 'static>(
    lifecycle: &Lifecycle,
    items: impl futures::Stream<Item = Result<T, Error>> + Send + 'static,
) -> Stream<T> {
    let lifecycle = lifecycle.clone();
    let items = fair_share::bind_stream(items).take_until(lifecycle.wait_for_shutdown());
    let shutdown_error =
        futures::stream::once(async move { lifecycle.is_stopping().then(|| Err(Error::shutting_down())) });
    items.chain(shutdown_error.filter_map(std::future::ready)).map_err(Status::from).boxed()
}

/// Implements a generated service trait by calling the inherent method that has each RPC's name.
///
/// `streams` end with an error at shutdown. `finite_streams` run to completion.
#[macro_export]
macro_rules! implement_rpcs {
    ($api:path, $service:ty, { $($method:ident($request:ty) -> $response:ty;)* }
        $(streams { $($stream:ident as $stream_type:ident($stream_request:ty) -> $item:ty;)* })?
        $(finite_streams { $($finite_rpc:ident as $finite_type:ident($finite_request:ty) -> $finite_item:ty;)* })?) => {
        #[tonic::async_trait]
        impl $api for $service {
            $(async fn $method(&self, request: tonic::Request<$request>) -> tonic::Result<tonic::Response<$response>> {
                Ok(tonic::Response::new(<$service>::$method(self, request.into_inner()).await?))
            })*
            $($(type $stream_type = $crate::rpc::Stream<$item>;

            async fn $stream(
                &self,
                request: tonic::Request<$stream_request>,
            ) -> tonic::Result<tonic::Response<Self::$stream_type>> {
                let items = <$service>::$stream(self, request.into_inner()).await?;
                Ok(tonic::Response::new($crate::rpc::to_response_stream(&self.lifecycle, items)))
            })*)?
            $($(type $finite_type = $crate::rpc::Stream<$finite_item>;

            async fn $finite_rpc(
                &self,
                request: tonic::Request<$finite_request>,
            ) -> tonic::Result<tonic::Response<Self::$finite_type>> {
                let items = <$service>::$finite_rpc(self, request.into_inner());
                Ok(tonic::Response::new(Box::pin(futures::StreamExt::map(items, Ok))))
            })*)?
        }
    };
}
