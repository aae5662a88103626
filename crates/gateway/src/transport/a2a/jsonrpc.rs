//! JSON-RPC: v1.0 and v0.3 at the standard endpoints, v1.0 and the relay dialect at `/rpc`.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, TryStreamExt};
use hub_model::json::read_object;
use hub_model::request::{LegacyPushConfig, PushConfig, TaskQuery};
use hub_model::{Dialect, Error, Event, Json, Object, Reason, Result, json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::reply::{InDialect, Reply, UnaryResult};
use super::send_response::SendEncoder;
use super::session::Session;
use crate::service::Gateway;
use crate::transport::http::auth::{A2aCaller, AnyParty, Auth};
use crate::transport::http::errors::ErrorFormat;
use crate::transport::http::errors::RpcErrorBody;
use crate::transport::http::extract::UnreadRequest;
use crate::transport::http::openapi::EVENT_STREAM_MEDIA_TYPE;
use crate::transport::http::response::{JsonResponse, respond_json};
use crate::transport::http::table::Table;
use crate::transport::http::{errors, sse};

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    SetPush,
    GetPush,
    ListPush,
    DeletePush,
    ExtendedCard,
}

/// Each operation's v1.0 and v0.3 method.
const METHODS: [(Operation, &str, Option<&str>); 11] = [
    (Operation::Send, "SendMessage", Some("message/send")),
    (Operation::Stream, "SendStreamingMessage", Some("message/stream")),
    (Operation::Get, "GetTask", Some("tasks/get")),
    (Operation::List, "ListTasks", None),
    (Operation::Cancel, "CancelTask", Some("tasks/cancel")),
    (Operation::Subscribe, "SubscribeToTask", Some("tasks/resubscribe")),
    (Operation::SetPush, "CreateTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/set")),
    (Operation::GetPush, "GetTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/get")),
    (Operation::ListPush, "ListTaskPushNotificationConfigs", Some("tasks/pushNotificationConfig/list")),
    (Operation::DeletePush, "DeleteTaskPushNotificationConfig", Some("tasks/pushNotificationConfig/delete")),
    (Operation::ExtendedCard, "GetExtendedAgentCard", Some("agent/getAuthenticatedExtendedCard")),
];

/// The body of an unauthenticated request is read only to echo its `id` in the error.
const MAX_UNAUTHENTICATED_BODY_BYTES: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "RpcRequest")]
struct Envelope<'a> {
    #[schemars(extend("const" = "2.0"))]
    jsonrpc: Option<Json>,
    id: Option<Json>,
    #[schemars(extend("enum" = list_method_names()))]
    method: Option<Json>,
    /// The parameters that the A2A specification defines for `method`.
    #[serde(borrow)]
    #[schemars(with = "Option<Object>")]
    params: Option<&'a RawValue>,
}

/// Returns true if `name` is a v1.0 method name. JSON-RPC and gRPC use the same names.
pub fn is_v1_method(name: &str) -> bool {
    METHODS.iter().any(|(_, v1_method, _)| *v1_method == name)
}

fn list_method_names() -> Vec<&'static str> {
    METHODS.iter().flat_map(|(_, v1_method, v03_method)| [Some(*v1_method), *v03_method]).flatten().collect()
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RpcResult")]
struct Success<'a, T> {
    jsonrpc: &'static str,
    id: &'a Option<Json>,
    result: T,
}

/// An error that A2A or JSON-RPC defines also has HTTP status 200.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum RpcResponse {
    Success(Success<'static, Json>),
    Failure(RpcErrorBody),
}

struct JsonRpcEncoder {
    id: Option<Json>,
    dialect: Dialect,
}

impl SendEncoder for JsonRpcEncoder {
    const NEEDS_ERROR_STATUS: bool = false;

    fn encode_event(&self, event: &Event) -> Vec<u8> {
        json::write_bytes(&Success { jsonrpc: "2.0", id: &self.id, result: self.dialect.to_view(event) })
    }

    fn encode_error(&self, error: &Error) -> Vec<u8> {
        json::write_bytes(&errors::to_json_rpc_body(&self.id, error))
    }
}

pub fn add_route(table: &mut Table, path: &str, is_relay: bool) {
    let summary = if is_relay { "JSON-RPC in the relay dialect" } else { "A2A over JSON-RPC, v1.0 and v0.3" };
    let handler = move |State(gateway): State<Gateway>, request: UnreadRequest| {
        serve_request(gateway, request, is_relay)
            .map(|response| Ok(JsonResponse::<RpcResponse>::from_untyped(response)))
    };
    let operation = table
        .add_route(ErrorFormat::JsonRpc, &format!("POST {path}"), summary, handler)
        .with_body::<Envelope>()
        .with_idempotency_key()
        .with_extensions()
        .with_response_media_type(EVENT_STREAM_MEDIA_TYPE);
    if !is_relay {
        operation.with_cors();
    }
}

/// The request fields parsed so far, which determine the format of an error response.
#[derive(Default)]
struct RequestState {
    id: Option<Json>,
    is_legacy_stream: bool,
}

/// Authenticates the caller without the `Auth` extractor, because an authentication error must contain the `id` from
/// the body.
async fn serve_request(gateway: Gateway, mut request: UnreadRequest, is_relay: bool) -> Response {
    let mut state = RequestState::default();
    let error = match handle_request(&gateway, &mut request, is_relay, &mut state).await {
        Ok(response) => return response,
        Err(error) => error,
    };
    errors::record_span_error(&error);
    let body = errors::to_json_rpc_body(&state.id, &error);
    match errors::is_hub_error(&error) {
        true if is_relay => errors::build_response(errors::get_relay_status(&error), &error, &body),
        true => {
            errors::add_auth_challenge(&error, errors::build_response(errors::get_relay_status(&error), &error, &body))
        }
        false if state.is_legacy_stream => {
            sse::build_response(futures::stream::iter([Ok(sse::encode_event(None, &body))]), |_| Default::default())
        }
        false => errors::build_response(200, &error, &body),
    }
}

fn read_envelope<'a>(body: &'a [u8], state: &mut RequestState) -> Result<(String, &'a str)> {
    let create_envelope_error =
        |description: &str| Reason::InvalidEnvelope.with_message(format!("not a JSON-RPC 2.0 request: {description}"));
    let envelope: Envelope = json::read_bytes(body)
        .map_err(|error| if error.reason == Reason::NotJson { error } else { create_envelope_error(&error.message) })?;
    if envelope.id.as_ref().is_some_and(|id| id.text().starts_with(['{', '[', 't', 'f'])) {
        return Err(create_envelope_error("`id` must be a string or a number"));
    }
    state.id = envelope.id;
    envelope
        .jsonrpc
        .filter(|version| version.text() == "\"2.0\"")
        .ok_or_else(|| create_envelope_error("`jsonrpc` must be \"2.0\""))?;
    let method = envelope
        .method
        .and_then(|method| method.parse())
        .ok_or_else(|| create_envelope_error("`method` must be a string"))?;
    Ok((method, envelope.params.map_or("{}", RawValue::get)))
}

async fn handle_request(
    gateway: &Gateway,
    request: &mut UnreadRequest,
    is_relay: bool,
    state: &mut RequestState,
) -> Result<Response> {
    let authentication = match is_relay {
        true => Auth::<AnyParty>::authenticate_caller(gateway, &request.head).await.map(|auth| auth.credential),
        false => Auth::<A2aCaller>::authenticate_caller(gateway, &request.head).await.map(|auth| auth.credential),
    };
    if authentication.is_err() {
        let body = request.body.read_to_end(MAX_UNAUTHENTICATED_BODY_BYTES, |_| Ok(())).await;
        read_envelope(&body.unwrap_or_default(), state).ok();
    }
    let credential = authentication?;
    let body = request.read_body(gateway, credential.principal()).await?;
    let envelope = read_envelope(&body, state);
    if !is_relay {
        super::require_json(&request.head)?;
    }
    let ((method, params), version) = (envelope?, super::get_requested_version(&request.head)?);
    let method_entry =
        METHODS.iter().find(|(_, v1_method, v03_method)| *v1_method == method || *v03_method == Some(&method));
    let &(operation, v1_name, _) =
        method_entry.ok_or_else(|| Reason::UnknownMethod.with_message(format!("unknown method `{method}`")))?;
    let dialect = match (method == v1_name, is_relay) {
        (true, _) => Dialect::V1,
        (false, true) => Dialect::Relay,
        (false, false) => Dialect::V03,
    };
    super::span::record_method(v1_name, dialect, true);
    if !is_relay && version.is_some_and(|version| version != dialect) {
        return Err(
            Reason::UnknownMethod.with_message(format!("`{method}` is not a method of the requested A2A-Version"))
        );
    }
    state.is_legacy_stream = dialect == Dialect::V03 && matches!(operation, Operation::Stream | Operation::Subscribe);

    let id = &state.id;
    let session = Session { dialect, is_relay, ..Session::new(gateway, &credential, &request.head)? };
    let (reply, headers) = (execute_operation(&session, operation, params).await?, session.build_response_headers());
    let response: Result<Response> = match reply {
        Reply::Unary(result) => {
            Ok(respond_json(&Success { jsonrpc: "2.0", id, result: InDialect(dialect, &result) })?.0)
        }
        Reply::Send(response) => Ok(response
            .into_json(JsonRpcEncoder { id: state.id.take(), dialect }, std::mem::take(&mut request.buffer_permits))),
        Reply::Stream(events) => {
            let (id, error_id) = (id.clone(), id.clone());
            let events = events.map_ok(move |(seq, event)| {
                sse::encode_event(Some(seq), &Success { jsonrpc: "2.0", id: &id, result: dialect.to_view(&event) })
            });
            Ok(sse::build_response(events, move |error| sse::encode_error(&errors::to_json_rpc_body(&error_id, error))))
        }
    };
    Ok((headers, response?).into_response())
}

/// All operations except `Send` are boxed: a future is as large as its largest branch, and is copied several times.
async fn execute_operation(session: &Session<'_>, operation: Operation, params: &str) -> Result<Reply> {
    let parse_push_config = || match session.dialect {
        Dialect::V1 => read_object::<PushConfig>(params),
        _ => read_object::<LegacyPushConfig>(params).map(PushConfig::from),
    };
    let result = match operation {
        Operation::Stream => {
            return Box::pin(session.send_streaming_message(read_object(params)?)).await.map(Reply::Stream);
        }
        Operation::Subscribe => {
            return Box::pin(session.subscribe_to_task(read_object(params)?)).await.map(Reply::Stream);
        }
        Operation::Send => return Ok(Reply::Send(Box::new(session.send_message(read_object(params)?).await?))),
        Operation::Get => UnaryResult::Task(Box::pin(session.get_task(read_object(params)?)).await?),
        Operation::List => UnaryResult::Tasks(Box::pin(session.list_tasks(read_object(params)?)).await?),
        Operation::Cancel => UnaryResult::Task(Box::pin(session.cancel_task(read_object(params)?)).await?),
        Operation::SetPush => UnaryResult::Push(Box::pin(session.set_push_config(parse_push_config()?)).await?),
        Operation::GetPush => UnaryResult::Push(Box::pin(session.get_push_config(parse_push_config()?)).await?),
        Operation::ListPush => UnaryResult::Pushes(Box::pin(session.list_push_configs(parse_push_config()?)).await?),
        Operation::DeletePush => {
            UnaryResult::Deleted(Box::pin(session.delete_push_config(parse_push_config()?)).await?)
        }
        Operation::ExtendedCard => {
            UnaryResult::Card(Box::pin(session.get_extended_card(read_object::<TaskQuery>(params)?.tenant)).await?)
        }
    };
    Ok(result.into())
}
