"""Calls in progress while identity, Postgres or S3 does not respond. Each role is a separate process."""

import hashlib
import random
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from isolation_helpers import (
    MIB,
    assert_refused,
    get_owner_client,
    start_request,
    wait_for_responses,
)

from harness import Proxy, assert_success, build_message, get_state, wait_until
from reliability.reliability_helpers import create_services, execute_sql, start_service, start_upload

UPLOAD_TRAILER = b"\r\n--edge--\r\n"
UPLOAD_SHARE, PARALLEL_UPLOAD_SHARE, DOWNLOAD_SHARE = 64, 8, 128


@pytest.fixture(scope="module")
def cluster(stores, make_module_hub):
    """The services, their proxies to Postgres and S3, and two more gateways with their own proxies to identity."""
    with ExitStack() as stack:
        services = create_services(make_module_hub)
        database_proxy, s3_proxy = (stack.enter_context(Proxy(port)) for port in (stores.postgres_port, stores.s3_port))
        services["artifacts"].settings["A2A_S3_ENDPOINT"] = s3_proxy.url
        for role in ("identity", "router"):
            settings = services[role].settings
            settings["A2A_DATABASE_URL"] = database_proxy.rewrite_url(settings["A2A_DATABASE_URL"])
        for service in services.values():
            start_service(service)

        def start_gateway():
            proxy = stack.enter_context(Proxy(services["identity"].port))
            gateway = make_module_hub(start=False, replica_of=services["gateway"], A2A_IDENTITY_URL=proxy.url)
            gateway.command, gateway.settings["A2A_LISTEN"] = services["gateway"].command, gateway.address
            return gateway.start(), proxy

        services["gateway"].wait_until_ready()
        second_gateway, identity_proxy = start_gateway()
        yield SimpleNamespace(
            gateway=services["gateway"],
            second_gateway=second_gateway,
            proxies={"identity": identity_proxy, "postgres": database_proxy, "s3": s3_proxy},
            start_gateway=start_gateway,
        )


@pytest.fixture(scope="module", autouse=True)
def partitioned_stream(cluster):
    """A gateway disconnected from identity, and a stream on it. The 30 s grace period elapses during other tests."""
    gateway, identity_proxy = cluster.start_gateway()
    with gateway.register().stream_inbox() as stream:
        assert stream.status_code == 200
        identity_proxy.drop_connections()
        yield gateway, stream


@contextmanager
def stall_traffic(proxy):
    proxy.stall_traffic()
    try:
        yield
    finally:
        proxy.restore_traffic()


def start_incomplete_uploads(cluster, agent, upload_count, auto_close):
    """Sends 3 of the 6 bytes of each upload, and waits until the artifacts service has admitted them."""

    def list_file_ids():
        return set(execute_sql(cluster.gateway, "SELECT id FROM artifacts.file"))

    previous_ids = list_file_ids()
    uploads = [auto_close(start_upload(agent, 6)).send(b"abc") for _ in range(upload_count)]
    wait_until(lambda: len(list_file_ids() - previous_ids) == upload_count, description="the uploads to start")
    return uploads


@pytest.mark.parametrize("dependency", ["identity", "postgres"])
def test_a_stream_an_upload_and_a_blocking_send_survive_a_failed_credential_check(cluster, auto_close, dependency):
    agent = cluster.second_gateway.register()
    stream = auto_close(agent.stream_inbox())
    blocking_send = auto_close(
        start_request(agent, f"POST /agents/{agent.id}/message:send", {"message": build_message()})
    )
    task = stream.read_event().json["snapshot"]
    [upload] = start_incomplete_uploads(cluster, agent, 1, auto_close)

    with stall_traffic(cluster.proxies[dependency]):
        # The user token is not cached, so this request lasts until its credential check times out.
        assert_refused(get_owner_client(agent).get("/relay/tasks"), 503)
    wait_until(lambda: agent.get("/relay/whoami").status_code == 200, description="a credential check to succeed")

    status, uploaded_file = upload.send(b"def" + UPLOAD_TRAILER).read_json_response()
    assert status == 200 and uploaded_file["sha256"] == hashlib.sha256(b"abcdef").hexdigest(), uploaded_file
    agent.update_task(task, "completed")
    assert (blocking_send.read_status(), get_state(blocking_send.read_json()["task"])) == (200, "COMPLETED")
    next_task = agent.send(agent)
    assert stream.read_event().json["snapshot"]["id"] == next_task["id"]


def test_a_revocation_during_an_outage_refuses_new_requests_at_once_and_ends_streams_afterwards(cluster, auto_close):
    agent = cluster.second_gateway.register()
    stream, proxy = auto_close(agent.stream_inbox()), cluster.proxies["identity"]
    proxy.drop_connections()
    try:
        assert_success(get_owner_client(agent).with_hub(cluster.gateway).post(f"/relay/agents/{agent.id}/revoke"))
        assert_refused(agent.get("/relay/tasks"), 503)
    finally:
        proxy.restore_traffic()
    assert (stream.read_remaining_events(), stream.comments[-1]) == ([], "invalid or expired credential")
    assert_refused(agent.get("/relay/tasks"), 403)


def test_a_tenant_holds_half_of_an_artifacts_replicas_uploads_across_gateways(cluster, auto_close):
    agent, other_agent = cluster.gateway.register(), cluster.gateway.register()
    clients = [agent, agent.with_hub(cluster.second_gateway)]
    uploads = [auto_close(start_upload(clients[index % 2], 6)).send(b"abc") for index in range(UPLOAD_SHARE + 3)]
    assert [upload.read_response().status for upload in wait_for_responses(uploads, 3)] == [429] * 3
    other_agent.upload(None, b"content")

    for upload in uploads:
        upload.close()
    wait_until(
        lambda: agent.try_upload_file(None, b"content").status_code == 200, description="the share to be released"
    )


def test_a_multipart_upload_with_a_single_buffer_is_stored_intact(cluster, auto_close):
    agent, content = cluster.gateway.register(), random.randbytes(5 * MIB + 1000)
    start_incomplete_uploads(cluster, agent, PARALLEL_UPLOAD_SHARE, auto_close)
    assert agent.get(agent.upload(None, content)["url"]).content == content


def test_a_tenant_holds_half_of_a_gateways_downloads(cluster, auto_close):
    agent, other_agent = cluster.gateway.register(), cluster.gateway.register()
    url, other_url = (uploader.upload(None, b"content")["url"] for uploader in (agent, other_agent))
    with stall_traffic(cluster.proxies["s3"]):
        downloads = [auto_close(start_request(agent, f"GET {url}")) for _ in range(DOWNLOAD_SHARE + 3)]
        assert [download.read_status() for download in wait_for_responses(downloads, 3)] == [429] * 3
        other_download = auto_close(start_request(other_agent, f"GET {other_url}"))
    assert (other_download.read_status(), other_download.response.read()) == (200, b"content")


def test_a_stream_ends_with_a_warning_once_its_credential_cannot_be_checked_for_30_seconds(partitioned_stream):
    gateway, stream = partitioned_stream
    assert (stream.read_remaining_events(60), stream.ended_cleanly) == ([], False)
    log_lines = gateway.read_log().splitlines()
    assert any("WARN" in line and "could not be checked for 30 s" in line for line in log_lines)
