"""Internal RPCs require the internal token. The RPCs are read from proto/, so new ones are tested too."""

import re

import grpc
import pytest
from safety_helpers import assert_error, get_identity

from harness import ROOT, find_free_port, wait_until

SERVICES = ("identity", "directory", "router", "artifacts")


def list_declared_rpcs():
    for proto_path in sorted((ROOT / "proto/hub/v1").glob("*.proto")):
        service = None
        for kind, name in re.findall(r"^\s*(service|rpc)\s+(\w+)", proto_path.read_text(), re.MULTILINE):
            if kind == "service":
                service = name
            else:
                yield proto_path.stem, f"/hub.v1.{service}/{name}"


RPCS = list(list_declared_rpcs())


def get_rpc_status(address, method, authorization=None, timeout=10, storage_format="2"):
    """Returns the status of a call with one empty message. On the wire, every kind of RPC can be read as a stream."""
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        metadata = [("authorization", authorization)] if authorization else []
        metadata += [("hub-storage-format", storage_format)] if storage_format else []
        responses = channel.unary_stream(method)(b"", metadata=metadata, timeout=timeout)
        try:
            next(responses, None)
        except grpc.RpcError as error:
            return error.code()
        return grpc.StatusCode.OK


@pytest.fixture(scope="module")
def cluster(make_module_hub):
    """Each service in its own process, as `serve` runs them."""
    ports = {name: find_free_port() for name in SERVICES}
    urls = {f"A2A_{name.upper()}_URL": f"http://127.0.0.1:{port}" for name, port in ports.items()}
    gateway = make_module_hub(start=False, **urls)
    binary_path = gateway.command[0]
    gateway.command = [binary_path, "migrate"]
    assert gateway.spawn().wait(60) == 0, gateway.read_log()

    services = {name: make_module_hub(replica_of=gateway, start=False, port=port) for name, port in ports.items()}
    services["gateway"] = gateway
    for name, service in services.items():
        service.command = [binary_path, "serve", name]
        service.settings["A2A_LISTEN"] = service.address
        service.spawn()
    gateway.wait_until_ready()
    for name in SERVICES:
        wait_until(
            lambda name=name: (
                get_rpc_status(services[name].address, "/unknown.Service/Method") != grpc.StatusCode.UNAVAILABLE
            ),
            description=name,
        )
    return services


def test_every_service_declares_rpcs():
    assert {service for service, _ in RPCS} == set(SERVICES)
    # ServeBatch has streaming requests, and ListRemoteAgents returns credentials without authorizing a caller.
    assert {"/hub.v1.Router/ServeBatch", "/hub.v1.Identity/ListRemoteAgents"} <= {method for _, method in RPCS}


@pytest.fixture(scope="module")
def invalid_credentials(cluster):
    gateway = cluster["gateway"]
    internal_token = gateway.internal_token
    tokens = ["", internal_token[:-1], internal_token + "x", gateway.admin_token, gateway.register().token]
    return [None, internal_token, *(f"Bearer {token}".strip() for token in tokens)]


@pytest.mark.parametrize(("service", "method"), RPCS, ids=[method for _, method in RPCS])
def test_an_internal_rpc_requires_the_internal_credential(cluster, invalid_credentials, service, method):
    address, valid_credential = cluster[service].address, f"Bearer {cluster[service].internal_token}"
    assert {get_rpc_status(address, method, invalid_credential) for invalid_credential in invalid_credentials} == {
        grpc.StatusCode.UNAUTHENTICATED
    }
    status = get_rpc_status(
        address, method, valid_credential, timeout=1
    )  # A stream without messages exceeds the deadline.
    assert status not in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED)


@pytest.mark.parametrize("storage_format", [None, "3"])
def test_a_service_of_another_storage_format_is_refused(cluster, storage_format):
    identity, method = cluster["identity"], "/hub.v1.Identity/ChangesAfter"
    authorization = f"Bearer {identity.internal_token}"
    assert get_rpc_status(identity.address, method, authorization) == grpc.StatusCode.OK
    status = get_rpc_status(identity.address, method, authorization, storage_format=storage_format)
    assert status == grpc.StatusCode.UNAVAILABLE


def test_the_public_port_serves_no_internal_rpc(cluster):
    hub = cluster["gateway"]
    status_codes = {get_rpc_status(hub.address, method, f"Bearer {hub.internal_token}") for _, method in RPCS}
    assert status_codes == {grpc.StatusCode.UNIMPLEMENTED}


def test_an_unknown_service_gets_a_grpc_status(cluster):
    response = cluster["gateway"].post("/other.Service/Method", headers={"Content-Type": "application/grpc"})
    assert (response.status_code, response.headers["grpc-status"]) == (200, "12")


def test_the_internal_credential_is_rejected_by_the_public_api(cluster):
    hub = cluster["gateway"]
    for path in ("/relay/whoami", "/relay/admin/accounts"):
        assert_error(hub.get(path, hub.internal_token), 403)


def test_while_identity_is_unavailable_a_valid_token_gets_503_not_403(cluster):
    agent, identity = cluster["gateway"].register(), cluster["identity"]
    get_identity(agent)
    identity.kill()
    try:
        wait_until(lambda: agent.get("/relay/whoami").status_code != 200, description="the cached credential to expire")
        assert_error(agent.get("/relay/whoami"), 503)
    finally:
        identity.spawn()
    wait_until(lambda: agent.get("/relay/whoami").status_code == 200, description="identity to restart")
