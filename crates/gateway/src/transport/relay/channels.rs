//! Channels and their members.

use axum::extract::State;
use hub_model::{Result, Task, define_lenient_struct};
use hub_proto::{Caller, Channel, ChannelRequest};

use super::tasks;
use crate::service::Gateway;
use crate::transport::http::auth::{Auth, TenantMember};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{BodyWithCaller, Pagination, PathId, Query};
use crate::transport::http::head::PathParams;
use crate::transport::http::response::{JsonResponse, OkResponse, respond_json, respond_ok_with};
use crate::transport::http::table::Table;
use crate::transport::task_filter::TaskFilter;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "POST /relay/contexts", "Create a channel", create_channel)
        .with_body::<Membership>();
    table
        .add_route(ErrorFormat::Relay, "GET /relay/contexts", "List your tenant's channels", list_channels)
        .with_pagination();
    table.add_route(ErrorFormat::Relay, "GET /relay/contexts/{id}", "Get a channel", get_channel);
    table
        .add_route(ErrorFormat::Relay, "GET /relay/contexts/{id}/tasks", "List a channel's tasks", list_tasks)
        .with_query::<TaskFilter>()
        .with_pagination();
    table
        .add_route(ErrorFormat::Relay, "POST /relay/contexts/{id}/members", "Add or rename a member", add_member)
        .with_body::<Membership>();
    table.add_route(
        ErrorFormat::Relay,
        "DELETE /relay/contexts/{id}/members/{agent}",
        "Remove a member",
        remove_member,
    );
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct Membership {
        id | "contextId": String,
        agent_id | "agent_id": String,
        name: String,
    }
}

fn build_channel_request(caller: Option<Caller>, id: String) -> ChannelRequest {
    ChannelRequest { caller, id, ..ChannelRequest::default() }
}

async fn create_channel(
    State(gateway): State<Gateway>,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<Membership>,
) -> Result<OkResponse<Channel>> {
    respond_ok_with(gateway.router.clone().create_channel(build_channel_request(caller, body.id)).await?.into_inner())
}

async fn list_channels(
    State(gateway): State<Gateway>,
    auth: Auth<TenantMember>,
    pagination: Pagination,
) -> Result<JsonResponse<Vec<Channel>>> {
    let channels =
        gateway.router.clone().list_channels(pagination.to_list_request(auth.principal())).await?.into_inner();
    pagination.add_next_link(respond_json(&channels.items)?, &channels.next_cursor)
}

async fn get_channel(
    State(gateway): State<Gateway>,
    auth: Auth<TenantMember>,
    PathId(id): PathId,
) -> Result<OkResponse<Channel>> {
    respond_ok_with(gateway.router.clone().get_channel(build_channel_request(auth.to_caller(), id)).await?.into_inner())
}

async fn list_tasks(
    State(gateway): State<Gateway>,
    auth: Auth<TenantMember>,
    PathId(id): PathId,
    Query(mut filter): Query<TaskFilter>,
    pagination: Pagination,
) -> Result<JsonResponse<[Task]>> {
    let channel = gateway.router.clone().get_channel(build_channel_request(auth.to_caller(), id)).await?.into_inner();
    filter.context_id = channel.context_id;
    tasks::load_page(&gateway, auth.principal(), filter, pagination).await
}

async fn add_member(
    State(gateway): State<Gateway>,
    PathId(id): PathId,
    BodyWithCaller { body, caller, .. }: BodyWithCaller<Membership>,
) -> Result<OkResponse<Channel>> {
    let request = ChannelRequest { caller, id, agent_id: body.agent_id, name: body.name };
    respond_ok_with(gateway.router.clone().add_member(request).await?.into_inner())
}

async fn remove_member(
    State(gateway): State<Gateway>,
    auth: Auth<TenantMember>,
    params: PathParams,
) -> Result<OkResponse<Channel>> {
    let request =
        ChannelRequest { agent_id: params.get("agent"), ..build_channel_request(auth.to_caller(), params.get("id")) };
    respond_ok_with(gateway.router.clone().remove_member(request).await?.into_inner())
}
