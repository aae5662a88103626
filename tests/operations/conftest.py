from contextlib import closing

import pytest

from operations.otlp import OtlpReceiver
from protocol.webhook import Webhook

pytest.register_assert_rewrite("operations.cluster", "operations.trace_tree")


@pytest.fixture
def receiver(request):
    """An OTLP receiver. Parametrize it indirectly to choose the protocol."""
    with closing(OtlpReceiver(getattr(request, "param", "http/protobuf"))) as server:
        yield server


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server
