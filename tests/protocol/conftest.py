from contextlib import ExitStack

import pytest

from protocol.bindings import ALL_BINDINGS, V1_BINDINGS
from protocol.webhook import Webhook
from protocol.worker import Worker


@pytest.fixture(params=ALL_BINDINGS, ids=lambda binding: binding.__name__)
def binding(request):
    return request.param


@pytest.fixture(params=V1_BINDINGS, ids=lambda binding: binding.__name__)
def v1_binding(request):
    return request.param


@pytest.fixture(scope="module")
def pair(hub):
    """A caller, and an executor that has no worker: the test sends its updates."""
    return hub.register_pair()


@pytest.fixture(scope="module")
def executor(pair):
    return pair[1]


@pytest.fixture
def client(binding, pair):
    """Calls `executor`, once on each binding."""
    return binding(*pair)


@pytest.fixture(scope="module")
def scripted_pair(hub):
    """A caller, and an executor that responds with `worker.build_updates`."""
    caller, executor = hub.register_pair()
    with Worker(executor):
        yield caller, executor


@pytest.fixture
def scripted_client(binding, scripted_pair):
    return binding(*scripted_pair)


@pytest.fixture
def make_webhook():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Webhook(**options))
