"""Task state transitions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_success, format_state, get_state, get_text, make_unique_name

TERMINAL_STATES = ["completed", "failed", "canceled", "rejected"]


def build_artifact(artifact_id, text, **fields):
    return {"artifactId": artifact_id, "parts": [{"text": text}], **fields}


@pytest.mark.parametrize("state", TERMINAL_STATES)
def test_a_terminal_task_is_immutable(caller, executor, state):
    task = caller.send(executor)
    assert executor.update_task(task, state, "the end") == {"ok": True, "state": format_state(state)}
    terminal_task = caller.get_task(task)

    assert executor.try_update_task(task, "working").status_code == 409
    assert executor.try_update_task(task, artifacts=[build_artifact("late", "x")]).status_code == 409
    assert caller.try_send_task(executor, taskId=task["id"]).json()["error"]["code"] == -32004
    assert caller.get_task(task) == terminal_task
    assert get_text(terminal_task) == "the end"


def test_only_the_executor_updates(hub, caller, executor):
    task = caller.send(executor)
    assert caller.try_update_task(task, "completed").status_code == 403
    assert executor.register_sibling().try_update_task(task, "completed").status_code == 403
    assert hub.register().try_update_task(task, "completed").status_code == 404
    assert get_state(caller.get_task(task)) == "SUBMITTED"


def test_exactly_one_of_concurrent_terminal_updates_is_recorded(replicas, caller, executor):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            task, inbox_cursor = caller.send(executor), len(caller.read_inbox())
            futures = [
                pool.submit(executor.with_hub(replicas[index % 2]).try_update_task, task, state)
                for index, state in enumerate(TERMINAL_STATES)
            ]
            responses = [future.result() for future in futures]

            assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]
            recorded_state = next(response.json()["state"] for response in responses if response.status_code == 200)
            assert [item["state"] for item in caller.read_inbox(after=inbox_cursor)] == [recorded_state]
            assert caller.get_task(task)["status"]["state"] == recorded_state


def test_a_chunk_extends_an_artifact_with_append_and_otherwise_replaces_it(caller, executor):
    task = caller.send(executor)
    executor.update_task(
        task, "working", artifacts=[build_artifact("story", "Once "), build_artifact("title", "Draft")]
    )
    executor.update_task(
        task, artifacts=[build_artifact("story", "upon ", append=True), build_artifact("title", "Final")]
    )
    executor.update_task(task, "completed", artifacts=[build_artifact("story", "a time", append=True, lastChunk=True)])

    text_by_artifact_id = {entry["artifactId"]: get_text(entry) for entry in caller.get_task(task)["artifacts"]}
    assert text_by_artifact_id == {"story": "Once upon a time", "title": "Final"}


def test_an_update_with_one_invalid_artifact_changes_nothing(caller, executor):
    task = caller.send(executor)
    artifacts = [build_artifact("good", "x"), {"artifactId": "empty", "parts": []}]
    assert executor.try_update_task(task, "completed", "done", artifacts=artifacts).status_code == 400
    assert caller.get_task(task) == task


def test_history_contains_the_conversation_but_no_progress_messages(replicas, caller, executor):
    task = caller.send(executor, "Book a room")
    for turn, (question, answer) in enumerate([("Where?", "Oslo"), ("When?", "May")]):
        executor.with_hub(replicas[turn]).update_task(task, "working", "thinking")
        executor.with_hub(replicas[turn]).update_task(
            task, "input_required", question, artifacts=[build_artifact(question, "notes")]
        )
        assert get_state(caller.with_hub(replicas[turn]).send(executor, answer, taskId=task["id"])) == "SUBMITTED"
    executor.update_task(task, "completed", "Booked")

    completed_task = caller.get_task(task)
    assert [get_text(entry) for entry in completed_task["history"]] == [
        "Book a room",
        "Where?",
        "Oslo",
        "When?",
        "May",
        "Booked",
    ]
    assert [entry["role"] for entry in completed_task["history"]] == ["ROLE_USER", "ROLE_AGENT"] * 3
    assert [entry["artifactId"] for entry in completed_task["artifacts"]] == ["Where?", "When?"]


@pytest.mark.parametrize("state", [None, "working", "input_required", "auth_required"])
def test_canceling_twice_notifies_the_executor_once(caller, executor, state):
    task = caller.send(executor)
    if state:
        executor.update_task(task, state, "one moment")

    canceled_task = assert_success(caller.call_rpc_method("tasks/cancel", {"id": task["id"]}))
    assert caller.post(f"/relay/tasks/{task['id']}/cancel").status_code < 500

    assert get_state(canceled_task) == "CANCELED"
    assert assert_success(caller.call_rpc_method("tasks/get", {"id": task["id"]})) == canceled_task
    assert [item["kind"] for item in executor.read_inbox()] == ["task_new", "task_canceled"]


def test_a_completed_task_cannot_be_canceled(caller, executor):
    task = caller.send(executor)
    executor.update_task(task, "completed")
    assert caller.call_rpc_method("tasks/cancel", {"id": task["id"]}).json()["error"]["code"] == -32002
    assert get_state(caller.get_task(task)) == "COMPLETED"


def test_a_follow_up_needs_a_known_task_and_its_own_context(caller, executor):
    task, other_task = caller.send(executor), caller.send(executor)
    assert caller.try_send_task(executor, taskId=make_unique_name("t")).json()["error"]["code"] == -32001
    mismatch_response = caller.try_send_task(executor, taskId=task["id"], contextId=other_task["contextId"])
    assert mismatch_response.json()["error"]["code"] == -32602
    assert len(executor.read_inbox()) == 2


def test_the_task_list_filters_by_state_and_channel(caller, executor):
    queued_task, completed_task = caller.send(executor), caller.send(executor)
    executor.update_task(completed_task, "completed")

    def list_task_ids(**params):
        return {task["id"] for task in assert_success(caller.get("/relay/tasks", params=params))}

    assert list_task_ids() == {queued_task["id"], completed_task["id"]}
    assert list_task_ids(state="TASK_STATE_COMPLETED") == {completed_task["id"]}
    assert list_task_ids(contextId=queued_task["contextId"]) == {queued_task["id"]}
