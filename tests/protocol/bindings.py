"""One client interface over four bindings. Requests and responses are v1.0 JSON, regardless of the wire format.

Every response is also parsed strictly as the specification's protobuf type, so an unknown field fails any test.
"""

import json
import queue
import threading
from dataclasses import dataclass, field
from functools import cache

import grpc
from a2a.types import a2a_pb2
from google.protobuf import json_format, message_factory
from google.rpc import error_details_pb2, status_pb2  # noqa: F401 - registers the types of error details

from harness import build_message, build_rpc_body
from protocol import v03

SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]


def get_request_type(method):
    return message_factory.GetMessageClass(SERVICE.methods_by_name[method].input_type)


def get_response_type(method):
    return message_factory.GetMessageClass(SERVICE.methods_by_name[method].output_type)


def assert_matches_schema(response, message_type):
    _assert_camel_case(response, json_format.ParseDict(response, message_type()).DESCRIPTOR)
    return response


def _assert_camel_case(value, descriptor):
    if descriptor.full_name.startswith("google.") or descriptor.GetOptions().map_entry:
        return
    fields = {entry.json_name: entry for entry in descriptor.fields}
    for key, item in value.items():
        assert key in fields, f"{key} is not a JSON field name of {descriptor.name}"
        if fields[key].message_type:
            for element in item if isinstance(item, list) else [item]:
                _assert_camel_case(element, fields[key].message_type)


@dataclass
class A2aError(Exception):
    """`code` is a JSON-RPC number, or a gRPC status name on the other two bindings."""

    code: int | str
    message: str
    details: list = field(default_factory=list)
    http_status: int | None = None

    def __str__(self):
        return repr(self)

    def get_detail(self, name):
        [matching_detail] = [
            entry for entry in self.details if entry["@type"] == f"type.googleapis.com/google.rpc.{name}"
        ]
        return matching_detail


class Events:
    """A stream's events. A stream that ends in an error raises `A2aError`."""

    def read_event(self, timeout=20):
        event = self._read_next(timeout)
        assert event is not None, "the stream ended"
        return event

    def read_events(self, event_count):
        return [self.read_event() for _ in range(event_count)]

    def read_remaining_events(self):
        return list(iter(lambda: self._read_next(20), None))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class SseEvents(Events):
    def __init__(self, sse, parse_response):
        self.sse, self._parse_response, self.close = sse, parse_response, sse.close
        self.received_events = []

    def _read_next(self, timeout):
        if not self.sse.is_sse:
            raise AssertionError(
                f"not a stream: {self._parse_response(self.sse.response.json(), self.sse.status_code)}"
            )
        try:
            event = self.sse.read_event(timeout)
        except AssertionError:
            if self.sse.ended_cleanly is None:
                raise
            if not self.sse.ended_cleanly:
                raise A2aError("UNAVAILABLE", "the connection closed before the end of the body") from None
            return None
        self.received_events.append(event)
        return self._parse_response(event.json, self.sse.status_code)


class GrpcEvents(Events):
    def __init__(self, call):
        self._call, self.close = call, call.cancel
        self._queue = queue.Queue()
        threading.Thread(target=self._enqueue_events, daemon=True).start()

    def _enqueue_events(self):
        try:
            for event in self._call:
                self._queue.put(json_format.MessageToDict(event))
        except grpc.RpcError as error:
            self._queue.put(_convert_grpc_error(error))
        self._queue.put(None)

    def _read_next(self, timeout):
        event = self._queue.get(timeout=timeout)
        if isinstance(event, A2aError):
            raise event
        return event


class Binding:
    """A client that calls the agent `target` with the token of `caller`. Without `target` it calls the hub's root."""

    def __init__(self, caller, target=None, headers=None):
        self.hub, self.token, self.target = caller.hub, caller.token, getattr(target, "id", target)
        self.base_path = f"/agents/{self.target}" if target else ""
        self.headers = {"A2A-Version": "1.0"} | (headers or {})

    def send_message(self, text="hello", configuration=None, metadata=None, **fields):
        params = {"message": build_message(text, **fields), "configuration": configuration, "metadata": metadata}
        return self.call_method("SendMessage", {key: value for key, value in params.items() if value})["task"]

    def submit_task(self, text="hello", configuration=None, **options):
        """Sends without waiting for the agent."""
        return self.send_message(text, {"returnImmediately": True, **(configuration or {})}, **options)

    def send_streaming_message(self, text="hello", **fields):
        return self.open_stream("SendStreamingMessage", {"message": build_message(text, **fields)})

    def subscribe_to_task(self, task):
        return self.open_stream("SubscribeToTask", {"id": task["id"]})

    def get_task(self, task, **params):
        return self.call_method("GetTask", {"id": task["id"], **params})

    def cancel_task(self, task):
        return self.call_method("CancelTask", {"id": task["id"]})

    def list_task_ids(self, **params):
        return [task["id"] for task in self.call_method("ListTasks", params).get("tasks", [])]


class JsonRpc(Binding):
    def call_method(self, method, params):
        response = self.hub.post(
            self.base_path or "/", self.token, self._build_body(method, params), headers=self.headers
        )
        return self._parse_response(method, response.json(), response.status_code)

    def open_stream(self, method, params):
        sse = self.hub.stream(self.base_path or "/", self.token, self._build_body(method, params), headers=self.headers)
        return SseEvents(sse, lambda body, status: self._parse_response(method, body, status))

    def _build_body(self, method, params):
        return build_rpc_body(method, params)

    def _parse_response(self, method, body, status):
        assert body["jsonrpc"] == "2.0"
        if error := body.get("error"):
            raise A2aError(error["code"], error["message"], error.get("data", []), status)
        assert (status, body["id"]) == (200, 1)
        return assert_matches_schema(self._convert_result(method, body["result"]), get_response_type(method))

    def _convert_result(self, method, result):
        return result


class V03(JsonRpc):
    def __init__(self, caller, target=None, headers=None):
        super().__init__(caller, target)
        self.headers = headers or {}

    def _build_body(self, method, params):
        return build_rpc_body(v03.METHODS[method], v03.write_params(method, params))

    def _convert_result(self, method, result):
        return v03.read_result(method, result)


class Rest(Binding):
    ROUTES = {
        "SendMessage": "POST /message:send",
        "SendStreamingMessage": "POST /message:stream",
        "GetTask": "GET /tasks/{id}",
        "ListTasks": "GET /tasks",
        "CancelTask": "POST /tasks/{id}:cancel",
        "SubscribeToTask": "POST /tasks/{id}:subscribe",
        "CreateTaskPushNotificationConfig": "POST /tasks/{taskId}/pushNotificationConfigs",
        "GetTaskPushNotificationConfig": "GET /tasks/{taskId}/pushNotificationConfigs/{id}",
        "ListTaskPushNotificationConfigs": "GET /tasks/{taskId}/pushNotificationConfigs",
        "DeleteTaskPushNotificationConfig": "DELETE /tasks/{taskId}/pushNotificationConfigs/{id}",
        "GetExtendedAgentCard": "GET /extendedAgentCard",
    }

    def call_method(self, method, params):
        response = self.hub.request(**self._build_request(method, params))
        return self._parse_response(method, response.json(), response.status_code)

    def open_stream(self, method, params):
        sse = self.hub.stream(**self._build_request(method, params))
        return SseEvents(sse, lambda body, status: self._parse_response(method, body, status))

    def _build_request(self, method, params):
        http_method, path = self.ROUTES[method].split()
        remaining_params = {key: value for key, value in params.items() if f"{{{key}}}" not in path}
        payload = {"json": remaining_params or None} if http_method == "POST" else {"params": remaining_params}
        route = {"method": http_method, "path": self.base_path + path.format(**params)}
        return {**route, **payload, "token": self.token, "headers": self.headers}

    def _parse_response(self, method, body, status):
        if error := body.get("error"):
            assert status in (200, error["code"]), (
                f"HTTP status is {status}; expected 200 or error.code {error['code']}"
            )
            raise A2aError(error["status"], error["message"], error.get("details", []), error["code"])
        assert status == 200, json.dumps(body)
        return assert_matches_schema(body, get_response_type(method))


class Grpc(Binding):
    @property
    def _channel(self):
        return _get_channel(self.hub.process, self.hub.address)

    def call_method(self, method, params):
        try:
            return json_format.MessageToDict(self._start_call(self._channel.unary_unary, method, params))
        except grpc.RpcError as error:
            raise _convert_grpc_error(error) from None

    def open_stream(self, method, params):
        return GrpcEvents(self._start_call(self._channel.unary_stream, method, params))

    def _start_call(self, create_stub, method, params):
        request = json_format.ParseDict({"tenant": self.target or "", **params}, get_request_type(method)())
        headers = self.headers | ({"Authorization": f"Bearer {self.token}"} if self.token else {})
        stub = create_stub(
            f"/{SERVICE.full_name}/{method}", type(request).SerializeToString, get_response_type(method).FromString
        )
        return stub(request, metadata=[(name.lower(), value) for name, value in headers.items()], timeout=60)


@cache
def _get_channel(process, address):
    """Returns one channel per hub `process`, so that a restarted hub does not inherit a reconnect backoff."""
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)])


def _convert_grpc_error(error):
    encoded_status = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    details = json_format.MessageToDict(status_pb2.Status.FromString(encoded_status)).get("details", [])
    return A2aError(error.code().name, error.details(), details)


V1_BINDINGS = [JsonRpc, Rest, Grpc]
ALL_BINDINGS = [*V1_BINDINGS, V03]
