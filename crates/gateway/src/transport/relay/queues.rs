//! The depth of an agent's queue, and the admin's operations on tasks.

use axum::extract::State;
use hub_model::summary::TaskSummary;
use hub_model::{Error, Reason, Result, define_lenient_struct};
use hub_proto::convert::encode_actor;
use hub_proto::{CancelQueueRequest, Queue, QueueRequest, RecordRequest, SummaryRequest};

use crate::service::Gateway;
use crate::service::usage::InspectedTenant;
use crate::transport::http::auth::{AdminOnly, AnyParty, Auth};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{ClientAddress, JsonBody, PathId, Query};
use crate::transport::http::head::PathParams;
use crate::transport::http::response::{JsonResponse, OkResponse, define_response_body, respond_json, respond_ok_with};
use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    table.add_route(
        ErrorFormat::Relay,
        "GET /relay/agents/{id}/queue",
        "Count an agent's waiting and working tasks",
        get_queue,
    );
    table.add_route(
        ErrorFormat::Relay,
        "GET /relay/admin/tasks/{id}",
        "Describe a task, without its content",
        get_summary,
    );
    table
        .add_route(ErrorFormat::Relay, "GET /relay/admin/tasks", "Describe the tasks of a trace", list_summaries)
        .with_query::<TraceQuery>();
    table
        .add_route(
            ErrorFormat::Relay,
            "POST /relay/admin/tenants/{user}/cancel-queue",
            "Cancel a tenant's queued tasks",
            cancel_queue,
        )
        .with_body::<QueueSelection>();
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct TraceQuery {
        /// A trace id or a `traceparent`.
        trace_id | "trace_id": String,
    }
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct QueueSelection {
        /// `sent` or `received`. The default is `sent`.
        direction: String,
        /// Selects only the tasks of this agent of the tenant.
        agent_id | "agent_id": String,
    }
}

define_response_body!(
    struct CanceledTasks {
        canceled: i64,
    }
);

async fn get_queue(
    State(gateway): State<Gateway>,
    auth: Auth<AnyParty>,
    PathId(agent_id): PathId,
) -> Result<JsonResponse<Queue>> {
    respond_json(gateway.router.clone().get_queue(QueueRequest { caller: auth.to_caller(), agent_id }).await?.get_ref())
}

async fn find_summaries(gateway: &Gateway, request: SummaryRequest) -> Result<Vec<TaskSummary>> {
    serde_json::from_slice(&gateway.router.clone().find_task_summaries(request).await?.get_ref().json)
        .map_err(|_| Reason::Internal.with_message("the router returned malformed task summaries"))
}

async fn get_summary(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    PathId(task_id): PathId,
) -> Result<JsonResponse<TaskSummary>> {
    let request = SummaryRequest { caller: auth.to_caller(), task_id, trace_id: String::new() };
    respond_json(&find_summaries(&gateway, request).await?.pop().ok_or_else(Error::unknown_task)?)
}

async fn list_summaries(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    Query(query): Query<TraceQuery>,
) -> Result<JsonResponse<Vec<TaskSummary>>> {
    let request = SummaryRequest { caller: auth.to_caller(), task_id: String::new(), trace_id: query.trace_id };
    respond_json(&find_summaries(&gateway, request).await?)
}

async fn cancel_queue(
    State(gateway): State<Gateway>,
    auth: Auth<AdminOnly>,
    params: PathParams,
    ClientAddress(address): ClientAddress,
    JsonBody { body, .. }: JsonBody<QueueSelection>,
) -> Result<OkResponse<CanceledTasks>> {
    if !["", "sent", "received"].contains(&&body.direction[..]) {
        return Err(Error::invalid("direction", "must be `sent` or `received`"));
    } else if !body.agent_id.is_empty() {
        hub_model::names::check_name("agentId", &body.agent_id)?;
    }
    let tenant = InspectedTenant::find_by_name(&gateway, auth.principal(), params.get("user")).await?.request;
    // The audit entry is written first, because an interrupted call may already have canceled some tasks.
    let (caller, action) = (encode_actor(auth.principal(), address), "queue_canceled".into());
    gateway
        .identity
        .clone()
        .record_audit(RecordRequest { caller, action, subject: params.get("user"), tenant: tenant.tenant })
        .await?;
    let request =
        CancelQueueRequest { tenant: Some(tenant), is_received: body.direction == "received", agent_id: body.agent_id };
    respond_ok_with(CanceledTasks { canceled: gateway.router.clone().cancel_queue(request).await?.get_ref().count })
}
