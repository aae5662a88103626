"""Batch spans, sampling, and collector failures."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness import STAMP_URI, assert_success, wait_until
from operations.certificates import CertificateAuthority
from operations.cluster import complete_file_task, create_services, wait_until_live
from operations.otlp import PROTOCOLS, OtlpReceiver
from operations.trace_tree import Trace, parse_traceparent

STOP_TIMEOUT_SECONDS = 10
LONG_DELAY_MS = 600_000  # Longer than any test.
parametrize_protocols = pytest.mark.parametrize("receiver", PROTOCOLS, indirect=True)


def test_a_batch_is_the_child_of_one_request_and_links_to_every_request_in_it(make_hub, receiver):
    hub = make_hub(**receiver.build_settings())
    caller, executor = hub.register_pair()
    traces = []

    def find_batch_spans():
        return [span for span in receiver.spans if span.name == "write batch"]

    def send_burst_and_check_batching():
        burst_traces = [Trace(receiver) for _ in range(16)]
        with ThreadPoolExecutor(len(burst_traces)) as pool:
            list(pool.map(lambda trace: caller.send(executor, headers=trace.headers), burst_traces))
        traces.extend(burst_traces)
        return any(len(batch_span.links) > 1 for batch_span in find_batch_spans())

    wait_until(send_burst_and_check_batching, description="sends to share a batch", interval=0.3)
    hub.stop()

    send_span_ids = [(trace.id, trace.get_span(name="hub.v1.Router/Send").id) for trace in traces]
    assert sorted(link for batch_span in find_batch_spans() for link in batch_span.links) == sorted(send_span_ids)
    for batch_span in find_batch_spans():
        assert (batch_span.trace_id, batch_span.parent_id) in batch_span.links


def test_sampling_follows_the_caller_by_default_and_excludes_background_work(make_hub, receiver):
    hub = make_hub(OTEL_SERVICE_NAME="custom-service", A2A_SWEEP_INTERVAL=0.1, **receiver.build_settings())
    wait_until(lambda: len(receiver.bodies["metrics"]) >= 2, description="periodic jobs to run")
    caller, executor = hub.register_pair()
    sampled_trace, unsampled_trace = Trace(receiver), Trace(receiver, is_sampled=False)
    trace_contexts = [
        parse_traceparent(caller.send(executor, headers=headers)["metadata"][STAMP_URI]["traceparent"])
        for headers in (sampled_trace.headers, unsampled_trace.headers, {}, {"traceparent": "00-not-a-trace"})
    ]
    assert_success(caller.post("/relay/artifacts", files={"file": b"figures"}, headers=unsampled_trace.headers))
    hub.stop()

    assert [(trace_id, is_sampled) for trace_id, _, is_sampled in trace_contexts[:2]] == [
        (sampled_trace.id, True),
        (unsampled_trace.id, False),
    ]
    assert [bool(receiver.get_trace_spans(trace_id)) for trace_id, _, _ in trace_contexts] == [True, False, True, True]
    assert {span.service for span in receiver.spans} == {"custom-service"}
    assert {span.name.split()[0] for span in receiver.spans if not span.parent_id} == {"POST", "SendMessage"}, (
        "expected only requests as root spans"
    )


def test_a_zero_ratio_sampler_exports_only_traces_that_the_caller_sampled(make_hub, receiver):
    sampler_settings = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": 0}
    hub = make_hub(OTEL_METRICS_EXPORTER="none", **sampler_settings, **receiver.build_settings())
    caller, executor = hub.register_pair()
    trace = Trace(receiver)
    complete_file_task(caller, executor)
    caller.send(executor, headers=trace.headers)
    hub.stop()

    assert {span.trace_id for span in receiver.spans} == {trace.id}
    assert receiver.metrics == {}


@pytest.mark.parametrize(
    "tracing_settings", [{"OTEL_TRACES_SAMPLER": "always_off"}, {"OTEL_TRACES_EXPORTER": "none"}], ids=str
)
def test_with_tracing_disabled_metrics_are_exported_and_traceparent_is_propagated(make_hub, receiver, tracing_settings):
    hub = make_hub(**tracing_settings, **receiver.build_settings())
    caller, executor = hub.register_pair()
    trace = Trace(receiver)
    caller.send(executor, headers=trace.headers)
    assert parse_traceparent(executor.wait_for_task()["metadata"][STAMP_URI]["traceparent"])[0] == trace.id
    hub.stop()

    assert receiver.spans == []
    assert receiver.metrics


@parametrize_protocols
def test_an_unreachable_or_stalled_collector_does_not_block_requests(make_hub, make_proxy, receiver):
    collector_proxy = make_proxy(receiver.port)
    collector_proxy.drop_connections()
    # Exports do not time out and the queue holds 32 spans, so a request that blocked on either would hang.
    hub = make_hub(
        OTEL_EXPORTER_OTLP_TIMEOUT=LONG_DELAY_MS,
        OTEL_BSP_MAX_QUEUE_SIZE=32,
        **receiver.build_settings(collector_proxy.port),
    )
    caller, executor = hub.register_pair()
    complete_file_task(caller, executor)
    assert receiver.spans == []

    collector_proxy.restore_traffic()
    trace = Trace(receiver)
    wait_until(
        lambda: caller.get("/relay/whoami", headers=trace.headers) and trace.spans, description="span export to resume"
    )

    collector_proxy.stall_traffic()
    for _ in range(4):
        complete_file_task(caller, executor)
    assert hub.stop(STOP_TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize(("receiver", "process_count"), [("http/protobuf", 5), ("grpc", 1)], indirect=["receiver"])
def test_sigterm_flushes_the_spans_and_metrics_of_every_process(make_hub, receiver, process_count):
    long_intervals = {"OTEL_BSP_SCHEDULE_DELAY": LONG_DELAY_MS, "OTEL_METRIC_EXPORT_INTERVAL": LONG_DELAY_MS}
    hub = make_hub(split=process_count > 1, **receiver.build_settings() | long_intervals)
    complete_file_task(*hub.register_pair())
    assert receiver.bodies == {"traces": [], "metrics": []}

    assert hub.stop(STOP_TIMEOUT_SECONDS) == 0
    assert (
        len({span.service for span in receiver.spans})
        == len({service for service, _ in receiver.metrics})
        == process_count
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collector_behind_tls_gets_the_headers_only_if_its_certificate_is_trusted(make_hub, tmp_path, protocol):
    authority, roots_file, certificate_file = CertificateAuthority(), tmp_path / "roots.pem", tmp_path / "collector.pem"
    certificate_file.write_bytes(b"".join(authority.issue_certificate("localhost")))
    with closing(OtlpReceiver(protocol, certificate_file)) as receiver:
        settings = {
            "SSL_CERT_FILE": roots_file,
            "SSL_CERT_DIR": None,
            "OTEL_EXPORTER_OTLP_HEADERS": "api-key=secret-api-key",
        }
        gateway = create_services(make_hub, **settings, **receiver.build_settings())["gateway"]

        def export_with_trust_root(trusted_authority):
            roots_file.write_bytes(trusted_authority.pem)
            gateway.spawn()
            wait_until_live(gateway)
            gateway.get("/unknown")
            assert gateway.stop(STOP_TIMEOUT_SECONDS) == 0
            return bool(receiver.spans), bool(receiver.metrics), receiver.headers.get("api-key")

        assert export_with_trust_root(CertificateAuthority()) == (False, False, None)
        assert export_with_trust_root(authority) == (True, True, "secret-api-key")
    assert "secret-api-key" not in gateway.read_log()
