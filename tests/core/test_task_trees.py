"""Task trees: verification of the parent, cancellation of descendants, deadlines, limits and the tree view."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise

import pytest

from harness import assert_success, connect_agents, get_rpc_failure, get_stamp, get_state, get_text, wait_until

DEFAULT_MAX_DEPTH = 8


@pytest.fixture
def agents(replicas):
    """Agents of four tenants, on alternating replicas. Each is a contact of only its neighbors in the list."""
    chain = [replicas[index % 2].register() for index in range(4)]
    for sender, recipient in pairwise(chain):
        connect_agents(sender, recipient)
    return chain


def send_chain(agents, **root_options):
    """Returns a root task, a child and a grandchild. `agents[i]` sends task `i`, and `agents[i + 1]` executes it."""
    root = agents[0].send(agents[1], send_options=root_options)
    child = agents[1].delegate_task(root, agents[2])
    return root, child, agents[2].delegate_task(child, agents[3])


def assert_limit_error(response, expected_code, expected_limit):
    assert get_rpc_failure(response) == (403, expected_code)
    assert str(expected_limit) in response.json()["error"]["message"]


def test_the_stamp_of_a_child_has_its_parent_and_depth(agents):
    tasks = send_chain(agents)

    stamps = [get_stamp(executor.get_task(task)) for executor, task in zip(agents[1:], tasks, strict=True)]

    assert not {"parentTaskId", "depth"} & stamps[0].keys()
    assert [(stamp["parentTaskId"], stamp["depth"]) for stamp in stamps[1:]] == [
        (tasks[0]["id"], 1),
        (tasks[1]["id"], 2),
    ]


def test_only_the_executor_of_a_task_can_send_its_child(agents):
    root = agents[0].send(agents[1])
    sibling = agents[1].register_sibling()

    assert get_rpc_failure(agents[2].try_delegate_task(root, agents[3])) == (200, "TASK_NOT_FOUND")
    for reader in (agents[0], sibling, agents[1].with_token(agents[1].user_token)):
        assert get_rpc_failure(reader.try_delegate_task(root, agents[1])) == (403, "PERMISSION_DENIED")
    assert len(agents[1].get_tree(root)) == 1


@pytest.mark.parametrize("state", ["completed", "failed", "canceled"])
def test_a_terminal_task_cannot_get_a_child(caller, executor, state):
    root = caller.send(executor)
    executor.update_task(root, state)

    assert get_rpc_failure(executor.try_delegate_task(root, caller)) == (409, "CONFLICT")


def test_delegation_still_requires_a_contact_grant(agents):
    root = agents[0].send(agents[1])

    assert get_rpc_failure(agents[1].try_delegate_task(root, agents[3])) == (403, "CONTACT_REQUIRED")


def test_a_copied_stamp_is_ignored(agents):
    _, child, _ = send_chain(agents)

    task = agents[2].send(agents[3], send_options=get_stamp(child))

    assert get_stamp(task)["from"] == agents[2].id
    assert not {"parentTaskId", "depth"} & get_stamp(task).keys()


def test_a_follow_up_cannot_change_the_parent(caller, executor):
    root, task = caller.send(executor), executor.send(caller)

    executor.send(caller, taskId=task["id"], send_options={"parentTaskId": root["id"], "maxDepth": 0})

    assert "parentTaskId" not in get_stamp(caller.get_task(task))
    assert get_stamp(caller.delegate_task(task, executor))["depth"] == 1


@pytest.mark.parametrize("state", ["canceled", "failed", "rejected"])
def test_an_unsuccessful_task_cancels_its_descendants_in_other_tenants(agents, state):
    root, child, grandchild = send_chain(agents)
    [claim] = agents[3].claim_tasks(leaseSeconds=300)
    agents[2].update_task(child, "input_required", "Which one?")

    if state == "canceled":
        agents[0].cancel(root)
    else:
        agents[1].update_task(root, state)

    for executor, task in ((agents[2], child), (agents[3], grandchild)):
        executor.wait_for_state(task, "canceled")
        assert [item["snapshot"]["id"] for item in executor.read_inbox(kinds="task_canceled")] == [task["id"]]
    assert agents[3].try_update_task(grandchild, "completed", lease=claim["lease"]).status_code == 409


def test_completion_cancels_nothing_and_a_cancellation_propagates_through_a_completed_task(agents):
    root, child, grandchild = send_chain(agents)
    completed_root, *open_tasks = send_chain(agents)
    agents[1].update_task(completed_root, "completed")
    agents[2].update_task(child, "completed")

    agents[0].cancel(root)

    agents[3].wait_for_state(grandchild, "canceled")
    assert get_state(agents[2].get_task(child)) == "COMPLETED"
    assert [get_state(agents[2].get_task(task)) for task in open_tasks] == ["SUBMITTED"] * 2


def test_canceling_a_child_leaves_its_parent_and_siblings_open(agents):
    root, child, grandchild = send_chain(agents)
    sibling_task = agents[1].delegate_task(root, agents[2])

    agents[1].cancel(child)

    agents[3].wait_for_state(grandchild, "canceled")
    assert [get_state(agents[1].get_task(task)) for task in (root, sibling_task)] == ["SUBMITTED"] * 2


def test_a_detached_subtree_is_canceled_only_from_its_own_root(agents):
    root, _, attached_grandchild = send_chain(agents)
    detached_child = agents[1].delegate_task(root, agents[2], detached=True)
    grandchild = agents[2].delegate_task(detached_child, agents[3])

    agents[0].cancel(root)

    agents[3].wait_for_state(attached_grandchild, "canceled")
    assert [get_state(agents[2].get_task(task)) for task in (detached_child, grandchild)] == ["SUBMITTED"] * 2
    agents[1].cancel(detached_child)
    agents[3].wait_for_state(grandchild, "canceled")


def test_children_that_are_sent_during_a_cancellation_are_refused_or_canceled(replicas, agents):
    root, child, _ = send_chain(agents)

    def send_until_refused(hub):
        tasks = []
        while (response := agents[2].with_hub(hub).try_delegate_task(child, agents[3])).status_code == 200:
            tasks.append(assert_success(response))
            assert len(tasks) < 2000
        assert get_rpc_failure(response) == (409, "CONFLICT")
        return tasks

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(send_until_refused, hub) for hub in replicas * 2]
        agents[0].cancel(root)
        for task in [task for future in futures for task in future.result()]:
            agents[3].wait_for_state(task, "canceled")
    assert {entry["state"] for entry in agents[2].get_tree(child)} == {"TASK_STATE_CANCELED"}


def test_a_child_has_the_deadline_of_its_parent_unless_its_own_is_earlier(agents):
    root = agents[0].send(agents[1], metadata={"timeoutSeconds": 2})
    # Detached children of a completed parent can end only by their deadlines.
    options = {"parentTaskId": root["id"], "detached": True}
    children = [
        agents[1].send(agents[2], metadata=metadata, send_options=options)
        for metadata in ({"timeoutSeconds": 0.1}, {"timeoutSeconds": 3600}, {})
    ]
    agents[1].update_task(root, "completed")

    for child in children:
        assert "timeoutSeconds" in get_text(agents[1].wait_for_state(child, "failed"))
    end_times = [datetime.fromisoformat(entry["endedAt"]) for entry in agents[1].get_tree(root)[1:]]
    assert end_times[0] <= min(end_times[1:])


def test_a_delegation_loop_ends_at_the_default_depth(caller, executor):
    task = caller.send(executor, send_options={"maxDepth": 100})
    for _ in range(DEFAULT_MAX_DEPTH):
        task = executor.delegate_task(task, caller, maxDepth=100)
        caller, executor = executor, caller

    assert get_stamp(task)["depth"] == DEFAULT_MAX_DEPTH
    assert_limit_error(executor.try_delegate_task(task, caller), "TREE_DEPTH_EXCEEDED", DEFAULT_MAX_DEPTH)


@pytest.mark.parametrize("max_depth", [0, 2])
def test_max_depth_counts_from_the_task_that_sets_it_and_cannot_be_raised(caller, executor, max_depth):
    root = caller.send(executor)
    task = executor.delegate_task(root, executor, maxDepth=max_depth)
    for _ in range(max_depth):
        task = executor.delegate_task(task, executor, maxDepth=5, detached=True)

    assert get_rpc_failure(executor.try_delegate_task(task, executor)) == (403, "TREE_DEPTH_EXCEEDED")
    assert get_stamp(executor.delegate_task(root, executor))["depth"] == 1


def test_max_tasks_counts_ended_and_detached_tasks_of_only_its_subtree(caller, executor):
    root = caller.send(executor)
    limited_task = executor.delegate_task(root, executor, maxTasks=3)
    executor.cancel(executor.delegate_task(limited_task, executor))
    detached_task = executor.delegate_task(limited_task, executor, detached=True, maxTasks=100)

    for parent_task in (limited_task, detached_task):
        assert_limit_error(executor.try_delegate_task(parent_task, executor), "TREE_SIZE_EXCEEDED", 3)
    assert get_stamp(executor.delegate_task(root, executor))["depth"] == 1


def test_concurrent_sends_on_two_replicas_create_exactly_max_tasks(replicas, caller, executor):
    max_tasks = 12
    root = caller.send(executor, send_options={"maxTasks": max_tasks})
    parent_tasks = [root, executor.delegate_task(root, executor), executor.delegate_task(root, executor)]

    def try_delegate_task(index):
        return executor.with_hub(replicas[index % 2]).try_delegate_task(parent_tasks[index % 3], executor)

    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(try_delegate_task, range(36)))

    failures = [get_rpc_failure(response) for response in responses if response.status_code != 200]
    assert failures == [(403, "TREE_SIZE_EXCEEDED")] * (len(responses) + len(parent_tasks) - max_tasks)
    assert len(executor.get_tree(root)) == max_tasks


def test_a_repeated_send_returns_the_same_child_of_a_full_tree(caller, executor):
    root = caller.send(executor, send_options={"maxTasks": 2})
    options = {"send_options": {"parentTaskId": root["id"]}, "messageId": "m-1", "headers": {"Idempotency-Key": "key"}}

    assert executor.send(caller, **options)["id"] == executor.send(caller, **options)["id"]


def test_a_retry_inherits_the_limits_and_an_open_parent(caller, executor):
    root = caller.send(executor)
    child = executor.delegate_task(root, caller, maxDepth=0)
    caller.update_task(child, "failed")
    options = {"retryOf": child["id"]}

    retry_task = executor.send(caller, send_options=options)

    assert get_stamp(retry_task)["parentTaskId"] == root["id"]
    assert get_rpc_failure(caller.try_delegate_task(retry_task, executor)) == (403, "TREE_DEPTH_EXCEEDED")
    assert get_rpc_failure(caller.try_send_task(executor, send_options=options)) == (403, "PERMISSION_DENIED")
    executor.update_task(root, "completed")
    assert "parentTaskId" not in get_stamp(executor.send(caller, send_options=options))


def test_the_settings_limit_trees_and_a_cancellation_survives_a_crash(make_hub):
    hub = make_hub(A2A_MAX_TREE_DEPTH=1, A2A_MAX_TREE_TASKS=3)
    caller, executor = hub.register_pair()
    root = caller.send(executor, send_options={"maxDepth": 5, "maxTasks": 50})
    child = executor.delegate_task(root, caller)
    assert_limit_error(caller.try_delegate_task(child, executor), "TREE_DEPTH_EXCEEDED", 1)
    second_child = executor.delegate_task(root, caller)
    assert_limit_error(executor.try_delegate_task(root, caller), "TREE_SIZE_EXCEEDED", 3)

    caller.cancel(root)
    hub.kill()
    hub.start()

    for task in (child, second_child):
        executor.wait_for_state(task, "canceled")


def test_a_cancellation_propagates_to_the_child_of_a_task_that_is_older_than_the_retention(make_hub):
    hub = make_hub(A2A_RETENTION=1, A2A_SWEEP_INTERVAL=0.1)
    caller, executor = hub.register_pair()
    root = caller.send(executor)
    child = executor.delegate_task(root, executor)
    grandchild, unrelated_task = executor.delegate_task(child, executor), caller.send(executor)
    for task in (child, unrelated_task):
        executor.update_task(task, "completed")
    wait_until(lambda: caller.get(f"/relay/tasks/{unrelated_task['id']}").status_code == 404, description="a purge")

    with executor.stream_inbox(kinds="task_canceled") as stream:
        caller.cancel(root)
        assert [stream.read_event().json["snapshot"]["id"] for _ in range(2)] == [root["id"], grandchild["id"]]


def test_the_tree_is_in_depth_first_order_and_has_states_and_times(caller, executor):
    root = caller.send(executor)
    executor.update_task(root, "working")
    first_child, second_child = (
        executor.delegate_task(root, caller),
        executor.delegate_task(root, caller, detached=True),
    )
    grandchild = caller.delegate_task(first_child, executor)
    caller.update_task(first_child, "working")
    caller.update_task(first_child, "completed")

    entries = caller.get_tree(root)

    keys = ("id", "parentTaskId", "depth", "from", "to", "state", "detached")
    assert [tuple(entry.get(key) for key in keys) for entry in entries] == [
        (root["id"], None, 0, caller.id, executor.id, "TASK_STATE_WORKING", False),
        (first_child["id"], root["id"], 1, executor.id, caller.id, "TASK_STATE_COMPLETED", False),
        (grandchild["id"], first_child["id"], 2, caller.id, executor.id, "TASK_STATE_SUBMITTED", False),
        (second_child["id"], root["id"], 1, executor.id, caller.id, "TASK_STATE_SUBMITTED", True),
    ]
    working_entry, completed_entry, submitted_entry, _ = entries
    created_at, started_at, ended_at = (
        datetime.fromisoformat(completed_entry[key]).timestamp() for key in ("createdAt", "startedAt", "endedAt")
    )
    assert completed_entry["waitSeconds"] == pytest.approx(started_at - created_at, abs=0.002)
    assert completed_entry["durationSeconds"] == pytest.approx(ended_at - started_at, abs=0.002)
    assert "endedAt" not in working_entry and working_entry["durationSeconds"] > 0
    assert "startedAt" not in submitted_entry and submitted_entry["waitSeconds"] > 0
    assert submitted_entry["durationSeconds"] == 0


def test_the_tree_omits_the_tasks_that_the_viewer_cannot_read(agents):
    root, child, grandchild = send_chain(agents)
    connect_agents(agents[0], agents[3])
    returned_task = agents[3].delegate_task(grandchild, agents[0])

    def list_edges(viewer, task):
        return [(entry["id"], entry.get("parentTaskId")) for entry in viewer.get_tree(task)]

    assert list_edges(agents[0], root) == [(root["id"], None), (returned_task["id"], None)]
    assert list_edges(agents[1], root) == [(root["id"], None), (child["id"], root["id"])]
    assert list_edges(agents[2], child) == [(child["id"], None), (grandchild["id"], child["id"])]
    assert list_edges(agents[1], child) == [(child["id"], root["id"])]
    assert agents[2].get(f"/relay/tasks/{root['id']}/tree").status_code == 404
    assert agents[0].get(f"/relay/tasks/{child['id']}").status_code == 404
    response_text = agents[0].get(f"/relay/tasks/{root['id']}/tree").text
    assert not [name for name in (child["id"], grandchild["id"], agents[2].id) if name in response_text]


def test_a_file_is_passed_up_two_levels_by_its_url(agents):
    root, child, grandchild = send_chain(agents)
    file_url = agents[3].upload(grandchild, b"report", "report.txt")["url"]
    private_file_url = agents[3].upload(grandchild, b"notes", "notes.txt")["url"]
    agents[3].update_task(grandchild, "completed")
    assert agents[0].get(file_url).status_code == 404

    for executor, task in ((agents[2], child), (agents[1], root)):
        executor.update_task(task, "completed", artifacts=[{"artifactId": "report", "parts": [{"url": file_url}]}])

    assert agents[0].get(file_url).content == b"report"
    assert agents[0].get(private_file_url).status_code == 404
