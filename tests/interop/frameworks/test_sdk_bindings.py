"""Servers on the official SDKs, on each HTTP binding and with large files, behave the same through the hub."""

from itertools import product

import pytest

from interop.conversations import (
    SDK_CONVERSATIONS,
    compare_cancellation,
    compare_cards,
    compare_conversation,
    request_large_file,
)
from interop.deployment import SDK_SERVER_COMMANDS, deploy_server


@pytest.fixture(scope="module", params=list(product(SDK_SERVER_COMMANDS, ["JSONRPC", "HTTP+JSON"])), ids="-".join)
def deployment(request, hub, tmp_path_factory):
    language, binding = request.param
    with deploy_server(hub, tmp_path_factory.mktemp("server"), SDK_SERVER_COMMANDS[language], binding) as deployment:
        yield deployment


@pytest.mark.parametrize("conversation", [*SDK_CONVERSATIONS, request_large_file])
def test_a_conversation_is_the_same_through_the_hub(deployment, route, send_mode, conversation):
    compare_conversation(deployment, route, send_mode, conversation)


def test_the_hub_publishes_the_servers_card(deployment, route):
    compare_cards(deployment, route)


def test_a_cancellation_reaches_the_server(deployment, route, send_mode):
    compare_cancellation(deployment, route, send_mode)
