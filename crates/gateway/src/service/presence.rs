//! Records batched heartbeats for the agents that have an open stream or claim on this gateway.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hub_domain::{AgentId, DurationMs};
use hub_model::Result;
use hub_proto::AgentIds;
use hub_proto::directory_client::DirectoryClient;
use hub_runtime::Lifecycle;
use hub_runtime::rpc::Transport;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

/// A request continues without its heartbeat after this timeout.
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Presence {
    directory: DirectoryClient<Transport>,
    /// Each agent that was active since the last batch. The reference count tracks its open requests.
    active_agents: Mutex<HashMap<AgentId, Arc<()>>>,
    /// Agents that need their first heartbeat. Dropping the sender signals that it was attempted.
    new_agents: mpsc::UnboundedSender<(AgentId, oneshot::Sender<()>)>,
}

/// The agent is reported as online until this guard is dropped.
pub struct PresenceGuard(#[expect(dead_code, reason = "only its reference count is read")] Arc<()>);

impl Presence {
    pub fn start(directory: DirectoryClient<Transport>, online_window_ms: i64, lifecycle: &Lifecycle) -> Arc<Self> {
        let (new_agents, mut receiver) = mpsc::unbounded_channel();
        let presence = Arc::new(Self { directory: directory.clone(), active_agents: Mutex::default(), new_agents });
        // One call is in progress at a time, so that the heartbeats of reconnecting agents are batched.
        lifecycle.spawn_loop("first heartbeats", async move {
            let (mut directory, mut batch) = (directory, Vec::new());
            while receiver.recv_many(&mut batch, usize::MAX).await > 0 {
                let ids = batch.iter().map(|(agent, _)| AgentId::encode(*agent)).collect();
                tokio::time::timeout(DIRECTORY_TIMEOUT, directory.record_heartbeats(AgentIds { ids })).await.ok();
                batch.clear();
            }
        });
        let writer = presence.clone();
        lifecycle.spawn_periodic_job("heartbeats", DurationMs(online_window_ms / 4 + 1).to_std(), move || {
            writer.clone().write_batch()
        });
        presence
    }

    async fn write_batch(self: Arc<Self>) -> Result<bool> {
        let mut ids = Vec::new();
        self.active_agents.lock().retain(|agent, reference_counter| {
            ids.push(AgentId::encode(*agent));
            Arc::strong_count(reference_counter) > 1
        });
        if !ids.is_empty() {
            self.directory.clone().record_heartbeats(AgentIds { ids }).await?;
        }
        Ok(false)
    }

    pub async fn mark_online(&self, agent: AgentId) -> PresenceGuard {
        let mut is_new = false;
        let create_counter = || {
            is_new = true;
            Arc::default()
        };
        let guard = PresenceGuard(self.active_agents.lock().entry(agent).or_insert_with(create_counter).clone());
        if is_new {
            let (sender, completion) = oneshot::channel();
            self.new_agents.send((agent, sender)).ok();
            Box::pin(tokio::time::timeout(DIRECTORY_TIMEOUT, completion)).await.ok();
        }
        guard
    }
}
