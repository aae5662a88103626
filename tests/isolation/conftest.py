from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("isolation_helpers")


@pytest.fixture
def auto_close():
    """`auto_close(resource)` returns `resource`, and closes it when the test ends."""
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))
