//! The state machine's invariants hold for any sequence of actions.

use bytes::Bytes;
use hub_domain::{DurationMs, Limit};
use hub_model::State;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::command::{SendCommand, UpdateCommand};
use super::context::{Limits, RuleContext};
use super::test_support::{EXECUTOR, create_context, create_lease_request, create_send};
use super::transition::TaskChangeSet;

const LIMITS: Limits = Limits {
    queue_timeout: DurationMs(500),
    task_timeout: DurationMs(200),
    lease_grace: DurationMs(100),
    tree_depth: Limit::UNLIMITED,
    tree_tasks: Limit::UNLIMITED,
    output_bytes: Limit::new(300),
    active_tasks: Limit::new(1),
    active_tasks_per_owner: Limit::new(1),
    storage_bytes: Limit::UNLIMITED,
};

#[derive(Clone, Debug)]
enum Action {
    FollowUp,
    Claim,
    /// The state's number, whether the update has an artifact, and its lease's index in `leases` (0 is the newest).
    Update(i32, bool, Option<usize>),
    Cancel,
    Wait(i64),
}

fn generate_action() -> impl Strategy<Value = Action> {
    let state = prop_oneof![6 => Just(2), 3 => Just(6), 2 => 1..=8];
    prop_oneof![
        3 => Just(Action::FollowUp),
        6 => Just(Action::Claim),
        8 => (state, any::<bool>(), proptest::option::of(0..2usize))
            .prop_map(|(state, has_artifact, lease_index)| Action::Update(state, has_artifact, lease_index)),
        1 => Just(Action::Cancel),
        6 => (0..120i64).prop_map(Action::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 2000, failure_persistence: None,
        ..Default::default() })]

    #[test]
    fn task_ends_once_and_stale_leases_are_rejected(actions in proptest::collection::vec(generate_action(), 1..30)) {
        let (mut context, mut leases) = (RuleContext { limits: LIMITS, ..create_context() }, Vec::new());
        let mut entry = TaskChangeSet::new(create_send(0).definition);
        entry.apply_message(context, &create_send(0), true).unwrap();
        for action in actions {
            let snapshot_before = format!("{:?}", (&entry.task.execution, &entry.events, &entry.inbox_items));
            let is_rejected = match action {
                Action::FollowUp => entry.apply_message(context, &SendCommand { is_follow_up: true, ..create_send(0) }, true).is_err(),
                Action::Cancel => entry.cancel_task(context).is_err(),
                Action::Claim if entry.is_reserved_for_holder() => !entry.fail_reserved_task(context).is_changed,
                Action::Claim if entry.is_claimable(context) => {
                    leases.insert(0, entry.grant_lease(context, create_lease_request(50)).task.execution.lease.unwrap());
                    false
                }
                Action::Claim => true,
                Action::Wait(duration_ms) => {
                    context.now += DurationMs(duration_ms);
                    entry.apply_timeouts(context);
                    false
                }
                Action::Update(state, has_artifact, lease_index) => {
                    let lease = lease_index.and_then(|lease_index| leases.get(lease_index).copied());
                    let artifacts = if has_artifact { vec![Bytes::from_static(b"{}")] } else { vec![] };
                    let update = UpdateCommand { state: State::from_number(state), artifacts, lease,
                        ..UpdateCommand::new(entry.task.id(), Some(*EXECUTOR)) };
                    let is_rejected = entry.apply_update(context, &update).is_err();
                    prop_assert!(is_rejected || lease.is_none() || lease_index == Some(0));
                    is_rejected
                }
            };
            let snapshot_after = format!("{:?}", (&entry.task.execution, &entry.events, &entry.inbox_items));
            prop_assert!(!is_rejected || snapshot_before == snapshot_after);
            let execution = &entry.task.execution;
            prop_assert_eq!(execution.due_at > Some(context.now), !entry.task.state().is_terminal());
            prop_assert!(execution.attempt <= 3 && (execution.lease_until.is_none() || entry.task.state() == State::Working));
        }
        context.now += LIMITS.queue_timeout;
        entry.apply_timeouts(context);
        let terminal_events: Vec<_> = entry.events.iter().filter(|event| event.state.is_terminal()).collect();
        prop_assert_eq!(terminal_events, vec![entry.events.last().unwrap()]);
        prop_assert!(entry.events.iter().zip(1..).all(|(event, seq)| event.seq.0 == seq));
    }
}

fn create_claimed_task(context: RuleContext) -> (TaskChangeSet, UpdateCommand) {
    let mut entry = TaskChangeSet::new(create_send(0).definition);
    entry.apply_message(context, &create_send(0), true).unwrap().grant_lease(context, create_lease_request(50));
    let update =
        UpdateCommand { lease: entry.task.execution.lease, ..UpdateCommand::new(entry.task.id(), Some(*EXECUTOR)) };
    (entry, update)
}

#[test]
fn requeue_counts_no_attempt_and_needs_a_lease() {
    let (mut entry, update) = create_claimed_task(create_context());
    let requeue = UpdateCommand { state: Some(State::Submitted), ..update };
    entry.apply_update(create_context(), &requeue).unwrap();
    assert!(entry.is_claimable(create_context()) && entry.task.execution.attempt == 0);
    assert!(entry.apply_update(create_context(), &UpdateCommand { lease: None, ..requeue }).is_err());
}

#[test]
fn expired_lease_requeues_only_resumable_output() {
    for (is_resumable, expected_state) in [(true, State::Submitted), (false, State::Failed)] {
        let (mut context, (mut entry, update)) = (create_context(), create_claimed_task(create_context()));
        entry
            .apply_update(
                context,
                &UpdateCommand { artifacts: vec![Bytes::from_static(b"{}")], is_resumable, ..update },
            )
            .unwrap();
        context.now += DurationMs(50);
        assert_eq!(entry.apply_timeouts(context).task.state(), State::Submitted);
        context.now += context.limits.lease_grace;
        assert_eq!(entry.apply_timeouts(context).task.state(), expected_state);
    }
}

#[test]
fn expired_lease_is_resumed_only_until_another_claim() {
    let (mut context, (mut entry, renewal)) = (create_context(), create_claimed_task(create_context()));
    context.now += DurationMs(50);
    let execution = &entry.apply_timeouts(context).apply_update(context, &renewal).unwrap().task.execution;
    assert_eq!((execution.state, execution.attempt, execution.lease), (State::Working, 1, renewal.lease));
    context.now += DurationMs(50);
    entry.apply_timeouts(context).grant_lease(context, create_lease_request(50));
    assert!(entry.apply_update(context, &renewal).is_err());
}

#[test]
fn unread_correction_requeues_the_task() {
    for (read_message_count, expected_state) in [(0, State::Submitted), (1, State::Completed)] {
        let (context, (mut entry, update)) = (create_context(), create_claimed_task(create_context()));
        let correction = SendCommand { is_follow_up: true, ..create_send(1) };
        assert!(entry.apply_message(context, &correction, true).is_err());
        entry.task.execution.correction_count = Some(0);
        assert_eq!(entry.apply_message(context, &correction, true).unwrap().task.state(), State::Working);
        let reply = UpdateCommand { state: Some(State::Completed), read_message_count, ..update };
        assert_eq!(entry.apply_update(context, &reply).unwrap().task.state(), expected_state);
    }
}

#[test]
fn delayed_task_is_delivered_at_its_time_and_does_not_time_out_before() {
    let (mut context, delay) = (RuleContext { limits: LIMITS, ..create_context() }, DurationMs(9000));
    let send = SendCommand { not_before: Some(context.now + delay), ..create_send(0) };
    let mut entry = TaskChangeSet::new(send.definition.clone());
    entry.apply_message(context, &send, true).unwrap();
    context.now += delay - DurationMs(1);
    assert!(!entry.apply_timeouts(context).is_claimable(context) && entry.inbox_items.is_empty());
    context.now += DurationMs(1);
    assert!(entry.apply_timeouts(context).is_claimable(context) && entry.inbox_items.len() == 1);
}

#[test]
fn executor_metadata_is_merged_by_key() {
    let (mut entry, mut update) = create_claimed_task(create_context());
    for metadata in [r#"{"a":1,"b":1}"#, r#"{"b":2}"#] {
        update.metadata = metadata.into();
        entry.apply_update(create_context(), &update).unwrap();
    }
    assert_eq!(entry.executor_metadata, br#"{"a":1,"b":2}"#);
    assert_eq!(entry.events.last().unwrap().metadata, update.metadata);
}

#[test]
fn executor_over_its_storage_quota_can_only_end_the_task() {
    let (mut context, (mut entry, update)) = (create_context(), create_claimed_task(create_context()));
    (context.limits.storage_bytes, context.stored_bytes) = (Limit::new(100), 100);
    let output = UpdateCommand { artifacts: vec!["{}".into()], ..update };
    assert_eq!(entry.apply_update(context, &output).err().unwrap().reason, hub_model::Reason::TooLarge);
    assert_eq!(entry.task.execution.executor_bytes, 0);
    let failure =
        UpdateCommand { artifacts: Vec::new(), state: Some(State::Failed), message: vec![b' '; 50].into(), ..output };
    assert_eq!(entry.apply_update(context, &failure).unwrap().get_added_bytes(), [2, 50]);
}
