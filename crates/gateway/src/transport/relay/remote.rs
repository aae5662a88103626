//! The A2A server that the hub forwards an agent's tasks to.

use axum::extract::State;
use hub_model::{Json, Result};
use hub_proto::{AgentRequest, Caller, SetRemoteServerRequest};

use super::agents::{ChangeWarnings, propagate_change};
use crate::service::Gateway;
use crate::service::capacity::CapacityKey;
use crate::service::remote_server::ServerConfig;
use crate::transport::http::auth::{Auth, TenantMember};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{BodyWithCaller, PathId};
use crate::transport::http::response::{OkResponse, define_response_body, respond_ok_with};
use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(
            ErrorFormat::Relay,
            "PUT /relay/agents/{id}/remote",
            "Forward an agent's tasks to an A2A server",
            set_server,
        )
        .with_body::<ServerConfig>();
    table.add_route(
        ErrorFormat::Relay,
        "GET /relay/agents/{id}/remote",
        "Get and check an agent's A2A server",
        get_server,
    );
    table.add_route(
        ErrorFormat::Relay,
        "DELETE /relay/agents/{id}/remote",
        "Stop forwarding an agent's tasks",
        remove_server,
    );
}

define_response_body!(
    struct RemoteStatus {
        /// Absent if the agent has no server.
        #[serde(skip_serializing_if = "Option::is_none")]
        server: Option<ServerConfig>,
        has_token: bool,
        /// The error message, if fetching the server's card failed.
        #[serde(skip_serializing_if = "Option::is_none")]
        server_error: Option<String>,
    }
);

/// Fails unless `caller` is the agent or its owner.
async fn load_config(gateway: &Gateway, caller: Option<Caller>, agent_id: &str) -> Result<Option<ServerConfig>> {
    let request = AgentRequest { caller, agent_id: agent_id.into(), ..AgentRequest::default() };
    let response = gateway.identity.clone().get_remote_server(request).await?.into_inner();
    response.server.as_ref().map(ServerConfig::decode_server).transpose()
}

async fn set_server(
    State(gateway): State<Gateway>,
    PathId(agent_id): PathId,
    BodyWithCaller { body: config, caller, .. }: BodyWithCaller<ServerConfig>,
) -> Result<OkResponse<ChangeWarnings>> {
    // The caller is authorized before the gateway sends any request on its behalf.
    load_config(&gateway, caller.clone(), &agent_id).await?;
    let capacity_key = CapacityKey::Tenant(caller.as_ref().map_or(0, |caller| caller.tenant));
    let server = Some(config.encode_server(&gateway, &agent_id)?);
    let card = Some(Json::of(&config.fetch_card(&gateway, capacity_key).await?).text().into());
    let change =
        gateway.identity.clone().set_remote_server(SetRemoteServerRequest { caller, agent_id, server, card }).await?;
    respond_ok_with(propagate_change(&gateway, change.into_inner()).await)
}

async fn get_server(
    State(gateway): State<Gateway>,
    auth: Auth<TenantMember>,
    PathId(agent_id): PathId,
) -> Result<OkResponse<RemoteStatus>> {
    let (mut server, mut server_error) = (load_config(&gateway, auth.to_caller(), &agent_id).await?, None);
    if let Some(config) = &server {
        let result = config.fetch_card(&gateway, CapacityKey::from_principal(auth.principal())).await;
        server_error = result.err().map(|error| error.message);
    }
    let has_token = server.as_mut().is_some_and(|config| !std::mem::take(&mut config.token).is_empty());
    respond_ok_with(RemoteStatus { server, has_token, server_error })
}

async fn remove_server(
    State(gateway): State<Gateway>,
    PathId(agent_id): PathId,
    BodyWithCaller { caller, .. }: BodyWithCaller,
) -> Result<OkResponse<ChangeWarnings>> {
    let change = gateway
        .identity
        .clone()
        .set_remote_server(SetRemoteServerRequest { caller, agent_id, server: None, card: None })
        .await?;
    respond_ok_with(propagate_change(&gateway, change.into_inner()).await)
}
