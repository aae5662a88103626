//! A2A messages, tasks and cards: one lenient parser, and a serializer for each dialect.

// Makes the `hub_model::` paths in `define_lenient_struct!` resolve inside this crate.
extern crate self as hub_model;

pub mod card;
pub mod card_warnings;
mod dialect;
mod error;
mod error_code;
pub mod json;
pub mod media_type;
mod message;
pub mod names;
mod part;
pub mod relay;
pub mod request;
mod state;
pub mod summary;
mod task;
pub mod time;
mod tree;

pub use dialect::{Dialect, DialectView};
pub use error::{Error, Reason, Result};
pub use error_code::ErrorCode;
pub use json::{Json, Object};
pub use message::{Artifact, Message};
pub use part::{Content, Part};
pub use state::{Role, State};
pub use task::{ArtifactIndex, ArtifactUpdate, Event, STAMP_URI, Stamp, Status, StatusUpdate, Task, Timing};
pub use tree::{SendOptions, TaskTree, TreeNode};

#[cfg(test)]
mod tests;
