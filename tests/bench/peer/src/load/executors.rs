//! Runs one agent per token, each with its own connection and claim loop, until the process is terminated.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::http::HttpClient;

#[derive(Deserialize)]
pub struct ExecutorWorkload {
    hub_url: String,
    tokens: Vec<String>,
    /// If `None`, the agents echo. Otherwise they respond to `COUNT TEXT` with `COUNT` chunks, in batches of this size.
    chunks_per_call: Option<usize>,
}

#[derive(Deserialize)]
struct ClaimResponse {
    tasks: Vec<ClaimedTask>,
    #[serde(default)]
    updates: Vec<UpdateResult>,
}

#[derive(Deserialize)]
struct UpdateResult {
    ok: bool,
    error: Option<String>,
}

#[derive(Deserialize)]
struct ClaimedTask {
    task: Task,
    lease: String,
}

#[derive(Deserialize)]
struct Task {
    id: String,
    history: [Message; 1],
}

#[derive(Deserialize)]
struct Message {
    parts: [Part; 1],
}

#[derive(Deserialize)]
struct Part {
    text: String,
}

impl ClaimedTask {
    fn text(&self) -> &str {
        &self.task.history[0].parts[0].text
    }

    /// Builds the update that `hubctl agent --echo` sends.
    fn build_echo_update(&self) -> Value {
        let parts = json!([{"text": self.text()}]);
        json!({
            "taskId": self.task.id, "lease": self.lease, "step": 1, "state": "TASK_STATE_COMPLETED",
            "message": {"parts": parts},
            "artifacts": [{"artifactId": "response", "name": "response", "parts": parts}],
        })
    }
}

#[derive(Clone)]
struct Agent {
    client: HttpClient,
    claim_url: String,
    token: String,
}

impl Agent {
    async fn claim_tasks(&self, max_tasks: usize, updates: Vec<Value>) -> Result<Vec<ClaimedTask>> {
        let mut claim = json!({"max": max_tasks, "wait": 25});
        claim["updates"] = updates.into();
        let response = self.client.send_request(&self.claim_url, &self.token, serde_json::to_vec(&claim)?).await?;
        let ClaimResponse { tasks, updates } = serde_json::from_slice(&response)?;
        for result in updates {
            ensure!(result.ok, "an update was rejected: {}", result.error.unwrap_or_default());
        }
        Ok(tasks)
    }

    /// Each claim includes the updates for the tasks of the previous claim.
    async fn run_echo_loop(self) -> Result<()> {
        let mut updates = Vec::new();
        loop {
            updates = self.claim_tasks(64, updates).await?.iter().map(ClaimedTask::build_echo_update).collect();
        }
    }

    async fn stream_chunks(self, batch_size: usize) -> Result<()> {
        loop {
            for claimed_task in self.claim_tasks(64, Vec::new()).await? {
                let agent = self.clone();
                // The caller counts an incomplete stream as a failure.
                tokio::spawn(async move {
                    agent.write_chunks(&claimed_task, batch_size).await.unwrap_or_else(|error| eprintln!("{error:#}"));
                });
            }
        }
    }

    async fn write_chunks(&self, claimed_task: &ClaimedTask, batch_size: usize) -> Result<()> {
        let (chunk_count, text) = claimed_task.text().split_once(' ').context("the message is not `COUNT TEXT`")?;
        let chunk_count: usize = chunk_count.parse()?;
        for (step, first_index) in (1..).zip((0..chunk_count).step_by(batch_size)) {
            let build_chunk = |index| {
                let parts = json!([{"text": format!("chunk {index} {text}")}]);
                json!({"artifactId": "response", "append": index > 0, "lastChunk": index + 1 == chunk_count, "parts": parts})
            };
            let mut update = json!({"taskId": claimed_task.task.id, "lease": claimed_task.lease, "step": step});
            update["artifacts"] = (first_index..chunk_count.min(first_index + batch_size)).map(build_chunk).collect();
            if first_index + batch_size >= chunk_count {
                update["state"] = "TASK_STATE_COMPLETED".into();
            }
            self.claim_tasks(0, vec![update]).await?;
        }
        Ok(())
    }
}

impl ExecutorWorkload {
    pub async fn run_workload(self) -> Result<()> {
        let mut agents = JoinSet::new();
        for token in self.tokens {
            let claim_url = format!("{}/relay/tasks/claim", self.hub_url);
            let agent = Agent { client: HttpClient::new(false), claim_url, token };
            match self.chunks_per_call {
                None => agents.spawn(agent.run_echo_loop()),
                Some(batch_size) => agents.spawn(agent.stream_chunks(batch_size)),
            };
        }
        let Some(first_result) = agents.join_next().await else { bail!("`tokens` is empty") };
        first_result?
    }
}
