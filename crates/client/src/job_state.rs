//! The state that a job's handler, its report loop and its worker share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use hub_model::{Message, Role, Task};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

tokio::task_local! {
    /// The job whose handler is being polled.
    pub(crate) static CURRENT_JOB: Arc<JobState>;
}

pub(crate) struct JobState {
    pub task: Task,
    pub lease: String,
    pub cancellation_token: CancellationToken,
    pub corrections: Mutex<Corrections>,
    pub correction_notifier: Notify,
    slot_permit: Mutex<Option<OwnedSemaphorePermit>>,
    /// The number of calls that are waiting for another task.
    wait_count: AtomicUsize,
    /// The time of the last lease renewal. It uses the wall clock, which also advances while the machine is suspended.
    renewed_at: Mutex<SystemTime>,
}

/// The caller's messages that arrived after the claim.
#[derive(Default)]
pub(crate) struct Corrections {
    unread_messages: VecDeque<Message>,
    pub read_count: usize,
}

/// Marks a job as waiting for another task, until it is dropped.
pub(crate) struct WaitGuard(Arc<JobState>);

impl Drop for WaitGuard {
    fn drop(&mut self) {
        self.0.wait_count.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Corrections {
    pub fn take_message(&mut self) -> Option<Message> {
        self.unread_messages.pop_front().inspect(|_| self.read_count += 1)
    }
}

fn iter_requests(task: &Task) -> impl Iterator<Item = &Message> {
    task.history.iter().filter(|message| message.role != Role::Agent)
}

impl JobState {
    pub fn new(task: Task, lease: String, slot_permit: OwnedSemaphorePermit) -> Arc<Self> {
        Arc::new(Self {
            task,
            lease,
            cancellation_token: CancellationToken::new(),
            corrections: Mutex::default(),
            correction_notifier: Notify::new(),
            slot_permit: Mutex::new(Some(slot_permit)),
            wait_count: AtomicUsize::new(0),
            renewed_at: Mutex::new(SystemTime::now()),
        })
    }

    pub fn release_slot(&self) {
        self.slot_permit.lock().take();
    }

    pub fn begin_wait(self: Arc<Self>) -> WaitGuard {
        self.release_slot();
        self.wait_count.fetch_add(1, Ordering::Relaxed);
        WaitGuard(self)
    }

    pub fn is_waiting(&self) -> bool {
        self.wait_count.load(Ordering::Relaxed) > 0
    }

    /// `request_time` is when the request that renewed the lease was sent.
    pub fn record_renewal(&self, request_time: SystemTime) {
        *self.renewed_at.lock() = request_time;
    }

    pub fn get_lease_age(&self) -> Duration {
        self.renewed_at.lock().elapsed().unwrap_or_default()
    }

    /// Adds the caller's messages in `snapshot` that this job does not have yet.
    pub fn add_corrections(&self, snapshot: &Task) {
        let mut corrections = self.corrections.lock();
        let known_count =
            iter_requests(&self.task).count() + corrections.read_count + corrections.unread_messages.len();
        corrections.unread_messages.extend(iter_requests(snapshot).skip(known_count).cloned());
        self.correction_notifier.notify_waiters();
    }
}
