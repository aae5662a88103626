//! The worker: claims an agent's tasks, runs a handler for each, and reports the updates.

mod job;
mod reply;
mod reporter;

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use backon::BackoffBuilder;
use futures::StreamExt;
use hub_model::json::{self, Integer, Seconds};
use hub_model::relay::{Claim, ClaimResponse, ClaimedTask};
use hub_model::{State, Task, define_lenient_struct, time};
use parking_lot::Mutex;
use reqwest::Method;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::reporter::Reporter;
use crate::client::{Credential, IDLE_TIMEOUT};
use crate::job_state::JobState;
use crate::retry::{build_backoff, retry_transient_errors};
use crate::{Client, Result, build_path};

pub use self::job::Job;
pub use self::reply::Reply;

const CLAIM_TIMEOUT_SECONDS: f64 = 25.0;
/// Claim requests overlap, so that a long poll is open whenever a task arrives.
const MAX_CONCURRENT_CLAIMS: usize = 4;
const MAX_EARLY_CORRECTIONS: usize = 64;
const SLOTS_PER_CLAIM: usize = 16;

const WARNING_POLL_INTERVAL: Duration = Duration::from_mins(5);

type RunningJobs = Arc<Mutex<HashMap<String, Arc<JobState>>>>;

pub struct Worker {
    client: Client,
    concurrency: usize,
    lease_duration: Duration,
    stop_token: CancellationToken,
    on_cancel: Box<dyn Fn(Task) + Send + Sync>,
    running_jobs: RunningJobs,
    claim_condition: watch::Receiver<bool>,
    /// The latest corrections to tasks that are not running, whose claim response may still be in transit.
    early_corrections: Mutex<VecDeque<Task>>,
    id: String,
    keeps_alive: bool,
    accepts_messages: bool,
}

impl Worker {
    pub fn new(client: Client) -> Self {
        let (stop_token, on_cancel) = (CancellationToken::new(), Box::new(drop));
        Self {
            client,
            concurrency: 4,
            lease_duration: Duration::from_secs(30),
            stop_token,
            on_cancel,
            running_jobs: RunningJobs::default(),
            claim_condition: watch::channel(true).1,
            early_corrections: Mutex::default(),
            id: uuid::Uuid::new_v4().simple().to_string(),
            keeps_alive: false,
            accepts_messages: false,
        }
    }

    /// Sets the maximum number of concurrent tasks. The default is 4.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.max(1), ..self }
    }

    /// Sets the lease duration, after which the tasks of an unresponsive worker are reassigned. The default is 30 s.
    pub fn lease(self, lease_duration: Duration) -> Self {
        Self { lease_duration, ..self }
    }

    /// Prevents a task from timing out while its handler runs, even if the handler sends no update.
    pub fn keep_alive(self) -> Self {
        Self { keeps_alive: true, ..self }
    }

    /// Lets a caller send messages to a working task. If the handler returns without reading one, the task is queued
    /// again for it.
    pub fn accept_messages(self) -> Self {
        Self { accepts_messages: true, ..self }
    }

    /// After `stop_token` is cancelled, `serve` stops claiming and returns when the running tasks have finished.
    pub fn stop_on(self, stop_token: CancellationToken) -> Self {
        Self { stop_token, ..self }
    }

    /// Starts claim requests only while `claim_condition` is true. A pending request may still return tasks.
    pub fn claim_while(self, claim_condition: watch::Receiver<bool>) -> Self {
        Self { claim_condition, ..self }
    }

    /// Sets a callback for canceled tasks that this worker is not running, such as one in state `InputRequired`.
    pub fn on_cancel(self, on_cancel: impl Fn(Task) + Send + Sync + 'static) -> Self {
        Self { on_cancel: Box::new(on_cancel), ..self }
    }

    /// Runs `handler` for each task. An error or a panic in `handler` fails the task. Retries during a hub outage or a
    /// tenant suspension, and returns an error only on a permanent failure, such as a revoked credential.
    pub async fn serve<H, F, E>(mut self, handler: H) -> Result<()>
    where
        H: Fn(Job) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Reply, E>> + Send + 'static,
        E: Display + Send + 'static,
    {
        if let Credential::PendingImport { token, store, owner_token } = &self.client.credential {
            let token_import = retry_transient_errors(|| self.client.import_token(store, token, owner_token.clone()));
            let Some(client) = self.stop_token.run_until_cancelled(token_import).await else { return Ok(()) };
            self.client = client?;
        }
        let Some(identity) =
            self.stop_token.run_until_cancelled(retry_transient_errors(|| self.client.get_identity())).await
        else {
            return Ok(());
        };
        let (agent_id, job_tracker, slots) =
            (identity?.agent_id, TaskTracker::new(), Arc::new(Semaphore::new(self.concurrency)));
        let (mut reporter, report_loop) = Reporter::new(self.client.clone(), self.lease_duration, self.concurrency);
        reporter.keeps_alive = self.keeps_alive;
        let handler = Arc::new(handler);
        let start_job = |ClaimedTask { task, lease, attempt }, slot_permit, claim_time| {
            let (job, handler, running_jobs) =
                (JobState::new(task, lease, slot_permit), handler.clone(), self.running_jobs.clone());
            // An earlier attempt that is still running in this worker no longer holds the lease.
            running_jobs.lock().insert(job.task.id.clone(), job.clone()).inspect(|job| job.cancellation_token.cancel());
            job.record_renewal(claim_time);
            for snapshot in self.early_corrections.lock().iter().filter(|snapshot| snapshot.id == job.task.id) {
                job.add_corrections(snapshot);
            }
            let job_future = job::run_job(reporter.clone(), job.clone(), attempt, move |job| handler(job));
            job_tracker.spawn(async move {
                job_future.await;
                job.release_slot();
                let mut running_jobs = running_jobs.lock();
                if running_jobs.get(&job.task.id).is_some_and(|running_job| Arc::ptr_eq(running_job, &job)) {
                    running_jobs.remove(&job.task.id);
                }
            });
        };
        let claim_loop_count = (self.concurrency / SLOTS_PER_CLAIM).clamp(1, MAX_CONCURRENT_CLAIMS);
        let claim_loops = futures::future::try_join_all(
            (0..claim_loop_count)
                .map(|_| self.claim_tasks(&reporter, &slots, self.concurrency / claim_loop_count, &start_job)),
        );
        let main_loop = async {
            let result = self.stop_token.run_until_cancelled(claim_loops).await.transpose().map(drop);
            if result.is_err() {
                self.running_jobs.lock().values().for_each(|job| job.cancellation_token.cancel());
            }
            job_tracker.close();
            job_tracker.wait().await;
            result
        };
        let background_loops = futures::future::join4(
            report_loop,
            self.watch_inbox(&agent_id),
            self.renew_token_periodically(),
            self.poll_warnings(),
        );
        tokio::select! {
            result = main_loop => result,
            _ = background_loops => Ok(()),
        }
    }

    async fn claim_tasks(
        &self,
        reporter: &Reporter,
        slots: &Arc<Semaphore>,
        max_tasks: usize,
        start_job: &impl Fn(ClaimedTask, OwnedSemaphorePermit, SystemTime),
    ) -> Result<()> {
        while let Ok(mut free_slots) = slots.clone().acquire_owned().await {
            reporter.wait_for_capacity().await;
            self.claim_condition.clone().wait_for(|may_claim| *may_claim).await.map(drop).ok();
            let extra_slot_count = slots.available_permits().min(max_tasks - 1) as u32;
            slots
                .clone()
                .try_acquire_many_owned(extra_slot_count)
                .into_iter()
                .for_each(|permits| free_slots.merge(permits));
            let claim = Claim {
                max: Integer(Some(free_slots.num_permits() as i64)),
                wait: Seconds(Some(CLAIM_TIMEOUT_SECONDS)),
                lease_seconds: Seconds(Some(self.lease_duration.as_secs_f64())),
                updates: Vec::new(),
                worker_id: self.id.clone(),
                accepts_messages: self.accepts_messages,
            };
            // The response may be read long after its leases were granted, if this process is suspended meanwhile.
            let claim_time = SystemTime::now();
            let response: ClaimResponse = retry_transient_errors(|| async {
                self.renew_stale_leases(reporter).await?;
                let request =
                    self.client.build_request(Method::POST, "/relay/tasks/claim").json(&claim).timeout(IDLE_TIMEOUT);
                Ok(json::read_bytes(&self.client.fetch_bytes_once(&request).await?.1)?)
            })
            .await?;
            response
                .tasks
                .into_iter()
                .zip(std::iter::from_fn(|| free_slots.split(1)))
                .for_each(|(claimed_task, slot_permit)| start_job(claimed_task, slot_permit, claim_time));
        }
        Ok(())
    }

    /// Runs before each claim. Otherwise, after a suspension or an outage, the claim could reassign this worker's own
    /// tasks.
    async fn renew_stale_leases(&self, reporter: &Reporter) -> Result<()> {
        let is_stale = |job: &&Arc<JobState>| {
            job.get_lease_age() > self.lease_duration / 2 && !job.cancellation_token.is_cancelled()
        };
        let stale_jobs: Vec<_> = self.running_jobs.lock().values().filter(is_stale).cloned().collect();
        futures::future::try_join_all(stale_jobs.iter().map(|job| reporter.renew_lease(job))).await.map(drop)
    }

    fn store_early_correction(&self, snapshot: Task) {
        let mut snapshots = self.early_corrections.lock();
        if snapshots.len() >= MAX_EARLY_CORRECTIONS {
            snapshots.pop_front();
        }
        snapshots.extend(Some(snapshot).filter(|task| task.status.state == State::Working));
    }

    /// Subscribes to cancellations and corrections. A missed cancellation is detected at the next lease renewal.
    async fn watch_inbox(&self, agent_id: &str) {
        define_lenient_struct! { struct InboxItem { kind: String, superseded: bool, snapshot: Task, } }
        let mut last_event_id = None;
        loop {
            let request = self.client.build_request(Method::GET, &build_path(&["relay", "stream", agent_id]));
            let kinds = if self.accepts_messages { "task_canceled,task_message" } else { "task_canceled" };
            let request = request.query(&[("kinds", kinds)]).query(&[("after", last_event_id.clone())]);
            match retry_transient_errors(|| self.client.open_stream(&request)).await {
                Ok(response) => {
                    let mut events = self.client.read_events(response);
                    while let Some(Ok(event)) = events.next().await {
                        let InboxItem { kind, superseded, snapshot } =
                            json::read_bytes(event.data.as_bytes()).unwrap_or_default();
                        let job = self.running_jobs.lock().get(&snapshot.id).cloned();
                        match (job, kind == "task_message") {
                            // A later inbox item also contains this message, or cancels the task.
                            (_, true) if superseded => {}
                            (Some(job), true) => job.add_corrections(&snapshot),
                            (Some(job), false) => job.cancellation_token.cancel(),
                            (None, true) => self.store_early_correction(snapshot),
                            (None, false) => (self.on_cancel)(snapshot),
                        }
                        last_event_id = Some(event.id);
                    }
                }
                Err(_) => last_event_id = None,
            }
            // The jitter spreads the reconnects of many workers whose streams end together.
            tokio::time::sleep(
                build_backoff(1).with_min_delay(Duration::from_millis(250)).build().next().unwrap_or_default(),
            )
            .await;
        }
    }

    /// Renews the token on a timer, because an idle worker's long poll can exceed the token's lifetime.
    async fn renew_token_periodically(&self) {
        while let Credential::Renewable(renewer) = &self.client.credential {
            // A renewal time in the past means that renewal failed, as during an outage or a suspension.
            let delay_ms = Some(renewer.renewal_time() - time::now())
                .filter(|delay_ms| *delay_ms >= 0)
                .unwrap_or(1000)
                .clamp(250, 60_000);
            tokio::time::sleep(Duration::from_millis(delay_ms as u64)).await;
            renewer.get_token(&self.client).await;
        }
    }

    /// Logs new warnings about the tenant, such as an account request whose approval would retire it.
    async fn poll_warnings(&self) {
        loop {
            tokio::time::sleep(WARNING_POLL_INTERVAL).await;
            self.client.get_identity().await.ok();
        }
    }
}
