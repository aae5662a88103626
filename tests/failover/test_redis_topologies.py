"""Replicas exchange changes through Sentinel and Cluster, and report a Redis that they cannot write to."""

import secrets
import time
from contextlib import ExitStack, closing

import pytest

from harness import find_free_port, wait_until
from operations.certificates import CertificateAuthority

from .hubs import create_serve_hub, list_warning_causes, start_migrated_hub
from .redis_servers import MASTER_NAME, SLOT_COUNT, RedisCluster, RedisServer, SentinelGroup

UNAVAILABLE_MESSAGE = "Redis is unavailable"
# Replicas publish their rate counters every 100 ms.
COUNTER_SYNC_SECONDS = 0.3


def start_replicas(make_hub, redis_url):
    hub = start_migrated_hub(make_hub, A2A_REDIS_URL=redis_url, A2A_TASKS_PER_MINUTE=1)
    return hub, create_serve_hub(make_hub, replica_of=hub).start()


def wait_for_redis_state(is_up, *replicas):
    def list_gauge_values():
        samples = (sample for replica in replicas for sample in replica.ops_port.read_samples())
        return {sample.value for sample in samples if sample.name == "a2a_redis_up"}

    wait_until(lambda: list_gauge_values() == {int(is_up)}, 40, f"a2a_redis_up to be {int(is_up)}")


def is_rate_limit_shared(writing_replica, reading_replica):
    """Only Redis can tell `reading_replica` that a new tenant has used its one task per minute."""
    caller = writing_replica.register()
    executor = caller.register_sibling()
    caller.send(executor)
    time.sleep(COUNTER_SYNC_SECONDS)
    return caller.with_hub(reading_replica).try_send_task(executor).status_code == 429


def assert_replicas_connected(first_replica, second_replica):
    wait_for_redis_state(True, first_replica, second_replica)
    wait_until(lambda: is_rate_limit_shared(first_replica, second_replica), 40, "the second replica to read a change")
    wait_until(lambda: is_rate_limit_shared(second_replica, first_replica), 40, "the first replica to read a change")


@pytest.fixture
def redis(stores):
    server = RedisServer(stores.directory, stores.password)
    try:
        server.start()
        yield server
    finally:
        server.crash()


def test_a_read_only_redis_is_reported_and_used_again_when_it_is_writable(make_hub, make_proxy, redis):
    replicas = start_replicas(make_hub, redis.url)
    assert_replicas_connected(*replicas)
    assert replicas[0].ops_port.sum_metric("a2a_write_failures_total", store="redis") == 0

    unreachable_master = make_proxy(redis.port)
    unreachable_master.drop_connections()
    redis.run_command("REPLICAOF 127.0.0.1", unreachable_master.port)
    wait_for_redis_state(False, *replicas)
    assert not is_rate_limit_shared(*replicas)
    assert replicas[0].ops_port.sum_metric("a2a_write_failures_total", store="redis") > 0
    assert any("read only" in cause for cause in list_warning_causes(replicas[0], UNAVAILABLE_MESSAGE))

    redis.run_command("REPLICAOF NO ONE")
    assert_replicas_connected(*replicas)


def test_a_wrong_password_is_logged_once_and_is_retried(make_hub, redis):
    def count_rejections():
        return int(redis.read_info("errorstats").get("errorstat_WRONGPASS", "count=0").removeprefix("count="))

    password = secrets.token_hex(16)
    hub = start_migrated_hub(make_hub, A2A_REDIS_URL=redis.url.replace(redis.password, password))
    wait_until(lambda: count_rejections() >= 20, description="repeated connection attempts")
    wait_for_redis_state(False, hub)
    causes = list_warning_causes(hub, UNAVAILABLE_MESSAGE)
    topic_count = sum(sample.name == "a2a_redis_up" for sample in hub.ops_port.read_samples())
    assert len(causes) == topic_count and all("password" in cause.lower() for cause in causes)
    assert password not in hub.read_log()

    redis.run_command("ACL SETUSER default", f">{password}")
    wait_for_redis_state(True, hub)


def test_replicas_follow_a_sentinel_switchover_and_a_failover_with_a_frozen_sentinel(make_hub, stores):
    with closing(SentinelGroup(stores.directory, stores.password)) as group:
        group.start()
        replicas = start_replicas(make_hub, group.build_url(database=3))
        assert_replicas_connected(*replicas)
        assert list(group.master.read_info("keyspace")) == ["db3"]

        group.switch_master()
        group.restore_replication()
        assert group.replica.run_command("ROLE")[0] == "slave"
        assert_replicas_connected(*replicas)

        with group.suspend_first_sentinel():
            group.master.crash()
            wait_for_redis_state(False, *replicas)
            group.wait_for_promotion()
            assert_replicas_connected(*replicas)


def test_replicas_use_a_cluster_during_a_token_rotation_and_after_resharding(make_hub, stores):
    with closing(RedisCluster(stores.directory, stores.password)) as cluster:
        cluster.start()
        # The first two steps of a rotation: each replica writes its own stream and reads both.
        old_token, new_token = secrets.token_hex(24), secrets.token_hex(24)
        first_replica = start_migrated_hub(
            make_hub,
            A2A_REDIS_URL=cluster.url,
            A2A_TASKS_PER_MINUTE=1,
            A2A_INTERNAL_TOKEN=old_token,
            A2A_INTERNAL_TOKEN_SECONDARY=new_token,
        )
        second_replica = create_serve_hub(
            make_hub, replica_of=first_replica, A2A_INTERNAL_TOKEN=new_token, A2A_INTERNAL_TOKEN_SECONDARY=old_token
        ).start()
        assert_replicas_connected(first_replica, second_replica)

        target, *sources = sorted(cluster.nodes, key=lambda node: node.run_command("DBSIZE"))
        for source in sources:
            cluster.move_slots(source, target)
        assert [node.run_command("DBSIZE") for node in sources] == [0, 0]
        assert_replicas_connected(first_replica, second_replica)


@pytest.mark.parametrize("topology", ["sentinel", "cluster"])
def test_tls_and_user_names_apply_to_every_server(make_hub, stores, tmp_path, topology):
    authority = CertificateAuthority()
    key, certificate = authority.issue_certificate("localhost")
    files = {"tls-key-file": key, "tls-cert-file": certificate, "tls-ca-cert-file": authority.pem}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    with ExitStack() as stack:

        def start_tls_server(user, *directives, **options):
            """Returns the server, and the TLS port that it announces."""
            server, tls_port = RedisServer(stores.directory, stores.password), find_free_port()
            stack.callback(server.crash)
            tls_directives = [f"tls-port {tls_port}", "tls-auth-clients no", "tls-replication yes"]
            file_directives = [f"{name} {tmp_path / name}" for name in files]
            server.start(
                f"user {user} on >{user}@1 ~* &* +@all", *tls_directives, *file_directives, *directives, **options
            )
            return server, tls_port

        if topology == "sentinel":
            _, master_port = start_tls_server("data")
            _, port = start_tls_server(
                "watcher",
                "sentinel resolve-hostnames yes",
                "sentinel announce-hostnames yes",
                f"sentinel monitor {MASTER_NAME} localhost {master_port} 1",
                f"sentinel auth-pass {MASTER_NAME} {stores.password}",
                is_sentinel=True,
            )
            path = f"/{MASTER_NAME}?sentinel_username=watcher&sentinel_password=watcher%401"
        else:
            node, port = start_tls_server(
                "data",
                "cluster-enabled yes",
                "tls-cluster yes",
                f"cluster-port {find_free_port()}",
                "cluster-announce-hostname localhost",
                "cluster-preferred-endpoint-type hostname",
            )
            node.run_command("CLUSTER ADDSLOTSRANGE", 0, SLOT_COUNT - 1)
            path = ""

        url = f"rediss+{topology}://data:data%401@localhost:{port}{path}"
        hub = start_migrated_hub(make_hub, A2A_REDIS_URL=url, SSL_CERT_FILE=tmp_path / "tls-ca-cert-file")
        wait_for_redis_state(True, hub)

        untrusting_replica = create_serve_hub(make_hub, replica_of=hub, SSL_CERT_FILE=None).start()
        wait_until(
            lambda: "certificate" in " ".join(list_warning_causes(untrusting_replica, UNAVAILABLE_MESSAGE)),
            description="a warning that names the certificate",
        )
        wait_for_redis_state(False, untrusting_replica)
