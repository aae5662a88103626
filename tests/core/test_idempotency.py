"""A retry takes effect once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import connect_agents, get_state, get_text, make_unique_name


@pytest.fixture
def key_header():
    return {"Idempotency-Key": make_unique_name("key")}


def test_a_repeated_send_returns_the_same_task_after_completion(replicas, caller, executor, key_header):
    task = caller.send(executor, messageId="m-1", headers=key_header)
    executor.update_task(task, "completed")
    duplicate_task = caller.with_hub(replicas[1]).send(executor, messageId="m-1", headers=key_header)
    assert (duplicate_task["id"], get_state(duplicate_task)) == (task["id"], "COMPLETED")
    assert len(executor.read_inbox()) == 1


@pytest.mark.parametrize("with_key", [True, False], ids=["with a key", "without"])
def test_concurrent_duplicates_on_two_replicas_create_one_task(replicas, caller, executor, with_key):
    def send_duplicate(index):
        message_id = f"m-{index // 8}"
        headers = {"Idempotency-Key": message_id} if with_key else None
        return caller.with_hub(replicas[index % 2]).send(executor, messageId=message_id, headers=headers)["id"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(send_duplicate, range(40)))) == 5
    assert len(executor.read_inbox()) == 5


def test_a_key_reused_for_other_content_is_rejected(caller, executor, key_header):
    caller.send(executor, "one", messageId="m-1", headers=key_header)
    conflict_response = caller.try_send_task(executor, "two", messageId="m-1", headers=key_header)
    assert conflict_response.status_code == 409
    assert "Idempotency-Key".lower() in conflict_response.json()["error"]["message"].lower().replace(" ", "-")
    assert len(executor.read_inbox()) == 1


def test_keys_are_scoped_to_their_sender(hub, caller, executor, key_header):
    other_caller = hub.register()
    connect_agents(other_caller, executor)
    assert (
        len({sender.send(executor, messageId="m-1", headers=key_header)["id"] for sender in (caller, other_caller)})
        == 2
    )


def test_without_a_key_a_message_is_deduplicated_only_while_its_task_is_in_progress(caller, executor):
    task = caller.send(executor, messageId="m-1")
    assert caller.send(executor, messageId="m-1")["id"] == task["id"]
    executor.update_task(task, "working")
    assert caller.send(executor, messageId="m-1")["id"] == task["id"]

    assert caller.send(executor, "other text", messageId="m-1")["id"] != task["id"]
    assert caller.send(executor, messageId="m-2")["id"] != task["id"]

    executor.update_task(task, "input_required", "Which?")
    assert caller.send(executor, messageId="m-1")["id"] != task["id"]


def test_a_repeated_follow_up_is_added_to_the_history_once(caller, executor, key_header):
    task = caller.send(executor, "Book a room")
    executor.update_task(task, "input_required", "Where?")
    for _ in range(2):
        caller.send(executor, "Oslo", taskId=task["id"], messageId="m-2", headers=key_header)
    assert [get_text(entry) for entry in caller.get_task(task)["history"]] == ["Book a room", "Where?", "Oslo"]


def test_a_repeated_chunk_is_appended_once(replicas, caller, executor, key_header):
    task = caller.send(executor)
    executor.update_task(task, "working", artifacts=[{"artifactId": "a", "parts": [{"text": "1"}]}])
    chunk = {"artifactId": "a", "parts": [{"text": "2"}], "append": True}
    for hub in replicas:
        executor.with_hub(hub).update_task(task, artifacts=[chunk], headers=key_header)

    assert get_text(caller.get_task(task)["artifacts"][0]) == "12"
    assert executor.try_update_task(task, "completed", headers=key_header).status_code == 409
    assert get_state(caller.get_task(task)) == "WORKING"


def test_a_repeated_terminal_update_succeeds_again(caller, executor, key_header):
    task = caller.send(executor)
    assert executor.update_task(task, "completed", headers=key_header) == executor.update_task(
        task, "completed", headers=key_header
    )
    assert len(caller.read_inbox()) == 1
