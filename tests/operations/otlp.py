"""An OTLP receiver on loopback, for both gRPC and http/protobuf."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

PROTOCOLS = ("grpc", "http/protobuf")
GRPC_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}


def convert_value(any_value):
    if any_value.HasField("array_value"):
        return [convert_value(element) for element in any_value.array_value.values]
    return getattr(any_value, any_value.WhichOneof("value"))


def convert_attributes(attributes):
    return {item.key: convert_value(item.value) for item in attributes}


@dataclass
class Span:
    service: str
    name: str
    kind: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    links: list[tuple[str, str]]
    is_failed: bool
    tracestate: str = ""

    @classmethod
    def from_proto(cls, service, span):
        return cls(
            service=service,
            name=span.name,
            kind=trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
            trace_id=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex(),
            attributes=convert_attributes(span.attributes),
            links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
            is_failed=span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
            tracestate=span.trace_state,
        )


class OtlpReceiver:
    """Accepts only `protocol`, so received data proves that the hub used it. `pem_path` enables TLS."""

    def __init__(self, protocol="http/protobuf", pem_path=None):
        self.protocol, self._pem_path = protocol, pem_path
        self.headers = {}  # The headers of the latest export request.
        self.spans: list[Span] = []
        self.metrics = {}  # The latest value of each metric, by service and name.
        self._metrics_lock = threading.Lock()
        self.resources = {}
        self.bodies = {"traces": [], "metrics": []}
        self.port = self._serve_grpc() if protocol == "grpc" else self._serve_http()

    def build_settings(self, port=None):
        """Returns settings that make a hub export to this receiver, or to a proxy on `port`, at short intervals."""
        origin = "https://localhost" if self._pem_path else "http://127.0.0.1"
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{origin}:{port or self.port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
            "OTEL_BSP_SCHEDULE_DELAY": 100,
            "OTEL_METRIC_EXPORT_INTERVAL": 500,
        }

    def get_trace_spans(self, trace_id):
        return [span for span in self.spans if span.trace_id == trace_id]

    def record_export(self, signal, body, headers):
        self.headers = {name.lower(): value for name, value in headers}
        self.bodies[signal].append(body)
        if signal == "traces":
            for resource_data in ExportTraceServiceRequest.FromString(body).resource_spans:
                service = self._record_resource(resource_data)
                self.spans.extend(
                    [Span.from_proto(service, span) for scope in resource_data.scope_spans for span in scope.spans]
                )
        else:
            for resource_data in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                service = self._record_resource(resource_data)
                latest_metrics = {
                    (service, metric.name): metric for scope in resource_data.scope_metrics for metric in scope.metrics
                }
                with self._metrics_lock:
                    self.metrics = self.metrics | latest_metrics
        return b""

    def close(self):
        if self.protocol == "grpc":
            self._server.stop(0).wait()
        else:
            self._server.shutdown()
            self._server.server_close()

    def _record_resource(self, resource_data):
        resource = convert_attributes(resource_data.resource.attributes)
        self.resources[resource["service.name"]] = resource
        return resource["service.name"]

    def _serve_grpc(self):
        self._server = grpc.server(ThreadPoolExecutor(4))
        for signal, service in GRPC_SERVICES.items():
            export_handler = grpc.unary_unary_rpc_method_handler(
                lambda body, call, signal=signal: self.record_export(signal, body, call.invocation_metadata())
            )
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service, {"Export": export_handler})]
            )
        if self._pem_path:
            pem = self._pem_path.read_bytes()
            port = self._server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
        else:
            port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()
        return port

    def _serve_http(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        if self._pem_path:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._pem_path)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self._server.server_port


class _Server(ThreadingHTTPServer):
    # Five processes flush concurrently. If the listen backlog is full, a connection is retried only after 1 s.
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.headers["Content-Type"] == "application/x-protobuf"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.receiver.record_export(self.path.removeprefix("/v1/"), body, self.headers.items())
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
