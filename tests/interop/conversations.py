"""Conversations with the scripted servers. Each asserts its own outcome, so identical failures are detected."""

import asyncio
import base64
import copy
import hashlib
import json

from harness import get_state, get_text, wait_until
from interop.transcript import Caller, assert_same_transcript, remove_history_events

EXTENSION_URI = "https://example.com/extensions/units/v1"
IMAGE_CONTENT = bytes(range(255, -1, -1)) * 300
IMAGE_PART = {"raw": base64.b64encode(IMAGE_CONTENT).decode(), "filename": "map ø.png", "mediaType": "image/png"}


def assert_completed(task, expected_text=""):
    """Asserts that `task` completed, and that `expected_text` is in the JSON of its artifacts or status."""
    assert get_state(task) == "COMPLETED", task["status"]
    assert expected_text in json.dumps([task.get("artifacts"), task["status"]], ensure_ascii=False)


async def request_text(caller):
    assert_completed(await caller.send_message("Grüße 😀\n"), "You said: Grüße 😀")


async def request_chunks(caller):
    task = await caller.send_message("chunks")
    assert get_text(task["artifacts"][0]).strip() == "one two three"


async def request_replaced_artifact(caller):
    task = await caller.send_message("replace")
    assert [get_text(artifact) for artifact in task["artifacts"]] == ["final"]


async def request_data(caller):
    assert_completed(await caller.send_message("data"), "temperatures")


async def request_file(caller):
    assert_completed(await caller.send_message("file"), "chart é.png")


async def request_large_file(caller):
    assert_completed(await caller.send_message("large file"), "chart é.png")


async def request_metadata(caller):
    assert_completed(await caller.send_message("metadata", metadata={"locale": "nb-NO"}), "Done")


async def send_data(caller):
    part = {"data": {"city": "Tromsø", "days": [1, 2.5], "unit": None}, "metadata": {"source": "form"}}
    assert_completed(await caller.send_message("describe", part), "days")


async def send_file(caller):
    assert_completed(await caller.send_message("describe", IMAGE_PART), hashlib.sha256(IMAGE_CONTENT).hexdigest())


async def send_request_options(caller):
    task = await caller.send_message(
        "describe",
        message_fields={"metadata": {"client": {"version": 3}}, "extensions": [EXTENSION_URI]},
        metadata={"locale": "nb-NO"},
        configuration={"acceptedOutputModes": ["application/json", "text/plain"]},
        extensions=[EXTENSION_URI],
    )
    assert task["artifacts"][0]["parts"][0]["data"]["requestedExtensions"] == [EXTENSION_URI]


async def send_requested_input(caller):
    task = await caller.send_message("ask")
    assert get_state(task) == "INPUT_REQUIRED"
    assert_completed(await caller.send_follow_up(task, "Oslo"), "You said: Oslo")


async def continue_context(caller):
    message_fields = {}
    for turn_number in (1, 2, 3):
        task = await caller.send_message("turn", message_fields=message_fields)
        assert_completed(task, f"Turn {turn_number}")
        message_fields = {"contextId": task["contextId"]}
    assert_completed(await caller.send_message("turn"), "Turn 1")


async def request_messages(caller):
    first_reply = await caller.request_reply("message")
    second_reply = await caller.request_reply("message", message_fields={"contextId": first_reply["contextId"]})
    assert [get_text(first_reply), get_text(second_reply)] == ["Turn 1", "Turn 2"]


async def cause_failure(caller):
    assert get_state(await caller.send_message("fail")) == "FAILED"


async def cause_rejection(caller):
    assert get_state(await caller.send_message("reject")) == "REJECTED"


COMMON_CONVERSATIONS = [request_text, request_chunks, send_file, continue_context, cause_failure]
SDK_CONVERSATIONS = [
    *COMMON_CONVERSATIONS,
    request_replaced_artifact,
    request_data,
    request_file,
    request_metadata,
    send_data,
    send_request_options,
    send_requested_input,
    request_messages,
    cause_rejection,
]


def compare_conversation(deployment, route, send_mode, conversation, has_unstreamed_history=False):
    """Runs `conversation` directly and through the hub, and asserts that the transcripts are equal."""

    async def record_transcript(endpoint):
        async with Caller(endpoint, is_streaming=send_mode == "streaming") as caller:
            await conversation(caller)
            return caller.transcript

    hub_endpoint, cache_key = deployment.publish_agent(route), (conversation, send_mode)
    if cache_key not in deployment.direct_transcripts:
        deployment.direct_transcripts[cache_key] = asyncio.run(record_transcript(deployment.direct_endpoint))
    direct_transcript = copy.deepcopy(deployment.direct_transcripts[cache_key])
    hub_transcript = asyncio.run(record_transcript(hub_endpoint))
    if has_unstreamed_history and send_mode == "streaming":
        for direct_entry, hub_entry in zip(direct_transcript, hub_transcript, strict=True):
            remove_history_events(direct_entry, hub_entry)
    assert_same_transcript(direct_transcript, hub_transcript)


def compare_cancellation(deployment, route, send_mode):
    """Asserts that a cancellation stops the server's work, directly and through the hub.

    Only states are compared, because the hub cancels its task without waiting for the server's response.
    """

    async def wait_for_log_line(line, log_offset):
        await asyncio.to_thread(wait_until, lambda: line in deployment.read_log()[log_offset:], description=repr(line))

    async def cancel_working_task(endpoint):
        log_offset = len(deployment.read_log())
        async with Caller(endpoint, is_streaming=send_mode == "streaming") as caller:
            events = caller.generate_events(["hang"], configuration={"returnImmediately": send_mode != "streaming"})
            task_id = (await anext(events))["task"]["id"]
            await wait_for_log_line("hang started", log_offset)
            states = [get_state(await caller.cancel_task(task_id))]
            await wait_for_log_line("hang canceled", log_offset)
            states += [get_state(event["statusUpdate"]) async for event in events][-1:]
            return [*states, get_state(await caller.get_task(task_id))]

    for endpoint in deployment.direct_endpoint, deployment.publish_agent(route):
        expected_states = ["CANCELED"] * (3 if send_mode == "streaming" else 2)
        assert asyncio.run(cancel_working_task(endpoint)) == expected_states, endpoint.url


def compare_cards(deployment, route):
    """Asserts that the hub's card describes the agent as the server's card does."""

    def summarize_card(card):
        # The specification requires a skill, so the hub adds a default skill to a card that has none.
        skills = card["skills"] or [dict.fromkeys(["id", "name", "description"], "default")]
        extensions = card["capabilities"].get("extensions", [])
        return {field: card[field] for field in ("name", "description", "version")} | {
            "skills": [[skill["id"], skill["name"], skill["description"]] for skill in skills],
            "extensions": [[extension["uri"], extension.get("required", False)] for extension in extensions],
        }

    endpoints = deployment.direct_endpoint, deployment.publish_agent(route)
    assert_same_transcript(*(summarize_card(endpoint.fetch_card()) for endpoint in endpoints))
