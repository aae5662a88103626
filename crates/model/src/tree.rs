//! The options that set a task's parent, subtree limits and delay, and the view of a tree.

use serde::Serialize;

use crate::json::Integer;
use crate::{Error, Json, Object, Result, STAMP_URI, State, define_lenient_struct, json};

define_lenient_struct! {
    /// The value of [`STAMP_URI`] in a request's metadata.
    #[derive(Serialize)]
    #[serde(deny_unknown_fields)]
    pub struct SendOptions {
        /// A task that the sender is executing.
        pub parent_task_id | "parent_task_id": String,
        /// Whether the task continues after an ancestor is canceled or fails.
        pub detached: bool,
        /// The maximum number of levels below the task.
        pub max_depth | "max_depth": Integer,
        /// The maximum size of the task's subtree, including the task.
        pub max_tasks | "max_tasks": Integer,
        /// An RFC 3339 time, before which the message is not delivered.
        pub not_before | "not_before": String,
        /// A task of the same sender that this task retries. Its metadata, limits and open parent are the defaults.
        pub retry_of | "retry_of": String,
    }
}

impl SendOptions {
    /// A stamp that was copied from another task's metadata sets no option.
    pub fn from_metadata(metadata: &Object) -> Result<Self> {
        let is_stamp = |fields: &Object| ["from", "to", "scopes"].iter().any(|key| fields.contains_key(*key));
        let has_options =
            |value: &&Json| value.text() != "null" && value.parse().is_none_or(|fields| !is_stamp(&fields));
        match metadata.get(STAMP_URI).filter(has_options) {
            Some(value) => json::read_object(value.text()).map_err(|error| {
                Error::invalid("metadata", format!("has invalid options in {STAMP_URI}: {}", error.message))
            }),
            None => Ok(Self::default()),
        }
    }
}

define_lenient_struct! {
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct TreeNode {
        pub id: String,
        /// Absent if the task has no parent, or the viewer cannot read it.
        #[serde(skip_serializing_if = "String::is_empty")]
        pub parent_task_id: String,
        pub depth: u32,
        pub from: String,
        pub to: String,
        pub state: State,
        pub detached: bool,
        pub created_at: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub started_at: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ended_at: Option<String>,
        /// The time from the task's creation until its start, its end or now.
        pub wait_seconds: f64,
        /// The time from the task's start until its end or now.
        pub duration_seconds: f64,
    }
}

define_lenient_struct! {
    /// A task and those of its descendants that the viewer may read, in depth-first order.
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct TaskTree {
        pub tasks: Vec<TreeNode>,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_stamp_is_ignored_and_misspelled_option_is_refused() {
        let read_parent = |options: &str| {
            let metadata = json::read_object(&format!(r#"{{"{STAMP_URI}":{options}}}"#)).unwrap();
            SendOptions::from_metadata(&metadata).map(|options| options.parent_task_id).ok()
        };
        assert_eq!(read_parent(r#"{"parentTaskId":"t-1"}"#).as_deref(), Some("t-1"));
        assert_eq!(read_parent(r#"{"from":"bot","parentTaskId":"t-1"}"#).as_deref(), Some(""));
        assert_eq!(read_parent(r#"{"parent":"t-1"}"#), None);
    }
}
