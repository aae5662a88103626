"""Authorization to read, cancel and continue a task."""

from harness import assert_success, connect_agents, get_state, make_unique_name


def get_read_statuses(agent, task, upload):
    """Returns the HTTP statuses with which `agent` reads `task` and `upload`."""
    return [agent.get(path).status_code for path in (f"/relay/tasks/{task['id']}", upload["url"])]


def test_both_parties_their_owners_and_their_sibling_agents_can_read(caller, executor):
    task = caller.send(executor)
    upload = executor.upload(task, b"figures")
    for party in (caller, executor):
        for reader in (party, party.with_token(party.user_token), party.register_sibling()):
            assert get_read_statuses(reader, task, upload) == [200, 200]
            assert task["id"] in [entry["id"] for entry in assert_success(reader.get("/relay/tasks"))]


def test_a_contact_of_both_parties_gets_not_found(hub, caller, executor):
    contact = hub.register()
    connect_agents(contact, caller)
    connect_agents(contact, executor)
    task = caller.send(executor)
    upload = executor.upload(task, b"figures")

    assert get_read_statuses(contact, task, upload) == [404, 404]
    assert (
        contact.get(f"/relay/tasks/{task['id']}").json() == contact.get(f"/relay/tasks/{make_unique_name('t')}").json()
    )
    assert contact.call_rpc_method("tasks/get", {"id": task["id"]}).json()["error"]["code"] == -32001
    assert contact.post(f"/relay/tasks/{task['id']}/cancel").status_code == 404
    assert contact.get(f"/relay/contexts/{task['contextId']}").status_code == 404
    assert assert_success(contact.get("/relay/tasks")) == []


def test_an_anonymous_list_shows_only_states_and_times(hub, caller, executor):
    caller.send(executor)
    tasks = assert_success(hub.get("/relay/tasks"))
    assert 1 <= len(tasks) <= 100
    assert all(list(task) == ["status"] and set(task["status"]) == {"state", "timestamp"} for task in tasks)


def test_parties_and_owners_cancel_but_sibling_agents_do_not(caller, executor):
    for party in (caller, executor):
        task = caller.send(executor)
        assert party.register_sibling().post(f"/relay/tasks/{task['id']}/cancel").status_code == 403
        for authorized_agent in (party, party.with_token(party.user_token)):
            task = caller.send(executor)
            authorized_agent.cancel(task)
            assert get_state(caller.get_task(task)) == "CANCELED"


def test_only_the_initiator_can_send_a_follow_up(caller, executor):
    task, sibling = caller.send(executor), caller.register_sibling()
    executor.allow(caller.owner)
    executor.update_task(task, "input_required", "Where?")
    assert "error" in sibling.try_send_task(executor, "Oslo", taskId=task["id"]).json()
    assert get_state(caller.get_task(task)) == "INPUT_REQUIRED"


def test_a_generated_channel_contains_both_parties_and_is_reusable(caller, executor):
    first_task = caller.send(executor)
    path = f"/relay/contexts/{first_task['contextId']}"
    assert {member["agentId"] for member in assert_success(executor.get(path))["members"]} == {caller.id, executor.id}

    second_task = executor.send(caller, contextId=first_task["contextId"])

    assert second_task["contextId"] == first_task["contextId"] != caller.send(executor)["contextId"]
    assert {task["id"] for task in assert_success(caller.get(f"{path}/tasks"))} == {first_task["id"], second_task["id"]}


def test_a_member_reads_the_channels_tasks_until_it_is_removed(hub, caller, executor):
    reviewer = hub.register()
    connect_agents(reviewer, caller)
    task = caller.send(executor)
    upload = executor.upload(task, b"figures")
    members_path = f"/relay/contexts/{task['contextId']}/members"

    assert executor.post(members_path, {"agentId": reviewer.id}).status_code == 403
    assert get_read_statuses(reviewer, task, upload) == [404, 404]
    assert_success(caller.post(members_path, {"agentId": reviewer.id}))
    assert get_read_statuses(reviewer, task, upload) == [200, 200]
    assert_success(caller.request("DELETE", f"{members_path}/{reviewer.id}"))
    assert get_read_statuses(reviewer, task, upload) == [404, 404]


def test_a_non_member_that_names_a_channel_gets_a_new_channel(hub, caller, executor):
    non_member = hub.register()
    connect_agents(non_member, executor)
    task = caller.send(executor)

    non_member_task = non_member.send(executor, contextId=task["contextId"])

    assert executor.get_task(non_member_task)["contextId"] != task["contextId"]
    assert non_member.get(f"/relay/tasks/{task['id']}").status_code == 404


def test_two_callers_that_choose_one_name_share_no_channel(hub, caller, executor):
    other_caller = hub.register()
    connect_agents(other_caller, executor)
    tasks = [sender.send(executor, contextId="default") for sender in (caller, caller, other_caller)]

    assert {task["contextId"] for task in tasks} == {"default"}
    first_context_id, second_context_id, third_context_id = (executor.get_task(task)["contextId"] for task in tasks)
    assert first_context_id == second_context_id != third_context_id
    assert first_context_id.startswith("c-")
