"""The Python SDK while its tenant is suspended, or while a replacement request is pending."""

import asyncio
import logging
import sys
import time

import pytest
from agent_helpers import wait_until_async

from a2a_hub import CredentialError, HubUnreachable, Persona, State, TenantSuspended, worker
from harness import ROOT, assert_success, make_unique_name, wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture
def fault_proxy(fault_proxy):
    """Shortens the hub's `Retry-After` for a suspended tenant to 1 s."""
    fault_proxy.retry_after_seconds = 1
    return fault_proxy


def set_suspension(hub, owner: str, action: str) -> None:
    assert_success(hub.post(f"/relay/admin/tenants/{owner}/{action}", hub.admin_token))


def get_log_messages(caplog, level: int) -> list[str]:
    return [record.getMessage() for record in caplog.records if (record.name, record.levelno) == ("a2a_hub", level)]


async def wait_for_retry(fault_proxy, path_suffix: str) -> None:
    """Waits for two more requests, so at least one was sent after this call and has received its response."""
    request_count = len(fault_proxy.find_requests(path_suffix))
    await wait_until_async(lambda: len(fault_proxy.find_requests(path_suffix)) >= request_count + 2, timeout=60)


async def test_calls_other_than_serve_raise_tenant_suspended(sdk, hub, tmp_path):
    client = await sdk.register_client()
    agent_id, owner = client.persona.pid, client.persona.owner_user_id
    (tmp_path / "notes.txt").write_text("notes")
    set_suspension(hub, owner, "suspend")

    for call in (
        client.agents,
        client.register,
        lambda: client.send(agent_id, "hello"),
        lambda: anext(client.stream(agent_id, "hello")),
        lambda: client.upload(tmp_path / "notes.txt"),
    ):
        with pytest.raises(TenantSuspended, match="tenant suspended") as error_info:
            await call()
        assert (error_info.value.status, error_info.value.error_code) == (403, "TENANT_SUSPENDED")
        assert not isinstance(error_info.value, CredentialError)

    set_suspension(hub, owner, "resume")
    assert agent_id in [agent["id"] for agent in await client.agents()]


async def test_an_interrupted_send_reports_its_task_id(sdk, hub):
    caller, executor = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(caller, executor)
    updates = caller.stream(executor.persona.pid, "hello")
    task = (await anext(updates)).task

    set_suspension(hub, caller.persona.owner_user_id, "suspend")

    for call in (lambda: anext(updates), lambda: caller.wait(task)):
        with pytest.raises(TenantSuspended) as error_info:
            await call()
        assert error_info.value.task_id == task.id


async def test_serve_started_during_a_suspension_serves_after_the_resume(sdk, hub, fault_proxy):
    previous_client = await sdk.register_client(fault_proxy.url)
    caller, persona = await sdk.register_client(), previous_client.persona
    await sdk.connect_clients(caller, previous_client)
    set_suspension(hub, persona.owner_user_id, "suspend")

    serve_task = sdk.start_serving(sdk.create_client(fault_proxy.url, persona, retry_seconds=0))
    await wait_for_retry(fault_proxy, "/relay/register")
    set_suspension(hub, persona.owner_user_id, "resume")

    assert (await caller.send(persona.pid, "hello")).text == "hello"
    assert not serve_task.done()


async def test_a_running_job_finishes_after_the_resume(sdk, hub, fault_proxy, caplog, tmp_path):
    caplog.set_level(logging.INFO, "a2a_hub")
    suspension_event, jobs = asyncio.Event(), []

    async def handle_job(job):
        jobs.append(job)
        await suspension_event.wait()
        content, _ = await asyncio.gather(job.read(job.files[0], 100), job.progress("reading"))
        return content.decode()

    caller, executor = await sdk.register_client(), await sdk.register_client(fault_proxy.url, retry_seconds=0)
    await sdk.connect_clients(caller, executor)
    serve_task = sdk.start_serving(executor, handle_job, lease_seconds=300)
    (tmp_path / "input.txt").write_text("attached")
    task = await caller.send(executor.persona.pid, "hello", files=[tmp_path / "input.txt"], wait=False)
    await wait_until_async(lambda: jobs)

    set_suspension(hub, executor.persona.owner_user_id, "suspend")
    suspension_event.set()
    retried_paths = ("/update", "/claim", f"/stream/{executor.persona.pid}")
    await asyncio.gather(*(wait_for_retry(fault_proxy, path) for path in retried_paths))
    [suspension_warning] = get_log_messages(caplog, logging.WARNING)
    set_suspension(hub, executor.persona.owner_user_id, "resume")

    assert (await caller.wait(task)).text == "attached"
    assert (len(jobs), serve_task.done()) == (1, False)
    assert "tenant suspended" in suspension_warning
    assert "the tenant has been resumed" in get_log_messages(caplog, logging.INFO)


async def test_a_handler_whose_lease_expired_during_a_suspension_keeps_its_task(sdk, hub, fault_proxy):
    resume_event, attempts = asyncio.Event(), []

    async def handle_job(job):
        attempts.append(job.attempt)
        await resume_event.wait()
        return "done"

    caller, executor = await sdk.register_client(), await sdk.register_client(fault_proxy.url)
    await sdk.connect_clients(caller, executor)
    sdk.start_serving(executor, handle_job, lease_seconds=5)
    task = await caller.send(executor.persona.pid, "hello", wait=False)
    await wait_until_async(lambda: attempts)

    set_suspension(hub, executor.persona.owner_user_id, "suspend")
    await wait_for_retry(fault_proxy, "/lease")
    await wait_until_async(
        lambda: State.SUBMITTED in assert_success(hub.get(f"/relay/tasks/{task.id}", caller.token))["status"].values()
    )
    set_suspension(hub, executor.persona.owner_user_id, "resume")
    await wait_until_async(lambda: fault_proxy.find_requests("/lease")[-1].status == 200)
    resume_event.set()

    assert (await caller.wait(task)).text == "done"
    assert attempts == [1]


async def test_a_token_that_expires_during_a_suspension_is_renewed_without_owner_proof(sdk, make_hub):
    token_ttl = 8
    hub, persona = make_hub(A2A_TOKEN_TTL=token_ttl), Persona(make_unique_name("bot"), make_unique_name("owner"))
    owner_jwt = hub.sign_owner_jwt(persona.owner_user_id)
    await (await sdk.register_client(hub.url, persona, owner_token=owner_jwt)).aclose()
    client = await sdk.register_client(hub.url, persona)
    serve_task = sdk.start_serving(client)

    set_suspension(hub, persona.owner_user_id, "suspend")
    expired_token, expiry_time = client.token, time.time() + token_ttl + 1
    # An expired token is valid for A2A_TOKEN_TTL after the resume. With 3600 s, it cannot expire again in the test.
    await asyncio.to_thread(hub.restart, A2A_TOKEN_TTL=3600)
    await wait_until_async(lambda: time.time() > expiry_time, timeout=60)
    set_suspension(hub, persona.owner_user_id, "resume")

    await wait_until_async(lambda: client.token != expired_token)
    assert (await client.send(persona.pid, "hello")).text == "hello"
    assert not serve_task.done()


async def test_a_renewal_whose_response_was_lost_is_recovered_after_a_suspension(sdk, hub, fault_proxy):
    persona = Persona(make_unique_name("bot"), make_unique_name("owner"))
    await sdk.register_client(fault_proxy.url, persona, owner_token=hub.sign_owner_jwt(persona.owner_user_id))
    client = sdk.create_client(fault_proxy.url, persona, retry_seconds=0)
    fault_proxy.drop_response_paths.append("/relay/register")
    with pytest.raises(HubUnreachable):
        await client.register()

    set_suspension(hub, persona.owner_user_id, "suspend")
    with pytest.raises(TenantSuspended):
        await client.register()
    set_suspension(hub, persona.owner_user_id, "resume")
    await client.register()

    assert assert_success(hub.get("/relay/whoami", client.token))["agentId"] == persona.pid


def test_run_agent_started_during_a_suspension_serves_after_the_resume(make_hub, spawn):
    hub = make_hub()
    owner_jwt = hub.sign_owner_jwt("bob")
    hub.register(owner="bob", ownerToken=owner_jwt)
    set_suspension(hub, "bob", "suspend")

    command = [sys.executable, ROOT / "sdk/python/run_agent.py", "--persona", "codey-bob", "--allow", "finbot-alice"]
    process = spawn(command, A2A_HUB_URL=hub.url, A2A_OWNER_TOKEN=owner_jwt)
    wait_until(lambda: "tenant suspended" in process.log_path.read_text(), 60, "the suspension to be logged")
    set_suspension(hub, "bob", "resume")

    wait_until(lambda: "codey-bob is serving" in process.log_path.read_text(), 60, "codey-bob to serve")


@pytest.mark.parametrize("source", ["register", "serve at start", "serve later"])
async def test_a_pending_replacement_of_the_tenant_is_logged(sdk, hub, fault_proxy, caplog, monkeypatch, source):
    client = await sdk.register_client(fault_proxy.url)
    if source == "serve later":
        monkeypatch.setattr(worker, "_WHOAMI_INTERVAL_SECONDS", 0.2)
        sdk.start_serving(client)
        await wait_for_retry(fault_proxy, "/relay/whoami")
    assert get_log_messages(caplog, logging.WARNING) == []
    assert_success(
        hub.post("/relay/accounts", json={"userId": client.persona.owner_user_id, "password": "a long password"})
    )
    [expected_warning] = assert_success(hub.get("/relay/whoami", client.token))["warnings"]

    if source == "register":
        await client.register()
    elif source == "serve at start":
        sdk.start_serving(client)

    await wait_until_async(
        lambda: any(expected_warning in message for message in get_log_messages(caplog, logging.WARNING))
    )
