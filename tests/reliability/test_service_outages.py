"""Responses while one service has no running replica."""

import pytest
from reliability_helpers import create_services, start_service

from harness import wait_until

# For each stopped role: the calls that fail, and whether an inbox stream stays open.
OUTAGES = {
    "identity": ({"ready", "send", "task", "inbox", "card", "contacts", "upload", "download"}, True),
    "directory": ({"ready", "send", "card", "contacts"}, True),
    "router": ({"ready", "send", "task", "inbox", "upload", "download"}, False),
    "artifacts": ({"upload", "download"}, True),
}


@pytest.fixture(scope="module")
def services(make_module_hub):
    services = create_services(make_module_hub)
    for service in services.values():
        start_service(service)
    services["gateway"].wait_until_ready()
    return services


@pytest.mark.parametrize("role", OUTAGES)
def test_only_the_calls_that_need_the_service_fail_and_all_are_retryable(services, auto_close, role):
    gateway, (expected_failures, stream_stays_open) = services["gateway"], OUTAGES[role]
    caller, executor = gateway.register_pair()
    task = caller.send(executor)
    uploaded_file = executor.upload(task, b"bytes")
    stream = auto_close(executor.stream_inbox(kinds="task_canceled"))

    def list_failing_calls():
        responses = {
            "ready": gateway.get("/readyz"),
            "send": caller.try_send_task(executor),
            "task": caller.get(f"/relay/tasks/{task['id']}"),
            "inbox": executor.get(f"/relay/inbox/{executor.id}", params={"limit": 1}),
            "card": caller.get(f"/.well-known/{executor.id}.json"),
            "contacts": caller.get("/relay/contacts"),
            "upload": executor.try_upload_file(task, b"more"),
            "download": caller.get(uploaded_file["url"]),
        }
        failed_responses = {name: response for name, response in responses.items() if response.status_code != 200}
        for name, response in failed_responses.items():
            assert response.status_code == 503 and response.headers["Retry-After"], (name, response.text)
        return set(failed_responses)

    def assert_stream_delivers_cancellation():
        caller.cancel(task)
        assert stream.read_event().json["snapshot"]["id"] == task["id"]

    services[role].kill()
    try:
        wait_until(
            lambda: list_failing_calls() == expected_failures,
            description=f"exactly {expected_failures} to fail",
            interval=0.2,
        )
        if not stream_stays_open:
            assert (stream.read_remaining_events(), stream.ended_cleanly) == ([], False)
        elif role != "identity":
            assert_stream_delivers_cancellation()
    finally:
        start_service(services[role])
    wait_until(lambda: not list_failing_calls(), description="every call to succeed", interval=0.2)
    if role == "identity":
        # No caller can authenticate a cancellation during this outage.
        assert_stream_delivers_cancellation()
