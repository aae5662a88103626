//! One entry in a task's append-only log.

use bytes::Bytes;
use hub_model::State;

use crate::{EventSeq, Timestamp};

/// The discriminants are stored in the database and appear as literals in SQL statements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// The caller's message.
    Request = 0,
    /// The agent's input request or result.
    Reply = 1,
    /// Any other status. It is not part of the history.
    Progress = 2,
    Artifact = 3,
}

impl EventKind {
    pub fn from_stored(number: i32) -> Self {
        match number {
            0 => Self::Request,
            1 => Self::Reply,
            2 => Self::Progress,
            _ => Self::Artifact,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub seq: EventSeq,
    pub kind: EventKind,
    /// The task's state after this event.
    pub state: State,
    pub time: Timestamp,
    /// A message or an artifact as v1.0 JSON. Empty for a status without a message.
    pub payload: Bytes,
    /// The JSON object that the executor set with a status, or empty.
    pub metadata: Bytes,
    /// If true, a blocking send responds with this reply instead of the task.
    pub is_direct: bool,
}

impl Event {
    /// Returns the approximate encoded size of the event in bytes.
    pub fn estimate_size(&self) -> usize {
        self.payload.len() + self.metadata.len() + 32
    }

    pub fn is_status(&self) -> bool {
        self.kind != EventKind::Artifact
    }

    pub fn is_history(&self) -> bool {
        matches!(self.kind, EventKind::Request | EventKind::Reply)
    }
}
