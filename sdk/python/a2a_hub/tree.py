"""The entries of a task tree."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from .model import Json, State


@dataclass(frozen=True)
class TreeNode:
    """`wait_seconds` is the time from creation to start, and `duration_seconds` from start to end, or to now.

    `parent_id` is None for a root, and if the viewer may not read the parent.
    """

    id: str
    parent_id: str | None
    depth: int
    sender: str
    executor: str
    state: State
    detached: bool
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    wait_seconds: float
    duration_seconds: float

    @classmethod
    def from_json(cls, node: Json) -> Self:
        return cls(
            id=node["id"],
            parent_id=node.get("parentTaskId"),
            depth=node["depth"],
            sender=node["from"],
            executor=node["to"],
            state=State(node["state"]),
            detached=node["detached"],
            created_at=datetime.fromisoformat(node["createdAt"]),
            started_at=datetime.fromisoformat(node["startedAt"]) if "startedAt" in node else None,
            ended_at=datetime.fromisoformat(node["endedAt"]) if "endedAt" in node else None,
            wait_seconds=node["waitSeconds"],
            duration_seconds=node["durationSeconds"],
        )
