"""A running hub follows the promotion of a real standby, and tells inbox readers that commits may have been lost."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from harness import assert_success, build_message, build_rpc_body, get_state, make_unique_name, wait_until

from .hubs import create_serve_hub, retry_until_available, start_migrated_hub
from .postgres_servers import PostgresPair, build_database_url


@pytest.fixture(scope="module")
def postgres_pair(stores):
    with closing(PostgresPair(stores.directory, stores.password)) as pair:
        pair.start()
        yield pair


@pytest.fixture(scope="module")
def hub(postgres_pair, make_module_hub, stores):
    """No test restarts this hub."""
    database_url = build_database_url(stores.password, postgres_pair.ports, "postgres")
    hub = start_migrated_hub(make_module_hub, A2A_DATABASE_URL=database_url)
    yield hub
    hub.kill()


@pytest.fixture
def postgres(postgres_pair, hub):
    postgres_pair.restore_replication()
    hub.wait_until_ready()
    return postgres_pair


def send_task(caller, executor):
    """Retries with one idempotency key during an outage, and returns the task's id."""
    key = make_unique_name("key")
    options = {"messageId": key, "headers": {"Idempotency-Key": key}}
    return assert_success(retry_until_available(lambda: caller.try_send_task(executor, **options)))["id"]


def read_page(agent, **params):
    return assert_success(retry_until_available(lambda: agent.get(f"/relay/inbox/{agent.id}", params=params)))


def list_task_ids(items):
    return [item["snapshot"]["id"] for item in items]


def assert_gap_and_tasks(page, expected_task_ids):
    assert (page.get("gap"), list_task_ids(page["items"])) == (True, expected_task_ids)


def test_a_switchover_is_followed_while_the_old_primary_serves_reads(hub, postgres):
    caller, executor = hub.register_pair()
    earlier_task_id = send_task(caller, executor)
    cursor = read_page(executor)["cursor"]
    [claim] = executor.claim_tasks(leaseSeconds=300)

    postgres.demote_primary()
    hub.ops_port.wait_for_metric("a2a_postgres_up", 0)
    assert (hub.get("/readyz").status_code, hub.get("/healthz").status_code) == (503, 200)
    response = caller.try_send_task(executor)
    assert (response.status_code, "Retry-After" in response.headers) == (503, True)

    postgres.promote_standby()
    task_id = send_task(caller, executor)
    page = read_page(executor, after=cursor)
    assert_gap_and_tasks(page, [task_id])
    assert len(str(page["cursor"])) == 15
    assert_gap_and_tasks(read_page(executor, after=0), [earlier_task_id, task_id])
    executor.update_task(earlier_task_id, "completed", lease=claim["lease"])
    hub.ops_port.wait_for_metric("a2a_postgres_up", 1)
    hub.wait_until_ready()

    later_task_id = send_task(caller, executor)
    later_page = read_page(executor, after=page["cursor"])
    assert (later_page.get("gap", False), list_task_ids(later_page["items"])) == (False, [later_task_id])


def test_a_primary_that_becomes_read_only_without_a_restart_fails_readiness_until_it_is_writable(hub, postgres):
    caller, executor = hub.register_pair()
    send_task(caller, executor)
    cursor = read_page(executor)["cursor"]

    postgres.primary.change_setting("default_transaction_read_only", "on")
    try:
        hub.ops_port.wait_for_metric("a2a_postgres_up", 0)
        wait_until(lambda: hub.get("/readyz").status_code == 503, description="readiness to fail")
        assert caller.try_send_task(executor).status_code == 503
    finally:
        postgres.primary.change_setting("default_transaction_read_only", "off")

    task_id = send_task(caller, executor)
    page = read_page(executor, after=cursor)
    assert (page.get("gap", False), list_task_ids(page["items"])) == (False, [task_id])


def test_a_former_primary_that_stays_writable_is_left_for_the_promoted_server(hub, postgres):
    caller, executor = hub.register_pair()
    send_task(caller, executor)
    cursor, former_primary = read_page(executor)["cursor"], postgres.primary

    postgres.disconnect_standby()
    postgres.promote_standby()
    try:
        wait_until(lambda: read_page(executor, after=cursor).get("gap"), description="the move to the promoted server")
        task_id = send_task(caller, executor)
        assert_gap_and_tasks(read_page(executor, after=cursor), [task_id])
        statement = f"SELECT count(*) FROM router.task WHERE id = '{task_id.removeprefix('t-')}'"
        assert (postgres.primary.execute_sql(statement), former_primary.execute_sql(statement)) == ([(1,)], [(0,)])
    finally:
        former_primary.crash()


def test_every_connection_to_a_frozen_primary_is_closed_after_the_promotion(hub, postgres):
    caller, executor = hub.register_pair()
    task_ids = [send_task(caller, executor)]
    frozen_server = postgres.primary

    def count_frozen_connections():
        connections = psutil.Process(hub.process.pid).net_connections("tcp")
        return sum(connection.raddr == ("127.0.0.1", frozen_server.port) for connection in connections)

    assert count_frozen_connections() > 1
    frozen_server.suspend()
    try:
        with ThreadPoolExecutor(1) as pool:
            send_future = pool.submit(send_task, caller, executor)
            postgres.promote_standby()
            task_ids.append(send_future.result())
        executor.update_task(task_ids[0], "completed")
        assert_gap_and_tasks(read_page(executor), task_ids)
        assert get_state(caller.get_task(task_ids[0])) == "COMPLETED"
        wait_until(lambda: count_frozen_connections() == 0, description="the connections to close")
        hub.wait_until_ready()
    finally:
        frozen_server.crash()


def test_crash_recovery_causes_no_gap(hub, postgres):
    caller, executor = hub.register_pair()
    send_task(caller, executor)
    cursor = read_page(executor)["cursor"]

    postgres.primary.crash()
    postgres.primary.start()

    task_id = send_task(caller, executor)
    page = read_page(executor, after=cursor)
    assert (page.get("gap", False), page["cursor"], list_task_ids(page["items"])) == (False, cursor + 1, [task_id])


def test_a_silent_host_and_a_standby_before_the_primary_are_skipped(hub, postgres, make_hub, stores):
    # The kernel completes the TCP handshake, and no process ever responds.
    with socket.create_server(("127.0.0.1", 0), backlog=256) as silent_socket:
        ports = [silent_socket.getsockname()[1], postgres.standby.port, postgres.primary.port]
        database_url = build_database_url(stores.password, ports, "postgres") + "?target_session_attrs=any"
        replica = start_migrated_hub(make_hub, replica_of=hub, A2A_DATABASE_URL=database_url)
        caller, executor = replica.register_pair()
        assert caller.send(executor)["id"] == executor.with_hub(hub).wait_for_task()["id"]
        replica.kill()


def test_connections_have_application_names_unless_the_url_sets_one(hub, postgres, make_hub):
    def list_application_names():
        statement = "SELECT application_name FROM pg_stat_activity WHERE backend_type = 'client backend'"
        return [name for (name,) in postgres.primary.execute_sql(f"{statement} AND pid <> pg_backend_pid()")]

    send_task(*hub.register_pair())
    names = list_application_names()
    assert {"a2a-hub router/writer", "a2a-hub identity"} <= set(names)
    assert all(name.startswith("a2a-hub ") for name in names)
    wait_until(lambda: list_application_names().count("a2a-hub monitor") == 1, description="one monitor")

    database_url = f"{hub.settings['A2A_DATABASE_URL']}?application_name=custom"
    replica = create_serve_hub(make_hub, replica_of=hub, A2A_DATABASE_URL=database_url).start()
    assert "custom" in list_application_names()
    assert list_application_names().count("a2a-hub monitor") == 1
    replica.kill()


class TestAsynchronousPromotion:
    """The standby lacks three tasks and a tenant that clients have already seen."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def lose_commits(cls, hub, postgres_pair):
        postgres_pair.restore_replication()
        hub.wait_until_ready()
        cls.caller, cls.executor = caller, executor = hub.register_pair()
        cls.retained_task_id = send_task(caller, executor)
        postgres_pair.disconnect_standby()

        with ExitStack() as stack:
            cls.inbox_streams = {
                kinds: stack.enter_context(executor.stream_inbox(after=0, **({"kinds": kinds} if kinds else {})))
                for kinds in (None, "task_new")
            }
            cls.lost_task_ids = [send_task(caller, executor) for _ in range(2)]
            subscription = build_rpc_body("SubscribeToTask", {"id": cls.lost_task_ids[0]})
            cls.task_stream = stack.enter_context(hub.stream(executor.url, caller.token, subscription))
            cls.task_stream.read_event()
            cls.blocking_send = stack.enter_context(ThreadPoolExecutor(1)).submit(
                caller.call_a2a_method, executor, "SendMessage", {"message": build_message()}
            )
            for stream in cls.inbox_streams.values():
                cls.lost_cursor = int(stream.read_events(4)[-1].id)
            cls.lost_agent = hub.register()
            assert_success(cls.lost_agent.get("/relay/whoami"))

            postgres_pair.primary.crash()
            postgres_pair.promote_standby()
            # More tasks than were lost, so that consecutive numbers would have passed `lost_cursor`.
            cls.new_task_ids = [send_task(caller, executor) for _ in range(5)]
            yield

    def test_only_the_unreplicated_tasks_are_lost(self):
        assert [self.caller.get(f"/relay/tasks/{task_id}").status_code for task_id in self.lost_task_ids] == [404] * 2
        assert_gap_and_tasks(read_page(self.executor, after=0), [self.retained_task_id, *self.new_task_ids])

    @pytest.mark.parametrize("params", [{}, {"kinds": "task_new"}, {"wait": 30}], ids=str)
    def test_a_reader_gets_the_gap_and_every_new_task(self, params):
        assert_gap_and_tasks(read_page(self.executor, after=self.lost_cursor, **params), self.new_task_ids)

    def test_a_reader_whose_filter_matches_nothing_gets_the_gap_once(self):
        page = read_page(self.executor, after=self.lost_cursor, kinds="task_canceled")
        assert_gap_and_tasks(page, [])
        assert "gap" not in read_page(self.executor, after=page["cursor"], kinds="task_canceled")

    @pytest.mark.parametrize("kinds", [None, "task_new"])
    def test_an_open_stream_gets_the_gap_and_every_new_task(self, kinds):
        stream, items = self.inbox_streams[kinds], []
        with suppress(AssertionError):
            items = [event.json for event in stream.read_events(len(self.new_task_ids))]
        if not items:
            # On a slow machine, the outage before the promotion is long enough to end the stream.
            assert stream.ended_cleanly is not None
            with self.executor.stream_inbox(after=self.lost_cursor, **({"kinds": kinds} if kinds else {})) as stream:
                items = [event.json for event in stream.read_events(len(self.new_task_ids))]
        assert list_task_ids(items) == self.new_task_ids
        assert [item.get("gap", False) for item in items] == [True] + [False] * 4

    def test_a_resumed_stream_gets_the_gap_and_every_new_task(self):
        with self.executor.stream_inbox({"Last-Event-ID": str(self.lost_cursor)}) as stream:
            items = [event.json for event in stream.read_events(len(self.new_task_ids))]
        assert (items[0].get("gap"), list_task_ids(items)) == (True, self.new_task_ids)

    def test_a_lost_credential_is_rejected(self, hub):
        new_agent = hub.register()
        wait_until(lambda: self.lost_agent.get("/relay/whoami").status_code == 403, description="a rejection")
        assert self.lost_agent.try_send_task(new_agent).status_code == 403
        assert_success(new_agent.get("/relay/whoami"))

    def test_the_stream_and_the_blocking_send_of_lost_tasks_fail(self):
        [last_event] = self.task_stream.read_remaining_events()
        assert "UNAVAILABLE" in last_event.data and self.task_stream.ended_cleanly is False
        assert "UNAVAILABLE" in str(self.blocking_send.result(20).json()["error"])
