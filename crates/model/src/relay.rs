//! Requests and responses between an executor and the hub.

use serde::Serialize;

use crate::json::{Integer, Seconds};
use crate::message::require_parts;
use crate::names::check_id;
use crate::{Artifact, Error, ErrorCode, Message, Object, Reason, Result, State, Task, define_lenient_struct};

define_lenient_struct! {
    /// Changes that an executor applies to a task atomically.
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct Update {
        #[serde(skip_serializing_if = "String::is_empty")]
        pub task_id | "task_id": String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub lease: String,
        /// The update's sequence number within its lease, starting at 1. It identifies duplicates.
        pub step: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub state: Option<State>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub message: Option<Message>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub artifacts: Vec<Artifact>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub direct: bool,
        /// Sent with the status event, and merged into the task's metadata.
        #[serde(skip_serializing_if = "Object::is_empty")]
        pub metadata: Object,
        /// Adds `message` to the task's history even if `state` does not end the turn.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub keep_in_history | "keep_in_history": bool,
        /// Another worker can continue after `artifacts`, so an expired lease requeues the task instead of failing it.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub resumable: bool,
        /// With the state `TASK_STATE_SUBMITTED`, delays the next attempt.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub retry_after_seconds | "retry_after_seconds": Option<Seconds>,
        /// The number of messages that arrived under `lease` and were read. An unread message requeues the task at the
        /// end of the turn.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub messages_read | "messages_read": Option<u32>,
    }
}

impl Update {
    /// Whether the update ends its lease, by ending the turn or by returning the task to the queue.
    pub fn ends_lease(&self) -> bool {
        self.state.is_some_and(|state| state.ends_turn() || state == State::Submitted)
    }

    pub fn check_fields(&self) -> Result<()> {
        if self.state.is_none() && self.message.is_none() && self.artifacts.is_empty() && self.metadata.is_empty() {
            return Err(Reason::Invalid
                .with_message("an update requires at least one of state, message, artifacts and metadata"));
        }
        if self.state == Some(State::Unspecified) {
            return Err(Error::invalid("state", "must not be TASK_STATE_UNSPECIFIED"));
        }
        if self.retry_after_seconds.is_some() && self.state != Some(State::Submitted) {
            return Err(Error::invalid("retryAfterSeconds", "requires the state TASK_STATE_SUBMITTED"));
        }
        if self.direct && (self.state != Some(State::Completed) || self.message.is_none()) {
            return Err(Error::invalid("direct", "requires a message and the state TASK_STATE_COMPLETED"));
        }
        if let Some(message) = &self.message {
            check_id("message.messageId", &message.message_id)?;
            message.check_references()?;
            require_parts("message.parts", &message.parts)?;
        }
        for artifact in &self.artifacts {
            check_id("artifacts.artifactId", &artifact.artifact_id)?;
            require_parts("artifacts.parts", &artifact.parts)?;
            if artifact.append && artifact.artifact_id.is_empty() {
                return Err(Error::invalid("artifacts.artifactId", "is required to append"));
            }
        }
        Ok(())
    }
}

define_lenient_struct! {
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct Claim {
        pub max: Integer,
        pub wait: Seconds,
        pub lease_seconds | "lease_seconds": Seconds,
        pub updates: Vec<Update>,
        /// Identifies the process, so that its pending claims do not reclaim its own expired leases.
        #[serde(skip_serializing_if = "String::is_empty")]
        pub worker_id | "worker_id": String,
        /// Lets callers send messages to the claimed tasks while they are working.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub accepts_messages | "accepts_messages": bool,
    }
}

define_lenient_struct! {
    pub struct ClaimedTask {
        pub task: Task,
        pub lease: String,
        pub attempt: u32,
    }
}

define_lenient_struct! {
    /// The result of one update in a claim.
    #[derive(Serialize, schemars::JsonSchema)]
    pub struct Outcome {
        pub task_id: String,
        pub ok: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub state: Option<State>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub status: Option<u16>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub error: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub code: Option<ErrorCode>,
    }
}

define_lenient_struct! {
    pub struct ClaimResponse {
        pub tasks: Vec<ClaimedTask>,
        pub updates: Vec<Outcome>,
    }
}
