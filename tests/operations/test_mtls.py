"""Mutual TLS between the services."""

import subprocess

import grpc
import pytest

from harness import build_clean_env, find_free_port, wait_until
from operations.certificates import CertificateAuthority
from operations.cluster import complete_file_task, create_services, run_migrations, start_services, stop_services
from operations.ops_port import INTERNAL_ROLES

HOST = "localhost"
CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.ssl_target_name_override", HOST),
    ("grpc.use_local_subchannel_pool", 1),
]
NO_OP_METHODS = {
    "identity": "/hub.v1.Identity/ChangesAfter",
    "directory": "/hub.v1.Directory/GetKeys",
    "router": "/hub.v1.Router/FilterLinkedFiles",
    "artifacts": "/hub.v1.Artifacts/MarkReferenced",
}


@pytest.fixture
def authority():
    return CertificateAuthority()


@pytest.fixture
def services(make_hub, authority, tmp_path):
    """The five services, migrated but not started."""
    services = create_services(make_hub, f"https://{HOST}", **authority.install_files(tmp_path / "tls", HOST))
    run_migrations(services["gateway"])
    return services


def get_call_status(services, role, trusted_authority=None, client_credentials=(), token=None):
    """Returns the gRPC status of an empty request. Uses TLS if `trusted_authority` is set, otherwise plaintext."""
    service = services[role]
    if trusted_authority:
        channel = grpc.secure_channel(
            service.address, grpc.ssl_channel_credentials(trusted_authority.pem, *client_credentials), CHANNEL_OPTIONS
        )
    else:
        channel = grpc.insecure_channel(service.address, CHANNEL_OPTIONS[:1])
    metadata = [("authorization", f"Bearer {token or service.internal_token}"), ("hub-storage-format", "2")]
    with channel:
        return channel.unary_unary(NO_OP_METHODS[role]).future(b"", metadata=metadata, timeout=20).code().name


def test_services_use_tls_and_accept_only_clients_of_their_authority(services, authority):
    start_services(*services.values())
    for role in INTERNAL_ROLES:
        assert get_call_status(services, role) == "UNAVAILABLE"
        assert get_call_status(services, role, authority) == "UNAVAILABLE"
        assert (
            get_call_status(services, role, authority, CertificateAuthority().issue_certificate(HOST)) == "UNAVAILABLE"
        )
        assert (
            get_call_status(services, role, authority, authority.issue_certificate(HOST), token="not-the-token")
            == "UNAUTHENTICATED"
        )
        assert get_call_status(services, role, authority, authority.issue_certificate(HOST)) == "OK"
    complete_file_task(*services["gateway"].register_pair())


@pytest.mark.parametrize("fault", ["another name", "another authority"])
def test_a_server_with_an_invalid_certificate_is_not_called(services, authority, tmp_path, fault):
    issuer, host = (authority, "other.invalid") if fault == "another name" else (CertificateAuthority(), HOST)
    tls_settings = issuer.install_files(tmp_path / "wrong", host)
    # The server still trusts its clients, so only their verification of its certificate can fail the call.
    services["artifacts"].settings |= {name: path for name, path in tls_settings.items() if not name.endswith("_CA")}
    start_services(*services.values())
    agent = services["gateway"].register()
    assert agent.try_upload_file(None, b"figures").status_code == 503
    assert services["artifacts"].ops_port.sum_metric("rpc_server_call_duration_seconds_count") is None


def test_renewed_files_are_used_for_new_connections_without_a_restart(services, authority, tmp_path):
    start_services(*services.values())
    gateway = services["gateway"]
    caller, executor = gateway.register_pair()
    complete_file_task(caller, executor)

    new_authority = CertificateAuthority()
    new_authority.install_files(tmp_path / "tls", HOST)
    for role in INTERNAL_ROLES:
        assert get_call_status(services, role, new_authority, new_authority.issue_certificate(HOST)) == "OK"
        assert get_call_status(services, role, new_authority, authority.issue_certificate(HOST)) == "UNAVAILABLE"
    complete_file_task(caller, executor)

    # The restarted router trusts only the new authority, so a client that reconnects has reloaded its files.
    stop_services(services["router"])
    start_services(services["router"])
    gateway.wait_until_ready(20)
    task = wait_until(
        lambda: caller.try_send_task(executor).json().get("result"), description="the gateway to reconnect"
    )
    wait_until(lambda: executor.try_upload_file(task, b"figures").is_success, description="artifacts to reconnect")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("A2A_INTERNAL_TLS_KEY", None),
        ("A2A_INTERNAL_TLS_CA", "missing.pem"),
        ("A2A_INTERNAL_TLS_CERT", __file__),
        ("A2A_ROUTER_URL", f"http://{HOST}:{find_free_port()}"),
    ],
    ids=["key unset", "missing file", "not PEM", "plaintext URL"],
)
def test_invalid_tls_setting_fails_startup_and_is_reported(make_hub, authority, tmp_path, name, value):
    gateway = create_services(make_hub, f"https://{HOST}", **authority.install_files(tmp_path / "tls", HOST))["gateway"]
    env = build_clean_env(**gateway.settings | {name: value})
    result = subprocess.run(gateway.command, env=env, capture_output=True, text=True, timeout=20)
    assert result.returncode == 1
    assert name in result.stderr
