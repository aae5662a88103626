"""Round trips on a hub that samples a tenth of its traces, against one that does not trace."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import wait_until

from . import workloads
from .environment import Environment
from .report import Row, compute_ratio


class OtlpSink(ThreadingHTTPServer):
    """Accepts OTLP over HTTP and only counts the bytes, since a collector would run on other cores."""

    received_bytes = 0

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), ExportHandler)


class ExportHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: OtlpSink

    def handle(self) -> None:
        # The hub is killed at the end of the section, which can reset its connections.
        with suppress(ConnectionResetError):
            super().handle()

    def do_POST(self) -> None:
        self.server.received_bytes += len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def run_benchmark(environment: Environment) -> Iterator[Row]:
    with OtlpSink() as sink:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{sink.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": 0.1,
        }
        with (
            environment.start_hub() as untraced_hub,
            environment.start_hub(**settings) as traced_hub,
            environment.start_echo_pair(untraced_hub) as (*_, untraced_target),
            environment.start_echo_pair(traced_hub) as (*_, traced_target),
        ):
            targets = {"Tracing off": untraced_target, "Sampling 10%": traced_target}
            caller_count = environment.options.saturating_caller_count
            cases = {
                name: (workloads.build_echo_workload([target.route]).with_callers(caller_count), target.process_groups)
                for name, target in targets.items()
            }
            results = environment.run_interleaved(cases)
            # Spans are exported in periodic batches, so a short run can end before the first.
            with suppress(AssertionError):
                wait_until(lambda: sink.received_bytes, 10)
        sink.shutdown()
    for name, run_set in results.items():
        yield run_set.build_row(name)
        yield run_set.build_cpu_row(name)
    failed_count = int(not sink.received_bytes)
    environment.record_results(1 - failed_count, failed_count, "the hub exported no spans")
    overhead = 1 - compute_ratio(results["Sampling 10%"].rate, results["Tracing off"].rate)
    result = f"{overhead:.1%} of the rate, with {sink.received_bytes / 1000:,.0f} KB of spans exported"
    yield Row("Tracing overhead", result, "under 10%", overhead < 0.1, failed_count, {"overhead": overhead})
