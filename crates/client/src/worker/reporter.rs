//! Sends the queued updates of all jobs to the hub in batches.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hub_model::json::Integer;
use hub_model::relay::{Claim, ClaimResponse, Outcome, Update};
use hub_model::{Content, Part, Reason, State};
use reqwest::Method;
use serde_json::json;
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::job_state::JobState;
use crate::retry::{is_retryable, retry_under_lease};
use crate::{Client, Error, Result, build_path};

const MAX_BATCH_UPDATES: usize = 500;
pub const MAX_BATCH_BYTES: usize = 1 << 20;

type QueuedUpdate = (Update, oneshot::Sender<Result<()>>);

#[derive(Clone)]
pub struct Reporter {
    pub client: Client,
    pub lease_duration: Duration,
    /// Whether every renewal also restarts the task's inactivity timeout.
    pub keeps_alive: bool,
    update_sender: mpsc::UnboundedSender<QueuedUpdate>,
    /// Limits the updates in flight. Claims also wait on it, so they pause while the hub accepts no updates.
    in_flight_permits: Arc<Semaphore>,
}

/// Returns the approximate serialized size of `update`.
pub fn estimate_update_bytes(update: &Update) -> usize {
    let estimate_part_bytes = |part: &Part| match &part.content {
        Content::Text(text) | Content::Url(text) => text.len(),
        Content::Raw(bytes) => bytes.len() * 4 / 3,
        Content::Data(data) => data.text().len(),
    };
    let parts = update
        .message
        .iter()
        .flat_map(|message| &message.parts)
        .chain(update.artifacts.iter().flat_map(|artifact| &artifact.parts));
    parts.map(|part| estimate_part_bytes(part) + 100).sum()
}

fn convert_outcome(outcome: Outcome) -> Result<()> {
    let (status, message) = (outcome.status.unwrap_or(500), outcome.error.unwrap_or_default());
    if outcome.ok {
        Ok(())
    } else {
        Err(Error::Refused {
            status,
            code: outcome.code.unwrap_or_default(),
            message,
            hint: String::new(),
            retry_after: None,
        })
    }
}

async fn send_batch(client: &Client, updates: Vec<Update>) -> Vec<Result<()>> {
    let claim = Claim { max: Integer(Some(0)), updates, ..Claim::default() };
    let fail_all_updates = |error: &Error| {
        let (status, message) = (error.status().unwrap_or(503), error.to_string());
        claim
            .updates
            .iter()
            .map(|_| {
                Err(Error::Refused {
                    status,
                    code: error.code(),
                    message: message.clone(),
                    hint: String::new(),
                    retry_after: error.retry_after(),
                })
            })
            .collect()
    };
    match client.send_json::<ClaimResponse>(Method::POST, "/relay/tasks/claim", &claim).await {
        Ok(response) => response.updates.into_iter().map(convert_outcome).collect(),
        // One malformed or oversized update must not fail the other updates in the batch.
        Err(error) if matches!(error.status(), Some(400 | 413)) && claim.updates.len() > 1 => {
            let mut outcomes = Vec::new();
            for update in claim.updates {
                outcomes.extend(Box::pin(send_batch(client, vec![update])).await);
            }
            outcomes
        }
        Err(error) => fail_all_updates(&error),
    }
}

impl Reporter {
    /// Returns the reporter and the future that sends its batches, which the caller must poll.
    pub fn new(client: Client, lease_duration: Duration, concurrency: usize) -> (Self, impl Future<Output = ()>) {
        let (update_sender, mut update_receiver) = mpsc::unbounded_channel::<QueuedUpdate>();
        let reporter = Self {
            client: client.clone(),
            lease_duration,
            keeps_alive: false,
            update_sender,
            in_flight_permits: Arc::new(Semaphore::new(concurrency * 2)),
        };
        let send_loop = async move {
            while let Some(first_update) = update_receiver.recv().await {
                // Yields so that jobs woken at the same time share one batch.
                tokio::task::yield_now().await;
                let (mut batch_bytes, mut batch) = (estimate_update_bytes(&first_update.0), vec![first_update]);
                while batch_bytes < MAX_BATCH_BYTES
                    && batch.len() < MAX_BATCH_UPDATES
                    && let Ok(next_update) = update_receiver.try_recv()
                {
                    batch_bytes += estimate_update_bytes(&batch.push_mut(next_update).0);
                }
                let (updates, result_senders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
                result_senders
                    .into_iter()
                    .zip(send_batch(&client, updates).await)
                    .for_each(|(result_sender, outcome)| drop(result_sender.send(outcome)));
            }
        };
        (reporter, send_loop)
    }

    pub async fn wait_for_capacity(&self) {
        drop(self.in_flight_permits.acquire().await);
    }

    /// Returns after the hub has stored `update`. Its `step` makes retries idempotent.
    pub async fn report_update(&self, update: Update) -> Result<()> {
        let _permit = self.in_flight_permits.acquire().await;
        retry_under_lease(|| async {
            let (result_sender, result_receiver) = oneshot::channel();
            self.update_sender.send((update.clone(), result_sender)).ok();
            result_receiver
                .await
                .map_err(|_| Reason::Internal.with_message("the hub's response has no outcome for an update"))?
        })
        .await
    }

    /// Returns whether the job still holds its lease. Fails only if a retry may succeed.
    pub async fn renew_lease(&self, job: &JobState) -> Result<bool> {
        let (route, request_time) = (build_path(&["relay", "tasks", &job.task.id, "lease"]), SystemTime::now());
        let body = json!({"lease": job.lease, "keepAlive": self.keeps_alive || job.is_waiting()});
        match self.client.send_json::<Outcome>(Method::POST, &route, &body).await {
            Ok(outcome) => {
                job.record_renewal(request_time);
                Ok(outcome.state == Some(State::Working))
            }
            Err(error) if is_retryable(&error) => Err(error),
            Err(error) => {
                tracing::warn!(task.id = job.task.id, "lost the lease: {error}");
                Ok(false)
            }
        }
    }
}
