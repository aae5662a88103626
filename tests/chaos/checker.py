"""The invariants. Each check yields one message for each violation in a `Record`.

The checks of trees, delays and resumed leases also yield one for each of their cases that the run did not contain.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from .record import (
    CASCADING_STATES,
    POSTGRES_FAILOVER,
    POSTGRES_SWITCHOVER,
    REDIS_FAILOVER,
    TERMINAL_STATES,
    Claim,
    InboxItem,
    Record,
    SentMessage,
)

Violations = Iterator[str]

# The hub truncates times to milliseconds.
CLOCK_TOLERANCE_SECONDS = 0.002
# After a promotion of Postgres, an inbox continues at a `seq` with 15 digits.
PROMOTED_SEQS = range(10**14, 10**15)
PROMOTION_RESUME_TIMEOUT_SECONDS = 10


def _get_initial_messages(record: Record) -> dict[str, SentMessage]:
    return {message.task: message for message in record.sent_messages if not message.text.endswith(" again")}


def _group_claims_by_task(record: Record) -> dict[str, list[Claim]]:
    claims = defaultdict(list)
    for claim in record.claims:
        claims[claim.task].append(claim)
    return claims


def _list_ancestors(initial_messages: dict[str, SentMessage], task_id: str, attached_only: bool = False) -> list[str]:
    """Returns the ancestors from each `parentTaskId`, nearest first. `attached_only` stops at a detached task."""
    options = initial_messages[task_id].options if task_id in initial_messages else {}
    if "parentTaskId" not in options or (attached_only and options.get("detached")):
        return []
    return [options["parentTaskId"], *_list_ancestors(initial_messages, options["parentTaskId"], attached_only)]


def _report_missing_cases(observed_cases: set[str], *required_cases: str) -> Violations:
    yield from (f"the run had no {case}" for case in required_cases if case not in observed_cases)


def check_acknowledged_tasks(record: Record) -> Violations:
    """Each acknowledged message is stored once in its task, and has one item in the executor's inbox."""
    text_counts = Counter(text for task in record.tasks.values() for text in task.user_texts)
    message_kinds = ("task_new", "task_message")
    inbox_item_counts = Counter(
        (agent, item.task)
        for agent, items in record.stored_items.items()
        for item in items
        if item.kind in message_kinds
    )
    expected_item_counts = Counter((message.executor, message.task) for message in record.sent_messages)
    for message in record.sent_messages:
        if message.task not in record.tasks or message.text not in record.tasks[message.task].user_texts:
            yield f"{message.task} ({message.text}) is lost"
        elif text_counts[message.text] != 1:
            yield f"{message.text} is stored {text_counts[message.text]} times"
        else:
            item_count = inbox_item_counts[message.executor, message.task]
            valid_counts = [expected_item_counts[message.executor, message.task]]
            if "notBefore" in message.options and record.tasks[message.task].state == "CANCELED":
                # The cancellation may have preceded the delivery.
                valid_counts.append(0)
            elif message.text.startswith("retry "):
                # The end of a `retryAfterSeconds` delay adds a `task_message` item.
                valid_counts.append(2)
            if item_count not in valid_counts:
                yield f"{message.task} has {item_count} items in its executor's inbox"


def check_acknowledged_updates(record: Record) -> Violations:
    """Accepted chunks are stored once and in order, rejected ones are absent, and accepted terminal states persist."""
    for update in record.updates:
        task = record.tasks.get(update.task)
        stored_count = task.chunks.count(update.chunk) if task else 0
        if stored_count not in ([1] if update.was_accepted else [0, 1] if update.was_retried else [0]):
            outcome = "accepted" if update.was_accepted else "rejected"
            yield f"{update.chunk} was {outcome} and is stored {stored_count} times"
        elif task and update.was_accepted and update.state in TERMINAL_STATES and task.state != update.state:
            yield f"{update.task} was acknowledged as {update.state} and is {task.state}"
    for task_id, task in record.tasks.items():
        if task.chunks != sorted(task.chunks):
            yield f"{task_id} has its chunks out of order: {task.chunks}"
    for task_id in record.canceled_task_ids:
        if task_id not in record.tasks or record.tasks[task_id].state != "CANCELED":
            yield f"{task_id} was acknowledged as CANCELED and is not"


def check_acknowledged_files(record: Record) -> Violations:
    for upload in record.uploads:
        if record.file_digests.get(upload.file) != upload.sha256:
            yield f"{upload.file} is missing or has a different SHA-256"
        elif upload.task not in record.tasks or upload.file not in record.tasks[upload.task].files:
            yield f"{upload.file} is not in {upload.task}"
    for task_id, task in record.tasks.items():
        yield from (
            f"{task_id} has {file_id}, which cannot be read"
            for file_id in task.files
            if not record.file_digests.get(file_id)
        )
        if len({record.file_digests.get(file_id) for file_id in task.files}) < len(task.files):
            yield f"{task_id} has one upload twice"


def _list_jumps(items: list[InboxItem]) -> list[tuple[int, int]]:
    """Returns each pair of adjacent `seq` values that are not consecutive. The first item follows 0."""
    return [(previous, seq) for previous, seq in pairwise([0, *(item.seq for item in items)]) if seq != previous + 1]


def check_inbox_sequences(record: Record) -> Violations:
    """Each agent's streamed items equal the stored items. `seq` counts from 1, or jumps forward to `PROMOTED_SEQS`."""
    for agent, stored_items in record.stored_items.items():
        for source, items in (("streamed", record.streamed_items[agent]), ("stored", stored_items)):
            for previous_seq, seq in _list_jumps(items):
                if seq <= previous_seq or seq not in PROMOTED_SEQS:
                    yield f"{agent}: {source} item {seq} follows {previous_seq}"
        if record.streamed_items[agent] != stored_items:
            streamed_count = len(record.streamed_items[agent])
            yield f"{agent}: its {streamed_count} streamed items differ from the {len(stored_items)} stored items"


def check_inbox_gaps(record: Record) -> Violations:
    """An inbox's `seq` jumps once for each promotion of Postgres. Its stream reports those gaps and no others."""
    promotions = [fault for fault in record.faults if fault.kind in (POSTGRES_SWITCHOVER, POSTGRES_FAILOVER)]
    for agent, items in record.streamed_items.items():
        jump_seqs = [seq for _, seq in _list_jumps(items)]
        # An inbox that received no item between two promotions has one jump for both.
        min_jump_count = sum(fault.resume_delays.get(f"round trip of {agent}") is not None for fault in promotions)
        if not min_jump_count <= len(jump_seqs) <= len(promotions):
            yield f"{agent}: seq jumped to {jump_seqs} in a run with {len(promotions)} promotions"
        unreported_seqs = set(jump_seqs)
        for report in (report for report in record.gap_reports if report.agent == agent):
            jump_index = bisect_left(jump_seqs, report.seq)
            promotion_count = sum(fault.started_at < report.received_at for fault in promotions)
            if jump_index < min(len(jump_seqs), promotion_count):
                unreported_seqs.discard(jump_seqs[jump_index])
            else:
                yield f"{agent}: item {report.seq} reported a gap that no promotion caused"
        yield from (f"{agent}: seq jumped to {seq} without a reported gap" for seq in sorted(unreported_seqs))


def check_terminal_states(record: Record) -> Violations:
    received_states = defaultdict(list)
    for items in record.streamed_items.values():
        for item in items:
            if item.kind == "task_update":
                received_states[item.task].append(item.state)
    for task_id, task in record.tasks.items():
        states = received_states[task_id]
        if [state for state in states if state in TERMINAL_STATES] != [task.state] or states[-1] != task.state:
            yield f"{task_id} is {task.state}, and its sender received {states}"


def check_subscriptions(record: Record) -> Violations:
    """Event numbers follow the snapshot without gaps and match across subscribers. Streams end at a terminal state."""
    event_contents: dict[tuple[str, int], str] = {}
    for task_id, snapshot_seq, events, ended_cleanly in record.subscriptions:
        event_seqs = [seq for seq, _, _ in events]
        if event_seqs != list(range(snapshot_seq + 1, snapshot_seq + 1 + len(events))):
            yield f"{task_id}: a snapshot at {snapshot_seq} was followed by events {event_seqs}"
        for seq, content, _ in events:
            if event_contents.setdefault((task_id, seq), content) != content:
                yield f"{task_id}: subscribers differ on event {seq}"
        last_state = events[-1][2] if events else None
        if (
            (ended_cleanly or last_state in TERMINAL_STATES)
            and task_id in record.tasks
            and last_state != record.tasks[task_id].state
        ):
            yield f"{task_id} is {record.tasks[task_id].state}, and a stream of it ended at {last_state}"


def check_lease_fencing(record: Record) -> Violations:
    claims: dict[str, list[Claim]] = defaultdict(list)
    for claim in record.claims:
        if any(earlier_claim.term == claim.term for earlier_claim in claims[claim.task]):
            yield f"{claim.task} was claimed twice as attempt {claim.term}"
        claims[claim.task].append(claim)
    for update in record.updates:
        later_claims = (claim for claim in claims[update.task] if claim.term > update.term)
        if update.was_accepted and any(claim.received_at < update.started_at for claim in later_claims):
            yield f"{update.chunk} was accepted after the task had been claimed again"
    # A turn that has output is never claimed again, even after a lapse, so all its output is from its last attempt.
    for task_id, task in record.tasks.items():
        for chunk in task.chunks:
            turn, attempt = map(int, chunk.split("/")[1:3])
            if any(claim.term[0] == turn and claim.term[1] > attempt for claim in claims[task_id]):
                yield f"{chunk} is stored although a later attempt was made"


def check_resumed_leases(record: Record) -> Violations:
    """A lapsed lease is either resumed by its holder or superseded by a later claim, which fails a task with output."""
    claims, observed_cases = _group_claims_by_task(record), set()
    updates = defaultdict(list)
    for update in record.updates:
        updates[update.task, update.term].append(update)
    for task_id, term, had_output, observed_at in record.lapses:
        later_updates = [update for update in updates[task_id, term] if update.started_at >= observed_at]
        was_reclaimed = any(claim.term > term for claim in claims[task_id])
        state = record.tasks[task_id].state if task_id in record.tasks else None
        if was_reclaimed and had_output and updates[task_id, term][0].was_accepted:
            yield f"{task_id} was claimed again although it had output"
        elif any(update.was_accepted for update in later_updates):
            observed_cases.add(f"resumed lease {'with' if had_output else 'without'} output")
            if was_reclaimed:
                yield f"{task_id} was resumed as attempt {term} and also claimed again"
        elif was_reclaimed:
            observed_cases.add("lapsed lease superseded by another claim")
        elif state == "FAILED":
            observed_cases.add("lapsed lease whose task failed")
        elif not any(update.was_retried for update in later_updates):
            yield f"{task_id} is {state}, and its lapsed lease was rejected although no claim superseded it"
    yield from _report_missing_cases(
        observed_cases,
        "resumed lease with output",
        "resumed lease without output",
        "lapsed lease superseded by another claim",
        "lapsed lease whose task failed",
    )


def check_delays(record: Record) -> Violations:
    """No claim or inbox item delivers a task before its `notBefore`, and no claim before its `retryAfterSeconds`."""
    claims, observed_cases = _group_claims_by_task(record), set()
    for task_id, option, term, due_at in record.delays:
        deliveries = [("claimed", claim.received_at) for claim in claims[task_id] if claim.term > term]
        if deliveries:
            observed_cases.add(f"claim after {option}")
        if option == "notBefore" and task_id in record.delivery_times:
            deliveries.append(("in its executor's inbox", record.delivery_times[task_id]))
        for delivery, received_at in deliveries:
            if received_at < due_at - CLOCK_TOLERANCE_SECONDS:
                yield f"{task_id} was {delivery} {due_at - received_at:.3f} s before its {option}"
    yield from _report_missing_cases(observed_cases, "claim after notBefore", "claim after retryAfterSeconds")


def check_tree_cancellation(record: Record) -> Violations:
    """A cancelled, failed or rejected task has no open attached descendant, and no other descendant is cancelled."""
    initial_messages, observed_cases = _get_initial_messages(record), set()
    for task_id, task in record.tasks.items():
        if not task.parent or task.parent not in record.tasks:
            continue
        ancestor_ids = _list_ancestors(initial_messages, task_id, attached_only=True)
        ancestor_states = [record.tasks[ancestor].state for ancestor in ancestor_ids if ancestor in record.tasks]
        parent = record.tasks[task.parent]
        if not CASCADING_STATES.intersection(ancestor_states):
            if task.state == "CANCELED":
                yield f"{task_id} is CANCELED, and its attached ancestors are {ancestor_states}"
            elif parent.state in CASCADING_STATES and parent.changed_at < task.changed_at:
                observed_cases.add("detached child that outlived its parent")
        elif task.state not in TERMINAL_STATES:
            yield f"{task_id} is {task.state}, and its attached ancestors are {ancestor_states}"
        elif task.state == "CANCELED":
            observed_cases.add(f"cancellation below a {ancestor_states[-1]} root")
            observed_cases.add(f"cancellation below a {parent.state} parent")
    yield from _report_missing_cases(
        observed_cases,
        "cancellation below a CANCELED root",
        "cancellation below a FAILED root",
        "cancellation below a COMPLETED parent",
        "detached child that outlived its parent",
    )


def check_tree_limits(record: Record) -> Violations:
    """Stamps match the sends, no subtree exceeds its `maxDepth` or `maxTasks`, and each rejected child had a cause."""
    initial_messages = _get_initial_messages(record)
    subtree_sizes: Counter[str] = Counter()

    def list_limits(task_ids: list[str], option: str) -> list[tuple[int, str, int]]:
        """Returns the index, the id and the value of `option` for each of `task_ids` that was sent with it."""
        return [
            (index, task_id, initial_messages[task_id].options[option])
            for index, task_id in enumerate(task_ids)
            if task_id in initial_messages and option in initial_messages[task_id].options
        ]

    for task_id, task in record.tasks.items():
        ancestor_ids = _list_ancestors(initial_messages, task_id)
        subtree_sizes.update([task_id, *ancestor_ids])
        if (task.parent, task.depth) != (next(iter(ancestor_ids), None), len(ancestor_ids)):
            yield f"{task_id} is stamped with parent {task.parent} and depth {task.depth}, and is below {ancestor_ids}"
        for distance, ancestor, max_depth in list_limits([task_id, *ancestor_ids], "maxDepth"):
            if distance > max_depth:
                yield f"{task_id} is {distance} levels below {ancestor}, whose maxDepth is {max_depth}"
    for _, task_id, max_tasks in list_limits(list(subtree_sizes), "maxTasks"):
        if subtree_sizes[task_id] > max_tasks:
            yield f"{task_id} has a tree of {subtree_sizes[task_id]} tasks, and its maxTasks is {max_tasks}"

    stored_texts = {text for task in record.tasks.values() for text in task.user_texts}
    for parent, text, error_code in record.rejected_children:
        ancestor_ids = [parent, *_list_ancestors(initial_messages, parent)]
        if error_code == "TREE_DEPTH_EXCEEDED":
            has_cause = any(distance >= limit for distance, _, limit in list_limits(ancestor_ids, "maxDepth"))
        elif error_code == "TREE_SIZE_EXCEEDED":
            has_cause = any(subtree_sizes[task] >= limit for _, task, limit in list_limits(ancestor_ids, "maxTasks"))
        else:
            has_cause = parent in record.tasks and record.tasks[parent].state in CASCADING_STATES
        if text in stored_texts:
            yield f"{text} was rejected with {error_code} and is stored"
        elif not has_cause:
            yield f"{text} was rejected with {error_code}, which does not apply to {parent}"
    observed_cases = {rejection.error_code for rejection in record.rejected_children}
    yield from _report_missing_cases(observed_cases, "TREE_DEPTH_EXCEEDED", "TREE_SIZE_EXCEEDED")


def check_tenant_isolation(record: Record) -> Violations:
    initial_messages = _get_initial_messages(record)

    def has_task_role(agent: str, task: str, *roles: str) -> bool:
        return task in initial_messages and any(getattr(initial_messages[task], role) == agent for role in roles)

    for agent, items in record.streamed_items.items():
        for item in items:
            if not has_task_role(agent, item.task, "sender" if item.kind == "task_update" else "executor"):
                yield f"{agent} received {item.kind} for {item.task}"
    for claim in record.claims:
        if not has_task_role(claim.agent, claim.task, "executor"):
            yield f"{claim.agent} claimed {claim.task}"
    for agent, task_ids in record.listed_task_ids.items():
        yield from (
            f"{agent} can list {task_id}"
            for task_id in task_ids
            if not has_task_role(agent, task_id, "sender", "executor")
        )
    for task_id, task in record.tasks.items():
        yield from (f"{task_id} contains {chunk}" for chunk in task.chunks if not chunk.startswith(f"{task_id}/"))
    yield from (
        f"{read_attempt.agent} received {read_attempt.status} for {read_attempt.path}"
        for read_attempt in record.unauthorized_reads
        if read_attempt.status != 404
    )


def check_unexpected_errors(record: Record) -> Violations:
    yield from record.unexpected_errors


def check_resume_delays(record: Record, timeout: float) -> Violations:
    for fault_number, fault in enumerate(record.faults, 1):
        is_promotion = fault.kind in (POSTGRES_SWITCHOVER, POSTGRES_FAILOVER, REDIS_FAILOVER)
        max_delay = max(timeout, PROMOTION_RESUME_TIMEOUT_SECONDS) if is_promotion else timeout
        if excessive_delays := {
            probe: delay for probe, delay in fault.resume_delays.items() if delay is None or delay > max_delay
        }:
            yield f"fault {fault_number} ({fault.kind}): {excessive_delays}"


INVARIANT_CHECKS = (
    check_acknowledged_tasks,
    check_acknowledged_updates,
    check_acknowledged_files,
    check_inbox_sequences,
    check_inbox_gaps,
    check_terminal_states,
    check_subscriptions,
    check_lease_fencing,
    check_resumed_leases,
    check_delays,
    check_tree_cancellation,
    check_tree_limits,
    check_tenant_isolation,
    check_unexpected_errors,
)


def check_invariants(record: Record, resume_timeout: float) -> dict[str, list[str]]:
    """Returns the violations by the name of the check."""
    violations_by_invariant = {invariant.__name__: list(invariant(record)) for invariant in INVARIANT_CHECKS}
    return violations_by_invariant | {check_resume_delays.__name__: list(check_resume_delays(record, resume_timeout))}
