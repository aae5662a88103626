"""Spans follow OpenTelemetry's A2A conventions on every binding, and `tracestate` travels with `traceparent`."""

import subprocess
from contextlib import closing

import pytest

from harness import build_clean_env, build_message, find_binary, get_stamp, get_state, make_unique_name
from interop.mock_agent import MockAgent
from interop.mock_server import MockServer
from operations.otlp import OtlpReceiver
from operations.trace_tree import Trace, parse_traceparent
from protocol.bindings import ALL_BINDINGS, SERVICE, V03, A2aError, Grpc, JsonRpc, Rest

TRACESTATE = "vendor=first,other=second"
UNKNOWN_TASK = {"id": "t-00000000-0000-4000-8000-000000000000"}
parametrize_bindings = pytest.mark.parametrize("binding", ALL_BINDINGS, ids=lambda binding: binding.__name__)


@pytest.fixture(scope="module")
def receiver():
    with closing(OtlpReceiver()) as server:
        yield server


@pytest.fixture(scope="module")
def hub(make_module_hub, receiver):
    settings = receiver.build_settings() | {"OTEL_METRICS_EXPORTER": "none", "OTEL_BSP_SCHEDULE_DELAY": 20}
    return make_module_hub(**settings)


@pytest.fixture(scope="module")
def pair(hub):
    return hub.register_pair()


@pytest.fixture
def trace(receiver):
    return Trace(receiver)


def build_task_attributes(task, executor, state):
    return {
        "a2a.task.id": task["id"],
        "a2a.task.state": f"TASK_STATE_{state}",
        "gen_ai.conversation.id": task["contextId"],
        "gen_ai.agent.name": executor.id,
    }


def select_attributes(span, expected_attributes):
    return {name: span.attributes.get(name) for name in expected_attributes}


def assert_request_span(trace, binding, method, expected_attributes, is_failed=False):
    """Asserts on the server span of the only request in `trace`, and returns it."""
    span = trace.wait_for_span(parent_id=trace.root_span_id)
    expected_name = f"{SERVICE.full_name}/{method}" if binding is Grpc else method
    assert (span.name, span.kind, span.is_failed) == (expected_name, "SERVER", is_failed)
    expected_attributes = {"a2a.method.name": method, "error.type": None} | expected_attributes
    assert select_attributes(span, expected_attributes) == expected_attributes
    return span


@parametrize_bindings
def test_a_send_has_the_method_message_task_context_and_agent(pair, trace, binding):
    caller, executor = pair
    referenced_id, message_id = caller.send(executor)["id"], make_unique_name("message")

    task = binding(*pair, trace.headers).submit_task(messageId=message_id, referenceTaskIds=[referenced_id])

    request_attributes = {
        "a2a.protocol.version": "0.3" if binding is V03 else "1.0",
        "a2a.tenant": executor.id if binding is Grpc else None,
        "a2a.message.id": message_id,
        "a2a.message.reference_task_ids": [referenced_id],
    }
    task_attributes = build_task_attributes(task, executor, "SUBMITTED")
    assert_request_span(trace, binding, "SendMessage", request_attributes | task_attributes)


@parametrize_bindings
@pytest.mark.parametrize(("method", "state"), [("GetTask", "SUBMITTED"), ("CancelTask", "CANCELED")])
def test_a_call_on_a_task_has_the_returned_state(pair, trace, binding, method, state):
    task = binding(*pair).submit_task()

    binding(*pair, trace.headers).call_method(method, {"id": task["id"]})

    assert_request_span(trace, binding, method, build_task_attributes(task, pair[1], state) | {"a2a.message.id": None})


@parametrize_bindings
@pytest.mark.parametrize("method", ["SendStreamingMessage", "SubscribeToTask"])
def test_a_stream_has_its_task_context_and_agent(pair, trace, binding, method):
    caller, executor = pair
    params = {"id": caller.send(executor)["id"]} if method == "SubscribeToTask" else {"message": build_message()}

    with binding(*pair, trace.headers).open_stream(method, params) as events:
        task = events.read_event()["task"]

    expected_attributes = build_task_attributes(task, executor, "SUBMITTED")
    del expected_attributes["a2a.task.state"]
    assert_request_span(trace, binding, method, expected_attributes)


def test_a_blocking_send_has_the_state_that_ended_its_turn(hub, hubctl, trace):
    caller, executor = hub.register_pair()
    hubctl.spawn("agent", "--id", executor.id, "--echo", env={"A2A_TOKEN": executor.token})

    task = JsonRpc(caller, executor, trace.headers).send_message()

    assert_request_span(trace, JsonRpc, "SendMessage", build_task_attributes(task, executor, "COMPLETED"))


@pytest.mark.parametrize("binding", [JsonRpc, Rest, Grpc], ids=lambda binding: binding.__name__)
def test_a_list_has_no_task_attributes(pair, trace, binding):
    caller, executor = pair
    sent_ids = {caller.send(executor)["id"] for _ in range(2)}

    assert sent_ids <= set(binding(*pair, trace.headers).list_task_ids())

    absent_names = ["a2a.task.id", "a2a.task.state", "gen_ai.conversation.id"]
    assert_request_span(trace, binding, "ListTasks", dict.fromkeys(absent_names))


def test_a_send_to_the_relay_endpoint_has_the_v1_method_name(pair, trace):
    caller, executor = pair

    task = caller.send(executor, headers=trace.headers)

    expected_attributes = build_task_attributes(task, executor, "SUBMITTED") | {"http.route": "/rpc"}
    assert_request_span(trace, JsonRpc, "SendMessage", expected_attributes)


@parametrize_bindings
def test_an_a2a_error_fails_the_span_with_its_reason(pair, trace, binding):
    with pytest.raises(A2aError):
        binding(*pair, trace.headers).get_task(UNKNOWN_TASK)

    expected_attributes = {"error.type": "TASK_NOT_FOUND", "a2a.task.state": None}
    assert_request_span(trace, binding, "GetTask", expected_attributes, is_failed=True)


def test_an_unknown_method_does_not_name_the_span(pair, trace):
    caller, executor = pair

    caller.call_a2a_method(executor, "Nonexistent", {}, headers=trace.headers)

    span = trace.wait_for_span(parent_id=trace.root_span_id)
    assert span.name == f"POST {span.attributes['http.route']}"
    assert "Nonexistent" not in span.attributes.values()


def test_a_task_that_remains_in_a_state_has_a_span_for_it(pair, trace):
    caller, executor = pair
    task = caller.send(executor, headers=trace.headers)

    def assert_state_span(name, state, **other_attributes):
        expected_attributes = build_task_attributes(task, executor, state) | other_attributes
        assert select_attributes(trace.wait_for_span(name=name), expected_attributes) == expected_attributes

    assert_state_span("task entered submitted", "SUBMITTED")
    assert not trace.find_spans(name="task submitted")

    executor.update_task(task, "working")
    assert_state_span("task submitted", "SUBMITTED", **{"task.next_state": "working"})
    assert_state_span("task entered working", "WORKING")

    executor.update_task(task, "input_required", "Which city?")
    assert_state_span("task entered input-required", "INPUT_REQUIRED")

    caller.cancel(task)
    assert_state_span("task input-required", "INPUT_REQUIRED", **{"task.next_state": "canceled"})
    assert len([span for span in trace.spans if span.name.startswith("task entered")]) == 3


@parametrize_bindings
def test_tracestate_reaches_the_stamp_the_spans_and_the_webhook(pair, receiver, webhook, binding):
    trace, executor = Trace(receiver, tracestate=TRACESTATE), pair[1]
    configuration = {"taskPushNotificationConfig": {"url": webhook.url}}

    task = binding(*pair, trace.headers).submit_task(configuration=configuration)
    assert get_stamp(executor.get_task(task))["tracestate"] == TRACESTATE
    executor.update_task(task, "completed")

    webhook.wait_for_completion()
    assert {attempt.headers["tracestate"] for attempt in webhook.attempts} == {TRACESTATE}
    push_attributes = build_task_attributes(task, executor, "COMPLETED")
    trace.wait_for_span(name="push", attributes=push_attributes)
    trace.wait_for_span(name="task submitted")
    assert {(span.name, span.tracestate) for span in trace.spans} == {(span.name, TRACESTATE) for span in trace.spans}


def test_tracestate_passes_through_a_command_and_hubctl_to_a_remote_server(hub, hubctl, receiver):
    trace = Trace(receiver, tracestate=TRACESTATE)
    with MockServer() as server:
        remote_agent = MockAgent(hub, server)
        remote_agent.set_remote()
        broker = remote_agent.caller
        command = f'"{find_binary("hubctl")}" send {remote_agent.executor.id} hello'
        hubctl.spawn("agent", "--id", broker.id, "--delegate", "--exec", command, env={"A2A_TOKEN": broker.token})

        task = JsonRpc(broker.register_sibling(), broker, trace.headers).send_message()

    assert get_state(task) == "COMPLETED", task["status"]
    [request] = server.list_sends()
    assert parse_traceparent(request.headers["traceparent"])[0] == trace.id
    assert request.headers["tracestate"] == TRACESTATE


def test_the_rust_client_passes_tracestate_to_a_child(hub, receiver, tmp_path):
    trace, (supervisor, executor) = Trace(receiver, tracestate=TRACESTATE), hub.register_pair()
    env = build_clean_env(A2A_HUB_URL=hub.url, A2A_TOKEN=supervisor.token, A2A_HOME=tmp_path)
    with subprocess.Popen([find_binary("examples/supervisor"), executor.id], env=env) as process:
        try:
            supervisor.register_sibling().send(supervisor, headers=trace.headers)
            stamp = get_stamp(executor.wait_for_task())
        finally:
            process.kill()
    assert (parse_traceparent(stamp["traceparent"])[0], stamp["tracestate"]) == (trace.id, TRACESTATE)


def build_tracestate(byte_count):
    """Uses three members, because a value has at most 256 bytes."""
    return f"a={'x' * 200},b={'x' * 200},c=".ljust(byte_count, "x")


@pytest.mark.parametrize(
    ("tracestate", "is_kept"),
    [(build_tracestate(512), True), (build_tracestate(513), False), ("no separator", False), ("", False)],
    ids=["512 bytes", "513 bytes", "invalid", "empty"],
)
def test_an_invalid_tracestate_is_dropped_and_the_trace_continues(pair, trace, tracestate, is_kept):
    caller, executor = pair

    stamp = get_stamp(caller.send(executor, headers=trace.headers | {"tracestate": tracestate}))

    assert parse_traceparent(stamp["traceparent"])[0] == trace.id
    assert stamp.get("tracestate") == (tracestate if is_kept else None)


@pytest.mark.parametrize("headers", [{}, {"traceparent": "00-not-a-trace"}], ids=["absent", "invalid"])
def test_tracestate_without_a_valid_traceparent_is_dropped(pair, headers):
    caller, executor = pair

    assert "tracestate" not in get_stamp(caller.send(executor, headers=headers | {"tracestate": TRACESTATE}))


def test_a_follow_up_replaces_the_tracestate_with_the_traceparent(pair, receiver, trace):
    caller, executor = pair
    task = caller.send(executor, headers=Trace(receiver, tracestate=TRACESTATE).headers)
    executor.update_task(task, "input_required", "Which city?")

    caller.send(executor, "Oslo", taskId=task["id"], headers=trace.headers)

    stamp = get_stamp(executor.get_task(task))
    assert (parse_traceparent(stamp["traceparent"])[0], stamp.get("tracestate")) == (trace.id, None)
