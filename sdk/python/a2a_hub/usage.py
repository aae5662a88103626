"""A tenant's use of its limits, and the size of an agent's queue."""

from dataclasses import dataclass
from typing import Self

from .model import Json


@dataclass(frozen=True)
class LimitUsage:
    """A `limit` or `default` of 0 means no limit. `used` is None for a limit on the size of one file or output."""

    limit: int
    default: int
    overridden: bool
    used: int | None

    @classmethod
    def from_json(cls, entry: Json) -> Self:
        return cls(entry["limit"], entry["default"], entry["overridden"], entry.get("used"))


@dataclass(frozen=True)
class UsageTotals:
    """The totals of the UTC date, agent or contact `name`. Bytes are those of messages and outputs, without files."""

    name: str
    tasks_sent: int
    tasks_received: int
    bytes_sent: int
    bytes_received: int

    @classmethod
    def from_json(cls, row: Json) -> Self:
        return cls(row["name"], row["tasksSent"], row["tasksReceived"], row["bytesSent"], row["bytesReceived"])


@dataclass(frozen=True)
class Usage:
    """The keys of `limits` are the hub's names, such as `storageBytes`. `days` starts with the latest."""

    limits: dict[str, LimitUsage]
    days: tuple[UsageTotals, ...]
    agents: tuple[UsageTotals, ...]
    contacts: tuple[UsageTotals, ...]

    @classmethod
    def from_json(cls, usage: Json) -> Self:
        return cls(
            limits={name: LimitUsage.from_json(entry) for name, entry in usage["limits"].items()},
            days=tuple(map(UsageTotals.from_json, usage["days"])),
            agents=tuple(map(UsageTotals.from_json, usage["agents"])),
            contacts=tuple(map(UsageTotals.from_json, usage["contacts"])),
        )


@dataclass(frozen=True)
class QueueStatus:
    """Counts an agent's tasks. `active` is `waiting` plus `working`, and excludes `delayed`."""

    waiting: int
    working: int
    delayed: int
    active: int
    oldest_waiting_seconds: float

    @classmethod
    def from_json(cls, queue: Json) -> Self:
        return cls(queue["waiting"], queue["working"], queue["delayed"], queue["active"], queue["oldestWaitingSeconds"])
