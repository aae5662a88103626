//! The results of the operations, and their serialization for the two JSON bindings.

use hub_model::request::PushConfig;
use hub_model::{Dialect, Json, Task};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::push::PushList;
use super::send_response::SendResponse;
use super::session::{EventStream, TaskList};

pub enum Reply {
    Unary(Box<UnaryResult>),
    Send(Box<SendResponse>),
    Stream(EventStream),
}

#[expect(clippy::large_enum_variant, reason = "`Reply` boxes the whole enum")]
pub enum UnaryResult {
    Task(Task),
    Tasks(TaskList),
    Push(PushConfig),
    Pushes(PushList),
    Deleted(()),
    Card(Json),
}

impl From<UnaryResult> for Reply {
    fn from(result: UnaryResult) -> Self {
        Self::Unary(Box::new(result))
    }
}

pub struct InDialect<'a>(pub Dialect, pub &'a UnaryResult);

impl Serialize for InDialect<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let dialect = self.0;
        match self.1 {
            UnaryResult::Task(task) => dialect.to_view(task).serialize(serializer),
            UnaryResult::Tasks(list) => list.serialize(serializer),
            UnaryResult::Push(config) => config.to_json(dialect).serialize(serializer),
            UnaryResult::Pushes(list) if dialect == Dialect::V1 => list.serialize(serializer),
            UnaryResult::Pushes(list) => {
                serializer.collect_seq(list.configs.iter().map(|config| config.to_json(dialect)))
            }
            UnaryResult::Deleted(()) => (dialect == Dialect::V1).then(|| json!({})).serialize(serializer),
            UnaryResult::Card(card) => card.serialize(serializer),
        }
    }
}
