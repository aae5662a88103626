"""The Python SDK's parsing of errors and stream events. These tests need no hub."""

import dataclasses
import pickle
import tracemalloc

import httpx
import pytest

from a2a_hub import Artifact, CredentialError, HubError, State, Task, TenantSuspended
from a2a_hub.errors import parse_error_response
from a2a_hub.tracker import TaskTracker

ERROR_INFO_TYPE = "type.googleapis.com/google.rpc.ErrorInfo"
WORKING_TASK = Task("t-1", "c-1", State.WORKING)
PROGRESS_EVENT = {"statusUpdate": {"status": {"state": State.WORKING, "message": {"parts": [{"text": "note"}]}}}}


def build_chunk_event(artifact_id: str, part: dict, append: bool = True) -> dict:
    return {"artifactUpdate": {"artifact": {"artifactId": artifact_id, "parts": [part]}, "append": append}}


@pytest.mark.parametrize("is_json_rpc", [False, True])
@pytest.mark.parametrize(
    ("error_code", "text", "expected_class"),
    [
        ("INVALID_CREDENTIAL", "reworded", CredentialError),
        ("TENANT_SUSPENDED", "reworded", TenantSuspended),
        ("PERMISSION_DENIED", "invalid or expired credential", HubError),
    ],
)
def test_the_error_class_depends_on_the_code_and_not_the_text(error_code, text, expected_class, is_json_rpc):
    metadata = {"code": error_code, "hint": "a hint"}
    error_info = {"@type": ERROR_INFO_TYPE, "metadata": metadata}
    body = (
        {"error": {"code": -31403, "message": text, "data": [error_info]}}
        if is_json_rpc
        else {"error": text} | metadata
    )

    error = parse_error_response(httpx.Response(403, json=body))

    assert (type(error), error.error_code, error.message, error.hint) == (expected_class, error_code, text, "a hint")
    assert error.code == (-31403 if is_json_rpc else None)


@pytest.mark.parametrize(
    ("status", "body", "is_shown"),
    [
        (503, {"error": "no database", "code": "UNAVAILABLE"}, True),
        (502, "a proxy's page", True),
        (
            200,
            {"error": {"code": -32603, "data": [{"@type": ERROR_INFO_TYPE, "metadata": {"code": "INTERNAL"}}]}},
            True,
        ),
        (404, {"error": "no such task", "code": "TASK_NOT_FOUND"}, False),
    ],
)
def test_every_error_has_the_request_id_and_a_server_error_shows_it(status, body, is_shown):
    error = parse_error_response(httpx.Response(status, json=body, headers={"X-Request-Id": "request-17"}))

    assert (error.request_id, "request-17" in str(error)) == ("request-17", is_shown)


@pytest.mark.parametrize(("fields", "expected_id"), [({"requestId": "request-17"}, "request-17"), ({}, None)])
def test_without_the_header_the_request_id_is_read_from_the_body(fields, expected_id):
    error = parse_error_response(httpx.Response(503, json={"error": "no database"} | fields))

    assert error.request_id == expected_id
    assert str(error) == ("no database [request id request-17]" if expected_id else "no database")


@pytest.mark.parametrize("read_order", [range(5), range(4, -1, -1), [2, 0, 4, 1, 3]])
def test_each_update_is_a_snapshot_of_the_artifacts(read_order):
    tracker = TaskTracker(WORKING_TASK)
    events = [
        build_chunk_event("a", {"text": "1"}),
        build_chunk_event("b", {"text": "x"}),
        build_chunk_event("a", {"text": "2"}),
        PROGRESS_EVENT,
        build_chunk_event("a", {"text": "new"}, append=False),
    ]
    expected_outputs = ["1", "1x", "12x", "12x", "newx"]

    updates = [tracker.apply_event(event) for event in events]

    assert [updates[index].task.output for index in read_order] == [expected_outputs[index] for index in read_order]


def test_a_streamed_task_is_an_ordinary_dataclass():
    tracker = TaskTracker(WORKING_TASK)
    tracker.apply_event(build_chunk_event("a", {"data": 1}))
    task = tracker.apply_event(build_chunk_event("a", {"data": 2})).task
    expected_task = dataclasses.replace(WORKING_TASK, artifacts=(Artifact("a", "", "", (), (1, 2)),))

    assert pickle.loads(pickle.dumps(task)) == task == expected_task
    assert dataclasses.asdict(task) == dataclasses.asdict(expected_task)


@pytest.mark.parametrize("has_one_artifact", [True, False], ids=["chunks", "artifacts"])
def test_an_event_does_not_copy_the_earlier_output(has_one_artifact):
    def measure_peak_bytes(event_count: int) -> int:
        """Keeps every update, so that a copy made for an event stays allocated."""
        tracker, updates = TaskTracker(WORKING_TASK), []
        tracemalloc.start()
        try:
            for index in range(event_count):
                event = build_chunk_event("a" if has_one_artifact else str(index), {"text": "0123456789"})
                updates += [tracker.apply_event(event), tracker.apply_event(PROGRESS_EVENT)]
            assert updates[-1].task.output == "0123456789" * event_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(2000) < 5 * measure_peak_bytes(500)
