"""The send options in `metadata[STAMP_URI]`, on every binding."""

import pytest

from harness import STAMP_URI, format_future_time, get_rpc_failure, get_stamp
from protocol.assertions import expect_invalid_params
from protocol.bindings import A2aError

SECONDS_PER_DAY = 86400
INVALID_OPTIONS = [
    {"parentTaskID": "t-1"},
    {"parentTaskId": 5},
    {"detached": "yes"},
    {"maxDepth": -1},
    {"maxDepth": 1.5},
    {"maxDepth": "two"},
    {"maxTasks": 0},
    {"maxTasks": [1]},
    {"notBefore": "tomorrow"},
    {"notBefore": 1800000000},
    {"notBefore": "2027-01-01T00:00:00"},
    {"retryOf": True},
]


def test_the_options_set_the_parent_and_the_limits(binding, pair):
    caller, executor = pair
    # On gRPC every number is a double.
    root = binding(caller, executor).submit_task(metadata={STAMP_URI: {"maxDepth": 1, "maxTasks": 5}})
    child = binding(executor, caller).submit_task(metadata={STAMP_URI: {"parentTaskId": root["id"]}})

    assert (get_stamp(child)["parentTaskId"], get_stamp(child)["depth"]) == (root["id"], 1)
    with pytest.raises(A2aError) as exception_info:
        binding(caller, executor).submit_task(metadata={STAMP_URI: {"parentTaskId": child["id"]}})
    assert exception_info.value.code in (-31403, "PERMISSION_DENIED")
    assert exception_info.value.get_detail("ErrorInfo")["metadata"]["code"] == "TREE_DEPTH_EXCEEDED"


def test_an_unknown_option_is_rejected(client):
    with expect_invalid_params(client, "metadata"):
        client.submit_task(metadata={STAMP_URI: {"maxdepth": 1}})


@pytest.mark.parametrize("options", INVALID_OPTIONS, ids=str)
def test_the_error_names_an_invalid_option(pair, options):
    caller, executor = pair
    [option_name] = options

    error = caller.try_send_task(executor, send_options=options).json()["error"]

    assert error["code"] == -32602
    assert option_name in error["message"]


@pytest.mark.parametrize("options", ["detached", 1, ["detached"]], ids=str)
def test_options_that_are_not_an_object_are_rejected(pair, options):
    caller, executor = pair
    assert get_rpc_failure(caller.try_send_task(executor, send_options=options)) == (200, "INVALID_PARAMS")


@pytest.mark.parametrize(
    ("delay_seconds", "metadata"),
    [(367 * SECONDS_PER_DAY, {}), (120, {"timeoutSeconds": 60})],
    ids=["year", "deadline"],
)
def test_not_before_is_bounded(pair, delay_seconds, metadata):
    caller, executor = pair
    options = {"notBefore": format_future_time(delay_seconds)}

    error = caller.try_send_task(executor, metadata=metadata, send_options=options).json()["error"]

    assert error["code"] == -32602
    assert "notBefore" in error["message"]


def test_not_before_must_precede_the_deadline_of_the_parent(pair):
    caller, executor = pair
    root = caller.send(executor, metadata={"timeoutSeconds": 60})

    response = executor.try_delegate_task(root, caller, notBefore=format_future_time(120))

    assert get_rpc_failure(response) == (200, "INVALID_PARAMS")


@pytest.mark.parametrize("option_name", ["parentTaskId", "retryOf"])
def test_a_malformed_task_id_is_not_found(pair, option_name):
    caller, executor = pair
    assert get_rpc_failure(caller.try_send_task(executor, send_options={option_name: "absent"})) == (
        200,
        "TASK_NOT_FOUND",
    )


def test_retry_of_is_copied_to_the_stamp(client):
    original_task = client.submit_task()

    retry_task = client.submit_task(metadata={STAMP_URI: {"retryOf": original_task["id"]}})

    assert get_stamp(client.get_task(retry_task))["retryOf"] == original_task["id"]
