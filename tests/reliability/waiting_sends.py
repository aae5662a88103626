"""Sends that wait for the end of a turn, on every route, each over a separate connection that a test can close."""

import json
import socket
from contextlib import suppress
from http.client import HTTPConnection, IncompleteRead

import grpc
from google.protobuf import json_format

from harness import build_rpc_body
from protocol import v03
from protocol.bindings import SERVICE, get_request_type, get_response_type

BLOCKING_ROUTES = ["json-rpc", "json-rpc v0.3", "http+json", "/rpc", "grpc"]
STREAMING_ROUTES = [f"{route} stream" for route in BLOCKING_ROUTES]
ROUTES = BLOCKING_ROUTES + STREAMING_ROUTES
RESPONSE_TIMEOUT_SECONDS = 600


def start_send(route, caller, executor, message, port=None):
    """Sends `message` on one of `ROUTES`, to `port` or else the caller's hub, without reading the response."""
    binding, is_streaming = route.removesuffix(" stream"), route.endswith(" stream")
    method = "SendStreamingMessage" if is_streaming else "SendMessage"
    port, base_path, params = port or caller.hub.port, f"/agents/{executor.id}/", {"message": message}
    match binding:
        case "grpc":
            return GrpcSend(port, caller.token, method, params | {"tenant": executor.id})
        case "json-rpc":
            path, body = base_path, build_rpc_body(method, params)
        case "json-rpc v0.3":
            path, body = base_path, build_rpc_body(v03.METHODS[method], v03.write_params(method, params))
        case "http+json":
            path, body = base_path + ("message:stream" if is_streaming else "message:send"), params
        case "/rpc":
            params |= {"metadata": {"to": executor.id}, "configuration": {"blocking": True}}
            path, body = "/rpc", build_rpc_body(v03.METHODS[method], params)
    return HttpSend(port, caller.token, path, body)


class HttpSend:
    def __init__(self, port, token, path, body):
        self._connection = HTTPConnection("127.0.0.1", port, timeout=RESPONSE_TIMEOUT_SECONDS)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._connection.request("POST", path, json.dumps(body), headers)

    def read_response(self):
        """Returns the status, the body, and whether the body was complete."""
        response = self._connection.getresponse()
        try:
            return response.status, response.read(), True
        except IncompleteRead as error:
            return response.status, error.partial, False

    def read_task(self):
        """Reads the whole response, and returns its task: for a stream, the initial snapshot."""
        status, body, is_complete = self.read_response()
        assert (status, is_complete) == (200, True), body
        return parse_task(body)

    def disconnect_client(self):
        """Half-closes the connection, and returns once the hub has closed its side."""
        self._connection.sock.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError):
            while self._connection.sock.recv(1 << 16):
                pass
        self.close()

    def close(self):
        self._connection.close()


def parse_task(body):
    events = [line.removeprefix(b"data:") for line in body.splitlines() if line.startswith(b"data:")]
    document = json.loads(events[0] if events else body)
    assert "error" not in document, document
    result = document.get("result", document)
    return result.get("task", result)


class GrpcSend:
    def __init__(self, port, token, method, params):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        self._metadata = [("authorization", f"Bearer {token}"), ("a2a-version", "1.0")]
        self._call = self._start_call(method, params)

    def _start_call(self, method, params):
        """On the wire, a unary response can be read as a stream of one message."""
        request = json_format.ParseDict(params, get_request_type(method)())
        path = f"/{SERVICE.full_name}/{method}"
        stub = self._channel.unary_stream(path, type(request).SerializeToString, get_response_type(method).FromString)
        return stub(request, metadata=self._metadata, timeout=RESPONSE_TIMEOUT_SECONDS)

    def read_task(self):
        return json_format.MessageToDict(list(self._call)[0])["task"]

    def disconnect_client(self):
        """Cancels the call. A response to a later call on the same connection shows that the hub read the reset."""
        self._call.cancel()
        with suppress(grpc.RpcError):
            list(self._start_call("GetTask", {}))
        self.close()

    def close(self):
        self._channel.close()
