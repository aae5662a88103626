"""A Google ADK server behaves the same directly and through the hub, and ADK's client can call a hub agent."""

import json
import subprocess
from itertools import dropwhile

import pytest

from harness import build_clean_env, get_state
from interop.conversations import (
    COMMON_CONVERSATIONS,
    assert_completed,
    compare_cancellation,
    compare_cards,
    compare_conversation,
    request_data,
    request_file,
    request_large_file,
    request_metadata,
    send_data,
)
from interop.deployment import CARD_PATH, OFFLINE_SETTINGS, Endpoint, deploy_server
from interop.frameworks.environments import FRAMEWORKS_DIRECTORY, build_server_command, find_python
from interop.transcript import assert_same_transcript, mask_ids
from protocol.worker import Worker

# The server's card does not declare this extension, but a request for it selects another executor.
ADK_EXTENSION_URI = "https://google.github.io/adk-docs/a2a/a2a-extension/"


@pytest.fixture(scope="module")
def deployment(hub, tmp_path_factory):
    with deploy_server(hub, tmp_path_factory.mktemp("server"), build_server_command("adk")) as deployment:
        yield deployment


async def send_function_response(caller, prompt, response):
    task = await caller.send_message(prompt)
    assert get_state(task) == "INPUT_REQUIRED"
    function_call = task["status"]["message"]["parts"][0]["data"]
    function_response = {"id": function_call["id"], "name": function_call["name"], "response": response}
    return await caller.send_follow_up(task, {"data": function_response, "metadata": {"adk_type": "function_response"}})


async def approve_tool_call(caller):
    assert_completed(await send_function_response(caller, "approve", {"confirmed": True}), "booking")


async def deny_tool_call(caller):
    assert_completed(await send_function_response(caller, "approve", {"confirmed": False}), "rejected")


async def send_long_running_tool_result(caller):
    assert_completed(await send_function_response(caller, "ask", {"city": "Bergen"}), "Bergen")


async def request_chunks_with_extension(caller):
    task = await caller.send_message("chunks", extensions=[ADK_EXTENSION_URI])
    assert_completed(task, "one two three")
    assert ADK_EXTENSION_URI in task["metadata"]


CONVERSATIONS = [
    *COMMON_CONVERSATIONS,
    request_data,
    request_file,
    request_large_file,
    request_metadata,
    send_data,
    approve_tool_call,
    deny_tool_call,
    send_long_running_tool_result,
    request_chunks_with_extension,
]


@pytest.mark.parametrize("conversation", CONVERSATIONS)
def test_a_conversation_is_the_same_through_the_hub(deployment, route, send_mode, conversation):
    compare_conversation(deployment, route, send_mode, conversation)


def test_the_hub_publishes_the_servers_card(deployment, route):
    compare_cards(deployment, route)


def test_a_cancellation_reaches_the_server(deployment, route, send_mode):
    compare_cancellation(deployment, route, send_mode)


def run_client(endpoint, integration, *prompts):
    """Returns the parts that `RemoteA2aAgent` yields for each of `prompts`."""
    command = [
        find_python("adk"),
        FRAMEWORKS_DIRECTORY / "adk_client.py",
        endpoint.url + CARD_PATH,
        integration,
        *prompts,
    ]
    environment = build_clean_env(TOKEN=endpoint.token, **OFFLINE_SETTINGS)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def get_last_text(parts):
    return parts[-1]["text"]


@pytest.mark.parametrize("integration", ["legacy", "extension"])
def test_the_client_can_call_a_hub_agent(hub, integration):
    agent = hub.register()
    with Worker(agent):
        turns = run_client(Endpoint(agent.url, agent.create_guest_token()), integration, "good morning", "ask", "Oslo")

    assert get_last_text(turns[0]) == "good morning"
    assert "Which city?" in json.dumps(turns[1])
    assert "Oslo" in get_last_text(turns[2])


@pytest.mark.parametrize("integration", ["legacy", "extension"])
def test_the_client_yields_the_same_events_through_the_hub(deployment, route, integration):
    prompts = ["hello", "turn", "chunks", "data", "file", "approve", "yes", "goodbye"]

    direct_turns = run_client(deployment.direct_endpoint, integration, *prompts)
    hub_turns = run_client(deployment.publish_agent(route), integration, *prompts)

    assert get_last_text(direct_turns[1]) == "Turn 2"
    assert get_last_text(direct_turns[-2]) == 'Result: {"booking": "confirmed"}'
    if integration == "extension":
        # The hub starts a follow-up's stream with a task snapshot, whose artifacts ADK yields again.
        hub_turns[-2] = list(dropwhile(lambda part: part in hub_turns[-3], hub_turns[-2]))
    assert_same_transcript(mask_ids(direct_turns), mask_ids(hub_turns))
