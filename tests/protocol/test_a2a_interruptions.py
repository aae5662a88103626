"""A2A behavior when a connection, a worker, the database or the hub fails."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

from harness import (
    advance_task_timers,
    assert_success,
    build_message,
    get_state,
    get_text,
    make_unique_name,
    wait_until,
)
from protocol.assertions import summarize_events
from protocol.bindings import JsonRpc
from protocol.worker import Worker, build_artifact


def test_an_interrupted_terminal_update_is_atomic_and_safe_to_retry(hub):
    caller, executor = hub.register_pair()
    client = JsonRpc(caller, executor)
    body = json.dumps({"state": "TASK_STATE_COMPLETED", "artifacts": [build_artifact("once")]}).encode()
    key = make_unique_name("key")
    with ThreadPoolExecutor() as pool:
        send_future = pool.submit(client.send_message)
        task = executor.wait_for_task()
        path = f"/relay/tasks/{task['id']}/update"
        request_head = (
            f"POST {path} HTTP/1.1\r\nHost: {hub.address}\r\nAuthorization: Bearer {executor.token}\r\n"
            f"Idempotency-Key: {key}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        for sent_body in (body[:-5], body):
            with socket.create_connection(("127.0.0.1", hub.port)) as connection:
                connection.sendall(request_head.encode() + sent_body)
            current_task = client.get_task(task)
            assert (get_state(current_task), len(current_task.get("artifacts", []))) in (
                ("SUBMITTED", 0),
                ("COMPLETED", 1),
            )
        assert_success(executor.post(path, content=body, headers={"Idempotency-Key": key}))
        assert [get_text(entry) for entry in send_future.result(20)["artifacts"]] == ["once"]


def test_a_crashed_workers_task_is_retried_unless_it_had_output(hub):
    caller, executor = hub.register_pair()
    client = JsonRpc(caller, executor)
    with (
        client.send_streaming_message("no output") as stream_without_output,
        client.send_streaming_message("partial output") as stream_with_output,
    ):
        stream_without_output.read_event(), stream_with_output.read_event()
        claims_by_text = {
            get_text(entry["task"]["history"][0]): entry for entry in executor.claim_tasks(max=2, leaseSeconds=300)
        }
        executor.update_task(
            claims_by_text["partial output"]["task"],
            lease=claims_by_text["partial output"]["lease"],
            artifacts=[build_artifact("half")],
        )
        advance_task_timers(hub, 300, *(entry["task"] for entry in claims_by_text.values()))
        with Worker(executor):
            assert summarize_events(stream_without_output.read_remaining_events())[-2:] == [
                "artifact no output",
                "COMPLETED",
            ]
            failure_update = stream_with_output.read_remaining_events()[-1]["statusUpdate"]
    assert get_state(failure_update) == "FAILED" and get_text(failure_update)
    assert (
        executor.try_update_task(
            claims_by_text["no output"]["task"], "failed", lease=claims_by_text["no output"]["lease"]
        ).status_code
        == 409
    )


def test_a_send_while_postgres_is_unavailable_can_be_retried(stores, make_hub, make_proxy):
    hub, proxy = make_hub(start=False), make_proxy(stores.postgres_port)
    hub.restart(A2A_DATABASE_URL=proxy.rewrite_url(hub.settings["A2A_DATABASE_URL"]))
    caller, executor = hub.register_pair()
    params = {"message": build_message(), "configuration": {"returnImmediately": True}}
    proxy.drop_connections()
    response = caller.post(f"{executor.url}message:send", params)
    assert (response.status_code, response.json()["error"]["status"]) == (503, "UNAVAILABLE")
    assert "Retry-After" in response.headers
    proxy.restore_traffic()
    task = wait_until(lambda: caller.post(f"{executor.url}message:send", params).json().get("task"))
    assert wait_until(lambda: executor.get(f"/relay/tasks/{task['id']}").is_success)
    assert [item["snapshot"]["id"] for item in executor.read_inbox()] == [task["id"]]


def test_a_task_for_an_offline_agent_survives_a_restart_unless_it_times_out(make_hub):
    hub = make_hub()
    caller, executor = hub.register_pair()
    client = JsonRpc(caller, executor)
    task_without_timeout, task_with_timeout = (
        client.submit_task("no timeout"),
        client.submit_task("short timeout", metadata={"timeoutSeconds": 0.5}),
    )
    hub.restart()
    assert get_text(caller.wait_for_state(task_with_timeout, "failed"))
    with Worker(executor):
        assert get_text(caller.wait_for_state(task_without_timeout, "completed")) == "no timeout"
