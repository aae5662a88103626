"""Servers on the official SDKs, over JSON-RPC, behave the same directly and through the hub."""

import pytest

from interop.conversations import SDK_CONVERSATIONS, compare_cancellation, compare_cards, compare_conversation
from interop.deployment import SDK_SERVER_COMMANDS, deploy_server


@pytest.fixture(scope="module", params=SDK_SERVER_COMMANDS)
def deployment(request, hub, tmp_path_factory):
    with deploy_server(
        hub, tmp_path_factory.mktemp("server"), SDK_SERVER_COMMANDS[request.param], "JSONRPC"
    ) as deployment:
        yield deployment


@pytest.mark.parametrize("conversation", SDK_CONVERSATIONS)
def test_a_conversation_is_the_same_through_the_hub(deployment, route, send_mode, conversation):
    compare_conversation(deployment, route, send_mode, conversation)


def test_the_hub_publishes_the_servers_card(deployment, route):
    compare_cards(deployment, route)


def test_a_cancellation_reaches_the_server(deployment, route, send_mode):
    compare_cancellation(deployment, route, send_mode)
