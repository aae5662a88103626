"""The admin looks tasks up without their content, and cancels a tenant's queue."""

import secrets

import pytest
from isolation_helpers import assert_refused, build_artifact, create_guest, get_as_admin, list_audit_entries

from harness import assert_success, format_future_time, get_state, get_text, make_unique_name

PRIVATE_TEXT = "confidential"


def build_trace_headers(trace_id):
    return {"traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01"}


def try_cancel_queue(hub, user, **body):
    return hub.post(f"/relay/admin/tenants/{user}/cancel-queue", hub.admin_token, body)


def cancel_queue(agent, **body):
    """Returns the number of canceled tasks."""
    result = assert_success(try_cancel_queue(agent.hub, agent.owner, **body))
    assert result["ok"] is True
    return result["canceled"]


def get_states(agent, *tasks):
    return [get_state(agent.get_task(task)) for task in tasks]


def test_a_summary_has_the_parties_state_and_size_but_no_content(hub):
    caller, executor = hub.register_pair({"name": "Skilled", "skills": [{"id": "review", "name": "Review"}]})
    trace_id, metadata = secrets.token_hex(16), {PRIVATE_TEXT: PRIVATE_TEXT}
    task = caller.send(executor, PRIVATE_TEXT * 100, metadata=metadata, headers=build_trace_headers(trace_id))
    queued_summary = get_as_admin(hub, f"tasks/{task['id']}")
    assert (queued_summary["state"], queued_summary["startedAt"]) == ("TASK_STATE_SUBMITTED", None)

    [claim] = executor.claim_tasks()
    artifacts = [build_artifact(PRIVATE_TEXT * 100)]
    executor.update_task(task, "completed", PRIVATE_TEXT, artifacts=artifacts, metadata=metadata, lease=claim["lease"])
    task, summary = caller.get_task(task), get_as_admin(hub, f"tasks/{task['id']}")
    assert 0 <= summary.pop("storedBytes") - 200 * len(PRIVATE_TEXT) < 1000
    assert summary == {
        "id": task["id"],
        "state": "TASK_STATE_COMPLETED",
        "from": caller.id,
        "fromUser": caller.owner,
        "to": executor.id,
        "toUser": executor.owner,
        "skill": "review",
        "createdAt": task["timing"]["createdAt"],
        "startedAt": task["timing"]["startedAt"],
        "updatedAt": task["status"]["timestamp"],
        "attempt": 1,
        "eventCount": 4,
        "parentTaskId": None,
        "traceId": trace_id,
    }


def test_a_trace_id_or_a_traceparent_finds_its_tasks_oldest_first(hub):
    (caller, executor), trace_id = hub.register_pair(), secrets.token_hex(16)
    parent = caller.send(executor, headers=build_trace_headers(trace_id))
    caller.send(executor, headers=build_trace_headers(secrets.token_hex(16)))
    child = executor.send(caller, send_options={"parentTaskId": parent["id"]}, headers=build_trace_headers(trace_id))

    expected_summaries = [get_as_admin(hub, f"tasks/{task['id']}") for task in (parent, child)]
    assert [summary["parentTaskId"] for summary in expected_summaries] == [None, parent["id"]]
    for value in (trace_id, build_trace_headers(trace_id)["traceparent"]):
        assert get_as_admin(hub, "tasks", traceId=value) == expected_summaries
    assert get_as_admin(hub, "tasks", traceId=secrets.token_hex(16)) == []


def test_a_follow_up_moves_its_task_to_its_own_trace(hub):
    agent, (first_trace_id, second_trace_id) = hub.register(), (secrets.token_hex(16) for _ in range(2))
    task = agent.send(agent, headers=build_trace_headers(first_trace_id))
    agent.update_task(task, "input_required", "Which year?")
    agent.send(agent, taskId=task["id"], headers=build_trace_headers(second_trace_id))
    assert get_as_admin(hub, "tasks", traceId=first_trace_id) == []
    assert [summary["id"] for summary in get_as_admin(hub, "tasks", traceId=second_trace_id)] == [task["id"]]


@pytest.mark.parametrize("task_id", ["t-" + "0" * 32, "malformed"])
def test_an_unknown_task_is_not_found(hub, task_id):
    response = hub.get(f"/relay/admin/tasks/{task_id}", hub.admin_token)
    assert (response.status_code, response.json()["code"]) == (404, "TASK_NOT_FOUND")


@pytest.mark.parametrize("query", ["", "traceId=", "traceId=abc", "traceId=" + "g" * 32])
def test_a_missing_or_malformed_trace_id_is_rejected(hub, query):
    response = hub.get(f"/relay/admin/tasks?{query}", hub.admin_token)
    assert_refused(response, 400)
    assert "traceId" in response.json()["error"]


def test_cancel_queue_cancels_only_the_waiting_tasks_that_the_tenant_and_its_guests_sent(hub):
    caller, executor = hub.register_pair()
    working_task, interrupted_task, waiting_task = (caller.send(executor) for _ in range(3))
    executor.update_task(working_task, "working")
    executor.update_task(interrupted_task, "input_required", "Which year?")
    delayed_task = caller.send(executor, send_options={"notBefore": format_future_time(3600)})
    guest_task, received_task = create_guest(caller).send(caller), executor.send(caller)

    assert cancel_queue(caller) == 3
    assert get_states(caller, waiting_task, delayed_task, guest_task) == ["CANCELED"] * 3
    remaining_states = get_states(caller, working_task, interrupted_task, received_task)
    assert remaining_states == ["WORKING", "INPUT_REQUIRED", "SUBMITTED"]
    assert get_text(caller.get_task(waiting_task)) == "The hub's admin canceled this task while it was queued."
    assert waiting_task["id"] in [item["snapshot"]["id"] for item in executor.read_inbox(kinds="task_canceled")]
    assert executor.claim_tasks() == []

    [(actor, subject)] = list_audit_entries(hub, "/relay/my/audit", caller.user_token, "queue_canceled")
    assert (actor, subject.split()[0]) == ("(admin)", caller.owner)
    assert list_audit_entries(hub, "/relay/admin/audit", hub.admin_token, "queue_canceled")[0] == (actor, subject)
    assert cancel_queue(caller) == 0


@pytest.mark.parametrize("direction", ["sent", "received"])
def test_cancel_queue_can_be_restricted_to_one_agent(hub, direction):
    agent, contact = hub.register_pair()
    sibling = agent.register_sibling()
    contact.allow(sibling)
    tasks = {
        "sent": [sender.send(contact) for sender in (agent, sibling)],
        "received": [contact.send(recipient) for recipient in (agent, sibling)],
    }
    selected_tasks = tasks.pop(direction)
    [other_tasks] = tasks.values()

    assert cancel_queue(agent, direction=direction, agentId=sibling.id) == 1
    assert get_states(contact, *selected_tasks) == ["SUBMITTED", "CANCELED"]
    assert cancel_queue(agent, direction=direction) == 1
    assert get_states(contact, *selected_tasks, *other_tasks) == ["CANCELED"] * 2 + ["SUBMITTED"] * 2


def test_an_invalid_cancel_queue_request_cancels_nothing(hub):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    assert_refused(try_cancel_queue(hub, caller.owner, direction="both"), 400)
    assert_refused(try_cancel_queue(hub, make_unique_name("absent")), 404)
    for direction in ("sent", "received"):
        response = try_cancel_queue(hub, caller.owner, direction=direction, agentId=executor.id)
        assert response.status_code == 404 or assert_success(response)["canceled"] == 0
    assert get_states(caller, task) == ["SUBMITTED"]
