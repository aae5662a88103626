//! A tenant's limits and usage, and the admin's ranking of tenants.

use std::collections::BTreeMap;

use axum::extract::State;
use hub_domain::TenantLimit;
use hub_model::json::{self, Integer};
use hub_model::{Error, Object, Result, define_lenient_struct};
use hub_proto::convert::encode_actor;
use hub_proto::{SetLimitsRequest, TenantIds, Top, TopRequest, Traffic, TrafficRequest};

use crate::service::Gateway;
use crate::service::authentication::wait_for_propagation;
use crate::service::usage::{InspectedTenant, LimitStatus};
use crate::transport::http::auth::{AdminOnly, Auth, TenantMember};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{ClientAddress, JsonBody, Query};
use crate::transport::http::head::PathParams;
use crate::transport::http::response::{JsonResponse, define_response_body, respond_json};
use crate::transport::http::table::Table;

const DEFAULT_DAY_COUNT: i64 = 30;
const DEFAULT_TOP_ROWS: i64 = 20;

type LimitChanges = BTreeMap<String, Option<u64>>;

pub fn add_routes(table: &mut Table) {
    const LIMITS_PATH: &str = "/relay/admin/tenants/{user}/limits";
    table
        .add_route(ErrorFormat::Relay, "GET /relay/my/usage", "Get your tenant's limits and usage", get_own_usage)
        .with_query::<UsageQuery>();
    table
        .add_route(
            ErrorFormat::Relay,
            "GET /relay/admin/tenants/{user}/usage",
            "Get a tenant's limits and usage",
            get_tenant_usage,
        )
        .with_query::<UsageQuery>();
    table
        .add_route(ErrorFormat::Relay, "GET /relay/admin/top", "Rank tenants and agents by load", list_top)
        .with_query::<TopQuery>();
    table.add_route(ErrorFormat::Relay, &format!("GET {LIMITS_PATH}"), "Get a tenant's limits", get_limits);
    for (method, summary) in
        [("PUT", "Replace a tenant's limit overrides"), ("PATCH", "Change some of a tenant's limit overrides")]
    {
        table
            .add_route(ErrorFormat::Relay, &format!("{method} {LIMITS_PATH}"), summary, set_limits)
            .with_body::<LimitChanges>();
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct UsageQuery {
        /// The number of UTC days, including today: at most 90. The default is 30.
        days: Integer,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct TopQuery {
        /// One of `waiting`, `rate`, `throttled` and `storage`. The default is `rate`.
        sort: String,
        /// At most 1000. The default is 20.
        limit: Integer,
    }
}

define_response_body!(
    struct TenantLimits {
        limits: BTreeMap<String, LimitStatus>,
    }
);

define_response_body!(
    struct Usage {
        limits: BTreeMap<String, LimitStatus>,
        #[serde(flatten)]
        traffic: Traffic,
    }
);

async fn load_usage(gateway: &Gateway, tenant: InspectedTenant, query: UsageQuery) -> Result<JsonResponse<Usage>> {
    let request =
        TrafficRequest { tenant: Some(tenant.request.clone()), day_count: query.days.0.unwrap_or(DEFAULT_DAY_COUNT) };
    let traffic = gateway.router.clone().get_traffic(request).await?.into_inner();
    respond_json(&Usage { limits: tenant.load_limits(gateway).await?, traffic })
}

async fn get_own_usage(
    State(gateway): State<Gateway>,
    auth: Auth<TenantMember>,
    Query(query): Query<UsageQuery>,
) -> Result<JsonResponse<Usage>> {
    load_usage(&gateway, InspectedTenant::from_member(auth.principal())?, query).await
}

async fn get_tenant_usage(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    params: PathParams,
    Query(query): Query<UsageQuery>,
) -> Result<JsonResponse<Usage>> {
    load_usage(&gateway, InspectedTenant::find_by_name(&gateway, auth.principal(), params.get("user")).await?, query)
        .await
}

async fn get_limits(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    params: PathParams,
) -> Result<JsonResponse<TenantLimits>> {
    let tenant = InspectedTenant::find_by_name(&gateway, auth.principal(), params.get("user")).await?;
    respond_json(&TenantLimits { limits: tenant.load_limits(&gateway).await? })
}

fn parse_changes(body: &Object) -> Result<BTreeMap<TenantLimit, Option<u64>>> {
    let parse_change = |(name, value): (&String, &hub_model::Json)| {
        let limit =
            serde::Deserialize::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name));
        let limit = limit.map_err(|error| Error::invalid(name, error.to_string().replace("variant", "limit")))?;
        let value = value.parse::<Option<u64>>().filter(|value| *value <= Some(i64::MAX as u64));
        Ok((limit, value.ok_or_else(|| Error::invalid(name, "must be a positive integer, 0 for no limit, or null"))?))
    };
    body.iter().map(parse_change).collect()
}

async fn set_limits(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    method: http::Method,
    params: PathParams,
    ClientAddress(address): ClientAddress,
    JsonBody { body, .. }: JsonBody<Object>,
) -> Result<JsonResponse<TenantLimits>> {
    let request = SetLimitsRequest {
        caller: encode_actor(auth.principal(), address),
        user_id: params.get("user"),
        changes: json::write_bytes(&parse_changes(&body)?).into(),
        replaces_all: method == http::Method::PUT,
    };
    let response = gateway.identity.clone().set_limits(request).await?.into_inner();
    let tenant = InspectedTenant::from_response(auth.principal(), &response);
    wait_for_propagation(&gateway, &response.change.unwrap_or_default()).await;
    respond_json(&TenantLimits { limits: tenant.load_limits(&gateway).await? })
}

async fn list_top(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    Query(query): Query<TopQuery>,
) -> Result<JsonResponse<Top>> {
    let request =
        TopRequest { caller: auth.to_caller(), sort: query.sort, limit: query.limit.0.unwrap_or(DEFAULT_TOP_ROWS) };
    let mut top = gateway.router.clone().list_top(request).await?.into_inner();
    let ids = top.tenants.iter().chain(&top.agents).map(|row| row.tenant).collect();
    let names = gateway
        .identity
        .clone()
        .get_tenant_names(TenantIds { caller: auth.to_caller(), ids })
        .await?
        .into_inner()
        .names;
    for row in top.tenants.iter_mut().chain(&mut top.agents) {
        row.user_id = names.get(&row.tenant).cloned().unwrap_or_default();
    }
    respond_json(&top)
}
