//! Conversions between the model and the protocol's protobuf messages.

use a2a_pb::proto as pb;
use hub_model::json::Integer;
use hub_model::request::{Authentication, Configuration, PushConfig, SendMessage};
use hub_model::{Artifact, Content, Error, Event, Json, Message, Object, Part, Reason, Result, Role, Status, Task};
use prost::Message as _;
use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::Value;

/// 2^53: an `f64` represents every integer up to this magnitude exactly.
const MAX_EXACT_INTEGER: f64 = 9_007_199_254_740_992.0;

fn value_from_proto(value: prost_types::Value) -> Result<Value> {
    Ok(match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() <= MAX_EXACT_INTEGER => {
            (number as i64).into()
        }
        Some(Kind::NumberValue(number)) if number.is_finite() => number.into(),
        Some(Kind::NumberValue(_)) => return Err(Reason::Invalid.with_message("JSON values cannot be NaN or infinite")),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(value_from_proto).collect::<Result<_>>()?,
        Some(Kind::StructValue(object)) => {
            object.fields.into_iter().map(|(key, value)| Ok((key, value_from_proto(value)?))).collect::<Result<_>>()?
        }
    })
}

fn value_to_proto(value: Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ListValue(ListValue { values: items.into_iter().map(value_to_proto).collect() }),
        Value::Object(fields) => Kind::StructValue(Struct {
            fields: fields.into_iter().map(|(key, value)| (key, value_to_proto(value))).collect(),
        }),
    };
    prost_types::Value { kind: Some(kind) }
}

/// Parses the value again as JSON, so that the same limits apply on every binding.
fn json_from_proto(field: &str, value: prost_types::Value) -> Result<Json> {
    serde_json::from_str(&value_from_proto(value)?.to_string()).map_err(|error| Error::invalid(field, error))
}

fn json_to_proto(json: &Json) -> prost_types::Value {
    value_to_proto(json.parse().unwrap_or_default())
}

fn object_from_proto(object: Option<Struct>) -> Result<Object> {
    object
        .unwrap_or_default()
        .fields
        .into_iter()
        .map(|(key, value)| Ok((key, json_from_proto("metadata", value)?)))
        .collect()
}

fn object_to_proto(object: Object) -> Option<Struct> {
    (!object.is_empty())
        .then(|| Struct { fields: object.into_iter().map(|(key, value)| (key, json_to_proto(&value))).collect() })
}

pub fn integer_from_proto(value: Option<i32>) -> Integer {
    Integer(value.map(i64::from))
}

fn part_from_proto(part: pb::Part) -> Result<Part> {
    let content = match part
        .content
        .ok_or_else(|| Error::invalid("message.parts", "a part requires one of text, raw, url and data"))?
    {
        pb::part::Content::Text(text) => Content::Text(text),
        pb::part::Content::Raw(bytes) => Content::Raw(bytes),
        pb::part::Content::Url(url) => Content::Url(url),
        pb::part::Content::Data(data) => Content::Data(json_from_proto("message.parts.data", data)?),
    };
    Ok(Part {
        content,
        filename: part.filename,
        media_type: part.media_type,
        metadata: object_from_proto(part.metadata)?,
    })
}

fn part_to_proto(part: Part) -> pb::Part {
    let content = match part.content {
        Content::Text(text) => pb::part::Content::Text(text),
        Content::Raw(bytes) => pb::part::Content::Raw(bytes),
        Content::Url(url) => pb::part::Content::Url(url),
        Content::Data(data) => pb::part::Content::Data(json_to_proto(&data)),
    };
    pb::Part {
        content: Some(content),
        filename: part.filename,
        media_type: part.media_type,
        metadata: object_to_proto(part.metadata),
    }
}

fn message_from_proto(message: pb::Message) -> Result<Message> {
    let pb::Message { message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids } =
        message;
    let role =
        Role::from_number(role).ok_or_else(|| Error::invalid("message.role", format!("unknown Role value {role}")))?;
    let (parts, metadata) =
        (parts.into_iter().map(part_from_proto).collect::<Result<_>>()?, object_from_proto(metadata)?);
    Ok(Message { message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids })
}

pub fn message_to_proto(message: Message) -> pb::Message {
    let Message { message_id, context_id, task_id, role, parts, metadata, extensions, reference_task_ids } = message;
    let (parts, metadata) = (parts.into_iter().map(part_to_proto).collect(), object_to_proto(metadata));
    pb::Message { message_id, context_id, task_id, role: role as i32, parts, metadata, extensions, reference_task_ids }
}

fn artifact_to_proto(
    Artifact { artifact_id, name, description, parts, metadata, extensions, .. }: Artifact,
) -> pb::Artifact {
    pb::Artifact {
        artifact_id,
        name,
        description,
        parts: parts.into_iter().map(part_to_proto).collect(),
        metadata: object_to_proto(metadata),
        extensions,
    }
}

fn status_to_proto(status: Status) -> Option<pb::TaskStatus> {
    Some(pb::TaskStatus {
        state: status.state as i32,
        message: status.message.map(message_to_proto),
        timestamp: status.timestamp.parse().ok(),
    })
}

pub fn task_to_proto(task: Task) -> pb::Task {
    pb::Task {
        id: task.id,
        context_id: task.context_id,
        status: status_to_proto(task.status),
        artifacts: task.artifacts.into_iter().map(artifact_to_proto).collect(),
        history: task.history.into_iter().map(message_to_proto).collect(),
        metadata: object_to_proto(task.metadata),
    }
}

pub fn event_to_proto(event: Event) -> pb::StreamResponse {
    use pb::stream_response::Payload;
    let payload = match event {
        Event::Task(task) => Payload::Task(task_to_proto(task)),
        Event::Message(message) => Payload::Message(message_to_proto(message)),
        Event::Status(update) => Payload::StatusUpdate(pb::TaskStatusUpdateEvent {
            task_id: update.task_id,
            context_id: update.context_id,
            status: status_to_proto(update.status),
            metadata: object_to_proto(update.metadata),
        }),
        Event::Artifact(update) => Payload::ArtifactUpdate(pb::TaskArtifactUpdateEvent {
            task_id: update.task_id,
            context_id: update.context_id,
            artifact: Some(artifact_to_proto(update.artifact)),
            append: update.append,
            last_chunk: update.last_chunk,
            metadata: object_to_proto(update.metadata),
        }),
    };
    pb::StreamResponse { payload: Some(payload) }
}

pub fn send_request_from_proto(request: pb::SendMessageRequest) -> Result<SendMessage> {
    let proto_configuration = request.configuration.unwrap_or_default();
    let configuration = Configuration {
        accepted_output_modes: proto_configuration.accepted_output_modes,
        history_length: integer_from_proto(proto_configuration.history_length),
        return_immediately: Some(proto_configuration.return_immediately),
        blocking: None,
        task_push_notification_config: proto_configuration.task_push_notification_config.map(push_config_from_proto),
    };
    let (message, metadata) =
        (request.message.map(message_from_proto).transpose()?, object_from_proto(request.metadata)?);
    Ok(SendMessage { tenant: request.tenant, message, configuration, metadata })
}

pub fn push_config_from_proto(config: pb::TaskPushNotificationConfig) -> PushConfig {
    let pb::TaskPushNotificationConfig { tenant, id, task_id, url, token, authentication } = config;
    let authentication = authentication.map(|authentication_info| Authentication {
        scheme: authentication_info.scheme,
        credentials: authentication_info.credentials,
        schemes: vec![],
    });
    PushConfig { tenant, id, task_id, url, token, authentication, ..PushConfig::default() }
}

pub fn push_config_to_proto(
    PushConfig { tenant, id, task_id, url, token, authentication, .. }: PushConfig,
) -> pb::TaskPushNotificationConfig {
    let authentication = authentication.map(|authentication_info| pb::AuthenticationInfo {
        scheme: authentication_info.scheme,
        credentials: authentication_info.credentials,
    });
    pb::TaskPushNotificationConfig { tenant, id, task_id, url, token, authentication }
}

/// Converts through the library's ProtoJSON type, which has the same wire format.
pub fn card_to_proto(card: &Json) -> Result<pb::AgentCard> {
    let protojson_card = card.parse::<a2a_pb::protojson::AgentCard>();
    let card = protojson_card.and_then(|card| pb::AgentCard::decode(&card.encode_to_vec()[..]).ok());
    card.ok_or_else(|| Reason::Internal.with_message("cannot convert the card to protobuf"))
}
