//! The attributes of the router's spans for a task.

use hub_model::State;
use hub_runtime::telemetry::spans;
use opentelemetry::KeyValue;

use crate::domain::task::TaskDefinition;

/// The conversation id is the `contextId` that the sender knows.
pub fn build_span_attributes(task: &TaskDefinition, state: State) -> Vec<KeyValue> {
    let context_id = if task.context_name.is_empty() { task.channel.format_id() } else { task.context_name.clone() };
    let task_attributes = spans::build_task_attributes(task.id.format_id(), context_id, state);
    task_attributes.into_iter().chain([KeyValue::new("gen_ai.agent.name", task.executor_name.clone())]).collect()
}
