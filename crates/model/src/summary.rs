//! The admin's view of a task, without its messages and artifacts.

use serde::Serialize;

use crate::{State, define_lenient_struct};

define_lenient_struct! {
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct TaskSummary {
        pub id: String,
        pub state: State,
        pub from: String,
        /// Empty for a guest.
        pub from_user: String,
        pub to: String,
        pub to_user: String,
        pub skill: String,
        pub created_at: String,
        pub started_at: Option<String>,
        pub updated_at: String,
        pub attempt: i32,
        pub event_count: i32,
        pub stored_bytes: i64,
        pub parent_task_id: Option<String>,
        /// The trace of the caller's latest message.
        pub trace_id: Option<String>,
    }
}

/// Returns the lower-case trace id of `text`, which is a trace id or a `traceparent`.
pub fn parse_trace_id(text: &str) -> Option<String> {
    let id = text.trim().split('-').nth(1).unwrap_or(text.trim());
    (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| id.to_ascii_lowercase())
        .filter(|_| !text.starts_with("t-"))
}
