from functools import cache

import pytest

pytest.register_assert_rewrite("safety_helpers", "access_fixtures")


@pytest.fixture(scope="module")
def get_replica_with_ttl(hub, make_module_hub):
    """`get_replica_with_ttl(ttl)`: a replica of the shared hub whose tokens expire after `ttl` seconds."""
    return cache(lambda ttl: make_module_hub(replica_of=hub, A2A_TOKEN_TTL=ttl, A2A_OWNER_TOKEN_TTL=ttl))


@pytest.fixture(scope="module")
def short_token_ttl_hub(get_replica_with_ttl):
    return get_replica_with_ttl(1)


@pytest.fixture(scope="module")
def proxied_replicas(make_module_hub):
    """Two replicas with low rate limits that trust 127.0.0.1 as a proxy, so X-Forwarded-For sets the client address."""
    first_replica = make_module_hub(
        A2A_TRUSTED_PROXIES="127.0.0.1/32", A2A_REGISTRATIONS_PER_HOUR=3, A2A_TASKS_PER_MINUTE=10
    )
    return first_replica, make_module_hub(replica_of=first_replica)
