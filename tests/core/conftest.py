import pytest


@pytest.fixture
def pair(replicas):
    """A caller and an executor of two tenants, each connected to a different replica."""
    caller, executor = replicas[0].register_pair()
    return caller, executor.with_hub(replicas[1])


@pytest.fixture
def caller(pair):
    return pair[0]


@pytest.fixture
def executor(pair):
    return pair[1]
