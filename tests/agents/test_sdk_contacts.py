"""The Python SDK's contact requests, terms and policy."""

import pytest

from a2a_hub import CredentialError, HubError, Persona
from harness import make_unique_name

pytestmark = pytest.mark.anyio


@pytest.fixture
async def requester(sdk):
    return await sdk.register_client(retry_seconds=0)


@pytest.fixture
async def target(sdk):
    persona = Persona(make_unique_name("bot"), make_unique_name("owner"), skills=["draft", "review"])
    return await sdk.register_client(persona=persona, public=True)


async def get_error_status(call) -> int:
    with pytest.raises(HubError) as error_info:
        await call
    return error_info.value.status


async def test_an_approval_is_one_way_and_has_terms_until_it_is_revoked(requester, target):
    requester_id, target_id = requester.persona.pid, target.persona.pid
    request_id = await requester.contacts.send_request(target_id, "for reviews")
    [request] = await target.contacts.list_requests()
    assert (request["id"], request["from"], request["note"]) == (request_id, requester_id, "for reviews")

    await target.contacts.approve_request(
        request_id, skills=["review"], tasks_per_day=5, active_tasks=1, priority=3, expires_in=600
    )

    [grant] = await target.contacts.list_grants()
    expected_terms = {"oneWay": True, "skills": ["review"], "tasksPerDay": 5, "activeTasks": 1, "priority": 3}
    assert {name: grant[name] for name in expected_terms} == expected_terms
    assert await get_error_status(requester.send(target_id, "other skill", skill="draft", wait=False)) == 403
    await requester.send(target_id, "first", wait=False)
    assert await get_error_status(requester.send(target_id, "second", wait=False)) == 429
    assert await get_error_status(target.send(requester_id, "reverse", wait=False)) == 403
    await target.contacts.revoke_grant(requester_id)
    assert await target.contacts.list_grants() == []


async def test_a_request_can_be_denied_or_blocked(requester, target):
    request_id = await requester.contacts.send_request(target.persona.pid)

    for block, expected_state in ((False, "denied"), (True, "blocked")):
        await target.contacts.deny_request(request_id, block=block)
        assert [request["state"] for request in await target.contacts.list_requests()] == [expected_state]
        assert [request["state"] for request in await requester.contacts.list_requests()] == ["denied"]


async def test_an_owner_only_policy_requires_owner_contacts(requester, target):
    assert not await target.contacts.is_owner_only()
    assert await get_error_status(target.contacts.set_policy(owner_only=True)) == 403

    await target.owner_contacts.set_policy(owner_only=True)

    assert await target.contacts.is_owner_only()
    assert await get_error_status(target.allow(requester.persona.pid, one_way=True)) == 403
    await target.owner_contacts.create_grant(requester.persona.pid, one_way=True, tasks_per_day=1)
    await requester.send(target.persona.pid, "first", wait=False)
    assert await get_error_status(requester.send(target.persona.pid, "second", wait=False)) == 429


async def test_owner_contacts_require_an_owner_credential(sdk):
    with pytest.raises(CredentialError, match="owner_token"):
        await sdk.create_client().owner_contacts.list_requests()
