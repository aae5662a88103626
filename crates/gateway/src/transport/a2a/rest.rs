//! The HTTP+JSON binding of v1.0.

use axum::extract::State;
use axum::response::Response;
use futures::TryStreamExt;

use http::request::Parts;
use hub_model::request::{ListTasks, PushConfig, SendMessage, TaskQuery};
use hub_model::{Dialect, Error, Event, Message, Object, Result, Task, json};
use serde::de::DeserializeOwned;

use super::push::PushList;
use super::reply::{InDialect, Reply, UnaryResult};
use super::send_response::SendEncoder;
use super::session::{Session, TaskList};
use crate::service::Gateway;
use crate::transport::http::auth::{A2aCaller, Auth};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::extract::UnreadRequest;
use crate::transport::http::head::{get_path_param, parse_query};
use crate::transport::http::openapi::EVENT_STREAM_MEDIA_TYPE;
use crate::transport::http::response::{DescribedResponse, JsonResponse, NoFields, define_response_body, respond_json};
use crate::transport::http::table::Table;
use crate::transport::http::{errors, sse};

pub fn add_routes(table: &mut Table, base_path: &str) {
    macro_rules! add_rest_route {
        ($method:literal $path:literal $a2a_method:literal $summary:literal,
            |$head:ident, $session:ident, $input:ident: $type:ty| -> $response:ty { $reply:expr }) => {{
            let handler = |State(gateway): State<Gateway>, auth: Auth<A2aCaller>, mut request: UnreadRequest| async move {
                super::span::record_method($a2a_method, Dialect::V1, true);
                let $input: $type = parse_request_params(&gateway, &auth, &mut request).await?;
                let $head = &request.head;
                let $session = Session::new(&gateway, &auth.credential, $head)?;
                let reply = Reply::from($reply);
                let headers = $session.build_response_headers();
                let response = (headers, build_response(&mut request, reply)?);
                Ok(<$response>::from_response(axum::response::IntoResponse::into_response(response)))
            };
            let operation = table.add_route(ErrorFormat::Rest, &format!("{} {base_path}{}", $method, $path), $summary, handler);
            operation.with_cors().with_a2a_media_type();
            if $method == "POST" { operation.with_body::<$type>() } else { operation.with_query::<$type>() }
        }};
    }
    add_rest_route!("POST" "/message:send" "SendMessage" "Send a message",
    |_head, session, request: SendMessage| -> JsonResponse<SendResult> {
        Reply::Send(Box::new(session.send_message(request).await?))
    })
    .with_idempotency_key()
    .with_extensions();
    add_rest_route!("POST" "/message:stream" "SendStreamingMessage" "Send a message and follow its task",
    |_head, session, request: SendMessage| -> Response {
        Reply::Stream(session.send_streaming_message(request).await?)
    })
    .with_idempotency_key()
    .with_extensions()
    .with_response_media_type(EVENT_STREAM_MEDIA_TYPE);
    add_rest_route!("GET" "/tasks" "ListTasks" "List tasks",
    |_head, session, query: ListTasks| -> JsonResponse<TaskList> {
        UnaryResult::Tasks(session.list_tasks(query).await?)
    });
    add_rest_route!("GET" "/tasks/{id}" "GetTask" "Get a task",
    |head, session, query: TaskQuery| -> JsonResponse<Task> {
        UnaryResult::Task(session.get_task(apply_path_task_id(head, query)).await?)
    });
    add_rest_route!("POST" "/tasks/{id}:cancel" "CancelTask" "Cancel a task",
    |head, session, query: TaskQuery| -> JsonResponse<Task> {
        UnaryResult::Task(session.cancel_task(apply_path_task_id(head, query)).await?)
    });
    add_rest_route!("GET" "/tasks/{id}:subscribe" "SubscribeToTask" "Follow a task",
    |head, session, query: TaskQuery| -> Response {
        Reply::Stream(session.subscribe_to_task(apply_path_task_id(head, query)).await?)
    })
    .with_response_media_type(EVENT_STREAM_MEDIA_TYPE);
    add_rest_route!("POST" "/tasks/{id}:subscribe" "SubscribeToTask" "Follow a task",
    |head, session, query: TaskQuery| -> Response {
        Reply::Stream(session.subscribe_to_task(apply_path_task_id(head, query)).await?)
    })
    .with_response_media_type(EVENT_STREAM_MEDIA_TYPE);
    add_rest_route!("POST" "/tasks/{id}/pushNotificationConfigs" "CreateTaskPushNotificationConfig" "Set a webhook",
    |head, session, config: PushConfig| -> JsonResponse<PushConfig> {
        UnaryResult::Push(session.set_push_config(apply_path_ids(head, config)).await?)
    });
    add_rest_route!("GET" "/tasks/{id}/pushNotificationConfigs" "ListTaskPushNotificationConfigs" "List your webhooks",
    |head, session, query: PushConfig| -> JsonResponse<PushList> {
        UnaryResult::Pushes(session.list_push_configs(apply_path_ids(head, query)).await?)
    });
    add_rest_route!("GET" "/tasks/{id}/pushNotificationConfigs/{configId}" "GetTaskPushNotificationConfig" "Get a webhook",
    |head, session, query: PushConfig| -> JsonResponse<PushConfig> {
        UnaryResult::Push(session.get_push_config(apply_path_ids(head, query)).await?)
    });
    add_rest_route!("DELETE" "/tasks/{id}/pushNotificationConfigs/{configId}" "DeleteTaskPushNotificationConfig" "Delete a webhook",
    |head, session, query: PushConfig| -> JsonResponse<NoFields> {
        UnaryResult::Deleted(session.delete_push_config(apply_path_ids(head, query)).await?)
    });
    add_rest_route!("GET" "/extendedAgentCard" "GetExtendedAgentCard" "Get the extended card",
    |_head, session, query: TaskQuery| -> JsonResponse<Object> {
        UnaryResult::Card(session.get_extended_card(query.tenant).await?)
    });
}

define_response_body!(
    /// The task, or the direct message that replaces it.
    struct SendResult {
        task: Option<Task>,
        message: Option<Message>,
    }
);

struct RestEncoder;

impl SendEncoder for RestEncoder {
    const NEEDS_ERROR_STATUS: bool = true;

    fn encode_event(&self, event: &Event) -> Vec<u8> {
        json::write_bytes(&Dialect::V1.to_view(event))
    }

    fn encode_error(&self, error: &Error) -> Vec<u8> {
        json::write_bytes(&errors::to_rest_body(error))
    }
}

/// Parses the body of a POST request, and the query string for other methods.
async fn parse_request_params<T: DeserializeOwned>(
    gateway: &Gateway,
    auth: &Auth<A2aCaller>,
    request: &mut UnreadRequest,
) -> Result<T> {
    super::require_v1(super::get_requested_version(&request.head)?)?;
    if request.head.method != http::Method::POST {
        return parse_query(&request.head);
    }
    let body = request.read_body(gateway, auth.principal()).await?;
    if !body.is_empty() {
        super::require_json(&request.head)?;
    }
    json::read_bytes(&body)
}

fn apply_path_task_id(head: &Parts, query: TaskQuery) -> TaskQuery {
    TaskQuery { id: get_path_param(head, "id"), ..query }
}

fn apply_path_ids(head: &Parts, config: PushConfig) -> PushConfig {
    let id = Some(get_path_param(head, "configId")).filter(|id| !id.is_empty()).unwrap_or(config.id);
    PushConfig { task_id: get_path_param(head, "id"), id, ..config }
}

fn build_response(request: &mut UnreadRequest, reply: Reply) -> Result<Response> {
    Ok(match reply {
        Reply::Unary(result) => respond_json(&InDialect(Dialect::V1, &result))?.0,
        Reply::Send(response) => response.into_json(RestEncoder, std::mem::take(&mut request.buffer_permits)),
        Reply::Stream(events) => {
            let events = events.map_ok(|(seq, event)| sse::encode_event(Some(seq), &Dialect::V1.to_view(&event)));
            sse::build_response(events, |error| sse::encode_error(&errors::to_rest_body(error)))
        }
    })
}
