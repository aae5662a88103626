//! Commits the jobs of one queue in batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hub_model::{Reason, Result};
use hub_runtime::Lifecycle;
use hub_runtime::telemetry::spans;
use hub_stores::Db;
use tokio::sync::mpsc;
use tracing::Instrument;

use super::handle::{Job, QueuedCommand};
use super::metrics::WriterMetrics;
use crate::domain::batch::MAX_BATCH_BYTES;
use crate::domain::checkpoint::may_need_checkpoint;
use crate::domain::claim::Claims;
use crate::domain::command::CommandResult;
use crate::domain::context::Limits;
use crate::service::commit_bus::CommitBus;
use crate::service::content_reader::ContentReader;
use crate::service::fanout::Fanout;
use crate::service::usage_recorder::UsageRecorder;
use crate::store::batch_commit::commit_batch;
use crate::store::batch_load::begin_batch;

const MAX_BATCH_COMMANDS: usize = 512;
/// A single command that conflicts with another replica's write reads that write on its next attempt.
const MAX_ATTEMPTS: usize = 3;
const TIMER_INTERVAL: Duration = Duration::from_millis(100);

pub struct Worker {
    db: Db,
    limits: Limits,
    fanout: Arc<Fanout>,
    bus: CommitBus,
    content_reader: Arc<ContentReader>,
    usage_recorder: Arc<UsageRecorder>,
    claims: Claims,
    metrics: WriterMetrics,
}

impl Worker {
    pub fn new(
        db: Db,
        limits: Limits,
        fanout: Arc<Fanout>,
        bus: CommitBus,
        content_reader: Arc<ContentReader>,
        usage_recorder: Arc<UsageRecorder>,
    ) -> Self {
        Self {
            db,
            limits,
            fanout,
            bus,
            content_reader,
            usage_recorder,
            claims: Claims::new(),
            metrics: WriterMetrics::new(),
        }
    }

    /// At shutdown, returns after the queued jobs are committed.
    pub async fn process_queue(mut self, mut queue: mpsc::Receiver<Job>, lifecycle: Lifecycle) {
        let mut timer = tokio::time::interval(TIMER_INTERVAL);
        timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let mut next_job = tokio::select! {
                biased;
                _ = timer.tick() => {
                    if lifecycle.is_stopping() {
                        queue.close();
                    }
                    self.claims.run_timers();
                    queue.try_recv().ok()
                }
                job = queue.recv() => match job {
                    None => {
                        self.claims.complete_all_claims();
                        return drop(self.usage_recorder.flush_usage().await);
                    }
                    job => job,
                },
            };
            let (mut commands, mut payload_bytes) = (Vec::new(), 0);
            while let Some(job) = next_job {
                match job {
                    Job::Claim(agent, claim) => self.claims.add_claim(agent, claim),
                    Job::Search(agent) => self.claims.schedule_search(agent),
                    Job::Command(queued_command) => {
                        payload_bytes += queued_command.command.payload_bytes();
                        commands.push(queued_command);
                    }
                }
                let has_capacity = commands.len() < MAX_BATCH_COMMANDS && payload_bytes < MAX_BATCH_BYTES;
                next_job = has_capacity.then(|| queue.try_recv().ok()).flatten();
            }
            if !commands.is_empty() || self.claims.has_pending_search() {
                self.commit_with_bisection(commands).await;
            }
        }
    }

    /// Responds to every command. A batch that Postgres rejects is bisected and retried, so that only the invalid
    /// command fails.
    async fn commit_with_bisection(&mut self, commands: Vec<QueuedCommand>) {
        let mut pending_batches = vec![(commands, 1)];
        while let Some((mut commands, attempt)) = pending_batches.pop() {
            let request_spans = commands.iter().flat_map(|queued_command| &queued_command.span);
            let span = spans::create_linked_span(request_spans, || {
                tracing::info_span!("write batch", batch.size = commands.len() as i64)
            });
            match self.commit_commands(&commands).instrument(span).await {
                Ok(results) => commands
                    .into_iter()
                    .zip(results)
                    .for_each(|(queued_command, result)| drop(queued_command.reply.send(result))),
                Err(error) if error.reason == Reason::Internal && commands.len() > 1 => {
                    let second_half = commands.split_off(commands.len() / 2);
                    pending_batches.extend([(second_half, 1), (commands, 1)]);
                }
                Err(error) if error.reason == Reason::Internal && attempt < MAX_ATTEMPTS => {
                    pending_batches.push((commands, attempt + 1))
                }
                Err(error) => {
                    self.claims.fail_searching_claims(&error);
                    commands.into_iter().for_each(|queued_command| drop(queued_command.reply.send(Err(error.clone()))));
                }
            }
        }
    }

    async fn commit_commands(&mut self, commands: &[QueuedCommand]) -> Result<Vec<Result<CommandResult>>> {
        let commands: Vec<_> = commands.iter().map(|queued_command| &queued_command.command).collect();
        let (searches, start_time) = (self.claims.plan_searches(), Instant::now());
        let (tx, mut batch) = begin_batch(&self.db, self.limits, &commands, &searches).await?;
        let results = commands.iter().map(|command| batch.apply_command(command)).collect();
        let assignments = self.claims.assign_tasks(&mut batch, &searches);
        let inboxes = commit_batch(tx, &batch).await?;

        self.claims.complete_claims(assignments, &batch, &searches);
        self.metrics.record_batch(&batch, commands.len(), start_time.elapsed());
        for entry in batch.iter_changed_entries() {
            self.usage_recorder.pending.lock().add_change(entry);
            if may_need_checkpoint(&entry.events) {
                self.content_reader.request_checkpoint(entry.task.id());
            }
        }
        if batch.iter_changed_entries().any(|entry| entry.task.execution.has_webhook) {
            self.fanout.webhook_notifier.notify_one();
        }
        for (agent, items) in batch.collect_committed_items(self.fanout.filter_subscribed_inboxes(&inboxes)) {
            self.fanout.publish_items(agent, items);
        }
        let changes = batch.into_task_changes();
        if !changes.is_empty() {
            self.bus.publish_commit(&changes, &inboxes);
            self.fanout.publish_commit(changes, &inboxes);
        }
        Ok(results)
    }
}
