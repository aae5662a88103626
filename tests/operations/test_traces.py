"""The spans, metrics and logs of one task that passes through all five services."""

import json
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import grpc
import pytest
from a2a.types import GetTaskRequest

from harness import Hubctl, assert_success, build_message, get_text, make_unique_name
from operations.ops_port import ROLES, allocate_split_ports
from operations.otlp import OtlpReceiver
from operations.trace_tree import Trace, parse_traceparent
from protocol.webhook import Webhook

POSTGRES_ATTRIBUTES, REDIS_ATTRIBUTES = {"db.system.name": "postgresql"}, {"db.system.name": "redis"}
S3_ATTRIBUTES = {"rpc.system.name": "aws-api"}
GET_TASK_METHOD = "lf.a2a.v1.A2AService/GetTask"
TRACESTATE = "vendor=first,other=second"
COMMAND = 'cat > answer.txt; printf %s "$TRACEPARENT"'


def send_invalid_requests(hub, caller, executor, sensitive_text, headers):
    """Sends `sensitive_text` in invalid requests, since error paths are the most likely to log request data."""
    hub.get("/relay/events", params={"token": sensitive_text}, headers=headers)
    hub.get("/relay/whoami", sensitive_text, headers=headers)
    hub.post("/relay/accounts/login", json={"userId": caller.owner, "password": sensitive_text}, headers=headers)
    caller.get("/relay/agents", params={"q": sensitive_text}, headers=headers)
    caller.post("/rpc", content=f'{{"params": "{sensitive_text}'.encode(), headers=headers)
    caller.call_rpc_method(sensitive_text, {}, headers=headers)
    caller.try_send_task(executor, parts=sensitive_text, headers=headers)
    caller.try_send_task(make_unique_name("nobody"), sensitive_text, headers=headers)


def get_task_by_grpc(hub, caller, request, trace):
    metadata = {"authorization": f"Bearer {caller.token}", "a2a-version": "1.0"} | trace.headers
    with grpc.insecure_channel(hub.address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary(f"/{GET_TASK_METHOD}")(
            request.SerializeToString(), metadata=[*metadata.items()], timeout=20
        )


@pytest.fixture(scope="module")
def telemetry(make_module_hub, tmp_path_factory):
    """The telemetry of a task with a webhook and a command that outputs text and a file. The hub has stopped."""
    ports, sensitive_text = allocate_split_ports(), make_unique_name("confidential")
    with closing(OtlpReceiver("grpc")) as receiver, Webhook() as webhook:
        hub = make_module_hub(
            split=True,
            A2A_OPS_LISTEN=ports["gateway"].address,
            RUST_LOG="trace",
            OTEL_RESOURCE_ATTRIBUTES="deployment.environment.name=staging",
            **receiver.build_settings(),
        )
        # The agent tokens are not used here, so they are uncached and the gateway must call identity.
        caller, executor = hub.register(), hub.register()
        caller.with_token(caller.user_token).allow(executor)
        executor.with_token(executor.user_token).allow(caller)

        trace = Trace(receiver, tracestate=TRACESTATE)
        push_config = {"url": f"{webhook.url}/{sensitive_text}?key={sensitive_text}", "token": sensitive_text}
        push_config["authentication"] = {"scheme": "Bearer", "credentials": sensitive_text}
        configuration = {"returnImmediately": True, "taskPushNotificationConfig": push_config}
        params = {
            "message": build_message(sensitive_text),
            "metadata": {"note": sensitive_text},
            "configuration": configuration,
        }
        task = assert_success(caller.call_a2a_method(executor, "SendMessage", params, headers=trace.headers))["task"]
        with closing(Hubctl(hub.url, tmp_path_factory.mktemp("executor"))) as hubctl:
            hubctl.spawn("agent", "--id", executor.id, "--exec", COMMAND, env={"A2A_TOKEN": executor.token})
            task = caller.wait_for_state(task, "completed")
            blocking_trace = Trace(receiver)
            assert_success(
                caller.call_a2a_method(
                    executor, "SendMessage", {"message": build_message(sensitive_text)}, headers=blocking_trace.headers
                )
            )
        webhook.wait_for_completion()
        grpc_trace = Trace(receiver)
        get_task_by_grpc(hub, caller, GetTaskRequest(tenant=executor.id, id=task["id"]), grpc_trace)

        error_trace = Trace(receiver)
        caller.upload(None, sensitive_text.encode(), f"{sensitive_text}.txt")
        send_invalid_requests(hub, caller, executor, sensitive_text, error_trace.headers)
        scrapes = "".join(port.read_metrics() for port in ports.values())
        assert hub.stop() == 0

    [command_traceparent] = [get_text(artifact) for artifact in task["artifacts"] if artifact["name"] == "response"]
    secrets = {
        "text": sensitive_text,
        "agent token": caller.token,
        "executor's token": executor.token,
        "user token": caller.user_token,
        "store password": urlsplit(hub.settings["A2A_DATABASE_URL"]).password,
    } | {name: value for name, value in hub.settings.items() if "SECRET" in name or name.endswith("_TOKEN")}
    return SimpleNamespace(
        receiver=receiver,
        trace=trace,
        blocking_trace=blocking_trace,
        grpc_trace=grpc_trace,
        error_trace=error_trace,
        task=task,
        command_traceparent=command_traceparent,
        deliveries=webhook.attempts,
        scrapes=scrapes,
        log=hub.read_log(),
        secrets=secrets,
    )


def test_every_span_descends_from_the_callers_span(telemetry):
    trace = telemetry.trace
    assert {span.service for span in trace.spans} == {f"a2a-hub-{role}" for role in ROLES}, str(trace)
    assert {trace.get_ancestor_ids(span)[-1] for span in trace.spans} == {trace.root_span_id}, str(trace)
    assert not [span for span in trace.spans if span.is_failed]


def test_tracestate_reaches_every_service(telemetry):
    assert [(span.service, span.name) for span in telemetry.trace.spans if span.tracestate != TRACESTATE] == []


def test_the_send_passes_through_identity_the_router_the_directory_and_their_stores(telemetry):
    trace = telemetry.trace
    [request_span] = [span for span in trace.spans if span.parent_id == trace.root_span_id]
    assert (request_span.service, request_span.kind) == ("a2a-hub-gateway", "SERVER")
    assert request_span.name == "SendMessage"
    assert request_span.attributes["http.request.method"] == "POST"
    assert request_span.attributes["http.response.status_code"] == 200

    authenticate_span = trace.get_span("identity", "hub.v1.Identity/Authenticate", ancestor_id=request_span.id)
    send_span = trace.get_span("router", "hub.v1.Router/Send", ancestor_id=request_span.id)
    route_span = trace.get_span("directory", "hub.v1.Directory/FindRoute", ancestor_id=send_span.id)
    batch_span = trace.get_span("router", "write batch", ancestor_id=send_span.id)
    for call_span in (authenticate_span, send_span, route_span):
        assert (call_span.kind, call_span.attributes["rpc.method"]) == ("SERVER", call_span.name)
    assert trace.get_span("identity", ancestor_id=authenticate_span.id, attributes=POSTGRES_ATTRIBUTES).kind == "CLIENT"
    assert trace.get_span("directory", ancestor_id=route_span.id, attributes=POSTGRES_ATTRIBUTES).kind == "CLIENT"
    assert (
        trace.get_span("router", "COMMIT", ancestor_id=batch_span.id, attributes=POSTGRES_ATTRIBUTES).kind == "CLIENT"
    )
    assert trace.get_span("router", "XADD", ancestor_id=batch_span.id, attributes=REDIS_ATTRIBUTES).kind == "CLIENT"
    assert (trace.id, send_span.id) in batch_span.links


def test_command_continues_the_trace_through_its_upload_and_reply(telemetry):
    trace = telemetry.trace
    trace_id, parent_id, is_sampled = parse_traceparent(telemetry.command_traceparent)
    assert (trace_id, is_sampled) == (trace.id, True)
    assert parent_id in {span.id for span in trace.spans}

    upload_span = trace.get_span("artifacts", "hub.v1.Artifacts/Upload", ancestor_id=parent_id)
    assert (
        trace.get_span("artifacts", "S3.PutObject", ancestor_id=upload_span.id, attributes=S3_ATTRIBUTES).kind
        == "CLIENT"
    )
    trace.get_span("artifacts", ancestor_id=upload_span.id, attributes=POSTGRES_ATTRIBUTES)

    # One batch has updates for many tasks, so the trace has a span per state, linked to the batch that ended it.
    task_attributes = {"a2a.task.id": telemetry.task["id"]}
    trace.get_span(
        "router", "task submitted", ancestor_id=parent_id, attributes=task_attributes | {"task.next_state": "working"}
    )
    reply_span = trace.get_span(
        "router", "task working", ancestor_id=parent_id, attributes=task_attributes | {"task.next_state": "completed"}
    )
    [(batch_trace_id, batch_span_id)] = reply_span.links
    [batch_span] = [span for span in telemetry.receiver.get_trace_spans(batch_trace_id) if span.id == batch_span_id]
    assert batch_span.name == "write batch"
    assert "hub.v1.Router/Work" in {span.name for span in telemetry.receiver.spans if span.id == batch_span.parent_id}


def test_a_blocking_send_is_traced_from_write_to_response(telemetry):
    trace = telemetry.blocking_trace
    [request_span] = [span for span in trace.spans if span.parent_id == trace.root_span_id]
    batch_span = trace.get_span("router", "write batch", ancestor_id=request_span.id)
    trace.get_span("router", "COMMIT", ancestor_id=batch_span.id)
    trace.get_span("router", "task working", ancestor_id=request_span.id, attributes={"task.next_state": "completed"})
    assert {trace.get_ancestor_ids(span)[-1] for span in trace.spans} == {trace.root_span_id}, str(trace)


def test_a_grpc_request_is_traced(telemetry):
    call_span = telemetry.grpc_trace.get_span("gateway", GET_TASK_METHOD)
    assert (call_span.parent_id, call_span.kind) == (telemetry.grpc_trace.root_span_id, "SERVER")
    telemetry.grpc_trace.get_span("router", "hub.v1.Router/GetTask", ancestor_id=call_span.id)


def test_each_webhook_call_propagates_its_own_span_id(telemetry):
    call_spans = telemetry.trace.find_spans("router", "push")
    assert {(call_span.kind, call_span.attributes.get("http.response.status_code")) for call_span in call_spans} == {
        ("CLIENT", 200)
    }
    assert len(telemetry.deliveries) >= 2
    trace_contexts = [parse_traceparent(delivery.headers["traceparent"]) for delivery in telemetry.deliveries]
    assert sorted(trace_contexts) == sorted((telemetry.trace.id, call_span.id, True) for call_span in call_spans)


def test_each_process_reports_its_service_name_and_resource_attributes(telemetry):
    for role in ROLES:
        assert telemetry.receiver.resources[f"a2a-hub-{role}"]["deployment.environment.name"] == "staging"


def test_metrics_are_exported_by_otlp(telemetry):
    metrics = telemetry.receiver.metrics
    ended_tasks = metrics["a2a-hub-router", "a2a.tasks.ended"].sum
    counts_by_state = {point.attributes[0].value.string_value: point.as_int for point in ended_tasks.data_points}
    assert counts_by_state == {"completed": 2, "failed": 0, "canceled": 0, "rejected": 0}
    assert metrics["a2a-hub-gateway", "http.server.request.duration"].unit == "s"
    for role in ROLES[1:]:
        assert metrics[f"a2a-hub-{role}", "rpc.server.call.duration"].histogram.data_points


def test_no_secret_or_text_is_in_spans_metrics_or_logs(telemetry):
    assert len(telemetry.error_trace.find_spans("gateway")) >= 8
    signals = {name: b"".join(bodies) for name, bodies in telemetry.receiver.bodies.items()}
    signals |= {"scrapes": telemetry.scrapes.encode(), "logs": telemetry.log.encode()}
    assert all(signals.values())
    leaks = {
        (name, signal): content[max(offset - 150, 0) : offset + 50]
        for name, secret in telemetry.secrets.items()
        for signal, content in signals.items()
        if (offset := content.find(secret.encode())) >= 0
    }
    assert leaks == {}


def test_a_failure_is_logged_with_the_ids_of_its_trace_and_span(make_hub, make_proxy, receiver, stores):
    s3_proxy = make_proxy(stores.s3_port)
    hub = make_hub(A2A_S3_ENDPOINT=s3_proxy.url, **receiver.build_settings())
    agent, trace = hub.register(), Trace(receiver)
    s3_proxy.drop_connections()
    assert agent.post("/relay/artifacts", files={"file": b"figures"}, headers=trace.headers).status_code == 503
    hub.stop()

    entries = [json.loads(line) for line in hub.read_log().splitlines() if trace.id in line]
    assert entries, hub.read_log()
    for entry in entries:
        assert entry["trace_id"] == trace.id
        assert entry["span_id"] in {span.id for span in trace.spans}
    [request_span] = [span for span in trace.spans if span.parent_id == trace.root_span_id]
    assert (request_span.is_failed, request_span.attributes["error.type"]) == (True, "503")
    assert trace.get_span(attributes=S3_ATTRIBUTES).is_failed
