//! The handler's interface to a claimed task.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use hub_model::relay::Update;
use hub_model::{Artifact, Message, Part, Reason, SendOptions, State, Task};
use tokio::sync::mpsc;

use super::reply::Reply;
use super::reporter::{MAX_BATCH_BYTES, Reporter, estimate_update_bytes};
use crate::job_state::{CURRENT_JOB, JobState};
use crate::retry::retry_under_lease;
use crate::{ByteStream, Client, Download, Error, Outgoing, Result, build_path};

/// A handler that has not returned within this timeout after a cancellation is dropped.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_UPDATES: usize = 256;

/// A claimed task. Clones share its state.
#[derive(Clone)]
pub struct Job {
    state: Arc<JobState>,
    attempt: u32,
    client: Client,
    update_sender: mpsc::Sender<Update>,
}

impl Job {
    /// The task at the time of the claim, with its full history.
    pub fn task(&self) -> &Task {
        &self.state.task
    }

    /// The attempt number for the latest message. It starts at 1 and increases after each takeover or retry.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// A client that creates its tasks as children of this task.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The parts of the caller's latest message.
    pub fn parts(&self) -> &[Part] {
        self.state.task.request().map_or(&[], |message| &message.parts)
    }

    /// The text of the caller's latest message.
    pub fn text(&self) -> String {
        self.state.task.request().map(Message::text).unwrap_or_default()
    }

    /// Creates a message to the agent `to` that is a child of this task, and continues its trace.
    pub fn outgoing(&self, to: &str, text: impl Into<String>) -> Outgoing {
        Outgoing {
            traceparent: Some(self.state.task.stamp().traceparent).filter(|context| !context.is_empty()),
            tracestate: Some(self.state.task.stamp().tracestate).filter(|state| !state.is_empty()),
            options: SendOptions { parent_task_id: self.state.task.id.clone(), ..SendOptions::default() },
            ..Outgoing::new(to, text)
        }
    }

    /// Returns the messages that the caller has sent since the claim or the last read. See
    /// [`Worker::accept_messages`](crate::Worker::accept_messages).
    pub fn take_messages(&self) -> Vec<Message> {
        std::iter::from_fn(|| self.state.corrections.lock().take_message()).collect()
    }

    /// Waits for the caller's next unread message.
    pub async fn next_message(&self) -> Result<Message> {
        loop {
            let notification = self.state.correction_notifier.notified();
            if let Some(message) = self.state.corrections.lock().take_message() {
                return Ok(message);
            }
            self.state.cancellation_token.run_until_cancelled(notification).await.ok_or(Error::Canceled)?;
        }
    }

    /// Returns a token that can only create and access child tasks of this task.
    pub async fn create_task_token(&self, lifetime: Duration) -> Result<String> {
        hub_model::define_lenient_struct! { struct TaskToken { token: String, } }
        let (route, body) = (
            build_path(&["relay", "tasks", &self.state.task.id, "token"]),
            serde_json::json!({"expiresIn": lifetime.as_secs_f64()}),
        );
        let request = retry_under_lease(|| self.client.send_json::<TaskToken>(reqwest::Method::POST, &route, &body));
        Ok(self.state.cancellation_token.run_until_cancelled(request).await.ok_or(Error::Canceled)??.token)
    }

    /// Resolves when the task is canceled, times out, or is reassigned to another worker.
    pub async fn canceled(&self) {
        self.state.cancellation_token.cancelled().await;
    }

    /// Releases this job's concurrency slot, so that the worker can claim another task while this job is blocked.
    pub fn release_slot(&self) {
        self.state.release_slot();
    }

    /// Queues `update`. Updates are sent in order. Waits only if the queue is full.
    pub async fn send_update(&self, update: Update) -> Result<()> {
        self.state
            .cancellation_token
            .run_until_cancelled(self.update_sender.send(update))
            .await
            .and_then(Result::ok)
            .ok_or(Error::Canceled)
    }

    pub async fn progress(&self, text: impl Into<String>) -> Result<()> {
        self.send_update(Reply::new(State::Working, Some(Message::agent(text))).0).await
    }

    /// Adds an artifact or, if its `append` is set, a chunk of one.
    pub async fn artifact(&self, artifact: Artifact) -> Result<()> {
        self.send_update(Update { artifacts: vec![artifact], ..Update::default() }).await
    }

    /// Adds a file to the task as an artifact.
    pub async fn upload(&self, path: &Path) -> Result<()> {
        let file = std::fs::File::open(path).map_err(Error::for_file(path))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.artifact(Artifact::named(&name, self.upload_as_part(&file, &name).await?)).await
    }

    /// Uploads `file`, and returns a part that references it.
    pub async fn upload_as_part(&self, file: &std::fs::File, name: &str) -> Result<Part> {
        let idempotency_key = uuid::Uuid::new_v4();
        let upload = retry_under_lease(|| self.client.upload_file_with_key(file, name, idempotency_key, |_| {}));
        self.state.cancellation_token.run_until_cancelled(upload).await.ok_or(Error::Canceled)?
    }

    /// Uploads the bytes of a stream, and returns a part that references them. Each attempt calls `create_stream`.
    pub async fn upload_stream(
        &self,
        name: &str,
        media_type: &str,
        create_stream: impl Fn() -> ByteStream + Sync,
    ) -> Result<Part> {
        let (idempotency_key, create_stream) = (uuid::Uuid::new_v4(), || Ok(create_stream()));
        let upload = retry_under_lease(|| self.client.upload_stream(name, media_type, idempotency_key, &create_stream));
        self.state.cancellation_token.run_until_cancelled(upload).await.ok_or(Error::Canceled)?
    }

    /// Returns a rejection if the message has a URL part that is not a file on the hub.
    pub async fn reject_external_urls(&self) -> Result<Option<Reply>> {
        for url in self.parts().iter().filter_map(Part::as_url) {
            if self.client.resolve_file_id(url).await?.is_none() {
                return Ok(Some(Reply::rejected(
                    "This agent does not fetch URLs. Upload the file to the hub, or send it inline.",
                )));
            }
        }
        Ok(None)
    }

    /// Opens a hub file that belongs to this task. No other URL is ever fetched.
    pub async fn download(&self, url: &str) -> Result<Download> {
        let download = retry_under_lease(|| async {
            let id = self
                .client
                .resolve_file_id(url)
                .await?
                .ok_or_else(|| Reason::Invalid.with_message("the URL is not one of the hub's files"))?;
            self.client.download(id, Some(&self.state.task.id)).await
        });
        self.state.cancellation_token.run_until_cancelled(download).await.ok_or(Error::Canceled)?
    }
}

pub async fn run_job<F, E>(reporter: Reporter, state: Arc<JobState>, attempt: u32, handler: impl FnOnce(Job) -> F)
where
    F: Future<Output = Result<Reply, E>>,
    E: Display,
{
    let (mut client, (update_sender, update_receiver)) = (reporter.client.clone(), mpsc::channel(MAX_QUEUED_UPDATES));
    (client.current_job, client.sends_children) = (Some(state.clone()), true);
    let job = Job { state, attempt, client, update_sender };
    let handler_future = async {
        let cancel_timeout = async {
            job.canceled().await;
            tokio::time::sleep(CANCEL_TIMEOUT).await;
        };
        let handler_call = CURRENT_JOB.scope(job.state.clone(), async { handler(job.clone()).await });
        let reply = tokio::select! {
            biased;
            result = AssertUnwindSafe(handler_call).catch_unwind() => match result {
                Ok(result) => convert_result(&job.state.task.id, result),
                Err(_) => Reply::failed("The agent crashed."),
            },
            () = cancel_timeout => return,
        };
        job.release_slot();
        let messages_read = Some(job.state.corrections.lock().read_count as u32).filter(|count| *count > 0);
        job.send_update(Update { messages_read, ..reply.0 }).await.ok();
    };
    let report_future = async {
        let is_reported = job
            .state
            .cancellation_token
            .run_until_cancelled(report_updates(&reporter, &job.state, update_receiver))
            .await;
        if is_reported != Some(true) {
            job.state.cancellation_token.cancel();
        }
    };
    tokio::join!(biased; handler_future, report_future);
}

fn convert_result(task_id: &str, result: Result<Reply, impl Display>) -> Reply {
    match result {
        Ok(reply) if reply.0.ends_lease() => reply,
        Ok(_) => Reply::failed("The agent's handler returned no terminal or interrupted state."),
        Err(error) => {
            // The caller may be another tenant, so the error message is only logged.
            tracing::warn!(task.id = task_id, "the handler failed: {error:#}");
            Reply::failed("The agent's handler returned an error.")
        }
    }
}

/// Sends a job's updates in order, merging queued artifact updates, and renews the lease while the queue is empty.
/// Returns true if the hub stored the handler's final update.
async fn report_updates(reporter: &Reporter, state: &JobState, mut update_receiver: mpsc::Receiver<Update>) -> bool {
    let (task_id, lease) = (&state.task.id[..], &state.lease[..]);
    let add_lease = |step, update| Update { task_id: task_id.into(), lease: lease.into(), step, ..update };
    let mut step = 1;
    loop {
        let mut update = match tokio::time::timeout(reporter.lease_duration / 3, update_receiver.recv()).await {
            Ok(Some(update)) => update,
            Err(_)
                if Box::pin(retry_under_lease(|| reporter.renew_lease(state))).await.is_ok_and(|is_held| is_held) =>
            {
                continue;
            }
            _ => return false,
        };
        let mut batch_bytes = estimate_update_bytes(&update);
        while update.state.is_none()
            && update.message.is_none()
            && update.metadata.is_empty()
            && batch_bytes < MAX_BATCH_BYTES
            && let Ok(mut next_update) = update_receiver.try_recv()
        {
            batch_bytes += estimate_update_bytes(&next_update);
            let resumable = update.resumable && (next_update.resumable || next_update.artifacts.is_empty());
            update.artifacts.append(&mut next_update.artifacts);
            update = Update { artifacts: update.artifacts, resumable, ..next_update };
        }
        let (is_final_update, request_time) = (update.ends_lease(), SystemTime::now());
        match reporter.report_update(add_lease(step, update)).await {
            Ok(()) if is_final_update => return true,
            Ok(()) => {
                state.record_renewal(request_time);
                step += 1;
            }
            Err(error) if error.status() == Some(409) => {
                tracing::warn!(task.id = task_id, "lost the lease: {error}");
                return false;
            }
            Err(error) => {
                tracing::info!(task.id = task_id, "the hub refused an update: {error}");
                if matches!(error.status(), Some(400 | 413)) {
                    reporter
                        .report_update(add_lease(
                            step,
                            Reply::failed(format!("The hub refused the agent's output: {error}")).0,
                        ))
                        .await
                        .ok();
                }
                return false;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_message_includes_failure_reason_but_omits_handler_error() {
        let get_outcome = |result: Result<Reply, &str>| {
            let Reply(update) = convert_result("t-1", result);
            (update.state, update.message.unwrap().text().contains("secret"))
        };
        assert_eq!(get_outcome(Err("secret")), (Some(State::Failed), false));
        assert_eq!(get_outcome(Ok(Reply::failed("secret"))), (Some(State::Failed), true));
    }
}
