"""The Python SDK's registration, token store and renewal."""

import asyncio
import stat
import sys

import pytest
from agent_helpers import list_renewals, wait_until_async

from a2a_hub import AgentClient, CredentialError, HubError, HubUnreachable, Persona, State
from harness import assert_success, find_free_port, make_unique_name

pytestmark = pytest.mark.anyio

POLLING_CLIENT_SCRIPT = """
import asyncio, sys
from a2a_hub import AgentClient, Persona

async def main():
    async with AgentClient(sys.argv[1], Persona(sys.argv[2], sys.argv[3])) as client:
        await client.register()
        tokens = set()
        while len(tokens) < 4:
            await client.agents()
            tokens.add(client.token)
            await asyncio.sleep(0.02)

asyncio.run(main())
"""


def get_identity(hub, client):
    return assert_success(hub.get("/relay/whoami", client.token))


def test_the_client_is_also_importable_as_ww_a2a():
    from ww_a2a.client import AgentClient as AliasedClient

    assert AliasedClient is AgentClient


async def test_registering_publishes_the_personas_card(sdk, hub):
    skills = ["sums", {"id": "tax", "name": "Tax returns"}]
    client = await sdk.register_client(
        persona=Persona(make_unique_name("bot"), make_unique_name("owner"), "Abacus", "Computes invoices", skills)
    )

    [entry] = await client.agents("invoices")

    assert (entry["id"], entry["name"], entry["skills"]) == (client.persona.pid, "Abacus", ["sums", "Tax returns"])


async def test_only_its_user_can_read_the_store(sdk):
    client = await sdk.register_client()

    store_files = list(sdk.token_dir.iterdir())
    assert any(client.token in path.read_text() for path in store_files)
    assert {stat.S_IMODE(path.stat().st_mode) for path in store_files} == {0o600}
    assert stat.S_IMODE(sdk.token_dir.stat().st_mode) == 0o700


async def test_the_store_lets_an_agent_restart_and_a_sibling_register(sdk, hub):
    first_client = await sdk.register_client()
    owner = first_client.persona.owner_user_id

    restarted_client = await sdk.register_client(persona=first_client.persona)
    sibling_client = await sdk.register_client(persona=Persona(make_unique_name("bot"), owner))

    assert get_identity(hub, restarted_client)["agentId"] == first_client.persona.pid
    assert get_identity(hub, sibling_client)["userId"] == owner


async def test_a_name_in_use_is_rejected_without_its_store(sdk, tmp_path):
    first_client = await sdk.register_client()

    with pytest.raises(HubError) as error_info:
        await sdk.register_client(persona=first_client.persona, token_dir=tmp_path / "elsewhere")

    assert error_info.value.status == 409


async def test_replicas_with_owner_proof_have_separate_tokens(sdk, hub, tmp_path):
    persona = Persona(make_unique_name("bot"), make_unique_name("owner"))
    owner_proof = hub.sign_owner_jwt(persona.owner_user_id)

    replicas = [
        await sdk.register_client(persona=persona, instance=name, owner_token=owner_proof, token_dir=tmp_path / name)
        for name in ("east", "west")
    ]

    assert [get_identity(hub, replica)["instance"] for replica in replicas] == ["east", "west"]


async def test_one_hubs_token_is_never_sent_to_another_address(sdk, fault_proxy):
    client = await sdk.register_client()

    with pytest.raises(HubError):
        await sdk.register_client(fault_proxy.url, client.persona)

    assert {request.headers["Authorization"] for request in fault_proxy.requests} == {None}


async def test_the_first_registration_and_a_renewal_recover_from_lost_responses(sdk, hub, fault_proxy):
    client = sdk.create_client(fault_proxy.url)
    for _ in range(2):
        fault_proxy.drop_response_paths.append("/relay/register")
        await client.register()
        assert get_identity(hub, client)["agentId"] == client.persona.pid

    first_key, first_retry_key, second_key, second_retry_key = [
        request.headers["Idempotency-Key"] for request in fault_proxy.requests
    ]
    assert first_key == first_retry_key != second_key == second_retry_key


async def test_a_new_process_recovers_a_registration_whose_response_was_lost(sdk, hub, fault_proxy):
    failed_client = sdk.create_client(fault_proxy.url, retry_seconds=0)
    fault_proxy.drop_response_paths.append("/relay/register")
    with pytest.raises(HubUnreachable):
        await failed_client.register()

    new_client = await sdk.register_client(fault_proxy.url, failed_client.persona)

    assert get_identity(hub, new_client)["agentId"] == failed_client.persona.pid


async def test_calls_in_flight_during_a_rotation_retry_with_the_new_token(sdk):
    client = await sdk.register_client()
    other_client = sdk.create_client(persona=client.persona)
    old_token = client.token

    rotation_task = asyncio.create_task(other_client.register())
    while not rotation_task.done():
        assert all(await asyncio.gather(*(client.agents() for _ in range(4))))
    await rotation_task

    assert await client.agents()
    assert client.token == other_client.token != old_token


async def test_an_idle_client_renews_before_its_token_expires(sdk, short_token_ttl_hub):
    client = await sdk.register_client(short_token_ttl_hub.url)
    initial_token = client.token

    await wait_until_async(lambda: client.token != initial_token)

    assert await client.agents()
    assert short_token_ttl_hub.get("/relay/whoami", initial_token).status_code == 403


def test_processes_share_one_store_through_renewals(short_token_ttl_hub, spawn):
    agent_id, owner = make_unique_name("bot"), make_unique_name("owner")
    owner_proof = short_token_ttl_hub.sign_owner_jwt(owner)
    command = [sys.executable, "-c", POLLING_CLIENT_SCRIPT, short_token_ttl_hub.url, agent_id, owner]

    processes = [spawn(command, A2A_OWNER_TOKEN=owner_proof) for _ in range(3)]

    assert [(process.wait(60), process.log_path.read_text()) for process in processes] == [(0, "")] * 3
    assert len(list_renewals(short_token_ttl_hub, owner_proof)) >= 3


async def test_a_token_that_expired_in_an_outage_is_restored(sdk, short_token_ttl_hub, make_proxy):
    proxy = make_proxy(short_token_ttl_hub.port)
    caller, peer_id = await sdk.register_pair(caller_url=proxy.url, executor_url=proxy.url)

    proxy.drop_connections()
    await wait_until_async(lambda: short_token_ttl_hub.get("/relay/whoami", caller.token).status_code == 403)
    proxy.restore_traffic()

    assert (await caller.send(peer_id, "still there?")).state is State.COMPLETED


async def test_a_revoked_agent_stops_and_stays_revoked_until_restored_explicitly(sdk, hub):
    client = await sdk.register_client()
    serve_task = sdk.start_serving(client)

    assert_success(hub.post(f"/relay/agents/{client.persona.pid}/revoke", client.token))

    with pytest.raises(CredentialError):
        await asyncio.wait_for(serve_task, 30)
    with pytest.raises(CredentialError, match="revoked"):
        await sdk.register_client(persona=client.persona)
    await client.register(restore=True)
    assert get_identity(hub, client)["agentId"] == client.persona.pid


async def test_a_client_does_not_replace_a_token_that_was_rotated_elsewhere(sdk, hub):
    client = await sdk.register_client()
    body = {"agentId": client.persona.pid, "ownerUserId": client.persona.owner_user_id, "card": {"name": "Moved"}}
    new_token = assert_success(hub.post("/relay/register", client.token, body))["token"]

    with pytest.raises(CredentialError):
        await client.agents()

    assert hub.get("/relay/whoami", new_token).status_code == 200


async def test_an_unreachable_hub_is_reported_once_retries_are_exhausted(sdk):
    url = f"http://127.0.0.1:{find_free_port()}"

    with pytest.raises(HubUnreachable, match=url):
        await sdk.register_client(url, retry_seconds=0.5)


async def test_a_call_before_registration_raises_an_error_that_names_register(sdk):
    with pytest.raises(CredentialError, match=r"register\(\)"):
        await sdk.create_client().send("anyone", "hello")
