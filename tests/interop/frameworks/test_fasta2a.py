"""A FastA2A server behaves the same directly and through the hub.

Its Pydantic AI worker cannot request input, return files or cancel a task.
"""

import pytest

from harness import get_state
from interop.conversations import COMMON_CONVERSATIONS, compare_cards, compare_conversation, request_data
from interop.deployment import deploy_server
from interop.frameworks.environments import build_server_command


@pytest.fixture(scope="module")
def deployment(hub, tmp_path_factory):
    with deploy_server(hub, tmp_path_factory.mktemp("server"), build_server_command("fasta2a")) as deployment:
        yield deployment


async def send_unsupported_data(caller):
    assert get_state(await caller.send_message("describe", {"data": {"city": "Oslo"}})) == "FAILED"


@pytest.mark.parametrize("conversation", [*COMMON_CONVERSATIONS, request_data, send_unsupported_data])
def test_a_conversation_is_the_same_through_the_hub(deployment, route, send_mode, conversation):
    compare_conversation(deployment, route, send_mode, conversation, has_unstreamed_history=True)


def test_the_hub_publishes_the_servers_card(deployment, route):
    compare_cards(deployment, route)
