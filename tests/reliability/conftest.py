from contextlib import ExitStack, closing

import pytest


@pytest.fixture
def auto_close():
    """`auto_close(resource)` returns `resource`, and closes it when the test ends."""
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))


@pytest.fixture(scope="session")
def s3(stores):
    return stores.create_s3_client()
