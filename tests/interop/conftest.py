import pytest

# These tests need the environments that frameworks/install.sh creates. `make test-interop` selects them explicitly.
collect_ignore = ["frameworks"]

pytest.register_assert_rewrite("interop.conversations")


@pytest.fixture(params=["forwarded", "remote"])
def route(request):
    """How the hub reaches a server: through `hubctl agent --forward`, or as registered with `--remote`."""
    return request.param


@pytest.fixture(params=["blocking", "streaming"])
def send_mode(request):
    return request.param
