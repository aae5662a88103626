"""Applies stream events to a task, at a cost per event that does not depend on the size of the task's output."""

from dataclasses import replace
from functools import partial
from itertools import chain

from .model import Artifact, ArtifactLoader, Json, State, Task, Update, parse_status


class _ArtifactLog:
    """An append-only log of chunks. They are merged only when a snapshot's `artifacts` is read."""

    def __init__(self, initial_artifacts: tuple[Artifact, ...]) -> None:
        self._initial_artifacts = initial_artifacts
        self._entries: list[tuple[Artifact, bool]] = []
        # The latest merge and its entry count, so that reading every snapshot merges each entry once.
        self._checkpoint = (0, initial_artifacts)

    def add_chunk(self, chunk: Artifact, *, append: bool) -> None:
        self._entries.append((chunk, append))

    def create_loader(self) -> ArtifactLoader:
        """Returns a loader for the current artifacts. Chunks that are added later do not affect its result."""
        return partial(self._merge_entries, len(self._entries))

    def _merge_entries(self, entry_count: int) -> tuple[Artifact, ...]:
        start_index, artifacts = (
            self._checkpoint if self._checkpoint[0] <= entry_count else (0, self._initial_artifacts)
        )
        chunks_by_id = {artifact.id: [artifact] for artifact in artifacts}
        for chunk, append in self._entries[start_index:entry_count]:
            if append and chunk.id in chunks_by_id:
                chunks_by_id[chunk.id].append(chunk)
            else:
                chunks_by_id[chunk.id] = [chunk]
        merged_artifacts = tuple(map(_join_chunks, chunks_by_id.values()))
        self._checkpoint = (entry_count, merged_artifacts)
        return merged_artifacts


def _join_chunks(chunks: list[Artifact]) -> Artifact:
    if len(chunks) == 1:
        return chunks[0]
    return replace(
        chunks[0],
        text="".join(chunk.text for chunk in chunks),
        files=tuple(chain.from_iterable(chunk.files for chunk in chunks)),
        data=tuple(chain.from_iterable(chunk.data for chunk in chunks)),
    )


class TaskTracker:
    """`task` is the latest snapshot, or None before the first event of a send."""

    def __init__(self, task: Task | None = None) -> None:
        self.task = task
        self._artifact_log = _ArtifactLog(task.artifacts if task else ())

    def apply_event(self, event: Json) -> Update:
        if message := event.get("message"):
            status = {"state": State.COMPLETED, "message": message}
            event = {"task": {"id": message.get("taskId", ""), "contextId": message["contextId"], "status": status}}
        if "task" in event or self.task is None:
            return self._apply_snapshot(Task.from_json(event["task"]))
        if artifact_update := event.get("artifactUpdate"):
            chunk = Artifact.from_json(artifact_update["artifact"], self.task.id)
            self._artifact_log.add_chunk(chunk, append=artifact_update.get("append", False))
            self.task = replace(self.task, artifacts=self._artifact_log.create_loader())
            return Update(self.task, output=chunk.text)
        state, message = parse_status(event["statusUpdate"]["status"], self.task.id)
        metadata_changes = event["statusUpdate"].get("metadata")
        metadata = self.task.metadata | metadata_changes if metadata_changes else self.task.metadata
        # `replace` would read, and so merge, `artifacts` if it were not passed.
        self.task = replace(
            self.task, state=state, message=message, metadata=metadata, artifacts=self._artifact_log.create_loader()
        )
        return Update(self.task, note=self.task.text if state is State.WORKING else "")

    def _apply_snapshot(self, snapshot: Task) -> Update:
        """Reports only the part of `snapshot` that earlier updates have not reported."""
        previous_snapshot, self.task = self.task, snapshot
        self._artifact_log = _ArtifactLog(snapshot.artifacts)
        reported_text_by_id = (
            {artifact.id: artifact.text for artifact in previous_snapshot.artifacts} if previous_snapshot else {}
        )
        output = "".join(
            artifact.text.removeprefix(reported_text_by_id.get(artifact.id, "")) for artifact in snapshot.artifacts
        )
        has_new_note = snapshot.state is State.WORKING and (
            previous_snapshot is None or previous_snapshot.text != snapshot.text
        )
        return Update(snapshot, output=output, note=snapshot.text if has_new_note else "")
