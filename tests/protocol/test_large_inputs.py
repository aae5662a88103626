"""Requests with two caller-controlled sizes n and m, for which a naive implementation takes O(n * m) time."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import STAMP_URI, assert_success, get_state, get_text, make_unique_name
from protocol.assertions import expect_a2a_error
from protocol.bindings import JsonRpc

LARGE_METADATA = {"padding": "x" * (1 << 20)}


@pytest.fixture(scope="module")
def hub_without_card_scan(make_module_hub):
    """A hub without the card scan, which is slow for large cards in a debug build."""
    return make_module_hub(A2A_CARD_SCAN="off")


def list_all_ids(agent, path):
    row_ids = []
    while path:
        response = agent.get(path)
        row_ids += [row["id"] for row in assert_success(response)]
        path = response.links.get("next", {}).get("url")
    return row_ids


def test_thousands_of_media_types_are_checked_against_thousands_of_input_modes(hub_without_card_scan):
    input_modes = [f"a/{index}" for index in range(4000)]
    skills = [{"id": "convert", "name": "Convert", "inputModes": ["Skill/Only; version=2"]}]
    card = {"name": "Converter", "defaultInputModes": [*input_modes, "image/*", "audio"], "skills": skills}
    caller, executor = hub_without_card_scan.register_pair(card)
    client = JsonRpc(caller, executor)

    def submit_parts(media_types):
        return client.submit_task(parts=[{"raw": "eA==", "mediaType": media_type} for media_type in media_types])

    accepted_types = [*reversed(input_modes), "A/3999; charset=utf-8", "image/png", "audio/ogg", "skill/only"]
    assert [part["mediaType"] for part in submit_parts(accepted_types)["history"][0]["parts"]] == accepted_types
    for unsupported_type in ("a/4000", "a/*", "images/png"):
        with expect_a2a_error(client, "CONTENT_TYPE_NOT_SUPPORTED"):
            submit_parts([*input_modes, unsupported_type])
    assert len(executor.read_inbox()) == 1


def test_a_guest_with_hundreds_of_scopes_gets_the_first_of_thousands_of_skills_that_it_may_use(hub_without_card_scan):
    skills = [{"id": f"s{index}", "name": "s"} for index in range(2000)]
    agent = hub_without_card_scan.register(card={"name": "Skilled", "skills": skills})
    guest = agent.with_token(agent.create_guest_token(scopes=[f"s{index}" for index in range(1999, 1499, -1)]))

    assert agent.get_task(guest.send(agent))["metadata"][STAMP_URI]["skill"] == "s1500"
    assert agent.get_task(guest.send(agent, metadata={"skill": "s1999"}))["metadata"][STAMP_URI]["skill"] == "s1999"
    assert guest.try_send_task(agent, metadata={"skill": "s1499"}).status_code == 403


def test_a_hundred_references_to_tasks_with_large_metadata_are_each_checked(hub_without_card_scan):
    caller, executor = hub_without_card_scan.register_pair()
    reference_ids = [caller.send(executor, metadata=LARGE_METADATA)["id"] for _ in range(2)] * 50
    assert caller.send(executor, referenceTaskIds=reference_ids)["history"][0]["referenceTaskIds"] == reference_ids

    unrelated_agent = hub_without_card_scan.register()
    reference_ids[-1] = unrelated_agent.send(unrelated_agent)["id"]
    assert caller.try_send_task(executor, referenceTaskIds=reference_ids).json()["error"]["code"] == -32001


def test_256_referenced_files_of_a_task_with_large_metadata_are_each_checked(hub_without_card_scan):
    caller, executor = hub_without_card_scan.register_pair()
    task = caller.send(executor, metadata=LARGE_METADATA)
    file_urls = [executor.upload(task, b"content", f"{index}.txt")["absoluteUrl"] for index in range(4)]
    urls = [f"{url}?task={task['id']}" for url in file_urls]
    urls += [f"{hub_without_card_scan.url}/v1/outputs/{task['id']}/files/{index}.txt" for index in range(4)]
    parts = [{"url": url} for url in urls * 32]
    reader = hub_without_card_scan.register()
    reader.allow(caller)
    caller.allow(reader)

    unauthorized_url = hub_without_card_scan.register().upload(None, b"hidden")["absoluteUrl"]
    assert caller.try_send_task(reader, parts=[*parts[1:], {"url": unauthorized_url}]).json()["error"]["code"] == -32602
    assert reader.get(file_urls[0]).status_code == 404
    assert len(caller.send(reader, parts=parts)["history"][0]["parts"]) == 256
    assert [reader.get(url).content for url in file_urls] == [b"content"] * 4


def test_a_thousand_rejected_updates_of_a_task_with_large_metadata_each_get_their_status(hub_without_card_scan):
    caller, executor = hub_without_card_scan.register_pair()
    task = caller.send(executor, metadata=LARGE_METADATA)
    updates = [{"taskId": task["id"], "state": "completed"}] * 1000

    for sender, expected_statuses in ((caller, [403] * 1000), (executor, [200] + [409] * 999)):
        outcomes = assert_success(sender.post("/relay/tasks/claim", {"max": 0, "updates": updates}))["updates"]
        assert [outcome.get("status", 200) for outcome in outcomes] == expected_statuses
    assert get_state(caller.get_task(task)) == "COMPLETED"


def test_a_thousand_updates_under_the_longest_idempotency_key_are_applied_once(hub_without_card_scan):
    caller, executor = hub_without_card_scan.register_pair()
    task = caller.send(executor)
    chunks = [{"artifactId": "out", "append": True, "parts": [{"text": f"{index} "}]} for index in range(1000)]
    body = {"max": 0, "updates": [{"taskId": task["id"], "artifacts": [chunk]} for chunk in chunks]}

    for _ in range(2):
        response = executor.post("/relay/tasks/claim", body, headers={"Idempotency-Key": "k" * 512})
        outcomes = assert_success(response)["updates"]
        assert [outcome["ok"] for outcome in outcomes] == [True] * 1000
    assert get_text(caller.get_task(task)["artifacts"][0]).split() == [str(index) for index in range(1000)]


def test_the_scan_reaches_the_last_of_thousands_of_card_nodes_under_a_long_key(make_hub):
    hub = make_hub()

    def try_register(last_node):
        extension = {"uri": "https://extension.test", "params": {"k" * 20_000: [*["a"] * 5000, last_node]}}
        card = {"name": "Deep", "capabilities": {"extensions": [extension]}}
        return hub.post(
            "/relay/register",
            json={"agentId": make_unique_name("agent"), "ownerUserId": make_unique_name("owner"), "card": card},
        )

    assert not assert_success(try_register("harmless")).get("warnings")
    response = try_register("<script>alert(1)</script>")
    assert response.status_code == 400
    assert "capabilities.extensions[0].params" in response.json()["error"]


def test_hundreds_of_grants_in_both_directions_authorize_exactly_the_granted_agents(hub_without_card_scan):
    first_tenant_agents, second_tenant_agents = ([hub_without_card_scan.register()] for _ in range(2))
    for agents in (first_tenant_agents, second_tenant_agents):
        agents += [agents[0].register_sibling() for _ in range(15)]
    # Each agent grants access to the other tenant's agents whose index has the same parity.
    grants = [
        (grantor, grantee)
        for grantors, grantees in (
            (first_tenant_agents, second_tenant_agents),
            (second_tenant_agents, first_tenant_agents),
        )
        for index, grantor in enumerate(grantors)
        for grantee in grantees[index % 2 :: 2]
    ]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda grant: grant[0].allow(grant[1], agentId=grant[0].id), grants))

    assert set(list_all_ids(first_tenant_agents[0], "/relay/agents")) == {
        agent.id for agent in first_tenant_agents + second_tenant_agents[::2]
    }
    assert [first_tenant_agents[1].try_send_task(target).status_code for target in second_tenant_agents] == [
        403,
        200,
    ] * 8
    contacts = assert_success(first_tenant_agents[0].get("/relay/contacts", params={"limit": 1000}))
    assert [contact["mutual"] for contact in contacts] == [True] * len(grants)


def test_pages_of_agents_with_large_cards_list_each_agent_once(hub_without_card_scan):
    card = {"name": "Large", "description": "x" * 200_000}
    first_agent = hub_without_card_scan.register(card=card)
    agent_ids = sorted([first_agent.id, *(first_agent.register_sibling(card=card).id for _ in range(24))])
    assert sorted(list_all_ids(first_agent, "/relay/my/agents?limit=1000")) == agent_ids
    assert sorted(list_all_ids(first_agent, "/relay/agents?limit=1000")) == agent_ids
