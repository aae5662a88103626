//! The gRPC binding of v1.0. The request's `tenant` names the agent.

use std::convert::Infallible;

use a2a_pb::proto as pb;
use a2a_pb::proto::a2a_service_server::{A2aService, A2aServiceServer};
use axum::body::Body;
use futures::{StreamExt, TryStreamExt};
use hub_model::request::{ListTasks, PushConfig, TaskQuery};
use hub_model::{Dialect, Error, Event, Reason, Result, State};
use hub_runtime::rpc::{MAX_MESSAGE_BYTES, Stream};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response};
use tower::ServiceExt;

use super::protobuf::{
    card_to_proto, event_to_proto, integer_from_proto, message_to_proto, push_config_from_proto, push_config_to_proto,
    send_request_from_proto, task_to_proto,
};
use super::push::PushList;
use super::session::{EventStream, Session};
use crate::service::Gateway;
use crate::service::authentication::VerifiedCredential;
use crate::transport::http::auth::{A2aCaller, Auth};
use crate::transport::http::errors;
use crate::transport::http::extract::UnreadRequest;
use crate::transport::http::head::get_header;

const MAX_UNRESERVED_BUFFER_BYTES: usize = 256 << 10;

struct GrpcBinding(Gateway);

/// tonic would read the body for any caller and without a timeout. This function authenticates the caller first, and
/// reads the body with the same limits as other routes.
pub async fn serve_request(
    gateway: Gateway,
    request: axum::extract::Request,
) -> Result<axum::response::Response, Infallible> {
    let (mut head, body) = request.into_parts();
    // The method is checked first, because only `UnknownMethod` excludes the method name from spans and metrics.
    let method = head.uri.path().rsplit('/').next().unwrap_or_default();
    if !super::jsonrpc::is_v1_method(method) {
        return Ok(
            errors::to_grpc_status(Reason::UnknownMethod.with_message("A2A v1.0 has no such method")).into_http()
        );
    }
    super::span::record_method(method, Dialect::V1, false);
    let mut request = UnreadRequest::new(http::Request::from_parts(head.clone(), body));
    let authorized_body = async {
        let auth = Auth::<A2aCaller>::authenticate_caller(&gateway, &request.head).await?;
        let body = request.read_body(&gateway, auth.principal()).await?;
        head.extensions.insert(auth.credential);
        Ok(body)
    };
    let body = match authorized_body.await {
        Ok(bytes) => Body::from(bytes),
        Err(error) => return Ok(errors::to_grpc_status(error).into_http()),
    };
    let service = A2aServiceServer::new(GrpcBinding(gateway)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Ok(service.oneshot(http::Request::from_parts(head, body)).await?.map(Body::new))
}

/// tonic retains a buffer as large as a stream's largest message, so that size stays reserved until the stream ends.
fn to_proto_stream(session: &Session, events: EventStream) -> Stream<pb::StreamResponse> {
    let (gateway, credential) = (session.gateway.clone(), session.credential.clone());
    let (mut buffer_bytes, mut _buffer_permit) = (MAX_UNRESERVED_BUFFER_BYTES, None);
    let encode_event = move |event: Result<(i64, Event)>| {
        let message = event_to_proto(event?.1);
        let byte_count = prost::Message::encoded_len(&message);
        if byte_count > buffer_bytes {
            (buffer_bytes, _buffer_permit) = (byte_count, None);
            _buffer_permit = gateway
                .reserve_response_bytes(credential.principal(), byte_count)
                .map_err(Error::into_unsent_result)?;
        }
        Ok(message)
    };
    events.map(encode_event).map_err(errors::to_grpc_status).boxed()
}

fn build_task_query(tenant: String, id: String) -> TaskQuery {
    TaskQuery { tenant, id, ..TaskQuery::default() }
}

fn list_request_from_proto(query: pb::ListTasksRequest) -> Result<ListTasks> {
    Ok(ListTasks {
        tenant: query.tenant,
        context_id: query.context_id,
        status: State::from_number(query.status)
            .ok_or_else(|| Error::invalid("status", format!("unknown TaskState value {}", query.status)))?,
        page_size: integer_from_proto(query.page_size),
        page_token: query.page_token,
        history_length: integer_from_proto(query.history_length),
        status_timestamp_after: query.status_timestamp_after.map(|time| time.to_string()).unwrap_or_default(),
        include_artifacts: query.include_artifacts.unwrap_or_default(),
    })
}

/// Implements each method by running its body with a `Session` and mapping errors to gRPC statuses.
macro_rules! implement_methods {
    ($($method:ident($session:ident, $input:ident: $request:ty) -> $response:ty $body:block)*) => {
        #[tonic::async_trait]
        impl A2aService for GrpcBinding {
            type SendStreamingMessageStream = Stream<pb::StreamResponse>;
            type SubscribeToTaskStream = Stream<pb::StreamResponse>;

            $(async fn $method(&self, request: Request<$request>) -> tonic::Result<Response<$response>> {
                let (metadata, extensions, $input) = request.into_parts();
                let (gateway, headers) = (&self.0, &metadata.into_headers());
                let response = async {
                    let credential = extensions.get::<VerifiedCredential>().ok_or_else(Error::invalid_credential)?;
                    super::require_v1(super::parse_version(get_header(headers, "a2a-version"))?)?;
                    let ((agent, tenant, active_extensions), dialect) = (Default::default(), Dialect::V1);
                    let $session = Session {
                        gateway, credential, headers, agent, tenant, dialect, is_relay: false, active_extensions
                    };
                    let response: $response = $body;
                    let metadata = MetadataMap::from_headers($session.build_response_headers());
                    Ok::<_, Error>(Response::from_parts(metadata, response, Default::default()))
                };
                response.await.map_err(errors::to_grpc_status)
            })*
        }
    };
}

implement_methods! {
    send_message(session, request: pb::SendMessageRequest) -> pb::SendMessageResponse {
        use pb::send_message_response::Payload;
        let payload = match session.send_message(send_request_from_proto(request)?).await?.into_event().await? {
            Event::Task(task) => Some(Payload::Task(task_to_proto(task))),
            Event::Message(message) => Some(Payload::Message(message_to_proto(message))),
            Event::Status(_) | Event::Artifact(_) => None,
        };
        pb::SendMessageResponse { payload }
    }
    send_streaming_message(session, request: pb::SendMessageRequest) -> Stream<pb::StreamResponse> {
        to_proto_stream(&session, session.send_streaming_message(send_request_from_proto(request)?).await?)
    }
    get_task(session, query: pb::GetTaskRequest) -> pb::Task {
        let history_length = integer_from_proto(query.history_length);
        task_to_proto(session.get_task(TaskQuery { history_length, ..build_task_query(query.tenant, query.id) }).await?)
    }
    list_tasks(session, query: pb::ListTasksRequest) -> pb::ListTasksResponse {
        let task_list = session.list_tasks(list_request_from_proto(query)?).await?;
        pb::ListTasksResponse {
            tasks: task_list.tasks.into_iter().map(task_to_proto).collect(),
            next_page_token: task_list.next_page_token,
            page_size: task_list.page_size as i32,
            total_size: task_list.total_size.try_into().unwrap_or(i32::MAX),
        }
    }
    cancel_task(session, query: pb::CancelTaskRequest) -> pb::Task {
        task_to_proto(session.cancel_task(build_task_query(query.tenant, query.id)).await?)
    }
    subscribe_to_task(session, query: pb::SubscribeToTaskRequest) -> Stream<pb::StreamResponse> {
        to_proto_stream(&session, session.subscribe_to_task(build_task_query(query.tenant, query.id)).await?)
    }
    create_task_push_notification_config(session, config: pb::TaskPushNotificationConfig)
        -> pb::TaskPushNotificationConfig {
        push_config_to_proto(session.set_push_config(push_config_from_proto(config)).await?)
    }
    get_task_push_notification_config(session, query: pb::GetTaskPushNotificationConfigRequest)
        -> pb::TaskPushNotificationConfig {
        let pb::GetTaskPushNotificationConfigRequest { tenant, task_id, id } = query;
        let query = PushConfig { tenant, task_id, id, ..PushConfig::default() };
        push_config_to_proto(session.get_push_config(query).await?)
    }
    list_task_push_notification_configs(session, query: pb::ListTaskPushNotificationConfigsRequest)
        -> pb::ListTaskPushNotificationConfigsResponse
    {
        let pb::ListTaskPushNotificationConfigsRequest { tenant, task_id, page_size, page_token } = query;
        let page_size = integer_from_proto(Some(page_size));
        let query = PushConfig { tenant, task_id, page_size, page_token, ..PushConfig::default() };
        let PushList { configs, next_page_token } = session.list_push_configs(query).await?;
        let configs = configs.into_iter().map(push_config_to_proto).collect();
        pb::ListTaskPushNotificationConfigsResponse { configs, next_page_token }
    }
    delete_task_push_notification_config(session, query: pb::DeleteTaskPushNotificationConfigRequest) -> () {
        let pb::DeleteTaskPushNotificationConfigRequest { tenant, task_id, id } = query;
        session.delete_push_config(PushConfig { tenant, task_id, id, ..PushConfig::default() }).await?
    }
    get_extended_agent_card(session, query: pb::GetExtendedAgentCardRequest) -> pb::AgentCard {
        card_to_proto(&session.get_extended_card(query.tenant).await?)?
    }
}
