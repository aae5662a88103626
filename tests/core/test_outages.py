"""Behavior while a store is unavailable, and after it recovers."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_success, get_state, make_unique_name, wait_until


@pytest.fixture
def make_proxied_hub(make_hub, make_proxy, stores):
    """`make_proxied_hub(setting_name)`: an unstarted hub, and its proxy to the store that `setting_name` addresses."""

    def create_hub(setting_name):
        ports = {
            "A2A_REDIS_URL": stores.redis_port,
            "A2A_DATABASE_URL": stores.postgres_port,
            "A2A_S3_ENDPOINT": stores.s3_port,
        }
        hub, proxy = make_hub(start=False), make_proxy(ports[setting_name])
        hub.settings[setting_name] = proxy.rewrite_url(hub.settings[setting_name])
        return hub, proxy

    return create_hub


def assert_retryable(response):
    assert response.status_code == 503, response.text
    assert int(response.headers["Retry-After"]) >= 1


@pytest.mark.parametrize("outage", ["drop_connections", "stall_traffic"])
def test_without_redis_tasks_are_delivered_across_replicas_within_two_seconds(make_proxied_hub, make_hub, outage):
    first_replica, redis_proxy = make_proxied_hub("A2A_REDIS_URL")
    second_replica = make_hub(replica_of=first_replica.start())
    caller, executor = first_replica.register_pair()
    executor = executor.with_hub(second_replica)

    with executor.stream_inbox() as inbox_stream, ThreadPoolExecutor() as pool:

        def measure_task_delay():
            task, start_time = caller.send(executor), time.monotonic()
            assert inbox_stream.read_event().json["snapshot"]["id"] == task["id"]
            return time.monotonic() - start_time

        def measure_result_delay():
            send_future = pool.submit(caller.send, executor, configuration={"blocking": True})
            executor.update_task(inbox_stream.read_event().json["snapshot"], "completed")
            start_time = time.monotonic()
            assert get_state(send_future.result(timeout=20)) == "COMPLETED"
            return time.monotonic() - start_time

        getattr(redis_proxy, outage)()
        # Each later send follows a poll of Postgres, which is the worst case. A slow measurement is retried.
        measure_task_delay()
        wait_until(lambda: measure_task_delay() <= 2, description="a task to arrive within 2 s", interval=0)
        wait_until(lambda: measure_result_delay() <= 2, description="a result to arrive within 2 s", interval=0)
        assert first_replica.get("/readyz").status_code == 200
        assert assert_success(executor.post("/relay/heartbeat"))["online"]

        redis_proxy.restore_traffic()
        task, event = caller.send(executor), inbox_stream.read_event()
        assert (event.json["snapshot"]["id"], int(event.id)) == (task["id"], len(executor.read_inbox()))


def test_a_hub_starts_and_works_without_redis(make_proxied_hub):
    hub, redis_proxy = make_proxied_hub("A2A_REDIS_URL")
    redis_proxy.drop_connections()
    caller, executor = hub.start().register_pair()
    assert caller.send(executor)["id"] == executor.wait_for_task()["id"]
    assert executor.id in [entry["id"] for entry in assert_success(caller.get("/relay/agents"))]


def test_without_postgres_calls_are_retryable_and_a_retry_delivers_once(make_proxied_hub):
    hub, postgres_proxy = make_proxied_hub("A2A_DATABASE_URL")
    caller, executor = hub.start().register_pair()
    earlier_task = caller.send(executor)
    retry_options = {"messageId": "m-1", "headers": {"Idempotency-Key": make_unique_name("key")}}

    postgres_proxy.drop_connections()
    assert_retryable(caller.try_send_task(executor, **retry_options))
    assert_retryable(executor.try_update_task(earlier_task, "completed"))
    wait_until(lambda: hub.get("/readyz").status_code == 503, description="readiness to fail")
    assert hub.get("/healthz").status_code == 200
    # After its cache entry expires, a valid token must still not be reported as invalid.
    wait_until(lambda: caller.get("/relay/whoami").status_code != 200)
    assert_retryable(caller.get("/relay/whoami"))

    postgres_proxy.restore_traffic()
    wait_until(
        lambda: caller.try_send_task(executor, **retry_options).status_code == 200, description="the retry to succeed"
    )
    wait_until(lambda: executor.get(f"/relay/inbox/{executor.id}").status_code == 200)
    assert [(item["seq"], get_state(item["snapshot"])) for item in executor.read_inbox()] == [
        (seq, "SUBMITTED") for seq in (1, 2)
    ]
    hub.wait_until_ready()


def test_without_s3_uploads_are_retryable_and_sends_succeed(make_proxied_hub):
    hub, s3_proxy = make_proxied_hub("A2A_S3_ENDPOINT")
    caller, executor = hub.start().register_pair()
    stored_file = caller.upload(None, b"brief")

    s3_proxy.drop_connections()
    assert_retryable(caller.get(stored_file["url"]))
    task = caller.send(executor)
    assert_retryable(executor.try_upload_file(task, b"figures"))
    assert caller.get_task(task) == task

    s3_proxy.restore_traffic()
    assert caller.get(executor.upload(task, b"figures")["url"]).content == b"figures"


def test_a_stream_on_a_killed_replica_fails_and_resumes_on_the_other(make_hub):
    hub = make_hub()
    killed_replica = make_hub(replica_of=hub)
    caller, executor = hub.register_pair()
    with executor.with_hub(killed_replica).stream_inbox() as stream:
        caller.with_hub(killed_replica).send(executor)
        last_event = stream.read_event()
        killed_replica.kill()
        stream.read_remaining_events()
        assert stream.ended_cleanly is False

    missed_task = caller.send(executor)
    with executor.stream_inbox(headers={"Last-Event-ID": last_event.id}) as stream:
        assert stream.read_event().json["snapshot"]["id"] == missed_task["id"]
