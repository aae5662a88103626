//! The HTTP routes for agent cards and signing keys, and the extended card operation.

use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::response::IntoResponse;
use headers::{ETag, HeaderMapExt, IfModifiedSince, IfNoneMatch, LastModified};
use http::StatusCode;
use http::header::{CACHE_CONTROL, VARY};
use http::request::Parts;
use hub_domain::Principal;
use hub_model::{Dialect, Json, Object, Reason, Result, json};
use hub_proto::{CardRequest, Empty};

use super::session::Session;
use crate::service::Gateway;
use crate::transport::http::auth::{AnyCaller, Auth, OrLocalGuest};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::head::{get_header, get_path_param};
use crate::transport::http::response::{JsonResponse, build_json_response};
use crate::transport::http::table::Table;

#[derive(Clone, Copy, PartialEq)]
pub enum CardVariant {
    /// v1.0, unless the request specifies 0.3.
    Current,
    /// v0.3, unless the request specifies 1.0. Only clients before 0.3 use this card's path.
    PreferLegacy,
    Legacy,
    /// v1.0, with the gRPC interface listed first and its URL formatted as `host:port`.
    Grpc,
}

pub fn add_routes(table: &mut Table, base_path: &str) {
    use CardVariant::*;
    let well_known_routes = [
        ("/.well-known/agent-card.json", Current),
        ("/.well-known/agent.json", PreferLegacy),
        ("/v0.3/.well-known/agent-card.json", Legacy),
        ("/v0.3/.well-known/agent.json", Legacy),
        ("/grpc/.well-known/agent-card.json", Grpc),
    ];
    // The hub's root serves the console instead.
    let agent_url_routes = [("", Current), ("/", Current), ("/v0.3", Legacy), ("/v0.3/", Legacy)];
    for (path, variant) in
        well_known_routes.into_iter().chain(agent_url_routes.into_iter().filter(|_| !base_path.is_empty()))
    {
        let handler = move |State(gateway): State<Gateway>, auth: Auth<OrLocalGuest<AnyCaller>>, head: Parts| async move {
            let audience = auth.principal().audience().map(|agent| agent.name.clone()).unwrap_or_default();
            let candidate_names = [get_path_param(&head, "agent"), audience, gateway.config.default_agent.clone()];
            let agent_id = candidate_names.into_iter().find(|agent| !agent.is_empty()).unwrap_or_default();
            serve_card(&gateway, auth.principal(), &head, agent_id, variant).await
        };
        let summary = match variant {
            Current => "Get the agent's card",
            PreferLegacy | Legacy => "Get the agent's v0.3 card",
            Grpc => "Get the agent's card for gRPC clients",
        };
        table.add_route(ErrorFormat::Rest, &format!("GET {base_path}{path}"), summary, handler).with_cors();
    }
}

pub async fn get_signing_keys(State(gateway): State<Gateway>) -> Result<JsonResponse<Object>> {
    let keys = gateway.directory.clone().get_keys(Empty {}).await?.into_inner();
    Ok(JsonResponse::from_untyped(
        ([(CACHE_CONTROL, "public, max-age=300")], build_json_response(keys.json)).into_response(),
    ))
}

pub async fn serve_card(
    gateway: &Gateway,
    principal: &Principal,
    head: &Parts,
    agent_id: String,
    variant: CardVariant,
) -> Result<JsonResponse<Object>> {
    // A client that requests an unsupported version gets the v1 card, which lists the supported versions.
    let is_legacy = match (variant, super::get_requested_version(head)) {
        (CardVariant::Grpc, _) => false,
        (CardVariant::Legacy, _) | (CardVariant::PreferLegacy, Ok(None)) | (_, Ok(Some(Dialect::V03))) => true,
        _ => false,
    };
    let request = CardRequest {
        caller: Some(principal.into()),
        agent_id,
        is_legacy,
        is_extended: false,
        is_for_grpc: variant == CardVariant::Grpc,
    };
    let card = gateway.directory.clone().get_card(request).await?.into_inner();
    let digest = hex::encode(&hub_runtime::keys::compute_digest([card.json.as_bytes()])[..16]);
    let etag: ETag = format!("\"{digest}\"")
        .parse()
        .map_err(|_| Reason::Internal.with_message("card digest is not a valid ETag"))?;
    let modified_time = SystemTime::UNIX_EPOCH + Duration::from_millis(card.modified_at as u64);
    let is_not_modified = match head.headers.typed_get::<IfNoneMatch>() {
        Some(condition) => !condition.precondition_passes(&etag),
        None => {
            head.headers.typed_get::<IfModifiedSince>().is_some_and(|condition| !condition.is_modified(modified_time))
        }
    };
    let body = if is_not_modified { StatusCode::NOT_MODIFIED.into_response() } else { build_json_response(card.json) };
    let mut response =
        ([(CACHE_CONTROL, "private, max-age=60"), (VARY, "Authorization, A2A-Version")], body).into_response();
    response.headers_mut().typed_insert(etag);
    response.headers_mut().typed_insert(LastModified::from(modified_time));
    Ok(JsonResponse::from_untyped(response))
}

impl Session<'_> {
    pub async fn get_extended_card(&self, tenant: String) -> Result<Json> {
        let is_for_grpc =
            get_header(self.headers, "content-type").is_some_and(|value| value.starts_with("application/grpc"));
        let (tenant, target) = (self.resolve_tenant(tenant), self.resolve_target(""));
        self.principal().check_tenant_scope(&tenant)?;
        let tenant_is_target = self.agent.is_empty() && !tenant.is_empty() && self.principal().as_guest().is_none();
        let agent_id = if tenant_is_target || target.is_empty() { tenant } else { target };
        let request = CardRequest {
            caller: self.to_caller(),
            agent_id,
            is_legacy: self.dialect != Dialect::V1,
            is_extended: true,
            is_for_grpc,
        };
        let card = self.gateway.directory.clone().get_card(request).await?.into_inner();
        self.gateway.admit_response(self.principal(), card.json.len()).await?;
        json::read_bytes(card.json.as_bytes())
    }
}
