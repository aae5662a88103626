"""Tasks and their parts, read from the relay dialect or from A2A v1.0."""

import base64
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import PureWindowsPath
from typing import Any, Self
from uuid import uuid4

Json = dict[str, Any]

RELAY_EXTENSION_URI = "https://a2adock.com/a2a/ext/relay/v1"


class State(StrEnum):
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    REJECTED = "TASK_STATE_REJECTED"

    @property
    def active(self) -> bool:
        """Whether the state is SUBMITTED or WORKING."""
        return self in (State.SUBMITTED, State.WORKING)

    @property
    def interrupted(self) -> bool:
        """Whether the state is INPUT_REQUIRED or AUTH_REQUIRED."""
        return self in (State.INPUT_REQUIRED, State.AUTH_REQUIRED)


def _remove_traversal(name: str) -> str:
    """Reduces a name with a root, a drive or `..`, in either path style, to its last component."""
    path = PureWindowsPath(name)
    if not path.anchor and ".." not in path.parts:
        return name
    last_component = PureWindowsPath(path.name).name
    return "file" if last_component in ("", "..") else last_component


@dataclass(frozen=True)
class File:
    """A file at `url`, or inline in `content`. A received `name` is a relative path without `..`."""

    name: str
    url: str | None = None
    media_type: str | None = None
    content: bytes | None = field(default=None, repr=False)
    task_id: str | None = None

    @classmethod
    def from_json(cls, part: Json, task_id: str) -> Self | None:
        file_fields = part.get("file") or {}
        url = part.get("url", file_fields.get("uri"))
        base64_content = part.get("raw", file_fields.get("bytes"))
        if url is None and base64_content is None:
            return None
        return cls(
            name=_remove_traversal(part.get("filename") or file_fields.get("name") or "file"),
            url=url,
            media_type=part.get("mediaType") or file_fields.get("mimeType"),
            content=None if base64_content is None else base64.b64decode(base64_content + "==", altchars=b"-_"),
            task_id=task_id,
        )

    def to_part(self) -> Json:
        content_fields = {"url": self.url} if self.content is None else {"raw": base64.b64encode(self.content).decode()}
        return {**content_fields, "filename": self.name, **({"mediaType": self.media_type} if self.media_type else {})}


def _join_text(parts: list[Json], separator: str) -> str:
    return separator.join(part["text"] for part in parts if "text" in part)


def _parse_files(parts: list[Json], task_id: str) -> tuple[File, ...]:
    return tuple(file for part in parts if (file := File.from_json(part, task_id)))


def _extract_data(parts: list[Json]) -> tuple[Any, ...]:
    return tuple(part["data"] for part in parts if "data" in part)


def format_data(data: Iterable[Any]) -> str:
    """Returns the values of data parts as JSON, one per line."""
    return "\n".join(json.dumps(value, ensure_ascii=False) for value in data)


@dataclass(frozen=True)
class Message:
    from_agent: bool
    text: str
    files: tuple[File, ...]
    data: tuple[Any, ...]
    metadata: Json

    @classmethod
    def from_json(cls, message: Json, task_id: str) -> Self:
        parts = message.get("parts", [])
        from_agent = message.get("role") == "ROLE_AGENT"
        return cls(
            from_agent,
            _join_text(parts, "\n"),
            _parse_files(parts, task_id),
            _extract_data(parts),
            message.get("metadata") or {},
        )


def parse_status(status: Json, task_id: str) -> tuple[State, Message | None]:
    return State(status["state"]), Message.from_json(status["message"], task_id) if status.get("message") else None


def to_string_list(parameter_name: str, values: Iterable[str]) -> list[str]:
    """Rejects a single string, which `list` would split into characters."""
    if isinstance(values, str):
        raise TypeError(f"{parameter_name} is a str; expected a sequence of str")
    return list(values)


def omit_none_values(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def encode_options(options: Mapping[str, object], field_names: Mapping[str, str]) -> Json:
    """Renames the keyword arguments in `options` to their JSON fields, and omits those that are None."""
    if unknown_names := options.keys() - field_names.keys():
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown_names))}")
    return omit_none_values({field_names[name]: value for name, value in options.items()})


def create_message(role: str, text: str, files: Iterable[File] = ()) -> Json:
    return {"messageId": str(uuid4()), "role": role, "parts": [{"text": text}, *(file.to_part() for file in files)]}


@dataclass(frozen=True)
class Artifact:
    id: str
    name: str
    text: str
    files: tuple[File, ...]
    data: tuple[Any, ...]

    @classmethod
    def from_json(cls, artifact: Json, task_id: str) -> Self:
        parts = artifact.get("parts", [])
        name = artifact.get("name", "")
        return cls(
            artifact["artifactId"], name, _join_text(parts, ""), _parse_files(parts, task_id), _extract_data(parts)
        )


ArtifactLoader = Callable[[], tuple[Artifact, ...]]


class _LazyArtifacts:
    """A dataclass field that also accepts an `ArtifactLoader`, and calls it when the field is first read."""

    def __get__(self, task: "Task | None", owner: type | None = None) -> tuple[Artifact, ...]:
        if task is None:
            return ()  # The field's default.
        if callable(task.__dict__["_artifacts"]):
            task.__dict__["_artifacts"] = task.__dict__["_artifacts"]()
        artifacts: tuple[Artifact, ...] = task.__dict__["_artifacts"]
        return artifacts

    def __set__(self, task: "Task", value: tuple[Artifact, ...] | ArtifactLoader) -> None:
        task.__dict__["_artifacts"] = value


@dataclass(frozen=True)
class Task:
    """A task snapshot. `message` is the status message: the result, a question, a progress note or an error."""

    id: str
    context_id: str
    state: State
    message: Message | None = None
    history: tuple[Message, ...] = ()
    artifacts: _LazyArtifacts = _LazyArtifacts()
    metadata: Json = field(default_factory=dict)

    @classmethod
    def from_json(cls, task: Json) -> Self:
        task_id = task["id"]
        state, message = parse_status(task["status"], task_id)
        return cls(
            id=task_id,
            context_id=task["contextId"],
            state=state,
            message=message,
            history=tuple(Message.from_json(message, task_id) for message in task.get("history", [])),
            artifacts=tuple(Artifact.from_json(artifact, task_id) for artifact in task.get("artifacts", [])),
            metadata=task.get("metadata") or {},
        )

    @property
    def parent_id(self) -> str | None:
        """The id of the task whose executor sent this one as its child."""
        parent_id: str | None = self.metadata.get(RELAY_EXTENSION_URI, {}).get("parentTaskId")
        return parent_id

    @property
    def caller_messages(self) -> tuple[Message, ...]:
        """The request, follow-ups and corrections in `history`."""
        return tuple(message for message in self.history if not message.from_agent)

    @property
    def output(self) -> str:
        """The text of all artifacts."""
        return "".join(artifact.text for artifact in self.artifacts)

    @property
    def text(self) -> str:
        """The agent's complete output, question or failure reason. If that has no text, its data as JSON."""
        text, data = (self.message.text, self.message.data) if self.message else ("", ())
        if self.state is State.COMPLETED:
            return self.output or text or format_data(self.data)
        return text or format_data(data)

    @property
    def data(self) -> tuple[Any, ...]:
        """The values of the data parts in the artifacts, or else in `message`."""
        artifact_data = tuple(value for artifact in self.artifacts for value in artifact.data)
        return artifact_data or (self.message.data if self.message else ())

    @property
    def files(self) -> tuple[File, ...]:
        """The files that the agent returned."""
        message_files = self.message.files if self.message else ()
        return (*(file for artifact in self.artifacts for file in artifact.files), *message_files)


@dataclass(frozen=True)
class Update:
    """One stream event: the current `task`, and the `output` or progress `note` that the event added."""

    task: Task
    output: str = ""
    note: str = ""
