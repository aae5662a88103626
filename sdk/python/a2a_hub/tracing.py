"""W3C trace context. Propagation needs only the OpenTelemetry API; spans need a configured OpenTelemetry SDK."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .model import RELAY_EXTENSION_URI, Task

_PROPAGATOR = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("a2a_hub")


def add_current_context(headers: dict[str, str]) -> dict[str, str]:
    """Returns `headers` with the current trace context, if there is one, instead of their own."""
    current_headers: dict[str, str] = {}
    _PROPAGATOR.inject(current_headers)
    # A `tracestate` belongs to its `traceparent`, so it is removed even if the current context has none.
    replaced_names = _PROPAGATOR.fields if current_headers else set()
    return {name: value for name, value in headers.items() if name not in replaced_names} | current_headers


def get_inherited_headers() -> dict[str, str]:
    """Returns headers for `TRACEPARENT` and `TRACESTATE`, which `hubctl agent --exec` sets. Omits invalid values."""
    variables = {name: os.environ.get(name.upper(), "") for name in _PROPAGATOR.fields}
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers, _PROPAGATOR.extract(variables))
    return headers


@contextmanager
def _attach_context(trace_context: context.Context) -> Iterator[None]:
    context_token = context.attach(trace_context)
    try:
        yield
    finally:
        context.detach(context_token)


@contextmanager
def detach_trace_context() -> Iterator[None]:
    """Clears the trace context, so that a background loop does not add spans to its creator's trace."""
    with _attach_context(context.Context()):
        yield


@contextmanager
def trace_task(agent_id: str, task: Task) -> Iterator[None]:
    """Continues the task's trace, in a span with the attribute names of OpenTelemetry's A2A conventions."""
    caller_context = _PROPAGATOR.extract(task.metadata[RELAY_EXTENSION_URI], context.Context())
    attributes = {"a2a.task.id": task.id, "gen_ai.conversation.id": task.context_id, "gen_ai.agent.name": agent_id}
    span = _tracer.start_span(f"process {agent_id}", caller_context, trace.SpanKind.CONSUMER, attributes)
    # Without an SDK the span may be invalid, and would mask `caller_context`.
    with _attach_context(
        trace.set_span_in_context(span, caller_context) if span.get_span_context().is_valid else caller_context
    ):
        try:
            yield
        finally:
            span.end()


def mark_span_failed(error: Exception) -> None:
    """Records only the type of `error`, because its message may contain task content."""
    span = trace.get_current_span()
    span.set_attribute("error.type", type(error).__name__)
    span.set_status(trace.StatusCode.ERROR)
