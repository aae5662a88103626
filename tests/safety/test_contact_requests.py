"""Contact requests, one-way grants with their terms, and the owner-only policy."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from safety_helpers import (
    assert_error,
    build_card_with_skills,
    get_error_message,
    get_identity,
    get_ids,
    get_owner_client,
    iterate_pages,
    list_visible_agents,
    read_events_until,
    revoke_contact,
)

from harness import assert_success, connect_agents, get_rpc_failure, get_stamp, make_unique_name, wait_until

REQUESTS_PATH = "/relay/contacts/requests"
POLICY_PATH = "/relay/contacts/policy"
DEFAULT_REQUESTS_PER_DAY = 50
INVALID_TERMS = [
    {"priority": 11},
    {"priority": -11},
    {"tasksPerDay": -1},
    {"activeTasks": 1.5},
    {"skills": "translate"},
    {"expiresIn": -1},
]


@pytest.fixture
def requester(hub):
    return hub.register()


@pytest.fixture
def target(hub):
    return hub.register(card=build_card_with_skills("translate", "summarize", "delete"))


def request_contact(requester, name, **fields):
    return assert_success(requester.post(REQUESTS_PATH, {"to": name, **fields}))["id"]


def try_resolve_request(agent, request_id, action, **body):
    return agent.post(f"{REQUESTS_PATH}/{request_id}/{action}", body)


def approve_request(agent, request_id, **terms):
    assert_success(try_resolve_request(agent, request_id, "approve", **terms))


def deny_request(agent, request_id, **body):
    assert_success(try_resolve_request(agent, request_id, "deny", **body))


def list_requests(agent):
    return assert_success(agent.get(REQUESTS_PATH))


def get_request_states(agent):
    return {entry["id"]: entry["state"] for entry in list_requests(agent)}


def can_send_task(sender, recipient):
    response = sender.try_send_task(recipient)
    if response.status_code != 200:
        assert get_rpc_failure(response) == (403, "CONTACT_REQUIRED")
    return response.status_code == 200


def test_a_rejected_send_returns_the_contact_request_path(requester, target):
    assert REQUESTS_PATH in assert_error(requester.try_send_task(target), 403).text


def test_a_request_notifies_the_target_until_it_is_resolved(hub, requester, target):
    with hub.stream("/relay/events", target.user_token) as timeline:
        request_id = request_contact(requester, target.id, note="For the Q3 report")
        event = read_events_until(timeline, lambda event: event["type"] == "contact_request")[-1]

    assert (event["requestId"], event["from"], event["to"]) == (request_id, requester.id, target.id)
    keys = ("id", "direction", "from", "fromOwner", "to", "note", "state")
    for agent, direction in ((requester, "sent"), (target, "received")):
        assert [tuple(entry[key] for key in keys) for entry in list_requests(agent)] == [
            (request_id, direction, requester.id, requester.owner, target.id, "For the Q3 report", "pending")
        ]
    assert "contact request" in " ".join(get_identity(target)["warnings"])
    assert not get_identity(requester).get("warnings")
    assert not can_send_task(requester, target)
    approve_request(target, request_id)
    assert not get_identity(target).get("warnings")


def test_other_timelines_have_no_event_for_a_request(hub, requester, target):
    observer = hub.register()
    connect_agents(observer, target)
    for viewer in (requester, observer):
        with hub.stream("/relay/events", viewer.token) as timeline:
            request_contact(requester if viewer is requester else hub.register(), target.id)
            marker_id = viewer.register_sibling().id
            events = read_events_until(timeline, lambda event, marker_id=marker_id: event.get("agentId") == marker_id)
        assert "contact_request" not in [event["type"] for event in events]


def test_an_approval_is_one_way_and_can_be_revoked(replicas, requester, target):
    request_id = request_contact(requester, target.id)
    remote_requester = requester.with_hub(replicas[1])
    assert not can_send_task(remote_requester, target)

    approve_request(target, request_id)

    assert get_request_states(requester) == get_request_states(target) == {request_id: "approved"}
    assert can_send_task(remote_requester, target)
    assert list_visible_agents(requester)[target.id]["canSend"]
    assert not can_send_task(target, requester)
    assert not can_send_task(requester.register_sibling(), target)
    assert not can_send_task(requester, target.register_sibling())
    assert_error(try_resolve_request(target, request_id, "deny"), 409)
    revoke_contact(target, requester.id, agentId=target.id)
    assert not can_send_task(remote_requester, target)


def test_an_owners_request_covers_all_its_agents_and_an_approval_can_select_one_agent(requester, target):
    request_id = request_contact(get_owner_client(requester), target.owner)
    requester_sibling, target_sibling = requester.register_sibling(), target.register_sibling()

    approve_request(get_owner_client(target), request_id, agentId=target.id)

    assert can_send_task(requester_sibling, target)
    assert not can_send_task(requester_sibling, target_sibling)
    approve_request(get_owner_client(target), request_id)
    assert can_send_task(requester_sibling, target_sibling)
    approve_request(get_owner_client(target), request_id, agentId=target_sibling.id)
    assert not can_send_task(requester_sibling, target)


def test_only_the_target_tenant_can_resolve_a_request(hub, requester, target):
    request_id = request_contact(requester, target.id)

    for action in ("approve", "deny"):
        responses = [
            try_resolve_request(requester, request_id, action),
            try_resolve_request(hub.register(), request_id, action),
            try_resolve_request(target, "absent", action),
        ]
        assert len({assert_error(response, 404).text for response in responses}) == 1
    assert get_request_states(target) == {request_id: "pending"}


def test_absent_private_denying_and_blocking_targets_are_indistinguishable(hub, requester):
    private_agent, denying_agent, blocking_agent = (hub.register() for _ in range(3))
    names = [make_unique_name("agent"), private_agent.id, denying_agent.id, blocking_agent.id]
    request_ids = [request_contact(requester, name) for name in names]
    deny_request(denying_agent, request_ids[2])
    deny_request(blocking_agent, request_ids[3], block=True)

    assert get_request_states(requester) == dict.fromkeys(request_ids, "pending")
    assert [request_contact(requester, name) for name in names] == request_ids
    entries = list_requests(requester)
    assert len({str(entry | {"id": "", "to": "", "createdAt": ""}) for entry in entries}) == 1
    assert not set(names) & list_visible_agents(requester).keys()


@pytest.mark.parametrize(("is_blocked", "expected_state"), [(False, "denied"), (True, "blocked")])
def test_a_denial_by_a_visible_agent_is_reported_to_the_requester(hub, requester, is_blocked, expected_state):
    target = hub.register(visibility="public")
    request_id = request_contact(requester, target.id)

    deny_request(target, request_id, block=is_blocked)

    assert get_request_states(requester) == {request_id: "denied"}
    assert get_request_states(target) == {request_id: expected_state}
    assert not can_send_task(requester, target)


def test_a_block_hides_later_requests_of_the_tenant_until_it_is_removed(hub, requester, target):
    blocked_id = request_contact(requester, target.id)
    deny_request(target, blocked_id, block=True)

    request_contact(requester.register_sibling(), target.owner)

    assert get_request_states(target) == {blocked_id: "blocked"}
    assert not get_identity(target).get("warnings")
    other_tenant_request_id = request_contact(hub.register(), target.id)
    deny_request(target, blocked_id)
    later_request_id = request_contact(requester.register_sibling(), target.id)
    states = get_request_states(target)
    assert (states[other_tenant_request_id], states[later_request_id]) == ("pending", "pending")


def test_a_repeated_request_is_delivered_to_an_agent_that_has_since_registered(hub, requester):
    name = make_unique_name("agent")
    request_contact(requester, name)
    target = hub.register(name)

    request_id = request_contact(requester, name)

    assert get_request_states(target) == {request_id: "pending"}


def test_concurrent_requests_are_limited_per_tenant_and_listed_in_pages(replicas, requester):
    senders = [requester, requester.register_sibling().with_hub(replicas[1])]

    def try_request(index):
        return senders[index % 2].post(REQUESTS_PATH, {"to": make_unique_name("agent")})

    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(try_request, range(DEFAULT_REQUESTS_PER_DAY + 6)))

    request_ids = [response.json()["id"] for response in responses if response.status_code == 200]
    assert len(request_ids) == DEFAULT_REQUESTS_PER_DAY
    assert_error(try_request(0), 429)
    pages = list(iterate_pages(requester.hub, REQUESTS_PATH, requester.user_token, limit=20))
    assert [len(page) for page in pages] == [20, 20, 10]
    assert sorted(request_id for page in pages for request_id in get_ids(page)) == sorted(request_ids)


def test_an_invalid_request_is_rejected(requester, target):
    bodies = [
        {},
        {"to": ""},
        {"to": 5},
        {"to": "a\0b"},
        {"to": requester.owner},
        {"to": requester.register_sibling().id},
        {"to": target.id, "note": "x" * 1001},
    ]

    assert [requester.post(REQUESTS_PATH, body).status_code for body in bodies] == [400] * len(bodies)
    assert requester.post(REQUESTS_PATH, {"to": "absent", "note": "a\0b"}).status_code in (200, 400)
    assert list_requests(target) == []
    assert request_contact(requester, target.id, note="é" * 1000)


def test_invalid_terms_are_rejected(requester, target):
    request_id = request_contact(requester, target.id)
    grant_body = {"ownerUserId": target.owner, "allowPrincipalId": requester.id}

    for terms in INVALID_TERMS:
        assert_error(try_resolve_request(target, request_id, "approve", **terms), 400)
        assert_error(target.post("/relay/contacts/allow", grant_body | {"oneWay": True} | terms), 400)
    assert "oneWay" in assert_error(target.post("/relay/contacts/allow", grant_body | {"priority": 1}), 400).text
    assert not can_send_task(requester, target)


def test_both_tenants_can_read_the_terms_and_a_second_approval_replaces_them(requester, target):
    request_id = request_contact(requester, target.id)
    terms = {"skills": ["summarize"], "tasksPerDay": 1, "activeTasks": 3, "priority": -2}

    approve_request(target, request_id, **terms)

    for agent in (requester, target):
        [grant] = assert_success(agent.get("/relay/contacts"))
        assert grant.items() >= (terms | {"oneWay": True, "mutual": False}).items()
    requester.send(target)
    approve_request(target, request_id)
    assert get_stamp(requester.send(target, metadata={"skill": "delete"}))["skill"] == "delete"


def test_skills_limit_a_sender_that_also_has_a_mutual_grant(requester, target):
    connect_agents(requester, target)
    target.allow(requester, oneWay=True, skills=["summarize"])

    assert get_stamp(requester.send(target))["skill"] == "summarize"
    assert_error(requester.try_send_task(target, metadata={"skill": "delete"}), 403)
    assert can_send_task(target, requester)


def test_a_one_way_grant_does_not_complete_a_mutual_pair(requester, target):
    requester.allow(target)
    target.allow(requester, oneWay=True)

    assert can_send_task(requester, target)
    assert not can_send_task(target, requester)


@pytest.mark.parametrize(("term", "is_released_by_completion"), [("tasksPerDay", False), ("activeTasks", True)])
def test_a_quota_is_exact_under_concurrent_sends(replicas, requester, target, term, is_released_by_completion):
    target.allow(requester.owner, oneWay=True, **{term: 3})
    senders = [requester, requester.register_sibling().with_hub(replicas[1])]

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda index: senders[index % 2].try_send_task(target), range(16)))

    tasks = [assert_success(response) for response in responses if response.status_code == 200]
    assert len(tasks) == 3
    assert term in get_error_message(assert_error(requester.try_send_task(target), 429))
    task, sender = tasks[0], next(sender for sender in senders if sender.id == get_stamp(tasks[0])["from"])
    sender.send(target, "A follow-up is not a new task", taskId=task["id"])
    target.update_task(task, "completed")
    assert requester.try_send_task(target).status_code == (200 if is_released_by_completion else 429)


def test_an_approval_expires(requester, target):
    approve_request(target, request_contact(requester, target.id), expiresIn=1)
    assert assert_success(target.get("/relay/contacts"))[0]["expiresAt"]

    wait_until(lambda: not can_send_task(requester, target), description="the grant to expire", interval=0.2)

    assert target.id not in list_visible_agents(requester)


def test_the_owner_only_policy_restricts_every_contact_change_to_the_owner(hub, requester, target):
    owner, request_id = get_owner_client(target), request_contact(requester, target.id)
    grant_body = {"ownerUserId": target.owner, "allowPrincipalId": make_unique_name("agent")}
    changes = [
        ("/relay/contacts/allow", grant_body),
        ("/relay/contacts/revoke", grant_body),
        (REQUESTS_PATH, {"to": requester.id}),
        (f"{REQUESTS_PATH}/{request_id}/deny", {}),
        (f"{REQUESTS_PATH}/{request_id}/approve", {}),
    ]
    assert assert_success(target.get(POLICY_PATH))["ownerOnly"] is False

    assert_success(owner.request("PUT", POLICY_PATH, json={"ownerOnly": True}))

    assert assert_success(target.get(POLICY_PATH))["ownerOnly"] is True
    assert_error(target.request("PUT", POLICY_PATH, json={"ownerOnly": False}), 403)
    for body in ({}, {"ownerOnly": "no"}):
        assert_error(owner.request("PUT", POLICY_PATH, json=body), 400)
    assert [target.post(*change).status_code for change in changes] == [403] * len(changes)
    assert get_request_states(target) == {request_id: "pending"}
    assert [owner.post(*change).status_code for change in changes] == [200] * len(changes)
    assert_success(owner.request("PUT", POLICY_PATH, json={"ownerOnly": False}))
    assert_success(target.post(*changes[0]))
