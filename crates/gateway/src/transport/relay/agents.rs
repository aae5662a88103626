//! Registration, cards and guest tokens.

use axum::extract::State;
use hub_domain::{Principal, Timestamp};
use hub_model::card::Endpoints;
use hub_model::json::Seconds;
use hub_model::{Error, Json, Result, define_lenient_struct, time};
use hub_proto::{
    AgentIds, AgentRequest, Caller, CardChange, Change, GuestToken, MintRequest, RegisterRequest, SetCardRequest,
};

use crate::service::Gateway;
use crate::service::authentication::{VerifiedCredential, parse_bearer_token, wait_for_propagation};
use crate::transport::http::auth::{AnyCaller, Auth, TenantMember};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{
    BodyWithCaller, ClientAddress, IdempotencyKey, Pagination, PathId, UnreadRequest,
};
use crate::transport::http::head::PathParams;
use crate::transport::http::response::{
    JsonResponse, OkResponse, define_response_body, respond_json, respond_ok, respond_ok_with,
};
use crate::transport::http::table::Table;

const REQUEST_COUNT_TIMEOUT: std::time::Duration = std::time::Duration::from_millis(500);

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "POST /relay/register", "Register an agent, or rotate its token", register_agent)
        .with_body::<Registration>()
        .with_idempotency_key();
    table
        .add_route(ErrorFormat::Relay, "PUT /relay/agents/{id}/card", "Change an agent's card", set_card)
        .with_body::<Registration>();
    table.add_route(
        ErrorFormat::Relay,
        "POST /relay/agents/{id}/revoke",
        "Revoke every credential of an agent",
        revoke_agent,
    );
    table
        .add_route(ErrorFormat::Relay, "GET /relay/my/agents", "List your tenant's agents", list_agents)
        .with_pagination();
    table.add_route(ErrorFormat::Relay, "GET /relay/whoami", "Describe the credential", describe_credential);
    table
        .add_route(ErrorFormat::Relay, "POST /relay/agents/{id}/tokens", "Mint a guest token", mint_token)
        .with_body::<MintTokenBody>();
    table
        .add_route(ErrorFormat::Relay, "GET /relay/agents/{id}/tokens", "List an agent's guest tokens", list_tokens)
        .with_pagination();
    table.add_route(
        ErrorFormat::Relay,
        "DELETE /relay/agents/{id}/tokens/{tokenId}",
        "Revoke a guest token",
        revoke_token,
    );
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct Registration {
        agent_id | "agent_id": String,
        owner_user_id | "owner_user_id": String,
        owner_token | "owner_token": String,
        instance: String,
        card: Option<Json>,
        extended_card | "extended_card": Option<Json>,
        /// `private` or `public`.
        visibility: Option<String>,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    #[schemars(rename = "Mint")]
    struct MintTokenBody {
        subject: String,
        scopes: Vec<String>,
        ttl: Seconds,
    }
}

define_response_body!(
    pub struct ChangeWarnings {
        /// Non-blocking findings of the card scan, and pending changes that affect the tenant.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
    }
);

define_response_body!(
    #[schemars(rename = "Registered")]
    struct RegistrationResponse {
        token: String,
        expires_at: f64,
        url: String,
        /// Returned only once, when the tenant is created.
        #[serde(skip_serializing_if = "Option::is_none")]
        user_token: Option<String>,
        #[serde(flatten)]
        change_warnings: ChangeWarnings,
    }
);

define_response_body!(
    struct OwnAgent {
        id: String,
        name: String,
        online: bool,
        revoked: bool,
        expires_at: Option<f64>,
    }
);

define_response_body!(
    struct Identity {
        kind: &'static str,
        user_id: Option<String>,
        agent_id: Option<String>,
        instance: Option<String>,
        subject: Option<String>,
        scopes: Vec<String>,
        public_url: String,
        expires_at: Option<f64>,
        /// Pending changes that affect the tenant.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
    }
);

impl Registration {
    fn to_card_change(&self) -> Result<Option<CardChange>> {
        let is_public = match self.visibility.as_deref() {
            None => None,
            Some(visibility @ ("public" | "private")) => Some(visibility == "public"),
            Some(_) => return Err(Error::invalid("visibility", "must be `private` or `public`")),
        };
        let to_card_text = |card: &Option<Json>| card.as_ref().map(|card| card.text().to_owned());
        Ok(Some(CardChange {
            card: to_card_text(&self.card),
            extended_card: to_card_text(&self.extended_card),
            public: is_public,
        }))
    }
}

pub async fn propagate_change(gateway: &Gateway, change: Change) -> ChangeWarnings {
    wait_for_propagation(gateway, &change).await;
    ChangeWarnings { warnings: change.warnings }
}

/// The identity service verifies the credential, because a retry presents a token that its first attempt has replaced.
async fn register_agent(
    State(gateway): State<Gateway>,
    IdempotencyKey(idempotency_key): IdempotencyKey,
    ClientAddress(address): ClientAddress,
    mut request: UnreadRequest,
) -> Result<OkResponse<RegistrationResponse>> {
    let token = parse_bearer_token(&request.head.headers, "authorization")?.unwrap_or_default().to_owned();
    let credential = match idempotency_key.is_empty() {
        true => Auth::<AnyCaller>::authenticate_caller(&gateway, &request.head).await?.credential,
        false => VerifiedCredential::anonymous(),
    };
    let body: Registration = hub_model::json::read_bytes(&request.read_body(&gateway, credential.principal()).await?)?;
    let request = RegisterRequest {
        card: body.to_card_change()?,
        bearer: token,
        owner_token: body.owner_token,
        agent_id: body.agent_id,
        owner_user_id: body.owner_user_id,
        instance: body.instance,
        idempotency_key,
        address,
    };
    let registration = gateway.identity.clone().register(request).await?.into_inner();
    let url = Endpoints::new(&gateway.config.public_url, &registration.agent_id, false).url + "/";
    respond_ok_with(RegistrationResponse {
        token: registration.token,
        expires_at: time::to_seconds(registration.expires_at),
        url,
        user_token: registration.user_token,
        change_warnings: propagate_change(&gateway, registration.change.unwrap_or_default()).await,
    })
}

async fn set_card(
    State(gateway): State<Gateway>,
    PathId(id): PathId,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<Registration>,
) -> Result<OkResponse<ChangeWarnings>> {
    let card = body.to_card_change()?;
    let request = SetCardRequest { caller, agent_id: id, card };
    let change = gateway.identity.clone().set_card(request).await?.into_inner();
    respond_ok_with(propagate_change(&gateway, change).await)
}

fn build_agent_request(caller: Option<Caller>, params: &PathParams) -> AgentRequest {
    AgentRequest { caller, agent_id: params.get("id"), token_id: params.get("tokenId"), page: None }
}

async fn revoke_agent(
    State(gateway): State<Gateway>,
    params: PathParams,
    BodyWithCaller { caller, .. }: BodyWithCaller,
) -> Result<OkResponse> {
    let change = gateway.identity.clone().revoke_agent(build_agent_request(caller, &params)).await?.into_inner();
    wait_for_propagation(&gateway, &change).await;
    respond_ok()
}

async fn list_agents(
    State(gateway): State<Gateway>,
    auth: Auth<TenantMember>,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<OwnAgent>>> {
    let agents =
        gateway.identity.clone().list_own_agents(pagination.to_list_request(auth.principal())).await?.into_inner();
    let ids = agents.items.iter().filter(|agent| !agent.revoked).map(|agent| agent.serial_id).collect();
    let online_ids = gateway.directory.clone().filter_online(AgentIds { ids }).await?.into_inner().ids;
    let items = agents.items.into_iter().map(|agent| OwnAgent {
        id: agent.id,
        name: agent.name,
        online: online_ids.contains(&agent.serial_id),
        revoked: agent.revoked,
        expires_at: agent.expires_at,
    });
    pagination.add_next_link(respond_json(&items.collect())?, &agents.next_cursor)
}

/// Omits pending contact requests while the directory is unavailable.
async fn list_warnings(gateway: &Gateway, caller: Caller) -> Result<Vec<String>> {
    let (mut identity, mut directory) = (gateway.identity.clone(), gateway.directory.clone());
    let request_count = tokio::time::timeout(REQUEST_COUNT_TIMEOUT, directory.count_pending_requests(caller.clone()));
    let (warnings, request_count) = tokio::join!(identity.list_warnings(caller), request_count);
    let mut warnings = warnings?.into_inner().items;
    if let Ok(Ok(response)) = request_count
        && let count @ 1.. = response.get_ref().count
    {
        warnings.push(format!("pending contact requests: {count}. List them with `hubctl requests`."));
    }
    Ok(warnings)
}

async fn describe_credential(State(gateway): State<Gateway>, auth: Auth<AnyCaller>) -> Result<OkResponse<Identity>> {
    let principal = auth.principal();
    let (kind, instance) = match principal {
        Principal::Anonymous => (principal.require_party().map(|_| "anonymous")?, None),
        Principal::Agent(agent) => ("agent", Some(agent.instance.as_str())),
        Principal::Owner(_) => ("owner", None),
        Principal::Guest(_) => ("guest", None),
        Principal::Delegate(_) => ("task", None),
        Principal::Admin => ("admin", None),
    };
    let warnings = match principal.tenant() {
        Some(_) => list_warnings(&gateway, Caller::from(principal)).await?,
        None => Vec::new(),
    };
    let to_non_empty = |text: Option<&str>| text.filter(|text| !text.is_empty()).map(String::from);
    respond_ok_with(Identity {
        kind,
        warnings,
        user_id: to_non_empty(principal.tenant_name()),
        agent_id: principal.issuing_agent().map(|agent| agent.name.clone()),
        instance: to_non_empty(instance),
        subject: to_non_empty(principal.as_guest().map(|guest| guest.subject.as_str())),
        scopes: principal.scopes().to_vec(),
        public_url: gateway.config.public_url.clone(),
        expires_at: principal.validity().expires_at.map(Timestamp::as_seconds),
    })
}

async fn mint_token(
    State(gateway): State<Gateway>,
    PathId(id): PathId,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<MintTokenBody>,
) -> Result<OkResponse<GuestToken>> {
    let MintTokenBody { subject, scopes, ttl } = body;
    let lifetime = ttl.to_positive_millis("ttl")?;
    let request = MintRequest { caller, agent_id: id, subject, scopes, lifetime };
    respond_ok_with(gateway.identity.clone().mint_guest_token(request).await?.into_inner())
}

async fn list_tokens(
    State(gateway): State<Gateway>,
    auth: Auth<TenantMember>,
    params: PathParams,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<GuestToken>>> {
    let request = AgentRequest { page: pagination.to_page(), ..build_agent_request(auth.to_caller(), &params) };
    let tokens = gateway.identity.clone().list_guest_tokens(request).await?.into_inner();
    pagination.add_next_link(respond_json(&tokens.items)?, &tokens.next_cursor)
}

async fn revoke_token(
    State(gateway): State<Gateway>,
    params: PathParams,
    BodyWithCaller { caller, .. }: BodyWithCaller,
) -> Result<OkResponse> {
    let change = gateway.identity.clone().revoke_guest_token(build_agent_request(caller, &params)).await?.into_inner();
    wait_for_propagation(&gateway, &change).await;
    respond_ok()
}
