"""On SIGTERM a hub fails readiness, aborts its streams, commits its writes and flushes its spans."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import psycopg
import pytest
from reliability_helpers import (
    MIB,
    RawRequest,
    count_rows,
    create_services,
    execute_sql,
    list_object_keys,
    start_service,
    start_upload,
)

from harness import assert_success, build_message, build_rpc_body, get_state, wait_until

SHUTDOWN_TIMEOUT_SECONDS = 10
# After 250 ms the gateway classifies a call as a long poll, which a shutdown interrupts.
SLOW_WRITE_SECONDS = 0.5
LOCK_WAITERS_QUERY = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def is_unready(hub):
    with suppress(httpx.TransportError):
        return hub.get("/readyz").status_code == 503
    return True


def complete_by_update(caller, executor, task):
    assert executor.update_task(task, "completed")["state"] == "TASK_STATE_COMPLETED"
    return task, "COMPLETED"


def complete_by_claim(caller, executor, task):
    update = {"taskId": task["id"], "state": "TASK_STATE_COMPLETED"}
    assert assert_success(executor.post("/relay/tasks/claim", {"max": 0, "updates": [update]}))["updates"] == [
        update | {"ok": True}
    ]
    return task, "COMPLETED"


def send_task(caller, executor, task):
    return caller.send(executor), "SUBMITTED"


@pytest.mark.parametrize("write_operation", [complete_by_update, complete_by_claim, send_task])
def test_a_write_in_flight_is_committed_and_acknowledged_after_readiness_has_failed(make_hub, write_operation):
    hub = make_hub()
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    with ThreadPoolExecutor(1) as pool, psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as lock_holder:
        lock_holder.execute("SELECT FROM router.task, router.counter FOR UPDATE")
        pending_write = pool.submit(write_operation, caller, executor, task)
        wait_until(lambda: execute_sql(hub, LOCK_WAITERS_QUERY), description="the write to reach Postgres")
        wait([pending_write], SLOW_WRITE_SECONDS)
        hub.process.terminate()
        wait_until(lambda: is_unready(hub), description="readiness to fail")
        assert not pending_write.done(), pending_write.exception()
        lock_holder.rollback()
        written_task, expected_state = pending_write.result()
    assert hub.process.wait(SHUTDOWN_TIMEOUT_SECONDS) == 0
    hub.start()
    assert get_state(caller.get_task(written_task)) == expected_state


def test_a_router_that_stops_acknowledges_the_sends_that_it_commits(make_hub):
    services = create_services(make_hub)
    for service in services.values():
        start_service(service)
    hub, router = services["gateway"], services["router"]
    hub.wait_until_ready()
    caller, executor = hub.register_pair()
    caller.send(executor)
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as lock_holder, ThreadPoolExecutor(1) as pool:
        lock_holder.execute("SELECT FROM router.counter FOR UPDATE")
        pending_send = pool.submit(caller.send, executor)
        wait_until(lambda: execute_sql(hub, LOCK_WAITERS_QUERY), description="the write to reach Postgres")
        router.process.terminate()
        wait_until(lambda: is_unready(hub), description="the router to stop accepting calls")
        lock_holder.rollback()
        assert get_state(pending_send.result()) == "SUBMITTED"
    assert router.process.wait(SHUTDOWN_TIMEOUT_SECONDS) == 0


def test_every_stream_is_aborted_instead_of_closed_cleanly(make_hub, auto_close):
    hub = make_hub()
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    base_path = f"/agents/{executor.id}/"
    streams = [
        auto_close(executor.stream_inbox()),
        auto_close(hub.stream("/relay/events", caller.token)),
        auto_close(hub.stream(base_path, caller.token, build_rpc_body("SubscribeToTask", {"id": task["id"]}))),
        auto_close(hub.stream(f"{base_path}message:stream", caller.token, {"message": build_message()})),
    ]
    assert all(stream.is_sse for stream in streams)
    assert hub.stop(SHUTDOWN_TIMEOUT_SECONDS) == 0
    for stream in streams:
        stream.read_remaining_events()
    assert [stream.ended_cleanly for stream in streams] == [False] * 4


def test_a_waiting_poll_or_claim_gets_no_items_and_a_blocking_send_gets_503(make_hub, auto_close):
    hub = make_hub()
    (caller, executor), polling_agent = hub.register_pair(), hub.register()
    claiming_agent = polling_agent.register_sibling()

    def start_post(path, agent, body):
        data = json.dumps(body).encode()
        return auto_close(RawRequest(hub, f"POST {path}", agent.token, len(data))).send(data)

    pending_poll = auto_close(RawRequest(hub, f"GET /relay/inbox/{polling_agent.id}?wait=60", polling_agent.token))
    pending_claim = start_post("/relay/tasks/claim", claiming_agent, {"wait": 60})
    pending_send = start_post(f"/agents/{executor.id}/message:send", caller, {"message": build_message()})
    task = executor.wait_for_task()
    # An agent is online while it has a waiting call.
    wait_until(
        lambda: (
            [agent["online"] for agent in assert_success(hub.get("/relay/my/agents", polling_agent.user_token))]
            == [True, True]
        ),
        description="the poll and the claim to wait",
    )
    assert hub.stop(SHUTDOWN_TIMEOUT_SECONDS) == 0

    for request, list_field in [(pending_poll, "items"), (pending_claim, "tasks")]:
        status, body = request.read_json_response()
        assert (status, body.get(list_field)) == (200, []), body
    response = pending_send.read_response()
    assert response.status == 503 and response.getheader("Retry-After")
    hub.start()
    assert get_state(caller.get_task(task)) == "SUBMITTED"


@pytest.mark.parametrize("is_split", [False, True], ids=["one process", "split"])
def test_clients_that_stall_do_not_delay_the_exit_and_their_uploads_are_deleted(make_hub, auto_close, s3, is_split):
    hub = make_hub(split=is_split)
    agent = hub.register()
    uploaded_file = agent.upload(None, bytes(32 * MIB))
    auto_close(RawRequest(hub, f"GET {uploaded_file['url']}", agent.token)).read_response()
    auto_close(RawRequest(hub, "POST /rpc", agent.token, 100)).send(b"{")
    auto_close(start_upload(agent, 20 * MIB)).send(bytes(10 * MIB))
    wait_until(
        lambda: execute_sql(hub, "SELECT FROM artifacts.file WHERE multipart_upload IS NOT NULL"),
        description="the first part",
    )

    assert hub.stop(SHUTDOWN_TIMEOUT_SECONDS) == 0
    assert "Uploads" not in s3.list_multipart_uploads(Bucket=hub.settings["A2A_S3_BUCKET"])
    assert len(list_object_keys(s3, hub)) == count_rows(hub, "artifacts.file") == 1


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received_bytes += self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def test_spans_that_are_still_buffered_are_exported(make_hub):
    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        collector.received_bytes = b""
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        hub = make_hub(
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}",
            OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
            # Neither the timer nor a full queue triggers an export.
            OTEL_BSP_SCHEDULE_DELAY=600_000,
            OTEL_BSP_MAX_QUEUE_SIZE=100_000,
            OTEL_BSP_MAX_EXPORT_BATCH_SIZE=100_000,
        )
        caller, executor = hub.register_pair()
        trace_id = "4f" * 8 + "a1" * 8
        caller.send(executor, headers={"traceparent": f"00-{trace_id}-{'1b' * 8}-01"})
        assert collector.received_bytes == b""
        assert hub.stop(SHUTDOWN_TIMEOUT_SECONDS) == 0
        collector.shutdown()
    # Protobuf encodes a trace id as its raw bytes.
    assert bytes.fromhex(trace_id) in collector.received_bytes
