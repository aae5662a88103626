"""Calls every route in /openapi.json as every kind of caller, and compares the statuses with access.txt."""

import re
from collections import defaultdict
from pathlib import Path

import grpc
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc
from access_fixtures import AccessFixtures
from google.protobuf import json_format, message_factory
from safety_helpers import INVALID_CREDENTIAL_MESSAGE, get_error_message

from harness import assert_success, build_message

JSON_MEDIA_TYPES = ("application/json", "application/a2a+json")
MOUNTS = ("/agents/{agent}", "")
PREFIXES = ("", "/{tenant}", "/a2a/v1", "/a2a/v1/{tenant}")


def read_access_table():
    lines = (Path(__file__).parent / "access.txt").read_text().splitlines()
    callers, *rows = (line.split() for line in lines if line and not line.startswith("#"))
    return {(method, path): dict(zip(callers, map(int, statuses), strict=True)) for method, path, *statuses in rows}


ACCESS_TABLE = read_access_table()


def normalize_path(path):
    return re.sub(r"\{\w+\}", "{}", path)


def expand_path(path):
    """Returns every path that a row's `path` can match."""
    if not path.startswith("*"):
        return [path]
    variants = [mount + prefix + path[1:].rstrip("/") for mount in MOUNTS for prefix in PREFIXES]
    return variants + [variant + "/" for variant in variants]


@pytest.fixture(scope="module")
def served_routes(hub):
    paths = assert_success(hub.get("/openapi.json"))["paths"]
    return {(method.upper(), normalize_path(path)) for path, methods in paths.items() for method in methods}


@pytest.fixture(scope="module")
def fixtures(hub, short_token_ttl_hub):
    return AccessFixtures(hub, short_token_ttl_hub)


def test_every_route_has_a_row(served_routes):
    covered_routes = {
        (method, normalize_path(variant)) for method, path in ACCESS_TABLE for variant in expand_path(path)
    }
    assert sorted(served_routes - covered_routes) == []


def get_http_status(fixtures, caller, method, row_path, path):
    token = fixtures.get_token(caller)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    options = fixtures.build_request_options(method, row_path)
    with fixtures.hub.http.stream(method, path.format_map(fixtures), headers=headers, **options) as response:
        status = response.status_code
        if method != "HEAD" and response.headers.get("content-type", "").startswith(JSON_MEDIA_TYPES):
            body = response.read() and response.json()
            assert status >= 400 or "error" not in body, f"{caller} {path}: {body}"
            if status == 200 and row_path == "/relay/my/user-token":
                fixtures.replace_user_token(caller, body["userToken"])
            if status == 401:
                assert response.headers["WWW-Authenticate"].startswith("Bearer")
            if status in (401, 403) and caller in ("for", "exp", "rev"):
                assert get_error_message(response) == (
                    "invalid admin credential" if "/admin/" in path else INVALID_CREDENTIAL_MESSAGE
                )
    if status < 400 and method not in ("GET", "HEAD"):
        fixtures.clear_resources()
        if row_path == "/relay/agents/{agent}/revoke":
            fixtures.restore_agent()
        if (method, row_path) == ("PUT", "/relay/agents/{agent}/remote"):
            fixtures.remove_remote_server()
    return status


def select_caller_per_status(expected_statuses, rotation):
    """Returns one entry of `expected_statuses` per status. Successive values of `rotation` select other callers."""
    callers_by_status = defaultdict(list)
    for caller, status in expected_statuses.items():
        callers_by_status[status].append(caller)
    return {callers[rotation % len(callers)]: status for status, callers in callers_by_status.items()}


@pytest.mark.parametrize(("method", "row_path"), ACCESS_TABLE, ids=[" ".join(route) for route in ACCESS_TABLE])
def test_each_caller_gets_the_status_in_the_table(fixtures, served_routes, method, row_path):
    row_statuses = ACCESS_TABLE[method, row_path]
    paths = [path for path in expand_path(row_path) if (method, normalize_path(path)) in served_routes]
    assert paths, f"{method} {row_path} is not in served_routes"
    fixtures.clear_resources()
    # One handler serves all of a row's paths, so the first gets every caller and each alias one caller per status.
    for index, path in enumerate(paths):
        expected_statuses = select_caller_per_status(row_statuses, index) if index else row_statuses
        statuses = {caller: get_http_status(fixtures, caller, method, row_path, path) for caller in expected_statuses}
        assert statuses == expected_statuses, path


GRPC_METHODS = list(a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods)
GRPC_ROWS = {
    "SendMessage": "POST */message:send",
    "SendStreamingMessage": "POST */message:stream",
    "GetTask": "GET */tasks/{task}",
    "ListTasks": "GET */tasks",
    "CancelTask": "POST */tasks/{task}:cancel",
    "SubscribeToTask": "GET */tasks/{task}:subscribe",
    "CreateTaskPushNotificationConfig": "POST */tasks/{task}/pushNotificationConfigs",
    "GetTaskPushNotificationConfig": "GET */tasks/{task}/pushNotificationConfigs/{webhook}",
    "ListTaskPushNotificationConfigs": "GET */tasks/{task}/pushNotificationConfigs",
    "DeleteTaskPushNotificationConfig": "DELETE */tasks/{task}/pushNotificationConfigs/{webhook}",
    "GetExtendedAgentCard": "GET */extendedAgentCard",
}
HTTP_STATUS_BY_GRPC_CODE = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404}


def get_grpc_status(fixtures, stub, caller, method):
    fields = {"tenant": fixtures.agent, "message": build_message(), "configuration": {"returnImmediately": True}}
    if "Push" in method.name:
        fields |= {"taskId": fixtures.task, "id": fixtures.webhook, "url": f"{fixtures.hub.url}/healthz"}
    else:
        fields["id"] = fixtures.task
    request = message_factory.GetMessageClass(method.input_type)()
    json_format.ParseDict(fields, request, ignore_unknown_fields=True)
    token = fixtures.get_token(caller)
    metadata = [("a2a-version", "1.0")] + ([("authorization", f"Bearer {token}")] if token else [])
    try:
        response = getattr(stub, method.name)(request, metadata=metadata, timeout=20)
        if method.server_streaming:
            next(response)
            response.cancel()
    except grpc.RpcError as error:
        return HTTP_STATUS_BY_GRPC_CODE.get(error.code().name, error.code())
    fixtures.clear_resources()
    return 200


@pytest.mark.parametrize("method", GRPC_METHODS, ids=lambda method: method.name)
def test_each_grpc_method_follows_the_row_of_its_http_route(fixtures, method):
    expected_statuses = ACCESS_TABLE[tuple(GRPC_ROWS[method.name].split())]
    with grpc.insecure_channel(fixtures.hub.address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        stub = a2a_pb2_grpc.A2AServiceStub(channel)
        assert {
            caller: get_grpc_status(fixtures, stub, caller, method) for caller in expected_statuses
        } == expected_statuses
