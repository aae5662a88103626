"""The spans and trace propagation of the Python SDK."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import STAMP_URI, build_clean_env, make_unique_name
from operations.otlp import Span
from operations.trace_tree import Trace, parse_traceparent

TRACESTATE = "vendor=first,other=second"
SEND_SCRIPT = """
import asyncio, json, sys
from opentelemetry import context, propagate
from a2a_hub import AgentClient, Persona

async def main(url, name, current_traceparent=""):
    context.attach(propagate.extract({"traceparent": current_traceparent}))
    async with AgentClient(url, Persona(name, name)) as client:
        await client.register()
        print(json.dumps((await client.send(name, "hello", wait=False)).metadata))

asyncio.run(main(*sys.argv[1:]))
"""


def run_python(directory, *args, **env):
    result = subprocess.run(
        [sys.executable, *args], cwd=directory, env=build_clean_env(**env), capture_output=True, timeout=60
    )
    assert result.returncode == 0, result.stderr.decode()
    return json.loads(result.stdout)


def parse_span(span_json):
    return Span(
        service="agents",
        name=span_json["name"],
        kind=span_json["kind"].removeprefix("SpanKind."),
        trace_id=span_json["context"]["trace_id"].removeprefix("0x"),
        id=span_json["context"]["span_id"].removeprefix("0x"),
        parent_id=(span_json["parent_id"] or "").removeprefix("0x"),
        attributes=span_json["attributes"],
        links=[],
        is_failed=span_json["status"]["status_code"] == "ERROR",
    )


def find_trace(receiver, name):
    [root_span] = [span for span in receiver.spans if span.name == name]
    trace = Trace(receiver)
    trace.id, trace.root_span_id = root_span.trace_id, root_span.id
    return trace


def test_a_chain_of_python_agents_and_the_hub_form_one_trace(make_hub, receiver, tmp_path):
    hub = make_hub(A2A_TOKEN_TTL=4, **receiver.build_settings())
    exported_spans = run_python(tmp_path, Path(__file__).with_name("traced_agents.py"), hub.url)
    hub.stop()
    receiver.spans += map(parse_span, exported_spans)

    trace = find_trace(receiver, "ask")
    send_span = trace.get_span(name="hub.v1.Router/Send", ancestor_id=trace.root_span_id)
    broker_span = trace.get_span(name="process broker", ancestor_id=trace.root_span_id)
    assert broker_span.parent_id in {send_span.id, *trace.get_ancestor_ids(send_span)[:-2]}, str(trace)
    consult_span = trace.get_span(name="consult", ancestor_id=broker_span.id)
    expert_span = trace.get_span(name="process expert", ancestor_id=consult_span.id)
    assert (broker_span.kind, broker_span.is_failed) == ("CONSUMER", False)
    state_span = trace.get_span(name="task working", attributes={"gen_ai.agent.name": "broker"})
    assert broker_span.attributes == {
        name: state_span.attributes[name] for name in ("a2a.task.id", "gen_ai.conversation.id", "gen_ai.agent.name")
    }
    assert (expert_span.is_failed, expert_span.attributes["error.type"]) == (True, "LookupError")
    assert "a private question" not in json.dumps(exported_spans)

    def find_update_spans(handler_span):
        return [span for span in trace.spans if span.parent_id == handler_span.id and span.name.endswith("/update")]

    assert (len(find_update_spans(broker_span)), len(find_update_spans(expert_span))) == (2, 1)

    # Claims and renewals continue until the program exits, so they must not be children of the startup span.
    startup_trace = find_trace(receiver, "start up")
    request_names = [span.name for span in startup_trace.spans if span.parent_id == startup_trace.root_span_id]
    assert request_names.count("POST /relay/register") == 3
    assert set(request_names) == {"POST /relay/register", "GET /relay/my/agents"}, (
        f"expected only registration requests, got {request_names}"
    )


def send_from_script(hub, directory, *args, **env):
    """Returns the trace id and the `tracestate` in the stamp of the task that a script sends."""
    stamp = run_python(directory, "-c", SEND_SCRIPT, hub.url, make_unique_name("script"), *args, **env)[STAMP_URI]
    return stamp.get("traceparent") and parse_traceparent(stamp["traceparent"])[0], stamp.get("tracestate")


@pytest.mark.parametrize("malformed_variable", [None, "TRACEPARENT", "TRACESTATE"])
def test_a_script_propagates_the_trace_context_from_its_environment(hub, tmp_path, malformed_variable):
    trace = Trace(None)
    env = {"TRACEPARENT": trace.traceparent, "TRACESTATE": TRACESTATE}
    env |= {malformed_variable: "not a\ntrace"} if malformed_variable else {}
    expected_contexts = {None: (trace.id, TRACESTATE), "TRACEPARENT": (None, None), "TRACESTATE": (trace.id, None)}
    assert send_from_script(hub, tmp_path, **env) == expected_contexts[malformed_variable]


def test_the_current_trace_replaces_both_inherited_variables(hub, tmp_path):
    current_trace, env = Trace(None), {"TRACEPARENT": Trace(None).traceparent, "TRACESTATE": TRACESTATE}
    assert send_from_script(hub, tmp_path, current_trace.traceparent, **env) == (current_trace.id, None)
