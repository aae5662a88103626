"""A request's id is in its response, in the body of a server error, and in the logs of the services that handle it."""

import asyncio
import json
import math
import re
import time
from contextlib import closing

import grpc
import pytest
from a2a.types import ListTasksRequest

from a2a_hub import AgentClient, HubError, Persona
from agents.fault_proxy import FaultProxy
from harness import make_unique_name, wait_until
from operations.cluster import create_services, run_migrations, start_services, wait_until_live
from protocol.bindings import ALL_BINDINGS, SERVICE, A2aError

GENERATED_ID = re.compile(r"[0-9a-f]{16}")
FAILURE_MESSAGE = "a request failed"
MAX_FAILURE_LINES_PER_SECOND = 10


@pytest.fixture(scope="module")
def agent(hub):
    return hub.register()


@pytest.fixture(scope="module")
def isolated_gateway(make_module_hub):
    """A gateway whose internal services are not running, so it responds to every authenticated call with 503."""
    gateway = create_services(make_module_hub)["gateway"]
    gateway.spawn()
    wait_until_live(gateway)
    return gateway


def read_log_entries(service):
    return [json.loads(line) for line in service.read_log().splitlines(keepends=True) if line.endswith("}\n")]


def wait_for_log_entries(service, request_id):
    return wait_until(
        lambda: [entry for entry in read_log_entries(service) if entry.get("request_id") == request_id],
        description=f"a log line with request_id {request_id}",
    )


def test_every_response_has_a_new_id(hub, agent):
    paths = ["/", "/healthz", "/console/", "/openapi.json", "/relay/whoami", "/relay/unknown", "/relay/admin/top"]
    responses = [agent.get(path) for path in paths]
    responses += [hub.get("/relay/whoami", "forged"), agent.post("/rpc", content=b"{"), agent.request("PATCH", "/rpc")]
    with agent.stream_inbox() as stream:
        responses.append(stream.response)

    request_ids = [response.headers.get("X-Request-Id", "") for response in responses]
    assert all(map(GENERATED_ID.fullmatch, request_ids)), request_ids
    assert len(set(request_ids)) == len(responses)


@pytest.mark.parametrize("request_id", ["a", "Load.balancer_1:4-F", "x" * 64])
def test_a_valid_id_of_the_caller_is_returned(agent, request_id):
    assert agent.get("/relay/whoami", headers={"X-Request-Id": request_id}).headers["X-Request-Id"] == request_id


@pytest.mark.parametrize("request_id", [b"", b"x" * 65, b"two words", b'"quoted"', "é".encode()])
def test_an_invalid_id_of_the_caller_is_replaced(agent, request_id):
    response = agent.get("/relay/whoami", headers={"X-Request-Id": request_id})
    assert response.status_code == 200
    assert GENERATED_ID.fullmatch(response.headers["X-Request-Id"])


@pytest.mark.parametrize(("method", "expected_code"), [("ListTasks", "OK"), ("GetTask", "INVALID_ARGUMENT")])
def test_a_grpc_response_has_the_id(hub, agent, method, expected_code):
    request = ListTasksRequest(tenant=agent.id).SerializeToString()
    metadata = [("authorization", f"Bearer {agent.token}"), ("a2a-version", "1.0"), ("x-request-id", "grpc-1")]
    with grpc.insecure_channel(hub.address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary(f"/{SERVICE.full_name}/{method}").future(request, metadata=metadata, timeout=20)
        assert call.code().name == expected_code
        # An error has a single block of headers, which gRPC reports as trailers.
        assert dict([*call.initial_metadata(), *call.trailing_metadata()])["x-request-id"] == "grpc-1"


def test_the_body_of_a_client_error_has_no_id(agent):
    headers = {"X-Request-Id": "client-error-1"}
    for path in ("/relay/tasks/t-unknown", f"/agents/{agent.id}/tasks/t-unknown"):
        response = agent.get(path, headers=headers)
        assert response.status_code == 404
        assert "client-error-1" not in response.text


@pytest.mark.parametrize("binding", ALL_BINDINGS, ids=lambda binding: binding.__name__)
def test_a_server_error_has_the_id_on_every_binding_and_is_logged(isolated_gateway, agent, binding):
    request_id = make_unique_name("request")

    with pytest.raises(A2aError) as exception_info:
        binding(agent.with_hub(isolated_gateway), agent, {"X-Request-Id": request_id}).submit_task()

    metadata = exception_info.value.get_detail("ErrorInfo")["metadata"]
    assert (metadata["code"], metadata["requestId"]) == ("UNAVAILABLE", request_id)
    entries = wait_for_log_entries(isolated_gateway, request_id)
    assert ("WARN", FAILURE_MESSAGE) in [(entry["level"], entry["fields"]["message"]) for entry in entries]


def test_hubctl_shows_the_id_of_a_server_error(isolated_gateway, make_hubctl, agent):
    with closing(FaultProxy(isolated_gateway.url)) as proxy:
        # A client does not retry after such a long delay.
        proxy.retry_after_seconds = 600
        result = make_hubctl(proxy.url).run_command("tasks", status=None, env={"A2A_TOKEN": agent.token})

    assert result.returncode != 0
    assert wait_for_log_entries(isolated_gateway, GENERATED_ID.search(result.stderr)[0])


def test_the_python_sdk_shows_the_id_of_a_server_error(isolated_gateway, tmp_path):
    async def register_agent():
        persona = Persona("bot", "owner")
        async with AgentClient(isolated_gateway.url, persona, token_dir=tmp_path, retry_seconds=0) as client:
            await client.register()

    with pytest.raises(HubError) as exception_info:
        asyncio.run(register_agent())

    assert exception_info.value.request_id in str(exception_info.value)
    assert wait_for_log_entries(isolated_gateway, exception_info.value.request_id)


def test_failure_logging_is_rate_limited_and_excludes_probes(isolated_gateway, agent):
    def count_failure_lines(request_id):
        return sum(
            (entry.get("request_id"), entry["fields"].get("message")) == (request_id, FAILURE_MESSAGE)
            for entry in read_log_entries(isolated_gateway)
        )

    assert isolated_gateway.get("/readyz", headers={"X-Request-Id": "probe"}).status_code == 503
    start_time = time.monotonic()
    for _ in range(100):
        assert isolated_gateway.get("/relay/whoami", agent.token, headers={"X-Request-Id": "burst"}).status_code == 503
    window_count = math.ceil(time.monotonic() - start_time) + 1

    assert count_failure_lines("burst") <= MAX_FAILURE_LINES_PER_SECOND * window_count
    assert count_failure_lines("probe") == 0


def test_the_gateway_and_the_failing_service_log_the_id_of_the_response(make_hub, make_proxy, stores):
    s3_proxy = make_proxy(stores.s3_port)
    services = create_services(make_hub, A2A_S3_ENDPOINT=s3_proxy.url)
    run_migrations(services["gateway"])
    start_services(*services.values())
    agent = services["gateway"].register()
    s3_proxy.drop_connections()

    response = agent.try_upload_file(None, b"figures")

    request_id = response.headers["X-Request-Id"]
    assert (response.status_code, response.json()["requestId"]) == (503, request_id)
    for role in ("gateway", "artifacts"):
        assert wait_for_log_entries(services[role], request_id)
