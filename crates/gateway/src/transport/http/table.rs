//! The route table, from which both the axum router and `/openapi.json` are built.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use axum::extract::{RawPathParams, Request, rejection::RawPathParamsRejection};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use hub_model::{Error, Json, Reason, Result, json};
use tracing::Instrument;

use super::auth::{AnyCaller, Auth};
use super::errors::ErrorFormat;
use super::handler::Handler;
use super::head::{PathParams, get_header};
use super::openapi::{self, A2A_MEDIA_TYPE, Operation};
use super::response::{DescribedResponse, JsonResponse, build_json_response};
use super::{console, cors, errors, telemetry};
use crate::service::Gateway;

type BoxedHandler = Box<dyn Fn(Request, Gateway) -> BoxFuture<'static, Result<Response>> + Send + Sync>;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub error_format: ErrorFormat,
    pub operation: Operation,
    handler: BoxedHandler,
}

#[derive(Default)]
pub struct Table(Vec<Route>);

impl Route {
    /// Splits `path` into a pattern and the suffix after its last parameter, such as `:cancel` in `{id}:cancel`. axum
    /// cannot match such a suffix.
    fn split_path(&self) -> (&str, &str) {
        let brace_index = self.path.rfind('}').filter(|brace_index| !self.path[*brace_index..].contains('/'));
        self.path.split_at(brace_index.map_or(self.path.len(), |brace_index| brace_index + 1))
    }

    async fn serve_request(&self, request: Request, gateway: Gateway) -> Response {
        let observer = telemetry::RequestObserver::start(request.method(), self.path, request.headers());
        let uses_a2a_media_type = self.operation.has_a2a_media_type && !accepts_only_json(&request);
        let result = (self.handler)(request, gateway).instrument(observer.span.clone()).await;
        let mut response = result.unwrap_or_else(|error| {
            if self.error_format == ErrorFormat::Rest {
                observer.span.in_scope(|| errors::record_span_error(&error));
            }
            self.error_format.encode_error(&error)
        });
        if uses_a2a_media_type && response.headers().get(CONTENT_TYPE).is_some_and(|value| value == "application/json")
        {
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(A2A_MEDIA_TYPE));
        }
        observer.end_request(response)
    }
}

fn accepts_only_json(request: &Request) -> bool {
    let accept_header = get_header(request.headers(), "accept").unwrap_or_default().to_ascii_lowercase();
    accept_header.contains("application/json")
        && !accept_header.contains(A2A_MEDIA_TYPE)
        && !accept_header.contains("/*")
}

fn record_unrouted_request(request: &Request, response: Response) -> Response {
    telemetry::RequestObserver::start(request.method(), "", request.headers()).end_request(response)
}

fn respond_not_found(request: &Request) -> Response {
    // A gRPC client cannot parse a JSON error body.
    let is_grpc = get_header(request.headers(), "content-type")
        .is_some_and(|media_type| media_type.starts_with("application/grpc"));
    let response = match is_grpc {
        true => errors::to_grpc_status(Reason::UnknownMethod.with_message("the hub serves only lf.a2a.v1.A2AService"))
            .into_http(),
        false => errors::to_relay_response(
            &Reason::NotFound.with_message("no such route").with_hint("GET /openapi.json lists all routes."),
        ),
    };
    record_unrouted_request(request, response)
}

impl Table {
    /// `method_and_path` has the form `GET /relay/tasks/{id}`.
    pub fn add_route<Args, H: Handler<Args>>(
        &mut self,
        error_format: ErrorFormat,
        method_and_path: &str,
        summary: &'static str,
        handler: H,
    ) -> &mut Operation {
        let (method, path) = method_and_path.split_once(' ').expect("method_and_path must contain a space");
        let route = self.0.push_mut(Route {
            method: method.parse().expect("method_and_path must start with an HTTP method"),
            path: path.to_owned().leak(),
            error_format,
            operation: Operation::new(summary, H::Response::build_schema),
            handler: Box::new(move |request, gateway| {
                handler
                    .clone()
                    .call(request, gateway)
                    .map(|result| result.map(DescribedResponse::into_response))
                    .boxed()
            }),
        });
        &mut route.operation
    }

    pub fn into_router(mut self, gateway: &Gateway) -> axum::Router {
        let document = Arc::new(OnceLock::<Bytes>::new());
        let shared_document = document.clone();
        self.add_route(ErrorFormat::Relay, "GET /openapi.json", "Describe every route", move |_: Auth<AnyCaller>| {
            std::future::ready(Ok(JsonResponse::<Json>::from_untyped(build_json_response(
                shared_document.get().cloned().unwrap_or_default(),
            ))))
        });
        let operations = self.0.iter().map(|route| (&route.method, route.path, route.error_format, &route.operation));
        document
            .get_or_init(|| json::write_bytes(&openapi::build_document(operations, &gateway.config.public_url)).into());

        let mut routes_by_pattern = BTreeMap::<String, BTreeMap<String, Vec<Route>>>::new();
        for route in self.0 {
            routes_by_pattern
                .entry(route.split_path().0.into())
                .or_default()
                .entry(route.method.to_string())
                .or_default()
                .push(route);
        }
        let mut router = console::build_router(&gateway.config.path_prefix);
        for (pattern, methods) in routes_by_pattern {
            let allows_cors = methods.values().flatten().all(|route| route.operation.allows_cors);
            let mut handlers = methods
                .into_values()
                .fold(MethodRouter::new(), |handlers, routes| mount_routes(handlers, gateway, routes));
            if allows_cors {
                // The layer responds to `OPTIONS` itself, but applies only to methods that have a handler.
                handlers = handlers
                    .options(async || ())
                    .route_layer(cors::build_layer(gateway.config.cors_origins.as_deref()));
            }
            router = router.route(&pattern, handlers);
        }
        let method_error = Reason::Invalid
            .with_message("this route does not allow the request's method")
            .with_hint("See the Allow header.");
        router
            .method_not_allowed_fallback(async move |request: Request| {
                record_unrouted_request(
                    &request,
                    errors::to_relay_response_with_status(StatusCode::METHOD_NOT_ALLOWED.as_u16(), &method_error),
                )
            })
            .fallback(async |request: Request| respond_not_found(&request))
            .with_state(())
    }
}

/// Serves routes that differ only in their suffix.
fn mount_routes(handlers: MethodRouter, gateway: &Gateway, mut routes: Vec<Route>) -> MethodRouter {
    routes.sort_by_key(|route| route.split_path().1.is_empty());
    let method = MethodFilter::try_from(routes[0].method.clone()).expect("routes use standard methods");
    let shared_state = Arc::new((gateway.clone(), routes));
    handlers.on(method, async move |params: Result<RawPathParams, RawPathParamsRejection>, mut request: Request| {
        let Ok(params) = params else {
            return errors::to_relay_response(&Error::invalid("path", "is not valid UTF-8"));
        };
        let mut params: Vec<_> = params.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let (gateway, routes) = &*shared_state;
        let last_param_value = params.last().map_or("", |(_, value)| value);
        let Some(route) = routes.iter().find(|route| last_param_value.ends_with(route.split_path().1)) else {
            return respond_not_found(&request);
        };
        if let Some((_, value)) = params.last_mut() {
            value.truncate(value.len() - route.split_path().1.len());
        }
        if !params.is_empty() {
            request.extensions_mut().insert(PathParams(params));
        }
        route.serve_request(request, gateway.clone()).await
    })
}
