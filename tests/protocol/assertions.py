"""The specification's error table, assertions on errors, and event summaries for comparison."""

from contextlib import contextmanager

import pytest

from harness import STAMP_URI, get_state, get_text
from protocol.bindings import A2aError, Grpc, JsonRpc, Rest

# Reason: JSON-RPC code, gRPC status, HTTP status.
A2A_ERRORS = {
    "TASK_NOT_FOUND": (-32001, "NOT_FOUND", 404),
    "TASK_NOT_CANCELABLE": (-32002, "FAILED_PRECONDITION", 400),
    "UNSUPPORTED_OPERATION": (-32004, "FAILED_PRECONDITION", 400),
    "CONTENT_TYPE_NOT_SUPPORTED": (-32005, "INVALID_ARGUMENT", 400),
    "VERSION_NOT_SUPPORTED": (-32009, "FAILED_PRECONDITION", 400),
}


@contextmanager
def expect_a2a_error(client, reason):
    with pytest.raises(A2aError) as exception_info:
        yield
    _assert_codes(client, exception_info.value, *A2A_ERRORS[reason])
    error_info = exception_info.value.get_detail("ErrorInfo")
    assert (error_info["reason"], error_info["domain"]) == (reason, "a2a-protocol.org")
    assert all(isinstance(value, str) for value in error_info.get("metadata", {}).values())


@contextmanager
def expect_invalid_params(client, field):
    """Expects an invalid-params error whose details name `field`."""
    with pytest.raises(A2aError) as exception_info:
        yield
    _assert_codes(client, exception_info.value, -32602, "INVALID_ARGUMENT", 400)
    assert exception_info.value.get_detail("ErrorInfo")["reason"]
    assert field in exception_info.value.get_detail("BadRequest")["fieldViolations"][0]["field"]


@contextmanager
def expect_auth_error(client, http_status=403):
    with pytest.raises(A2aError) as exception_info:
        yield
    if isinstance(client, Grpc | Rest):
        assert exception_info.value.code == {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}[http_status]
    if not isinstance(client, Grpc):
        assert exception_info.value.http_status == http_status


def _assert_codes(client, error, json_rpc_code, grpc_status, http_status):
    assert error.message
    if isinstance(client, JsonRpc):
        assert (error.code, error.http_status) == (json_rpc_code, 200), error
    else:
        assert (error.code, error.http_status) == (grpc_status, http_status if isinstance(client, Rest) else None), (
            error
        )


def summarize_events(events):
    """Returns a short string per event: `task WORKING`, `COMPLETED`, `artifact some text`, `message some text`."""

    def summarize_event(event):
        [(kind, body)] = event.items()
        match kind:
            case "task":
                return f"task {get_state(body)}"
            case "statusUpdate":
                return get_state(body)
            case "artifactUpdate":
                return f"artifact {get_text(body['artifact'])}"
            case "message":
                return f"message {get_text(body)}"

    return [summarize_event(event) for event in events]


def get_relay_metadata(task):
    return task["metadata"][STAMP_URI]
