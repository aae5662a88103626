"""The admin overrides a tenant's limits. Each override is set on one replica and must apply at once on the other."""

import pytest
from isolation_helpers import (
    assert_refused,
    build_artifact,
    create_guest,
    get_as_admin,
    get_limits,
    get_overrides,
    get_owner_client,
    list_audit_entries,
    set_limits,
    try_set_limits,
)

from harness import assert_success, make_unique_name

DEFAULT_LIMITS = {
    "tasksPerMinute": 0,  # The shared hub's setting.
    "activeTasks": 100_000,
    "storageBytes": 50 << 30,
    "fileBytes": 1 << 30,
    "outputBytes": 32 << 20,
    "agents": 1000,
    "remoteAgents": 50,
    "contactRequestsPerDay": 50,
    "streams": 2000,
}


@pytest.fixture
def agent(replicas):
    """A client of the second replica, which has cached its credential."""
    agent = replicas[0].register().with_hub(replicas[1])
    assert_success(agent.get("/relay/whoami"))
    return agent


@pytest.fixture
def override_limits(hub):
    return lambda agent, **limits: set_limits(agent.with_hub(hub), **limits)


def try_register_sibling(agent):
    body = {"agentId": make_unique_name("agent"), "ownerUserId": agent.owner, "card": {"name": "Sibling"}}
    return agent.hub.post("/relay/register", agent.user_token, body)


def test_a_new_tenant_has_the_default_limits(hub):
    used_amounts = dict.fromkeys(DEFAULT_LIMITS, 0) | {"agents": 1, "fileBytes": None, "outputBytes": None}
    assert get_limits(hub.register()) == {
        name: {"limit": limit, "default": limit, "overridden": False, "used": used_amounts[name]}
        for name, limit in DEFAULT_LIMITS.items()
    }


def test_put_replaces_all_overrides_and_patch_only_the_named_ones_and_each_is_audited(hub):
    agent, other_agent = hub.register(), hub.register()
    for method, body, expected_overrides in [
        ("PUT", {"streams": 10, "tasksPerMinute": 5}, {"tasksPerMinute": 5, "streams": 10}),
        ("PATCH", {"agents": 0, "streams": None}, {"tasksPerMinute": 5, "agents": 0}),
        ("PUT", {"storageBytes": 1 << 40}, {"storageBytes": 1 << 40}),
        ("PUT", {}, {}),
    ]:
        limits = assert_success(try_set_limits(hub, agent.owner, body, method))["limits"]
        assert limits == get_limits(agent)
        assert get_overrides(limits) == expected_overrides
        assert {name: entry["limit"] for name, entry in limits.items()} == DEFAULT_LIMITS | expected_overrides
        assert {name: entry["default"] for name, entry in limits.items()} == DEFAULT_LIMITS
        assert get_overrides(get_limits(other_agent)) == {}

    suffixes = ["", f" storageBytes={1 << 40}", " tasksPerMinute=5 agents=0", " tasksPerMinute=5 streams=10"]
    expected_entries = [("(admin)", agent.owner + suffix) for suffix in suffixes]
    assert list_audit_entries(hub, "/relay/my/audit", agent.user_token, "limits_set") == expected_entries
    assert list_audit_entries(hub, "/relay/admin/audit", hub.admin_token, "limits_set")[:4] == expected_entries
    assert list_audit_entries(hub, "/relay/my/audit", other_agent.user_token, "limits_set") == []


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_an_invalid_body_is_rejected_with_the_field_name_and_changes_nothing(hub, method):
    agent = hub.register()
    for name, value in [("taskPerMinute", 5), *(("streams", value) for value in (-1, 1.5, "many", True, [1], 1 << 64))]:
        response = try_set_limits(hub, agent.owner, {"agents": 3, name: value}, method)
        assert response.status_code == 400 and name in response.json()["error"], (value, response.text)
    unknown_name_error = try_set_limits(hub, agent.owner, {"taskPerMinute": 5}, method).text
    assert all(name in unknown_name_error for name in DEFAULT_LIMITS), unknown_name_error
    assert_refused(try_set_limits(hub, agent.owner, [], method), 400)
    assert get_overrides(get_limits(agent)) == {}
    assert list_audit_entries(hub, "/relay/my/audit", agent.user_token, "limits_set") == []


@pytest.mark.parametrize("method", ["GET", "PUT", "PATCH"])
def test_an_unknown_tenant_has_no_limits(hub, method):
    assert_refused(try_set_limits(hub, make_unique_name("absent"), {}, method), 404)


def test_tasks_per_minute_applies_to_each_agent_owner_and_guest_subject(agent, override_limits):
    senders = [agent, agent.register_sibling(), get_owner_client(agent), create_guest(agent)]
    override_limits(agent, tasksPerMinute=2)
    for sender in senders:
        assert [sender.try_send_task(agent).status_code for _ in range(2)] == [200, 200]
        assert_refused(sender.try_send_task(agent), 429)
    assert get_limits(agent)["tasksPerMinute"]["used"] == 2

    other_agent = agent.hub.register()
    assert [other_agent.try_send_task(other_agent).status_code for _ in range(3)] == [200] * 3
    override_limits(agent)
    agent.send(agent)


def test_active_tasks_includes_those_that_were_sent_before_the_override(agent, override_limits):
    first_task = agent.send(agent)
    override_limits(agent, activeTasks=2)
    agent.send(agent)
    assert_refused(agent.try_send_task(agent), 429)
    assert get_limits(agent)["activeTasks"]["used"] == 2
    agent.cancel(first_task)
    assert get_limits(agent)["activeTasks"]["used"] == 1


def test_storage_bytes_limits_uploads_and_sends(agent, override_limits):
    override_limits(agent, storageBytes=5000)
    assert_refused(agent.try_upload_file(None, bytes(5001)), 413)
    assert_refused(agent.try_send_task(agent, "x" * 5001), 413)
    agent.upload(None, bytes(1000))
    agent.send(agent, "x" * 1000)


def test_file_bytes_also_applies_to_guests(agent, override_limits):
    override_limits(agent, fileBytes=1000)
    for uploader in (agent, create_guest(agent)):
        uploader.upload(None, bytes(1000))
        assert_refused(uploader.try_upload_file(None, bytes(1001)), 413)


def test_output_bytes_is_that_of_the_executors_tenant(replicas, override_limits):
    limited_agent, other_agent = replicas[1].register_pair()
    received_task, sent_task = other_agent.send(limited_agent), limited_agent.send(other_agent)
    override_limits(limited_agent, outputBytes=1000)
    assert_refused(limited_agent.try_update_task(received_task, artifacts=[build_artifact("x" * 1001)]), 413)
    limited_agent.update_task(received_task, artifacts=[build_artifact("x" * 500)])
    other_agent.update_task(sent_task, artifacts=[build_artifact("x" * 1001)])


def test_agents_limits_registrations(agent, override_limits):
    override_limits(agent, agents=2)
    assert_success(try_register_sibling(agent))
    assert_refused(try_register_sibling(agent), 429)
    assert get_limits(agent)["agents"]["used"] == 2


def test_remote_agents_limits_forwarding(agent, override_limits):
    sibling, body = agent.register_sibling(), {"url": agent.hub.register(visibility="public").url}
    override_limits(agent, remoteAgents=1)
    assert_success(agent.request("PUT", f"/relay/agents/{agent.id}/remote", json=body))
    assert_refused(sibling.request("PUT", f"/relay/agents/{sibling.id}/remote", json=body), 429)
    assert get_limits(agent)["remoteAgents"]["used"] == 1
    assert_success(agent.request("DELETE", f"/relay/agents/{agent.id}/remote"))


def test_contact_requests_per_day_limits_sent_requests(agent, override_limits):
    override_limits(agent, contactRequestsPerDay=2)
    responses = [agent.post("/relay/contacts/requests", {"to": agent.hub.register().id}) for _ in range(3)]
    assert [response.status_code for response in responses[:2]] == [200, 200]
    assert_refused(responses[2], 429)
    assert get_limits(agent)["contactRequestsPerDay"]["used"] == 2


def test_streams_includes_those_that_were_open_before_the_override(agent, override_limits, auto_close):
    task, first_stream = agent.send(agent), auto_close(agent.stream_inbox(kinds="task_canceled"))
    override_limits(agent, streams=2)
    assert auto_close(agent.stream_inbox()).status_code == 200
    assert_refused(auto_close(agent.stream_inbox()).response, 429)
    assert get_limits(agent)["streams"]["used"] == 2
    agent.cancel(task)
    assert first_stream.read_event().json["snapshot"]["id"] == task["id"]


def test_an_override_can_raise_or_remove_a_default(make_hub, auto_close):
    hub = make_hub(
        A2A_TASKS_PER_MINUTE=1,
        A2A_MAX_ACTIVE_TASKS_PER_OWNER=1,
        A2A_MAX_STORAGE_BYTES_PER_OWNER=1000,
        A2A_MAX_ARTIFACT_BYTES=100,
        A2A_MAX_OUTPUT_BYTES=100,
        A2A_MAX_AGENTS_PER_USER=1,
        A2A_CONTACT_REQUESTS_PER_DAY=1,
        A2A_MAX_STREAMS_PER_OWNER=1,
    )
    raised_agent, unlimited_agent, default_agent = (hub.register() for _ in range(3))
    set_limits(raised_agent, **dict.fromkeys(DEFAULT_LIMITS, 100_000))
    set_limits(unlimited_agent, **dict.fromkeys(DEFAULT_LIMITS, 0))

    def exceed_default_limits(agent):
        task = agent.send(agent)
        auto_close(agent.stream_inbox())
        assert_success(agent.post("/relay/contacts/requests", {"to": hub.register().id}))
        responses = [
            agent.try_send_task(agent),
            agent.try_upload_file(None, bytes(2000)),
            agent.try_update_task(task, artifacts=[build_artifact("x" * 2000)]),
            try_register_sibling(agent),
            agent.post("/relay/contacts/requests", {"to": hub.register().id}),
            auto_close(agent.stream_inbox()),
        ]
        return [response.status_code for response in responses]

    assert exceed_default_limits(default_agent) == [429, 413, 413, 429, 429, 429]
    assert exceed_default_limits(raised_agent) == exceed_default_limits(unlimited_agent) == [200] * 6
    streams_entry = get_as_admin(hub, f"tenants/{unlimited_agent.owner}/usage")["limits"]["streams"]
    assert streams_entry == {"limit": 0, "default": 1, "overridden": True, "used": 2}
