//! The job API: a simplified interface to tasks for plain HTTP clients such as curl.

use axum::extract;
use http::StatusCode;
use http::request::Parts;
use hub_domain::{EventKind, TaskView};
use hub_model::json::Integer;
use hub_model::names::Id;
use hub_model::request::{Configuration, SendMessage, TaskQuery};
use hub_model::{Error, Json, Message, Object, Part, Result, State, Task, define_lenient_struct};
use hub_proto::{Detail, ListTasksRequest, SendRequest, TaskRequest};

use super::session::Session;
use crate::service::Gateway;
use crate::service::task::{load_task, run_read};
use crate::transport::http::auth::{A2aCaller, Auth};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::{Pagination, PathId, Query, UnreadRequest};
use crate::transport::http::head::get_header;
use crate::transport::http::response::{JsonResponse, define_response_body, respond_json};
use crate::transport::http::table::Table;
use crate::transport::task_filter::TaskFilter;

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_PROGRESS_MESSAGE_BYTES: usize = 2048;
const MAX_PROGRESS_MESSAGES: u32 = 100;
const MAX_FILES: usize = 1000;

pub fn add_routes(table: &mut Table, base_path: &str) {
    table
        .add_route(ErrorFormat::Jobs, &format!("POST {base_path}/a2a/tasks"), "Submit a job", submit_job)
        .with_body::<JobRequest>()
        .with_idempotency_key()
        .with_extensions();
    table
        .add_route(ErrorFormat::Jobs, &format!("GET {base_path}/a2a/tasks"), "List jobs", list_jobs)
        .with_query::<TaskFilter>()
        .with_pagination();
    table.add_route(ErrorFormat::Jobs, &format!("GET {base_path}/a2a/tasks/{{id}}"), "Get a job", get_job);
    table.add_route(
        ErrorFormat::Jobs,
        &format!("GET {base_path}/a2a/tasks/{{id}}/output"),
        "Get a job's current output",
        get_job_output,
    );
    table.add_route(
        ErrorFormat::Jobs,
        &format!("POST {base_path}/a2a/tasks/{{id}}/cancel"),
        "Cancel a job",
        cancel_job,
    );
    table.add_route(ErrorFormat::Jobs, &format!("DELETE {base_path}/a2a/tasks/{{id}}"), "Cancel a job", cancel_job);
}

define_lenient_struct! {
    #[derive(serde::Serialize, schemars::JsonSchema)]
    struct JobRequest {
        #[serde(skip_serializing)]
        prompt: String,
        #[serde(skip_serializing)]
        context_id | "context_id": String,
        #[serde(skip_serializing)]
        skip_permissions | "skip_permissions": bool,
        to: Option<String>,
        skill: Option<String>,
        mode: Option<String>,
        worktree: Option<Json>,
        model: Option<String>,
        max_turns | "max_turns": Integer,
        timeout_seconds | "timeout_seconds": Option<Json>,
    }
}

define_response_body!(
    struct Job {
        id: String,
        context_id: String,
        state: State,
        updated_at: String,
        message: Option<String>,
    }
);

define_response_body!(
    struct JobFile {
        name: String,
        url: Option<String>,
        media_type: String,
        size: Option<Json>,
    }
);

define_response_body!(
    struct JobOutput {
        id: String,
        state: State,
        text: String,
        progress: Vec<String>,
        files: Vec<JobFile>,
        truncated: bool,
    }
);

fn truncate_text(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

fn to_job(Task { id, context_id, status, .. }: Task) -> Job {
    let message =
        status.message.map(|message| truncate_text(&message.render_text(), MAX_PROGRESS_MESSAGE_BYTES).to_owned());
    Job { id, context_id, state: status.state, updated_at: status.timestamp, message }
}

async fn submit_job(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<A2aCaller>,
    mut request: UnreadRequest,
) -> Result<JsonResponse<Job>> {
    super::require_json(&request.head)?;
    let body: JobRequest = hub_model::json::read_bytes(&request.read_body(&gateway, auth.principal()).await?)?;
    let head = &request.head;
    if body.prompt.is_empty() {
        return Err(Error::required("prompt"));
    }
    let mut metadata: Object = Json::of(&body).parse().unwrap_or_default();
    metadata.retain(|_, value| value.text() != "null");
    // A retry with the same `Idempotency-Key` must produce the same message id.
    let derive_message_id = |key: &str| format!("m-{}", hex::encode(&hub_runtime::keys::hash_token(key)[..16]));
    let message_id =
        get_header(&head.headers, "idempotency-key").map_or_else(|| Id::Message.generate_id(), derive_message_id);
    let message = Some(Message { message_id, context_id: body.context_id, ..Message::user(body.prompt) });
    let configuration =
        Configuration { blocking: Some(false), history_length: Integer(Some(0)), ..Configuration::default() };
    let session = Session::new(&gateway, &auth.credential, head)?;
    let request =
        session.build_send_request(SendMessage { tenant: String::new(), message, configuration, metadata }).await?;
    let (task, guard) = session.submit_task(SendRequest { skip_permissions: body.skip_permissions, ..request }).await?;
    guard.disarm();
    let mut response = respond_json(&to_job(task))?;
    *response.0.status_mut() = StatusCode::ACCEPTED;
    Ok(response)
}

fn build_task_query(id: String) -> TaskQuery {
    TaskQuery { id, history_length: Integer(Some(0)), ..TaskQuery::default() }
}

async fn get_job(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<A2aCaller>,
    PathId(id): PathId,
    head: Parts,
) -> Result<JsonResponse<Job>> {
    respond_json(&to_job(Session::new(&gateway, &auth.credential, &head)?.get_task(build_task_query(id)).await?))
}

async fn cancel_job(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<A2aCaller>,
    PathId(id): PathId,
    head: Parts,
) -> Result<JsonResponse<Job>> {
    respond_json(&to_job(Session::new(&gateway, &auth.credential, &head)?.cancel_task(build_task_query(id)).await?))
}

async fn list_jobs(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<A2aCaller>,
    Query(filter): Query<TaskFilter>,
    pagination: Pagination,
    head: Parts,
) -> Result<JsonResponse<Vec<Job>>> {
    let session = Session::new(&gateway, &auth.credential, &head)?;
    let request = ListTasksRequest {
        caller: auth.to_caller(),
        page: pagination.to_page(),
        executor: session.agent,
        context_id: filter.context_id,
        state: filter.state as i32,
        detail: Some(Detail { history_length: Some(0), ..Detail::default() }),
        ..ListTasksRequest::default()
    };
    let page = run_read(&gateway, auth.principal(), gateway.router.clone().list_tasks(request)).await?;
    let jobs = page.items.into_iter().map(|view| TaskView::from(view).to_task().map(to_job)).collect::<Result<_>>()?;
    pagination.add_next_link(respond_json(&jobs)?, &page.next_cursor)
}

async fn get_job_output(
    extract::State(gateway): extract::State<Gateway>,
    auth: Auth<A2aCaller>,
    PathId(id): PathId,
    head: Parts,
) -> Result<JsonResponse<JobOutput>> {
    let detail = Some(Detail { history_length: Some(0), artifacts: true, progress: MAX_PROGRESS_MESSAGES + 1 });
    let request = TaskRequest {
        detail,
        ..Session::new(&gateway, &auth.credential, &head)?.build_task_request(build_task_query(id))?
    };
    let view = load_task(&gateway, auth.principal(), request).await?;
    let mut task = view.to_task()?;
    task.status.message.take_if(|_| !task.status.state.ends_turn());
    let mut progress_messages = Vec::new();
    for event in view.events.iter().filter(|event| event.kind == EventKind::Progress) {
        progress_messages.extend(
            view.decode_message(event)?
                .map(|message| truncate_text(&message.render_text(), MAX_PROGRESS_MESSAGE_BYTES).to_owned()),
        );
    }
    let dropped_count =
        progress_messages.drain(..progress_messages.len().saturating_sub(MAX_PROGRESS_MESSAGES as usize)).count();
    let to_job_file = |part: &Part| JobFile {
        name: part.filename.clone(),
        url: part.as_url().map(String::from),
        media_type: part.media_type.clone(),
        size: part.metadata.get("size").cloned(),
    };
    let text = task.render_text();
    respond_json(&JobOutput {
        state: task.status.state,
        text: truncate_text(&text, MAX_TEXT_BYTES).into(),
        progress: progress_messages,
        files: task.files().take(MAX_FILES).map(to_job_file).collect(),
        truncated: dropped_count > 0 || text.len() > MAX_TEXT_BYTES || task.files().count() > MAX_FILES,
        id: task.id,
    })
}
