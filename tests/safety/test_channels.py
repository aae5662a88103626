"""Channel membership grants read access to tasks. Custom ids are private aliases of channels."""

import pytest
from safety_helpers import assert_error, get_ids, get_owner_client, list_all_entries

from harness import assert_success, build_message, connect_agents, make_unique_name


@pytest.fixture
def connected_agents(hub):
    """A channel creator, and two agents of other tenants that are connected to it and to each other."""
    creator, first_agent = hub.register_pair()
    second_agent = hub.register()
    connect_agents(creator, second_agent)
    connect_agents(first_agent, second_agent)
    return creator, first_agent, second_agent


def create_channel(agent, **body):
    return assert_success(agent.post("/relay/contexts", body))


def get_members(agent, channel_id):
    return {
        member["agentId"]: member["name"]
        for member in assert_success(agent.get(f"/relay/contexts/{channel_id}"))["members"]
    }


def try_add_member(agent, channel_id, member, **fields):
    return agent.post(f"/relay/contexts/{channel_id}/members", {"agentId": member.id, **fields})


def can_read_task(agent, task):
    status = agent.get(f"/relay/tasks/{task['id']}").status_code
    assert status in (200, 404)
    return status == 200


def send_a2a_message(caller, target, context_id):
    params = {"message": build_message(contextId=context_id), "configuration": {"returnImmediately": True}}
    return assert_success(caller.call_a2a_method(target, "SendMessage", params))["task"]


def test_a_send_creates_a_channel_of_its_two_parties_with_the_senders_tenant_as_admin(connected_agents):
    creator, first_agent, second_agent = connected_agents
    task = creator.send(first_agent)
    channel_id = task["contextId"]
    assert channel_id.startswith("c-")
    assert assert_success(first_agent.get(f"/relay/contexts/{channel_id}"))["admin"] == creator.owner
    assert set(get_members(first_agent, channel_id)) == {creator.id, first_agent.id}
    assert get_ids(assert_success(first_agent.get(f"/relay/contexts/{channel_id}/tasks"))) == [task["id"]]
    assert not can_read_task(second_agent, task)
    assert all(
        can_read_task(reader, task)
        for reader in (get_owner_client(first_agent), first_agent.register_sibling(), get_owner_client(creator))
    )


def test_a_member_reads_every_task_and_file_until_it_is_removed(connected_agents):
    creator, first_agent, second_agent = connected_agents
    task = creator.send(first_agent)
    uploaded_file, channel_id = first_agent.upload(task, b"minutes"), task["contextId"]

    assert_success(try_add_member(creator, channel_id, second_agent, name="scribe"))
    assert get_members(first_agent, channel_id)[second_agent.id] == "scribe"
    assert can_read_task(second_agent, task)
    assert second_agent.get(uploaded_file["url"]).content == b"minutes"
    assert channel_id in get_ids(assert_success(second_agent.get("/relay/contexts")))
    assert get_ids(assert_success(second_agent.get("/relay/tasks", params={"contextId": channel_id}))) == [task["id"]]

    assert_success(creator.request("DELETE", f"/relay/contexts/{channel_id}/members/{second_agent.id}"))
    assert not can_read_task(second_agent, task)
    for path in (uploaded_file["url"], f"/relay/contexts/{channel_id}", f"/relay/contexts/{channel_id}/tasks"):
        assert_error(second_agent.get(path), 404)
    assert assert_success(second_agent.get("/relay/tasks")) == []


def test_a_member_may_read_but_not_cancel_continue_update_or_upload(connected_agents):
    creator, first_agent, second_agent = connected_agents
    task = creator.send(first_agent)
    first_agent.update_task(task, "input-required", "which one?")
    assert_success(try_add_member(creator, task["contextId"], second_agent))

    assert_error(second_agent.post(f"/relay/tasks/{task['id']}/cancel"), 403)
    assert_error(second_agent.try_update_task(task, "completed"), 403)
    assert_error(second_agent.try_upload_file(task, b"content"), 403)
    assert "error" in second_agent.try_send_task(first_agent, taskId=task["id"]).json()
    assert creator.get_task(task)["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"


def test_only_the_admin_tenant_changes_the_members(connected_agents):
    creator, first_agent, second_agent = connected_agents
    task = creator.send(first_agent)
    channel_id = task["contextId"]
    assert_error(try_add_member(first_agent, channel_id, second_agent), 403)
    assert_error(first_agent.request("DELETE", f"/relay/contexts/{channel_id}/members/{creator.id}"), 403)
    assert_error(try_add_member(second_agent, channel_id, second_agent), 404)
    for sender, target in ((first_agent, second_agent), (second_agent, first_agent)):
        sent_task = sender.send(target, contextId=channel_id)
        assert target.get_task(sent_task)["contextId"] != channel_id
        assert not can_read_task(creator, sent_task)
    assert not can_read_task(second_agent, task)

    assert creator.send(second_agent, contextId=channel_id)["contextId"] == channel_id
    assert can_read_task(second_agent, task)
    assert first_agent.send(second_agent, contextId=channel_id)["contextId"] == channel_id


def test_an_agent_without_a_contact_grant_cannot_be_added(hub):
    creator, unrelated_agent = hub.register(), hub.register(visibility="public")
    assert_error(try_add_member(creator, create_channel(creator)["id"], unrelated_agent), 403, "not authorized")
    assert assert_success(unrelated_agent.get("/relay/contexts")) == []


def test_a_channel_cannot_take_the_name_of_a_principal(connected_agents):
    creator, first_agent, _ = connected_agents
    for name in (creator.id, creator.owner, first_agent.id):
        assert_error(creator.post("/relay/contexts", {"id": name}), 409)
        assert creator.send(first_agent, contextId=name)["contextId"].startswith("c-")


def test_the_name_of_a_hidden_principal_is_an_ordinary_custom_id(hub):
    caller, executor = hub.register_pair()
    hidden_agent = hub.register()
    assert caller.send(executor, contextId=hidden_agent.id)["contextId"] == hidden_agent.id
    assert create_channel(caller, id=hidden_agent.owner)["id"] == hidden_agent.owner


def test_two_callers_that_use_the_context_id_default_get_separate_channels(connected_agents):
    first_caller, executor, second_caller = connected_agents
    tasks = [caller.send(executor, contextId="default") for caller in (first_caller, first_caller, second_caller)]
    assert [task["contextId"] for task in tasks] == ["default"] * 3
    first_channel_id, repeated_channel_id, other_channel_id = (executor.get_task(task)["contextId"] for task in tasks)
    assert first_channel_id == repeated_channel_id != other_channel_id
    assert first_channel_id.startswith("c-")
    snapshots = [item["snapshot"] for item in executor.read_inbox()]
    assert {task_or_message["contextId"] for task in snapshots for task_or_message in (task, *task["history"])} == {
        first_channel_id,
        other_channel_id,
    }
    assert not can_read_task(second_caller, tasks[0])
    assert get_ids(assert_success(second_caller.get("/relay/tasks", params={"contextId": "default"}))) == [
        tasks[2]["id"]
    ]


def test_one_custom_id_used_with_two_executors_creates_separate_channels(connected_agents):
    creator, first_agent, second_agent = connected_agents
    for send_task in (
        lambda target: creator.send(target, contextId="job"),
        lambda target: send_a2a_message(creator, target, "other-job"),
    ):
        first_task, second_task = send_task(first_agent), send_task(second_agent)
        assert not can_read_task(second_agent, first_task)
        assert not can_read_task(first_agent, second_task)


def test_a_standard_endpoint_echoes_a_channel_id_without_adding_a_member(connected_agents):
    creator, first_agent, second_agent = connected_agents
    earlier_task = creator.send(first_agent)
    task = send_a2a_message(creator, second_agent, earlier_task["contextId"])
    assert task["contextId"] == earlier_task["contextId"] != second_agent.get_task(task)["contextId"]
    assert not can_read_task(second_agent, earlier_task)
    assert not can_read_task(first_agent, task)


def test_a_named_channel_is_shared_but_its_name_is_private_to_its_tenant(connected_agents):
    creator, first_agent, second_agent = connected_agents
    name = make_unique_name("project")
    channel = create_channel(creator, id=name)
    assert (channel["id"], channel["admin"]) == (name, creator.owner)
    tasks = [creator.send(target, contextId=name) for target in (first_agent, second_agent)]

    assert second_agent.get_task(tasks[0])["contextId"] == channel["contextId"]
    assert assert_success(first_agent.get(f"/relay/contexts/{channel['contextId']}"))["id"] == channel["contextId"]
    assert name not in first_agent.get("/relay/contexts").text
    assert_error(first_agent.get(f"/relay/contexts/{name}"), 404)
    assert create_channel(first_agent, id=name)["contextId"] != channel["contextId"]
    assert (
        assert_success(creator.register_sibling().get(f"/relay/contexts/{name}"))["contextId"] == channel["contextId"]
    )


@pytest.mark.parametrize("join_method", ["added", "added by a send", "the other member sends to itself"])
def test_a_member_lists_the_tasks_of_others_in_a_channel_that_began_with_two_members(connected_agents, join_method):
    creator, first_agent, second_agent = connected_agents
    task = creator.send(first_agent)
    channel_id, reader = task["contextId"], second_agent
    assert creator.send(first_agent, contextId=channel_id)["contextId"] == channel_id
    if join_method == "added":
        assert_success(try_add_member(creator, channel_id, second_agent))
    elif join_method == "added by a send":
        creator.send(second_agent, contextId=channel_id)
    else:
        task, reader = first_agent.send(first_agent, contextId=channel_id), creator
    assert task["id"] in get_ids(list_all_entries(reader.hub, "/relay/tasks", reader.token))


def test_task_lists_filter_and_page(hub):
    caller, executor = hub.register_pair()
    channel_id = create_channel(caller)["id"]
    channel_task_ids = [caller.send(executor, contextId=channel_id)["id"] for _ in range(5)]
    other_task_id = caller.send(executor)["id"]
    executor.update_task(channel_task_ids[0], "completed")

    def list_task_ids(path="/relay/tasks", **params):
        return sorted(get_ids(list_all_entries(hub, path, caller.token, limit=2, **params)))

    assert list_task_ids() == sorted([*channel_task_ids, other_task_id])
    assert (
        list_task_ids(contextId=channel_id)
        == list_task_ids(f"/relay/contexts/{channel_id}/tasks")
        == sorted(channel_task_ids)
    )
    assert list_task_ids(state="TASK_STATE_COMPLETED") == [channel_task_ids[0]]


def test_the_anonymous_task_list_contains_only_states_and_times(hub):
    caller, executor = hub.register_pair()
    caller.send(executor)
    listed_tasks = assert_success(hub.get("/relay/tasks", params={"limit": 1000}))
    assert 1 <= len(listed_tasks) <= 100
    assert all(set(task) == {"status"} and set(task["status"]) == {"state", "timestamp"} for task in listed_tasks)
