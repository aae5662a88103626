"""A Strands server, which implements A2A v0.3, behaves the same directly and through the hub."""

import pytest

from harness import get_state
from interop.conversations import (
    COMMON_CONVERSATIONS,
    assert_completed,
    compare_cancellation,
    compare_cards,
    compare_conversation,
    send_data,
)
from interop.deployment import deploy_server
from interop.frameworks.environments import build_server_command


@pytest.fixture(scope="module", params=["status", "artifact"])
def deployment(request, hub, tmp_path_factory):
    with deploy_server(
        hub, tmp_path_factory.mktemp("server"), build_server_command("strands"), request.param
    ) as deployment:
        yield deployment


async def send_interrupt_response(caller):
    task = await caller.send_message("ask")
    assert get_state(task) == "INPUT_REQUIRED"
    [interrupt] = task["status"]["message"]["parts"][1]["data"]["interrupts"]
    part = {"data": {"interruptResponse": {"interruptId": interrupt["interruptId"], "response": "Oslo"}}}
    assert_completed(await caller.send_follow_up(task, part), "Result: Oslo")


@pytest.mark.parametrize("conversation", [*COMMON_CONVERSATIONS, send_data, send_interrupt_response])
def test_a_conversation_is_the_same_through_the_hub(deployment, route, send_mode, conversation):
    compare_conversation(deployment, route, send_mode, conversation)


def test_the_hub_publishes_the_servers_card(deployment, route):
    compare_cards(deployment, route)


def test_a_cancellation_reaches_the_server(deployment, route, send_mode):
    compare_cancellation(deployment, route, send_mode)
