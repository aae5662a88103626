//! Maps the hub's task and context ids to the server's ids.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use hub_model::{Role, Task};
use serde::{Deserialize, Serialize};

pub type CopiedFiles = BTreeMap<String, u64>;

/// Stored as JSON, so the field names must not change.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerIds {
    pub task_id: String,
    pub context_id: String,
    /// The length of the hub task's history when its latest message was forwarded to the server.
    #[serde(rename = "forwarded")]
    pub forwarded_history_length: usize,
    /// For the URL of each hub file that is a copy of one of the server's parts, the digest of that part.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub copied_files: CopiedFiles,
}

/// Durable storage that all replicas of one forwarder share.
pub trait IdStore: Send + Sync + 'static {
    /// Returns the default value if `hub_id` has no entry.
    fn read_ids<'a>(&'a self, hub_id: &'a str) -> BoxFuture<'a, anyhow::Result<ServerIds>>;

    fn write_ids<'a>(&'a self, hub_id: &'a str, ids: &'a ServerIds) -> BoxFuture<'a, anyhow::Result<()>>;
}

impl ServerIds {
    /// Whether the server has a task that includes the latest caller message of `hub_task`.
    pub(crate) fn includes_request(&self, hub_task: &Task) -> bool {
        let request_index = hub_task.history.iter().rposition(|message| message.role != Role::Agent);
        !self.task_id.is_empty() && self.forwarded_history_length > request_index.unwrap_or_default()
    }
}
