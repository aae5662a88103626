//! Duplicate sends, downtime and per-task limits, across consecutive batches.

use hub_domain::{DurationMs, FileId, Party, TaskId};
use hub_model::{Reason, Result, State};
use uuid::Uuid;

use super::batch::Batch;
use super::channel::NewMember;
use super::command::{
    AttachCommand, Command, DeliveryCommand, FileLink, IdempotencyRecord, SendCommand, UpdateCommand,
};
use super::context::RuleContext;
use super::task::Task;
use super::test_support::{EXECUTOR, create_agent, create_context, create_send};
use super::transition::TaskChangeSet;
use super::webhook::Webhook;

const DAY_MS: i64 = DurationMs::DAY.0;

/// Applies each command in a separate batch, and retains the state that the store would persist.
struct Simulation {
    context: RuleContext,
    tasks: Vec<(Task, Vec<(Party, String)>)>,
}

impl Simulation {
    fn new() -> Self {
        Self { context: create_context(), tasks: Vec::new() }
    }

    fn run_batch<T>(&mut self, operation: impl FnOnce(&mut Batch) -> T) -> T {
        let entries = self
            .tasks
            .drain(..)
            .map(|(task, webhook_keys)| TaskChangeSet { webhook_keys, ..TaskChangeSet::from_stored(task) });
        let mut batch = Batch::new(self.context, entries);
        let result = operation(&mut batch);
        self.tasks = batch.entries.into_values().map(|entry| (entry.task, entry.webhook_keys)).collect();
        let holder_count = self.tasks.iter().filter(|(task, _)| task.execution.fingerprint.is_some()).count();
        assert!(holder_count <= 1, "{holder_count} tasks hold one fingerprint");
        result
    }

    fn submit_command(&mut self, command: Command) -> Result<Task> {
        self.run_batch(|batch| batch.apply_command(&command)).map(|result| result.task)
    }

    fn send_message(&mut self, webhook: Option<Webhook>) -> Result<TaskId> {
        let send = SendCommand { tracks_delivery: true, webhook, ..create_send(0) };
        self.submit_command(Command::Send(Box::new(send))).map(|task| task.id())
    }

    fn set_state(&mut self, task: TaskId, state: State, message_bytes: usize) -> Result<Task> {
        let message = vec![b'x'; message_bytes].into();
        self.submit_command(Command::Update(Box::new(UpdateCommand {
            state: Some(state),
            message,
            ..UpdateCommand::new(task, Some(*EXECUTOR))
        })))
    }

    /// Sends a message, and completes its task `duration_ms` later.
    fn run_task(&mut self, duration_ms: i64) -> TaskId {
        let task = self.send_message(None).unwrap();
        self.context.now += DurationMs(duration_ms);
        self.set_state(task, State::Completed, 0).unwrap();
        task
    }

    fn report_delivery(&mut self, task: TaskId, is_delivered: bool) {
        let delivery =
            DeliveryCommand { task, fingerprint: create_send(0).fingerprint, is_follow_up: false, is_delivered };
        self.submit_command(Command::RecordDelivery(delivery)).unwrap();
    }

    fn expire_after(&mut self, task: TaskId, uptime_ms: i64, downtime_ms: i64) -> State {
        self.context.now += DurationMs(uptime_ms + downtime_ms);
        self.context.downtime.0 += downtime_ms;
        self.submit_command(Command::Expire(task)).unwrap().state()
    }
}

#[test]
fn retry_returns_the_ended_task_only_while_its_response_is_undelivered() {
    for (duration_ms, delivery_report, is_duplicate) in [
        (10, None, false),
        (10, Some(false), true),
        (90_000, None, true),
        (90_000, Some(false), true),
        (90_000, Some(true), false),
    ] {
        let mut simulation = Simulation::new();
        let task = simulation.run_task(duration_ms);
        delivery_report.inspect(|is_delivered| simulation.report_delivery(task, *is_delivered));
        assert_eq!(
            simulation.send_message(None) == Ok(task),
            is_duplicate,
            "{duration_ms} ms, report {delivery_report:?}"
        );
    }
}

#[test]
fn undelivered_response_expires_after_24_hours() {
    let mut simulation = Simulation::new();
    let first_task = simulation.run_task(90_000);
    simulation.context.now += DurationMs(DAY_MS - 1);
    assert_eq!(simulation.send_message(None), Ok(first_task));
    simulation.context.now += DurationMs(1);
    let second_task = simulation.send_message(None).unwrap();
    assert_ne!(second_task, first_task);
    simulation.report_delivery(first_task, false);
    assert_eq!(simulation.send_message(None), Ok(second_task));
}

#[test]
fn lease_counts_only_uptime() {
    let mut simulation = Simulation::new();
    let task = simulation.send_message(None).unwrap();
    simulation.run_batch(|batch| {
        _ = batch
            .entries
            .get_mut(&task)
            .unwrap()
            .grant_lease(batch.context, super::test_support::create_lease_request(30_000))
    });
    assert_eq!(simulation.expire_after(task, 20_000, DAY_MS), State::Working);
    assert_eq!(simulation.expire_after(task, 9_999, 5_000), State::Working);
    assert_eq!(simulation.expire_after(task, 1, 0), State::Submitted);
}

#[test]
fn inactivity_timeout_counts_only_uptime_since_the_last_activity() {
    let mut simulation = Simulation::new();
    simulation.context.downtime = DurationMs::DAY;
    let task = simulation.send_message(None).unwrap();
    simulation.set_state(task, State::Working, 0).unwrap();
    assert_eq!(simulation.expire_after(task, create_context().limits.task_timeout.0 - 1, DAY_MS), State::Working);
    assert_eq!(simulation.expire_after(task, 1, 0), State::Failed);
}

#[test]
fn input_required_messages_and_uploads_count_as_output() {
    let mut simulation = Simulation::new();
    let task = simulation.send_message(None).unwrap();
    let create_upload = || {
        let (file, artifact) =
            (Some(FileLink { id: FileId(Uuid::new_v4()), name: String::new() }), vec![b'x'; 400].into());
        Command::Attach(Box::new(AttachCommand {
            charged_tenant: Default::default(),
            task,
            is_by_executor: true,
            lease: None,
            file,
            artifact,
            idempotency: None,
        }))
    };
    simulation.set_state(task, State::InputRequired, 400).unwrap();
    simulation.submit_command(create_upload()).unwrap();
    assert_eq!(simulation.set_state(task, State::InputRequired, 400).unwrap_err().reason, Reason::TooLarge);
    assert_eq!(simulation.submit_command(create_upload()).unwrap_err().reason, Reason::TooLarge);
    assert_eq!(simulation.set_state(task, State::Failed, 2000).unwrap().state(), State::Failed);
}

#[test]
fn duplicate_sends_cannot_exceed_the_webhook_limit() {
    let mut simulation = Simulation::new();
    let mut send_with_webhook = |id: usize| {
        let (setter, task) = (create_agent(1, 10), create_send(0).definition.id);
        let webhook = Webhook::new(&setter, setter.party().unwrap(), task, id.to_string());
        simulation.send_message(Some(webhook)).map_err(|error| error.reason)
    };
    let task = send_with_webhook(0).unwrap();
    (1..10).for_each(|id| assert_eq!(send_with_webhook(id), Ok(task)));
    assert_eq!(send_with_webhook(10), Err(Reason::Invalid));
    assert_eq!(send_with_webhook(3), Ok(task));
}

#[test]
fn idempotency_key_returns_the_first_task_only_for_the_same_content() {
    let mut batch = Batch::new(create_context(), []);
    let mut send_with_key = |key, content: &[u8]| {
        let idempotency = IdempotencyRecord::new(&Party::Owner(None), "send", key, [content]);
        let result = batch.apply_command(&Command::Send(Box::new(SendCommand { idempotency, ..create_send(0) })));
        result.map(|result| result.task.id())
    };
    let first_task = send_with_key("first", b"a").unwrap();
    assert_eq!(send_with_key("first", b"a"), Ok(first_task));
    assert_eq!(send_with_key("first", b"b"), Err(hub_model::Error::idempotency_key_reused()));
    assert_ne!(send_with_key("second", b"a").unwrap(), first_task);
}

#[test]
fn member_limit_applies_across_the_sends_of_one_batch() {
    let create_member = |id| NewMember::from_agent(create_agent(1, id).as_agent().unwrap());
    let mut batch = Batch::new(create_context(), []);
    batch
        .channel_members
        .insert(create_send(0).definition.channel, (1..1000).map(|id| create_member(id).party).collect());
    let results = [(0, 1000), (1, 1001), (2, 1000)].map(|(index, id)| {
        let send = SendCommand { new_members: vec![create_member(1), create_member(id)], ..create_send(index) };
        batch.apply_command(&Command::Send(Box::new(send))).map(drop).map_err(|error| error.reason)
    });
    assert_eq!(results, [Ok(()), Err(Reason::TooMany), Ok(())]);
}
