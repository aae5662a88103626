//! Adds the attributes of OpenTelemetry's A2A conventions to the span of the current request.

use hub_domain::TaskView;
use hub_model::{Dialect, Json, Message, Object, json};
use hub_runtime::telemetry::spans;
use opentelemetry::{KeyValue, StringValue, Value};

/// Attribute values can come from a request before it is validated.
const MAX_VALUE_BYTES: usize = 512;
const MAX_REFERENCE_COUNT: usize = 32;

fn truncate_value(value: &str) -> StringValue {
    value[..value.floor_char_boundary(MAX_VALUE_BYTES)].to_owned().into()
}

/// Omits an empty `value`.
pub fn record_attribute(key: &'static str, value: &str) {
    spans::add_attributes(|| (!value.is_empty()).then(|| KeyValue::new(key, truncate_value(value))));
}

/// `method` is the operation's name in v1.0. An HTTP span is also renamed to it.
pub fn record_method(method: &str, dialect: Dialect, is_http: bool) {
    record_attribute("a2a.method.name", method);
    record_attribute("a2a.protocol.version", if dialect == Dialect::V1 { "1.0" } else { "0.3" });
    if is_http && spans::is_sampled() {
        spans::rename_span(&tracing::Span::current(), method);
    }
}

pub fn record_message(message: &Message) {
    record_attribute("a2a.message.id", &message.message_id);
    spans::add_attributes(|| {
        let ids =
            Vec::from_iter(message.reference_task_ids.iter().take(MAX_REFERENCE_COUNT).map(|id| truncate_value(id)));
        (!ids.is_empty()).then(|| KeyValue::new("a2a.message.reference_task_ids", Value::Array(ids.into())))
    });
}

pub fn record_task(task: &TaskView) {
    spans::add_attributes(|| {
        let metadata: Object = json::read_bytes(&task.metadata).unwrap_or_default();
        let agent_name =
            metadata.get("to").and_then(Json::parse::<String>).map(|name| KeyValue::new("gen_ai.agent.name", name));
        spans::build_task_attributes(task.id.clone(), task.context_id.clone(), task.state).into_iter().chain(agent_name)
    });
}
