//! Submits commands and claims to the workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use hub_domain::AgentId;
use hub_model::{Error, Reason, Result};
use hub_runtime::fair_share::{FairSemaphore, SharePermit};
use hub_runtime::telemetry::spans::{self, SpanContext};
use tokio::sync::mpsc;

use crate::domain::batch::MAX_BATCH_BYTES;
use crate::domain::claim::{Claim, LeasedTask};
use crate::domain::command::{Command, CommandResult};
use crate::domain::lease::LeaseRequest;

const MAX_QUEUE_LENGTH: usize = 20_000;
const MAX_SMALL_PAYLOAD_BYTES: usize = 32 << 10;
const SHARE_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Job {
    Command(QueuedCommand),
    Claim(AgentId, Claim),
    Search(AgentId),
}

pub struct QueuedCommand {
    pub command: Command,
    pub reply: oneshot::Sender<Result<CommandResult>>,
    pub span: Option<SpanContext>,
}

#[derive(Clone)]
pub struct Writer {
    /// For sends, claims and every other command that can leave a task queued.
    main_queue: mpsc::Sender<Job>,
    update_queue: mpsc::Sender<Job>,
    /// Each tenant's large payloads in the main queue, and in the update queue.
    queued_bytes: Arc<[FairSemaphore; 2]>,
}

fn enqueue_job<T, F>(queue: &mpsc::Sender<Job>, create_job: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    F: FnOnce(oneshot::Sender<Result<T>>) -> Job,
{
    let (reply, response) = oneshot::channel();
    let result = queue.try_send(create_job(reply)).map_err(|error| match error {
        mpsc::error::TrySendError::Full(_) => Reason::Unavailable.with_message("the router's write queue is full"),
        mpsc::error::TrySendError::Closed(_) => Error::shutting_down(),
    });
    async move {
        result?;
        response.await.map_err(|_| Error::shutting_down())?
    }
}

impl Writer {
    /// Each of the returned queues needs a worker.
    pub fn new() -> (Self, [mpsc::Receiver<Job>; 2]) {
        let [(main_queue, main_receiver), (update_queue, update_receiver)] = [MAX_QUEUE_LENGTH; 2].map(mpsc::channel);
        let queued_bytes =
            Arc::new([(); 2].map(|()| FairSemaphore::new("large writes", MAX_BATCH_BYTES as u32, SHARE_TIMEOUT)));
        (Self { main_queue, update_queue, queued_bytes }, [main_receiver, update_receiver])
    }

    /// Limits a tenant's large payloads in a queue to one batch, so that another tenant's command waits for at most one
    /// batch.
    pub async fn reserve_payload_bytes(&self, is_update: bool, byte_count: usize) -> Result<Option<SharePermit>> {
        if byte_count <= MAX_SMALL_PAYLOAD_BYTES {
            return Ok(None);
        }
        Box::pin(self.queued_bytes[usize::from(is_update)].wait_for_permit(byte_count)).await.map(Some)
    }

    /// Queues `command` immediately. It is committed and published even if the future is dropped.
    pub fn submit_command(&self, command: Command) -> impl Future<Output = Result<CommandResult>> + use<> {
        let queue = if matches!(command, Command::Update(_)) { &self.update_queue } else { &self.main_queue };
        enqueue_job(queue, move |reply| {
            Job::Command(QueuedCommand { command, reply, span: spans::get_current_context() })
        })
    }

    pub async fn claim_tasks(
        &self,
        agent: AgentId,
        max_tasks: usize,
        lease: LeaseRequest,
        deadline: Instant,
    ) -> Result<Vec<LeasedTask>> {
        enqueue_job(&self.main_queue, move |reply| {
            Job::Claim(agent, Claim { max_tasks, lease, start_time: Instant::now(), deadline, reply })
        })
        .await
    }

    /// Makes `agent`'s waiting claims search Postgres for queued tasks.
    pub fn schedule_search(&self, agent: AgentId) {
        self.main_queue.try_send(Job::Search(agent)).ok();
    }
}
