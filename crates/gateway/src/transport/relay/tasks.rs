//! Reading, listing and cancelling tasks.

use axum::extract;
use hub_domain::{Event, Principal, TaskView};
use hub_model::{Dialect, Json, Message, Result, State, Status, Task};
use hub_proto::convert::convert_items;
use hub_proto::{Detail, ListTasksRequest, TaskRequest};

use crate::service::Gateway;
use crate::service::task::{load_task, run_read};
use crate::transport::http::auth::{AnyCaller, AnyParty, Auth};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{Pagination, PathId, Query};
use crate::transport::http::response::{JsonResponse, define_response_body, respond_in_relay_dialect, respond_json};
use crate::transport::http::table::Table;
use crate::transport::task_filter::TaskFilter;

const MAX_LOGGED_PROGRESS_MESSAGES: u32 = 200;

pub fn add_routes(table: &mut Table) {
    table
        .add_route(ErrorFormat::Relay, "GET /relay/tasks", "List the tasks you can read", list_tasks)
        .with_query::<TaskFilter>()
        .with_pagination();
    table.add_route(ErrorFormat::Relay, "GET /relay/tasks/{id}", "Get a task", get_task).with_query::<TaskFilter>();
    table.add_route(
        ErrorFormat::Relay,
        "GET /relay/tasks/{id}/log",
        "List a task's messages and changes of status",
        get_task_log,
    );
    table.add_route(ErrorFormat::Relay, "POST /relay/tasks/{id}/cancel", "Cancel a task", cancel_task);
}

fn build_task_request(auth: &Auth<AnyParty>, id: String, filter: &TaskFilter) -> Result<TaskRequest> {
    Ok(TaskRequest { caller: auth.to_caller(), id, detail: filter.to_detail()?, ..TaskRequest::default() })
}

async fn get_task(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AnyParty>,
    PathId(id): PathId,
    Query(filter): Query<TaskFilter>,
) -> Result<JsonResponse<Task>> {
    respond_in_relay_dialect::<Task>(
        &load_task(&gateway, auth.principal(), build_task_request(&auth, id, &filter)?).await?.to_task()?,
    )
}

async fn get_task_log(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AnyParty>,
    PathId(id): PathId,
    Query(filter): Query<TaskFilter>,
) -> Result<JsonResponse<Vec<LogEntry>>> {
    let detail = Some(Detail { history_length: None, artifacts: false, progress: MAX_LOGGED_PROGRESS_MESSAGES });
    let view = load_task(&gateway, auth.principal(), TaskRequest { detail, ..build_task_request(&auth, id, &filter)? })
        .await?;
    let to_log_entry = |event: &Event| {
        let message = view.decode_message(event)?.map(|message| Json::of(&Dialect::Relay.to_view(&message)));
        Ok(LogEntry { seq: event.seq.0, state: event.state, timestamp: event.time.to_rfc3339(), message })
    };
    respond_json(&view.events.iter().map(to_log_entry).collect::<Result<Vec<_>>>()?)
}

define_response_body!(
    struct LogEntry {
        seq: i32,
        state: State,
        timestamp: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(with = "Option<Message>")]
        message: Option<Json>,
    }
);

async fn cancel_task(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AnyParty>,
    PathId(id): PathId,
    Query(filter): Query<TaskFilter>,
) -> Result<JsonResponse<Task>> {
    let view =
        crate::service::task::cancel_task(&gateway, auth.principal(), build_task_request(&auth, id, &filter)?).await?;
    respond_in_relay_dialect::<Task>(&view.to_task()?)
}

async fn list_tasks(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<AnyCaller>,
    Query(filter): Query<TaskFilter>,
    pagination: Pagination,
) -> Result<JsonResponse<[Task]>> {
    load_page(&gateway, auth.principal(), filter, pagination).await
}

pub async fn load_page(
    gateway: &Gateway,
    principal: &Principal,
    filter: TaskFilter,
    pagination: Pagination,
) -> Result<JsonResponse<[Task]>> {
    let request = ListTasksRequest {
        caller: Some(principal.into()),
        page: pagination.to_page(),
        detail: filter.to_detail()?,
        state: filter.state as i32,
        executor: filter.to,
        context_id: filter.context_id,
        ..ListTasksRequest::default()
    };
    let page = run_read(gateway, principal, gateway.router.clone().list_tasks(request)).await?;
    let views: Vec<TaskView> = convert_items(page.items);
    if principal.is_anonymous() {
        let build_status =
            |task: &TaskView| Status { state: task.state, message: None, timestamp: task.status_at.to_rfc3339() };
        let redacted_tasks: Vec<_> =
            views.iter().map(|task| Task { status: build_status(task), ..Task::default() }).collect();
        return respond_in_relay_dialect::<[Task]>(&redacted_tasks);
    }
    let tasks = views.iter().map(TaskView::to_task).collect::<Result<Vec<_>>>()?;
    pagination.add_next_link(respond_in_relay_dialect::<[Task]>(&tasks)?, &page.next_cursor)
}
