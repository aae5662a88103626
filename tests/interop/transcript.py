"""Records a conversation with the official Python client, in a form that is comparable across endpoints.

A transcript omits only what the hub changes by design:
- ids, timestamps and the hub's stamp;
- the request's metadata and the agent's id (`to`) in the task's metadata, where the hub stores them;
- which event carries an entry of the task's metadata, since the hub sends its snapshot before it calls the server;
- `append` on an artifact's first chunk, which the hub clears;
- whether a streamed reply is a message or a completed task, since the hub's stream starts with its own task;
- whether a file is inline or a hub file;
- SUBMITTED and WORKING events without a message, since the hub queues and claims the task itself.
"""

import base64
import difflib
import hashlib
import json
import re
from collections import defaultdict
from uuid import uuid4

import httpx
from a2a.client import ClientCallContext, ClientConfig, create_client
from a2a.types import CancelTaskRequest, GetTaskRequest, SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict

from harness import STAMP_URI, get_state

UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# ADK derives these metadata values from the context id.
CONTEXT_ID_KEYS = {"adk_session_id", "adk_user_id"}


def decode_custom_metadata(mapping):
    """ADK returns non-empty request metadata, as an object or a JSON string. Through the hub, it has the stamp."""
    if "adk_custom_metadata" not in mapping:
        return mapping
    custom_metadata = mapping["adk_custom_metadata"]
    custom_metadata = json.loads(custom_metadata) if isinstance(custom_metadata, str) else custom_metadata
    request_metadata = omit_keys(custom_metadata["a2a_metadata"], STAMP_URI)
    return omit_keys(mapping, "adk_custom_metadata") | ({"a2a_metadata": request_metadata} if request_metadata else {})


def mask_ids(value):
    """Returns the JSON `value` with placeholders for generated ids, and without the hub's stamp."""
    match value:
        case dict():
            return {
                mask_ids(key): "<context>" if key in CONTEXT_ID_KEYS else mask_ids(item)
                for key, item in decode_custom_metadata(value).items()
                if key != STAMP_URI
            }
        case list():
            return [mask_ids(item) for item in value]
        case str():
            return UUID_PATTERN.sub("<uuid>", value)
    return value


def omit_keys(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def omit_empty_metadata(container):
    metadata = omit_keys(container.get("metadata", {}), STAMP_URI)
    return omit_keys(container, "metadata") | ({"metadata": metadata} if metadata else {})


def normalize_task_metadata(task_metadata, request_metadata):
    return request_metadata | omit_keys(task_metadata, "to")


def remove_history_events(direct_entry, hub_entry):
    """Removes from `hub_entry` the WORKING event of each message that the server stored but never streamed.

    The hub can add such a message to its task's history only with a status update.
    """
    streamed_messages = [event.get("status", {}).get("message") for event in direct_entry["events"]]
    added_statuses = [
        {"state": "TASK_STATE_WORKING", "message": message}
        for message in direct_entry["task"]["history"]
        if message["role"] == "ROLE_AGENT" and message not in streamed_messages
    ]
    hub_entry["events"] = [event for event in hub_entry["events"] if event.get("status") not in added_statuses]


def assert_same_transcript(direct_transcript, hub_transcript):
    direct_lines, hub_lines = (
        json.dumps(transcript, indent=1, sort_keys=True, ensure_ascii=False).splitlines()
        for transcript in (direct_transcript, hub_transcript)
    )
    difference = "\n".join(difflib.unified_diff(direct_lines, hub_lines, "direct", "hub", n=8, lineterm=""))
    assert not difference, f"the transcripts differ:\n{difference}"


class Caller:
    """Calls one endpoint, and appends an entry per turn to `transcript`."""

    def __init__(self, endpoint, is_streaming):
        self.transcript = []
        self._endpoint = endpoint
        self._is_streaming = is_streaming
        self._artifact_indexes = {}
        self._streamed_metadata = defaultdict(dict)
        self._http_client = httpx.AsyncClient(headers=endpoint.headers, timeout=30, trust_env=False, verify=False)

    async def __aenter__(self):
        bindings = ["JSONRPC", "HTTP+JSON"]
        config = ClientConfig(
            streaming=self._is_streaming, httpx_client=self._http_client, supported_protocol_bindings=bindings
        )
        self._client = await create_client(self._endpoint.url, config)
        return self

    async def __aexit__(self, *_):
        await self._http_client.aclose()

    async def generate_events(self, parts, *, message_fields=None, extensions=(), **request_fields):
        """Sends a message without recording it. A string in `parts` is a text part."""
        parts = [{"text": part} if isinstance(part, str) else part for part in parts]
        message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": parts, **(message_fields or {})}
        request = ParseDict({"message": message, **request_fields}, SendMessageRequest())
        context = ClientCallContext(service_parameters={"A2A-Extensions": ",".join(extensions)} if extensions else {})
        async for event in self._client.send_message(request, context=context):
            yield MessageToDict(event)

    async def send_message(self, *parts, **options):
        """Sends and records one turn, and returns the resulting task."""
        events = [event async for event in self.generate_events(parts, **options)]
        entry, request_metadata = {}, options.get("metadata", {})
        if self._is_streaming:
            normal_forms = [await self._normalize_event(event, request_metadata) for event in events]
            entry["events"] = list(filter(None, normal_forms))
            task = await self.get_task(events[-1]["statusUpdate"]["taskId"])
        else:
            task = events[-1]["task"]
        entry["task"] = await self._normalize_task(task, request_metadata)
        self.transcript.append(mask_ids(entry))
        return task

    async def request_reply(self, *parts, **options):
        """Sends a message that the server responds to without a task. Records and returns the reply."""
        last_event = [event async for event in self.generate_events(parts, **options)][-1]
        if self._is_streaming and "statusUpdate" in last_event:
            assert get_state(last_event["statusUpdate"]) == "COMPLETED"
            reply = last_event["statusUpdate"]["status"]["message"]
        else:
            reply = last_event["message"]
        self.transcript.append(mask_ids(await self._normalize_content(reply)))
        return reply

    async def send_follow_up(self, task, *parts, **options):
        message_fields = {"taskId": task["id"], "contextId": task["contextId"]}
        resumed_task = await self.send_message(*parts, message_fields=message_fields, **options)
        assert resumed_task["id"] == task["id"]
        return resumed_task

    async def get_task(self, task_id):
        return MessageToDict(await self._client.get_task(GetTaskRequest(id=task_id)))

    async def cancel_task(self, task_id):
        return MessageToDict(await self._client.cancel_task(CancelTaskRequest(id=task_id)))

    async def _normalize_part(self, part):
        if "raw" in part:
            content = base64.b64decode(part["raw"])
        elif "url" in part:
            assert httpx.URL(part["url"]).netloc == httpx.URL(self._endpoint.url).netloc, part["url"]
            content = (await self._http_client.get(part["url"])).raise_for_status().content
        else:
            return part
        file_fields = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        # The metadata of a hub file also has its size and digest.
        metadata = {key: value for key, value in part.get("metadata", {}).items() if file_fields.get(key) != value}
        return omit_empty_metadata(omit_keys(part, "raw", "url") | file_fields | {"metadata": metadata})

    async def _normalize_content(self, container):
        """`container` is a message or an artifact."""
        normal_form = omit_empty_metadata(omit_keys(container, "messageId", "artifactId", "taskId", "contextId"))
        if artifact_id := container.get("artifactId"):
            normal_form["index"] = self._artifact_indexes.setdefault(artifact_id, len(self._artifact_indexes))
        return normal_form | {"parts": [await self._normalize_part(part) for part in container.get("parts", [])]}

    async def _normalize_status(self, status):
        message = status.get("message")
        return {"state": status["state"]} | ({"message": await self._normalize_content(message)} if message else {})

    async def _normalize_event(self, event, request_metadata):
        """Returns None for an event without content."""
        [(kind, payload)] = event.items()
        normal_form = omit_empty_metadata(omit_keys(payload, "taskId", "contextId"))
        if kind == "artifactUpdate":
            if payload["artifact"]["artifactId"] not in self._artifact_indexes:
                normal_form.pop("append", None)
            return normal_form | {"artifact": await self._normalize_content(payload["artifact"])}
        # Like the SDKs, merge each status event's metadata into the task's.
        task_metadata = self._streamed_metadata[payload.get("taskId") or payload["id"]]
        task_metadata |= payload.get("metadata", {})
        normal_form["metadata"] = normalize_task_metadata(task_metadata, request_metadata)
        is_in_progress = get_state(payload) in ("SUBMITTED", "WORKING")
        if is_in_progress and (kind == "task" or "message" not in payload["status"]):
            return None
        return normal_form | {"status": await self._normalize_status(payload["status"])}

    async def _normalize_task(self, task, request_metadata):
        # Servers differ in whether the history includes the current status message.
        status_message_id = task["status"].get("message", {}).get("messageId")
        history = [message for message in task.get("history", []) if message["messageId"] != status_message_id]
        return {
            "status": await self._normalize_status(task["status"]),
            "artifacts": [await self._normalize_content(artifact) for artifact in task.get("artifacts", [])],
            "history": [await self._normalize_content(message) for message in history],
            "metadata": normalize_task_metadata(task.get("metadata", {}), request_metadata),
        }
