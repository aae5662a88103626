//! The items of an agent's inbox.

use hub_domain::{AgentId, Event, InboxSeq, TaskView};
use hub_model::State;

use super::task::Task;

/// The discriminants are persisted, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "the variants have the public API's names")]
pub enum ItemKind {
    TaskNew = 0,
    TaskMessage = 1,
    TaskCanceled = 2,
    TaskUpdate = 3,
}

impl ItemKind {
    pub const ALL: [Self; 4] = [Self::TaskNew, Self::TaskMessage, Self::TaskCanceled, Self::TaskUpdate];

    pub fn from_stored(number: i32) -> Self {
        Self::ALL.into_iter().find(|kind| *kind as i32 == number).unwrap_or(Self::TaskUpdate)
    }

    /// Returns this kind's bit in a bitmask of kinds.
    pub fn to_bit(self) -> u32 {
        1 << self as u32
    }
}

/// An item that has no sequence number yet.
#[derive(Debug)]
pub struct NewInboxItem {
    pub agent: AgentId,
    pub kind: ItemKind,
    pub state: State,
}

#[derive(Clone, Copy)]
pub struct InboxItem {
    pub seq: InboxSeq,
    pub kind: ItemKind,
    /// The task's state when the item was added.
    pub state: State,
    /// Whether the snapshot is truncated, because a later item has the whole task.
    pub is_superseded: bool,
}

/// An item whose task was created by the same transaction, so that all its events are in memory.
pub struct CommittedInboxItem {
    pub item: InboxItem,
    pub task: Task,
    pub events: Vec<Event>,
}

#[derive(Default)]
pub struct InboxPage {
    pub items: Vec<(InboxItem, TaskView)>,
    pub cursor: InboxSeq,
    /// Whether retention or a restore has removed items between the previous cursor and this one.
    pub has_gap: bool,
}
