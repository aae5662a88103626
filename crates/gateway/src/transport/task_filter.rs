//! The query parameters that the relay and job APIs accept on task reads.

use hub_model::json::Integer;
use hub_model::request::parse_history_length;
use hub_model::{Result, State, define_lenient_struct};
use hub_proto::Detail;

define_lenient_struct! {
    #[derive(schemars::JsonSchema)]
    pub struct TaskFilter {
        pub state: State,
        pub context_id | "context_id": String,
        /// Selects only the tasks whose executor is this agent.
        pub to: String,
        history_length | "history_length": Integer,
        include_artifacts | "include_artifacts": Option<bool>,
    }
}

impl TaskFilter {
    pub fn to_detail(&self) -> Result<Option<Detail>> {
        Ok(Some(Detail {
            history_length: parse_history_length(self.history_length)?,
            artifacts: self.include_artifacts.unwrap_or(true),
            progress: 0,
        }))
    }
}
