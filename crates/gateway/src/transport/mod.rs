//! The public APIs: routes, request parsing, response encoding and error mapping.

mod a2a;
mod files;
mod health;
pub mod http;
mod relay;
mod task_filter;

use hub_runtime::rpc::ObservedService;

use self::http::table::Table;
use crate::service::Gateway;

pub fn build_router(gateway: &Gateway) -> axum::Router {
    let mut table = Table::default();
    health::add_routes(&mut table);
    relay::add_routes(&mut table);
    files::add_routes(&mut table);
    a2a::add_routes(&mut table);
    let grpc_gateway = gateway.clone();
    let grpc = ObservedService::new_public(tower::service_fn(move |request| {
        a2a::grpc::serve_request(grpc_gateway.clone(), request)
    }));
    table.into_router(gateway).route_service("/lf.a2a.v1.A2AService/{method}", grpc)
}
