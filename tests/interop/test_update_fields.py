"""The fields of an executor's update that a forwarder relies on: metadata, history, resumption and requeueing."""

import pytest

from harness import STAMP_URI, advance_task_timers, get_state, get_text
from interop.mock_agent import list_artifact_texts, list_history_texts, list_payloads
from protocol.bindings import ALL_BINDINGS, JsonRpc

ARTIFACT = {"artifactId": "answer", "parts": [{"text": "Platform 4"}]}


@pytest.fixture
def agent_pair(hub):
    return hub.register_pair()


@pytest.mark.parametrize("binding", ALL_BINDINGS)
def test_metadata_is_on_its_event_and_status_metadata_is_merged_into_the_task(agent_pair, binding):
    client, executor = binding(*agent_pair), agent_pair[1]
    task = client.submit_task(metadata={"locale": "fi", "stage": "sent"})
    with client.subscribe_to_task(task) as stream:
        stream.read_event()
        executor.update_task(task, "working", metadata={"stage": "lookup", "model": "small"})
        executor.update_task(task, artifacts=[ARTIFACT | {"metadata": {"rows": "1"}, "updateMetadata": {"chunk": "a"}}])
        executor.update_task(task, metadata={"stage": "format"})
        executor.update_task(task, "completed")
        events = stream.read_remaining_events()
    assert [(get_state(update), update.get("metadata")) for update in list_payloads(events, "statusUpdate")] == [
        ("WORKING", {"stage": "lookup", "model": "small"}),
        ("WORKING", {"stage": "format"}),
        ("COMPLETED", None),
    ]
    [artifact_update], task = list_payloads(events, "artifactUpdate"), client.get_task(task)
    assert artifact_update["metadata"] == {"chunk": "a"}
    assert task["artifacts"] == [artifact_update["artifact"]] == [ARTIFACT | {"metadata": {"rows": "1"}}]
    assert task["metadata"].items() >= {"locale": "fi", "stage": "format", "model": "small"}.items()
    assert "chunk" not in task["metadata"]


def test_metadata_cannot_replace_the_hubs_keys_or_a_callers_later_value(agent_pair):
    caller, executor = agent_pair
    task = caller.send(executor)
    forged_keys = {"to": "forged", STAMP_URI: {"from": "forged"}, "skipPermissions": True}
    executor.update_task(task, "input_required", "Which locale?", metadata=forged_keys | {"locale": "en"})
    assert caller.get_task(task)["metadata"] == task["metadata"] | {"locale": "en"}
    caller.send(executor, taskId=task["id"], metadata={"locale": "fi"})
    [claim] = executor.claim_tasks()
    assert claim["task"]["metadata"]["locale"] == "fi"


def test_the_merged_metadata_is_limited_to_256_kib(agent_pair):
    caller, executor = agent_pair
    task, large_value = caller.send(executor), "x" * (200 << 10)
    for _ in range(2):
        executor.update_task(task, "working", metadata={"trace": large_value})
    response = executor.try_update_task(task, "completed", metadata={"log": large_value}, artifacts=[ARTIFACT])
    assert response.status_code == 413
    task = caller.get_task(task)
    assert (get_state(task), "log" in task["metadata"], task.get("artifacts", [])) == ("WORKING", False, [])


def test_a_working_message_is_in_the_history_only_with_keep_in_history(agent_pair):
    client, executor = JsonRpc(*agent_pair), agent_pair[1]
    task = client.submit_task("Find it")
    executor.update_task(task, "working", "Transient")
    executor.update_task(task, "working", "Tool call", keepInHistory=True)
    task = client.get_task(task)
    assert (get_state(task), get_text(task)) == ("WORKING", "Tool call")
    executor.update_task(task, "completed", "Found")
    assert list_history_texts(client.get_task(task)) == ["Find it", "Tool call", "Found"]


def test_an_expired_lease_requeues_a_task_only_if_its_output_is_resumable(hub, agent_pair):
    caller, executor = agent_pair
    resumable_task, other_task = caller.send(executor), caller.send(executor)
    for claim in executor.claim_tasks(max=2, leaseSeconds=60):
        is_resumable = claim["task"]["id"] == resumable_task["id"]
        executor.update_task(claim["task"], lease=claim["lease"], artifacts=[ARTIFACT], resumable=is_resumable)
    advance_task_timers(hub, 61, resumable_task, other_task)
    for task in (resumable_task, other_task):
        caller.wait_for_state(task, "submitted")
    [claim] = executor.claim_tasks(max=2)
    caller.wait_for_state(other_task, "failed")
    assert (claim["task"]["id"], claim["attempt"]) == (resumable_task["id"], 2)
    assert list_artifact_texts(claim["task"]) == [get_text(ARTIFACT)]


def test_a_requeue_ends_the_lease_and_is_not_an_attempt(agent_pair):
    caller, executor = agent_pair
    task = caller.send(executor)
    for _ in range(4):
        [claim] = executor.claim_tasks()
        assert claim["attempt"] == 1
        executor.update_task(task, "submitted", lease=claim["lease"])
        assert get_state(caller.get_task(task)) == "SUBMITTED"
    assert executor.try_update_task(task, "completed", lease=claim["lease"]).status_code == 409


def test_a_requeue_requires_the_lease_or_the_state_auth_required(agent_pair):
    caller, executor = agent_pair
    task = caller.send(executor)
    [claim] = executor.claim_tasks()
    assert executor.try_update_task(task, "submitted").status_code == 409
    executor.update_task(task, "input_required", "Which train?", lease=claim["lease"])
    assert executor.try_update_task(task, "submitted").status_code == 400
    executor.update_task(task, "auth_required", "Sign in")
    executor.update_task(task, "submitted")
    assert [claim["task"]["id"] for claim in executor.claim_tasks()] == [task["id"]]
