//! The view of a task tree, and the tokens that delegate from one task.

use axum::extract::State;
use hub_domain::{DurationMs, Timestamp};
use hub_model::json::{self, Seconds};
use hub_model::{Result, TaskTree, define_lenient_struct};
use hub_proto::{Detail, TaskRequest, TaskTokenRequest};

use crate::service::Gateway;
use crate::service::task::{load_task, run_read};
use crate::transport::http::auth::{AgentOnly, AnyParty, Auth};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{JsonBody, PathId};
use crate::transport::http::response::{JsonResponse, OkResponse, define_response_body, respond_json, respond_ok_with};
use crate::transport::http::table::Table;

pub fn add_routes(table: &mut Table) {
    table.add_route(ErrorFormat::Relay, "GET /relay/tasks/{id}/tree", "Get a task's readable descendants", get_tree);
    table
        .add_route(
            ErrorFormat::Relay,
            "POST /relay/tasks/{id}/token",
            "Create a token that sends only children of a task",
            mint_token,
        )
        .with_body::<TaskTokenOptions>();
}

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    struct TaskTokenOptions {
        /// The default is one hour.
        expires_in | "expires_in": Seconds,
    }
}

define_response_body!(
    struct TaskToken {
        token: String,
        expires_at: f64,
    }
);

async fn get_tree(
    State(gateway): State<Gateway>,
    auth: Auth<AnyParty>,
    PathId(id): PathId,
) -> Result<JsonResponse<TaskTree>> {
    let request = TaskRequest { caller: auth.to_caller(), id, ..TaskRequest::default() };
    respond_json(&json::read_bytes(
        &run_read(&gateway, auth.principal(), gateway.router.clone().get_tree(request)).await?.json,
    )?)
}

async fn mint_token(
    State(gateway): State<Gateway>,
    auth: Auth<AgentOnly>,
    PathId(id): PathId,
    JsonBody { body, .. }: JsonBody<TaskTokenOptions>,
) -> Result<OkResponse<TaskToken>> {
    let lifetime = body.expires_in.to_positive_millis("expiresIn")?.unwrap_or(DurationMs::HOUR.0);
    let executor = auth.principal().require_agent()?.name.clone();
    let detail = Some(Detail { history_length: Some(0), ..Detail::default() });
    let request = TaskRequest { caller: auth.to_caller(), id, executor, detail, ..TaskRequest::default() };
    let request = TaskTokenRequest {
        caller: auth.to_caller(),
        task_id: load_task(&gateway, auth.principal(), request).await?.id,
        lifetime,
    };
    let response = gateway.identity.clone().mint_task_token(request).await?.into_inner();
    respond_ok_with(TaskToken { token: response.token, expires_at: Timestamp(response.expires_at).as_seconds() })
}
