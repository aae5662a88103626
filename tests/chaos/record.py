"""The clients' observations. Times are seconds on a shared monotonic clock."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

TERMINAL_STATES = {"COMPLETED", "FAILED", "CANCELED", "REJECTED"}
# A task that ends in one of these states cancels its attached descendants.
CASCADING_STATES = TERMINAL_STATES - {"COMPLETED"}

# The kinds of fault that end with a promotion.
POSTGRES_SWITCHOVER, POSTGRES_FAILOVER, REDIS_FAILOVER = "Postgres switchover", "Postgres failover", "Redis failover"


class SentMessage(NamedTuple):
    """An acknowledged message: a new task, or a follow-up."""

    task: str
    sender: str
    executor: str
    text: str
    # The send options, such as `parentTaskId` and `maxDepth`.
    options: dict[str, Any]


class RejectedChild(NamedTuple):
    parent: str
    text: str
    error_code: str


class Delay(NamedTuple):
    """An acknowledged `notBefore` or `retryAfterSeconds`, which applies to every claim with a term after `term`."""

    task: str
    option: str
    term: tuple[int, int]
    due_at: float


class Lapse(NamedTuple):
    """A worker observed that its lease had expired and its task was SUBMITTED. It then resumed that lease."""

    task: str
    term: tuple[int, int]
    had_output: bool
    observed_at: float


class Claim(NamedTuple):
    task: str
    agent: str
    lease: str
    # The number of caller messages, then the hub's attempt number. A later lease has a greater `term`.
    term: tuple[int, int]
    received_at: float


class Update(NamedTuple):
    """An update and its final outcome. `chunk` is the text that it appends to the task's artifact."""

    task: str
    term: tuple[int, int]
    state: str | None
    chunk: str
    was_accepted: bool
    # If true, an earlier attempt without a response may have been applied although this one was rejected.
    was_retried: bool
    started_at: float


class Upload(NamedTuple):
    task: str
    agent: str
    file: str
    sha256: str


class InboxItem(NamedTuple):
    seq: int
    kind: str
    task: str
    state: str


class GapReport(NamedTuple):
    """A streamed item with `"gap": true`. It is the first item of a page, and the gap may be later in that page."""

    agent: str
    seq: int
    received_at: float


class Subscription(NamedTuple):
    """One connection: the `seq` of its snapshot, then each event's `seq`, content and optional state."""

    task: str
    snapshot_seq: int
    events: list[tuple[int, str, str | None]]
    ended_cleanly: bool


class UnauthorizedRead(NamedTuple):
    """A read of a task or file by a tenant that is neither its sender nor its executor."""

    agent: str
    path: str
    status: int


class Fault(NamedTuple):
    kind: str
    started_at: float
    ended_at: float
    # Seconds from `ended_at` to the first success of each probe of `RecoveryTimer`. None on timeout.
    resume_delays: dict[str, float | None]

    @property
    def max_resume_delay(self) -> float:
        return max(float("inf") if delay is None else delay for delay in self.resume_delays.values())


class StoredTask(NamedTuple):
    """A task as read after the run."""

    state: str
    user_texts: list[str]
    chunks: list[str]
    files: list[str]
    # The stamp's `parentTaskId` and `depth`.
    parent: str | None
    depth: int
    # The time of the last status change, in epoch seconds.
    changed_at: float


@dataclass
class Record:
    sent_messages: list[SentMessage] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    uploads: list[Upload] = field(default_factory=list)
    rejected_children: list[RejectedChild] = field(default_factory=list)
    delays: list[Delay] = field(default_factory=list)
    lapses: list[Lapse] = field(default_factory=list)
    # The time at which the executor received each task's `task_new` item.
    delivery_times: dict[str, float] = field(default_factory=dict)
    canceled_task_ids: list[str] = field(default_factory=list)
    streamed_items: dict[str, list[InboxItem]] = field(default_factory=lambda: defaultdict(list))
    gap_reports: list[GapReport] = field(default_factory=list)
    subscriptions: list[Subscription] = field(default_factory=list)
    unauthorized_reads: list[UnauthorizedRead] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    # Responses that are invalid even during an outage, such as 500, or 403 for a valid token.
    unexpected_errors: list[str] = field(default_factory=list)
    retry_counts: Counter[str] = field(default_factory=Counter)

    # Populated by `read_final_state` after the run.
    tasks: dict[str, StoredTask] = field(default_factory=dict)
    listed_task_ids: dict[str, list[str]] = field(default_factory=dict)
    stored_items: dict[str, list[InboxItem]] = field(default_factory=dict)
    file_digests: dict[str, str | None] = field(default_factory=dict)

    def write_json(self, path: Path) -> None:
        path.write_text(json.dumps(vars(self)))


def strip_state_prefix(state: Any) -> str:
    return str(state).removeprefix("TASK_STATE_")
