"""A short seeded run, and tests that the checker detects each kind of violation."""

import pickle
from functools import partial

import psycopg
import pytest

from .checker import INVARIANT_CHECKS, PROMOTED_SEQS, check_invariants, check_resume_delays
from .faults import FAULT_INJECTORS
from .record import TERMINAL_STATES, GapReport, Record, RejectedChild, SentMessage
from .run import RunConfig, run_fault_test
from .stores import start_stores

# `make chaos` allows a release build 5 s. This is a debug build, possibly on a loaded machine.
RESUME_TIMEOUT_SECONDS = 20
# The first test's timeout includes the whole run, in which each fault may take RESUME_TIMEOUT_SECONDS to recover from.
pytestmark = pytest.mark.timeout(180 + len(FAULT_INJECTORS) * RESUME_TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def replicated_stores():
    with start_stores() as stores:
        yield stores


@pytest.fixture(scope="module")
def record(replicated_stores):
    return run_fault_test(
        replicated_stores,
        RunConfig(seed=7, tasks=1000, faults=len(FAULT_INJECTORS), tenants=5, rate=100, longest_fault=0.4),
    )


def find_violations(record):
    return {
        invariant: violations
        for invariant, violations in check_invariants(record, RESUME_TIMEOUT_SECONDS).items()
        if violations
    }


def test_every_invariant_holds_under_every_kind_of_fault(record):
    assert find_violations(record) == {}
    assert {fault.kind for fault in record.faults} == set(FAULT_INJECTORS)


def test_the_run_causes_retries_and_exercises_every_invariant(record):
    assert len(record.tasks) >= 1000
    assert (
        record.retry_counts["503"] and record.retry_counts["connection error"] and record.retry_counts["inbox stream"]
    )
    assert record.uploads and record.canceled_task_ids and record.unauthorized_reads and record.gap_reports
    assert any(subscription.events for subscription in record.subscriptions)
    assert any(claim.term[0] == 2 for claim in record.claims), "no task was claimed for a second turn"
    assert find_stale_update_index(record)


def find_stale_update_index(record):
    """Returns the index of a rejected update by a worker whose task had been claimed again."""
    reclaim_times = {claim.task: claim.received_at for claim in record.claims if claim.term == (1, 2)}
    indexed_updates = enumerate(record.updates)
    return next(
        index
        for index, update in indexed_updates
        if update.term == (1, 1) and update.started_at > reclaim_times.get(update.task, float("inf"))
    )


def replace_fields(entries, key, **fields):
    entries[key] = entries[key]._replace(**fields)


def find_completed_task(record):
    """Returns the id of a completed task that has several chunks."""
    return next(task_id for task_id, task in record.tasks.items() if task.state == "COMPLETED" and len(task.chunks) > 1)


def get_inbox(record):
    return record.streamed_items["agent-0"]


def find_terminal_item(record):
    return next(item for item in get_inbox(record) if item.kind == "task_update" and item.state in TERMINAL_STATES)


def find_first_jump_index(record):
    return next(index for index, item in enumerate(get_inbox(record)) if item.seq in PROMOTED_SEQS)


def swap_items_around_jump(record):
    inbox, index = get_inbox(record), find_first_jump_index(record)
    inbox[index - 1], inbox[index] = inbox[index], inbox[index - 1]
    record.stored_items["agent-0"] = list(inbox)


def add_reported_jump(record):
    inbox = get_inbox(record)
    inbox.append(inbox[-1]._replace(seq=inbox[-1].seq + 2))
    record.gap_reports.append(GapReport("agent-0", inbox[-1].seq, float("inf")))


def remove_jumps(record):
    get_inbox(record)[:] = [item._replace(seq=seq) for seq, item in enumerate(get_inbox(record), 1)]
    record.gap_reports = [report for report in record.gap_reports if report.agent != "agent-0"]


def find_subscription(record):
    return next(
        subscription
        for subscription in record.subscriptions
        if len(subscription.events) > 2 and subscription.ended_cleanly
    )


def add_reordered_subscription(record):
    subscription = find_subscription(record)
    (first_seq, first_content, _), (second_seq, second_content, _), *later_events = subscription.events
    record.subscriptions.append(
        subscription._replace(
            events=[(first_seq, second_content, None), (second_seq, first_content, None), *later_events]
        )
    )


def store_stale_output(record):
    update = record.updates[find_stale_update_index(record)]
    record.tasks[update.task].chunks.insert(0, update.chunk)


def find_resume_update_index(record):
    """Returns the index of an update that completed a task under a lapsed lease, which had no output at the lapse."""
    lapsed_leases = {(lapse.task, lapse.term) for lapse in record.lapses if not lapse.had_output}
    return next(
        index
        for index, update in enumerate(record.updates)
        if (update.task, update.term) in lapsed_leases and update.was_accepted and update.state == "COMPLETED"
    )


def add_second_attempt(record, task_id):
    claim = next(claim for claim in record.claims if claim.task == task_id)
    record.claims.append(claim._replace(lease="another", term=(1, 2)))


def reject_resumed_lease(record):
    task_id = record.updates[find_resume_update_index(record)].task
    for index, update in enumerate(record.updates):
        if update.task == task_id:
            replace_fields(record.updates, index, was_accepted=False, was_retried=False)


def set_early_delivery_time(record, option, delivery):
    """Moves a delayed task's `delivery`, which is "claim" or "inbox item", to 0.1 s before its due time."""
    delays = {delay.task: delay for delay in record.delays if delay.option == option}
    index, delay = next(
        (index, delays[claim.task])
        for index, claim in enumerate(record.claims)
        if claim.task in delays and claim.term > delays[claim.task].term
    )
    if delivery == "claim":
        replace_fields(record.claims, index, received_at=delay.due_at - 0.1)
    else:
        record.delivery_times[delay.task] = delay.due_at - 0.1


def reopen_canceled_child(record, parent_state):
    task_id = next(
        task_id
        for task_id, task in record.tasks.items()
        if task.state == "CANCELED" and task.parent and record.tasks[task.parent].state == parent_state
    )
    replace_fields(record.tasks, task_id, state="WORKING")


def find_message(record, option):
    """Returns a sent message that has the send option `option`."""
    return next(message for message in record.sent_messages if option in message.options)


def find_rejection(record, error_code):
    return next(rejection for rejection in record.rejected_children if rejection.error_code == error_code)


def accept_rejected_child(record, error_code):
    parent_id = find_rejection(record, error_code).parent
    parent = record.tasks[parent_id]
    record.tasks["t-extra"] = parent._replace(user_texts=["extra"], parent=parent_id, depth=parent.depth + 1)
    record.sent_messages.append(SentMessage("t-extra", "agent-0", "agent-1", "extra", {"parentTaskId": parent_id}))


def add_rejection_without_cause(record, error_code):
    record.rejected_children.append(RejectedChild(find_completed_task(record), "extra", error_code))


MUTATIONS = {
    "check_acknowledged_tasks": {
        "a lost task": lambda record: record.tasks.pop(find_completed_task(record)),
        "a duplicate task": lambda record: record.tasks.update(duplicate=record.tasks[find_completed_task(record)]),
        "a task without an inbox item": lambda record: record.stored_items["agent-0"].clear(),
    },
    "check_acknowledged_updates": {
        "a lost chunk": lambda record: record.tasks[find_completed_task(record)].chunks.pop(),
        "a repeated chunk": lambda record: (chunks := record.tasks[find_completed_task(record)].chunks).append(
            chunks[-1]
        ),
        "chunks out of order": lambda record: record.tasks[find_completed_task(record)].chunks.reverse(),
        "a changed terminal state": lambda record: replace_fields(
            record.tasks, find_completed_task(record), state="FAILED"
        ),
        "a lost cancellation": lambda record: replace_fields(
            record.tasks, record.canceled_task_ids[0], state="COMPLETED"
        ),
    },
    "check_acknowledged_files": {
        "a corrupted file": lambda record: record.file_digests.update({record.uploads[0].file: "0" * 64}),
        "a file missing from its task": lambda record: record.tasks[record.uploads[0].task].files.clear(),
        "a file added twice": lambda record: record.tasks[record.uploads[0].task].files.append(record.uploads[0].file),
    },
    "check_inbox_sequences": {
        "a gap": lambda record: get_inbox(record).pop(5),
        "a duplicate": lambda record: get_inbox(record).insert(5, get_inbox(record)[5]),
        "a stream that stopped": lambda record: get_inbox(record).pop(),
        "a seq used for two items": lambda record: replace_fields(get_inbox(record), 5, task="another"),
        "an item skipped before a jump": lambda record: get_inbox(record).pop(find_first_jump_index(record) - 1),
        "an item skipped after a jump": lambda record: get_inbox(record).pop(find_first_jump_index(record)),
        "a backward jump": swap_items_around_jump,
    },
    "check_inbox_gaps": {
        "an unreported jump": lambda record: record.gap_reports.clear(),
        "a report without a jump": lambda record: record.gap_reports.append(
            GapReport("agent-0", get_inbox(record)[-1].seq, float("inf"))
        ),
        "a report before the promotion": lambda record: replace_fields(record.gap_reports, 0, received_at=0),
        "more jumps than promotions": add_reported_jump,
        "an undetected promotion": remove_jumps,
    },
    "check_terminal_states": {
        "two terminal states": lambda record: get_inbox(record).append(find_terminal_item(record)),
        "no terminal state": lambda record: get_inbox(record).remove(find_terminal_item(record)),
        "an update after the terminal state": lambda record: get_inbox(record).append(
            find_terminal_item(record)._replace(state="WORKING")
        ),
        "a non-terminal task": lambda record: replace_fields(
            record.tasks, find_completed_task(record), state="WORKING"
        ),
    },
    "check_subscriptions": {
        "a skipped event": lambda record: find_subscription(record).events.pop(1),
        "reordered events": add_reordered_subscription,
        "a stream closed before the terminal state": lambda record: find_subscription(record).events.pop(),
    },
    "check_lease_fencing": {
        "a stale update accepted": lambda record: replace_fields(
            record.updates, find_stale_update_index(record), was_accepted=True
        ),
        "a stale update stored": store_stale_output,
        "one attempt with two workers": lambda record: record.claims.append(record.claims[0]._replace(lease="another")),
    },
    "check_resumed_leases": {
        "a lease both resumed and superseded": lambda record: add_second_attempt(
            record, record.updates[find_resume_update_index(record)].task
        ),
        "a second attempt after output": lambda record: add_second_attempt(
            record, next(lapse.task for lapse in record.lapses if lapse.had_output)
        ),
        "an unclaimed lease rejected": reject_resumed_lease,
    },
    "check_delays": {
        "a claim before notBefore": lambda record: set_early_delivery_time(record, "notBefore", "claim"),
        "an inbox item before notBefore": lambda record: set_early_delivery_time(record, "notBefore", "inbox item"),
        "a claim before retryAfterSeconds": lambda record: set_early_delivery_time(
            record, "retryAfterSeconds", "claim"
        ),
    },
    "check_tree_cancellation": {
        "an open child of a cancelled task": lambda record: reopen_canceled_child(record, "CANCELED"),
        "an open child of a failed task": lambda record: reopen_canceled_child(record, "FAILED"),
        "an open descendant below a completed task": lambda record: reopen_canceled_child(record, "COMPLETED"),
        "a cancelled detached child": lambda record: replace_fields(
            record.tasks, find_message(record, "detached").task, state="CANCELED"
        ),
    },
    "check_tree_limits": {
        "a tree deeper than maxDepth": lambda record: accept_rejected_child(record, "TREE_DEPTH_EXCEEDED"),
        "a tree larger than maxTasks": lambda record: accept_rejected_child(record, "TREE_SIZE_EXCEEDED"),
        "a rejection below maxDepth": lambda record: add_rejection_without_cause(record, "TREE_DEPTH_EXCEEDED"),
        "a rejection below maxTasks": lambda record: add_rejection_without_cause(record, "TREE_SIZE_EXCEEDED"),
        "a rejection under an open parent": lambda record: add_rejection_without_cause(record, "CONFLICT"),
        "a rejected child stored": lambda record: record.tasks[find_completed_task(record)].user_texts.append(
            record.rejected_children[0].text
        ),
        "a stamp with another depth": lambda record: replace_fields(
            record.tasks, find_message(record, "parentTaskId").task, depth=0
        ),
    },
    "check_tenant_isolation": {
        "another tenant's inbox item": lambda record: record.streamed_items["agent-1"].append(
            find_terminal_item(record)
        ),
        "another tenant's claim": lambda record: replace_fields(record.claims, 0, agent="unrelated"),
        "another tenant's list": lambda record: record.listed_task_ids.update(unrelated=[find_completed_task(record)]),
        "another tenant's read": lambda record: replace_fields(record.unauthorized_reads, 0, status=200),
        "another task's output": lambda record: record.tasks[find_completed_task(record)].chunks.append(
            "t-other/1/1/1;"
        ),
    },
    "check_unexpected_errors": {"a 500": lambda record: record.unexpected_errors.append("/rpc: 500")},
    "check_resume_delays": {
        "a delay above the timeout": lambda record: record.faults[0].resume_delays.update(
            upload=RESUME_TIMEOUT_SECONDS + 0.1
        ),
        "no recovery": lambda record: record.faults[0].resume_delays.update(upload=None),
    },
}


CHECKS_BY_NAME = {check.__name__: check for check in INVARIANT_CHECKS} | {
    "check_resume_delays": partial(check_resume_delays, timeout=RESUME_TIMEOUT_SECONDS)
}


@pytest.mark.parametrize("invariant", CHECKS_BY_NAME)
def test_the_checker_detects_violations_injected_into_the_record(record, invariant):
    assert not list(CHECKS_BY_NAME[invariant](record))
    # Unpickling copies the record several times faster than `deepcopy`.
    serialized_record = pickle.dumps(record)
    for mutation_name, mutate_record in MUTATIONS[invariant].items():
        mutate_record(mutated_record := pickle.loads(serialized_record))
        violations = CHECKS_BY_NAME[invariant](mutated_record)
        assert any(not violation.startswith("the run had no") for violation in violations), mutation_name


@pytest.mark.parametrize(
    ("invariant", "case_count"),
    [("check_resumed_leases", 4), ("check_delays", 2), ("check_tree_cancellation", 4), ("check_tree_limits", 2)],
)
def test_a_check_fails_for_each_case_that_the_run_did_not_contain(invariant, case_count):
    violations = find_violations(Record())[invariant]
    assert len(violations) == case_count
    assert all(violation.startswith("the run had no") for violation in violations)


def test_the_checker_detects_corruption_injected_into_the_stores(replicated_stores):
    def corrupt_stores(cluster, record):
        [upload, *_] = record.uploads
        deleted_task, truncated_task, task_without_inbox_item, *_ = (
            update.task for update in record.updates if update.was_accepted and update.chunk.endswith("/2;")
        )
        bucket = cluster.settings["A2A_S3_BUCKET"]
        replicated_stores.create_s3_client().delete_object(Bucket=bucket, Key=upload.file.removeprefix("f-"))
        with psycopg.connect(cluster.settings["A2A_DATABASE_URL"]) as database:
            database.execute("DELETE FROM router.task WHERE id = %s", [deleted_task.removeprefix("t-")])
            database.execute(
                "DELETE FROM router.event WHERE position(%s IN payload) > 0", [f"{truncated_task}/1/1/2;".encode()]
            )
            database.execute("DELETE FROM router.inbox WHERE task = %s", [task_without_inbox_item.removeprefix("t-")])
        expected_texts.update(
            check_acknowledged_tasks=deleted_task,
            check_acknowledged_updates=truncated_task,
            check_acknowledged_files=upload.file,
            check_inbox_sequences="stored item",
        )

    expected_texts = {}
    violations_by_invariant = find_violations(
        run_fault_test(
            replicated_stores, RunConfig(tasks=50, faults=0, tenants=5, rate=80), before_audit=corrupt_stores
        )
    )
    assert len(expected_texts) == 4
    for invariant, expected_text in expected_texts.items():
        assert any(expected_text in violation for violation in violations_by_invariant[invariant]), invariant
