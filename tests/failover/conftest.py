import pytest

pytest.register_assert_rewrite("failover.hubs", "failover.postgres_servers", "failover.redis_servers")
