//! Serves an agent: runs a turn for each claimed task, and monitors the server's availability and card.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use hub_client::{Client, Job, Method, Reply, Worker, build_path, retry_transient_errors};
use hub_model::{Object, State, Task};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::error::ServerError;
use crate::id_store::IdStore;
use crate::server::{EventStream, Server};
use crate::turn::Turn;

const MAX_CARD_AGE: Duration = Duration::from_secs(30);
/// While tasks arrive, or the server is unavailable, the card is polled at this interval.
const MIN_CARD_AGE: Duration = Duration::from_secs(2);
/// The timeout, after a cancellation, for the server's first event, which contains the task id to cancel.
const TASK_ID_TIMEOUT: Duration = Duration::from_secs(8);
const TASK_ID_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Options {
    pub agent_id: String,
    /// Fields that replace those of the server's card. If `None`, the agent's card is left unchanged.
    pub card_overrides: Option<Object>,
    /// Whether a `url` part that is not a hub file is passed to the server, which may then fetch it.
    pub allows_external_urls: bool,
    /// Once it is cancelled, each task that the server has accepted is requeued, and another replica resumes it.
    pub requeue_token: CancellationToken,
}

pub struct Forwarder {
    client: Client,
    connection: Connection,
    id_store: Box<dyn IdStore>,
    options: Options,
    /// `None` while the server is unavailable.
    server: watch::Sender<Option<Arc<Server>>>,
    is_available: watch::Sender<bool>,
    card_refresh_trigger: Notify,
    /// Ends the background tasks when `serve` is dropped.
    shutdown: CancellationToken,
}

impl Forwarder {
    pub fn new(client: Client, connection: Connection, id_store: impl IdStore, options: Options) -> Arc<Self> {
        Arc::new(Self {
            client,
            connection,
            id_store: Box::new(id_store),
            options,
            server: watch::Sender::default(),
            is_available: watch::Sender::default(),
            card_refresh_trigger: Notify::new(),
            shutdown: CancellationToken::new(),
        })
    }

    /// Runs `worker`, which claims tasks only while the server is available.
    pub async fn serve(self: Arc<Self>, worker: Worker) -> hub_client::Result<()> {
        let _shutdown_guard = self.shutdown.clone().drop_guard();
        self.spawn_task(self.clone().monitor_server());
        self.spawn_task(self.clone().resume_authorization_watches());
        let cancel_forwarder = self.clone();
        let worker = worker.claim_while(self.is_available.subscribe()).on_cancel(move |task| {
            cancel_forwarder.spawn_task(cancel_forwarder.clone().cancel_server_task(task.id));
        });
        worker.serve(move |job| self.clone().forward_job(job)).await
    }

    fn spawn_task(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(task));
    }

    fn set_server(&self, server: Result<Arc<Server>, ServerError>) {
        let (agent_id, is_available) = (&self.options.agent_id, server.is_ok());
        if let Err(error) = &server
            && *self.is_available.borrow()
        {
            tracing::warn!(agent.id = agent_id, "the server is unavailable, so tasks stay queued: {error}");
        }
        self.server.send_replace(server.ok());
        self.is_available.send_replace(is_available);
    }

    async fn wait_for_server(&self) -> Arc<Server> {
        let mut receiver = self.server.subscribe();
        let server = receiver.wait_for(Option::is_some).await.ok().and_then(|server| server.clone());
        server.expect("this forwarder owns the sender")
    }

    async fn monitor_server(self: Arc<Self>) {
        let mut published_card = None;
        let build_delays =
            || ExponentialBuilder::new().with_factor(1.2).with_max_delay(MAX_CARD_AGE).without_max_times().build();
        let mut retry_delays = build_delays();
        loop {
            match Server::discover(self.connection.clone()).await {
                Ok(server) => {
                    let server = Arc::new(server);
                    self.set_server(Ok(server.clone()));
                    self.publish_card(&server.card, &mut published_card).await;
                    retry_delays = build_delays();
                }
                // A server that is busy with a task may be slow to return its card, so only these errors mark it
                // unavailable.
                Err(
                    error @ (ServerError::Unreachable(_) | ServerError::BadGateway(_) | ServerError::Unavailable(_)),
                ) => self.set_server(Err(error)),
                Err(error) => {
                    tracing::warn!(agent.id = self.options.agent_id, "cannot read the server's card: {error}")
                }
            }
            if *self.is_available.borrow() {
                tokio::time::sleep(MIN_CARD_AGE).await;
                tokio::time::timeout(MAX_CARD_AGE - MIN_CARD_AGE, self.card_refresh_trigger.notified()).await.ok();
            } else {
                tokio::time::sleep(retry_delays.next().unwrap_or(MAX_CARD_AGE)).await;
            }
        }
    }

    async fn publish_card(&self, server_card: &Object, published_card: &mut Option<Object>) {
        let Some(overrides) = &self.options.card_overrides else { return };
        let card: Object = server_card.clone().into_iter().chain(overrides.clone()).collect();
        if published_card.as_ref() == Some(&card) {
            return;
        }
        let route = build_path(&["relay", "agents", &self.options.agent_id, "card"]);
        let result = self.client.send_json::<Value>(Method::PUT, &route, &json!({"card": card})).await;
        if let Err(error) = &result {
            tracing::warn!(agent.id = self.options.agent_id, "cannot publish the server's card: {error}");
        }
        if result.is_ok() || result.is_err_and(|error| matches!(error.status(), Some(400 | 413))) {
            *published_card = Some(card);
        }
    }

    async fn cancel_server_task(self: Arc<Self>, hub_task_id: String) {
        let cancellation = async {
            let task_id = self.id_store.read_ids(&hub_task_id).await?.task_id;
            if !task_id.is_empty() {
                self.wait_for_server().await.cancel_task(&task_id).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = cancellation.await {
            tracing::info!(task.id = hub_task_id, "the server did not cancel its task: {error:#}");
        }
    }

    async fn forward_job(self: Arc<Self>, job: Job) -> Result<Reply> {
        self.card_refresh_trigger.notify_one();
        let Some(server) = self.server.borrow().clone() else { return Ok(Reply::requeue()) };
        if !self.options.allows_external_urls
            && let Some(rejection) = job.reject_external_urls().await?
        {
            return Ok(rejection);
        }
        let (mut turn, task_id) = (Turn::load(&server, &*self.id_store, &job).await?, &job.task().id);
        let cancellation = async {
            job.canceled().await;
            let task_id_assigned = async {
                while self.id_store.read_ids(task_id).await.is_ok_and(|ids| ids.task_id.is_empty()) {
                    tokio::time::sleep(TASK_ID_POLL_INTERVAL).await;
                }
            };
            tokio::time::timeout(TASK_ID_TIMEOUT, task_id_assigned).await.ok();
        };
        let requeue_signal = async {
            self.options.requeue_token.cancelled().await;
            while !self.id_store.read_ids(task_id).await.is_ok_and(|ids| ids.includes_request(job.task())) {
                tokio::time::sleep(TASK_ID_POLL_INTERVAL).await;
            }
        };
        let result = tokio::select! {
            () = requeue_signal => Ok(Reply::requeue()),
            result = turn.run_to_reply() => result,
            () = cancellation => Err(hub_client::Error::Canceled.into()),
        };
        let error = match result {
            Ok(reply) => {
                if reply.0.state == Some(State::AuthRequired) {
                    self.spawn_task(self.clone().watch_authorization(task_id.clone(), turn.open_stream));
                }
                return Ok(reply);
            }
            Err(error) => error,
        };
        // Without a server task, a request that may have arrived cannot be repeated safely.
        let can_retry = |error: &&ServerError| {
            error.is_transient() && (turn.is_delivered() || !matches!(error, ServerError::Interrupted(_)))
        };
        if error.downcast_ref().filter(can_retry).is_some()
            && let Err(discovery_error) = Server::discover(self.connection.clone()).await
            && discovery_error.is_transient()
        {
            self.set_server(Err(discovery_error));
            self.card_refresh_trigger.notify_one();
            return Ok(Reply::requeue());
        }
        // A direct caller could correct a refused follow-up, so the task stays in state `InputRequired`.
        if matches!(error.downcast_ref(), Some(ServerError::InvalidParams(_)))
            && !turn.ids.task_id.is_empty()
            && !turn.is_delivered()
        {
            return Ok(Reply::ask(format!("The agent's server refused the message: {error}")));
        }
        // After a lease expires the task stays open, and the next worker resumes the server's task.
        let has_lost_lease = matches!(error.downcast_ref(), Some(hub_client::Error::Canceled));
        if !has_lost_lease || self.client.task(task_id).await?.status.state.is_terminal() {
            self.spawn_task(self.clone().cancel_server_task(task_id.clone()));
        }
        Ok(Reply::failed(format!("The agent's server failed: {error:#}")))
    }

    async fn resume_authorization_watches(self: Arc<Self>) -> hub_client::Result<()> {
        let filter = [
            ("state", "auth-required"),
            ("to", &self.options.agent_id[..]),
            ("historyLength", "0"),
            ("includeArtifacts", "false"),
        ];
        let tasks: Vec<Task> = retry_transient_errors(|| self.client.list_all_items("/relay/tasks", &filter)).await?;
        tasks.into_iter().for_each(|task| self.spawn_task(self.clone().watch_authorization(task.id, None)));
        Ok(())
    }

    /// A server that receives its credential out of band continues without a message (A2A 7.6.1). The hub's task is
    /// then requeued, so that a worker polls the server's task under a lease.
    async fn watch_authorization(self: Arc<Self>, hub_task_id: String, stream: Option<EventStream>) -> Result<()> {
        // Closing the stream could cancel the server's task.
        if let Some(stream) = stream {
            self.spawn_task(stream.take_while(|event| std::future::ready(event.is_ok())).count());
        }
        let task_id = self.id_store.read_ids(&hub_task_id).await?.task_id;
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_factor(1.1);
        for delay in backoff.with_max_delay(Duration::from_secs(10)).without_max_times().build() {
            tokio::time::sleep(delay).await;
            match retry_transient_errors(|| self.client.task(&hub_task_id)).await?.status.state {
                State::AuthRequired => {}
                // The reply may not have reached the hub yet.
                State::Working => continue,
                _ => break,
            }
            match self.wait_for_server().await.get_task(&task_id).await {
                Ok(task) if task.status.state != State::AuthRequired => {
                    let route = build_path(&["relay", "tasks", &hub_task_id, "update"]);
                    let update = Reply::requeue().0;
                    retry_transient_errors(|| self.client.send_json::<Value>(Method::POST, &route, &update)).await?;
                    break;
                }
                Err(error) if !error.is_transient() => break,
                _ => {}
            }
        }
        Ok(())
    }
}
