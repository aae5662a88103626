"""`totalSize` equals the number of tasks that the filter lists, though terminal tasks come from stored counts."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

from harness import assert_success, build_message, build_rpc_body, connect_agents, format_state, wait_until

STATES = ["submitted", "working", "input_required", "completed", "failed", "rejected", "canceled"]
CARD = {"name": "Two skills", "skills": [{"id": "read"}, {"id": "write"}]}


def list_tasks(viewer, path="/", **params):
    return assert_success(
        viewer.post(path, build_rpc_body("ListTasks", {"pageSize": 100, "historyLength": 0, **params}))
    )


def submit_task(sender, executor, skill="read", **fields):
    params = {
        "message": build_message(**fields),
        "configuration": {"returnImmediately": True},
        "metadata": {"skill": skill},
    }
    return assert_success(sender.call_a2a_method(executor, "SendMessage", params))["task"]


def transition_task(task, executor, sender, state):
    if state == "canceled":
        assert_success(sender.call_a2a_method(executor, "CancelTask", {"id": task["id"]}))
    elif state != "submitted":
        executor.update_task(task, state, "a status message")


def test_total_size_matches_the_list_for_every_viewer_and_filter(hub):
    caller, executor = hub.register_pair(CARD)
    sibling, member, rng = caller.register_sibling(card=CARD), hub.register(), random.Random(1)
    connect_agents(caller, member)
    guest, reading_guest, other_guest = (
        executor.with_token(executor.create_guest_token(subject, scopes))
        for subject, scopes in [("one", ["*"]), ("one", ["read"]), ("other", ["*"])]
    )
    sent_tasks = []
    for (sender, target), state in itertools.product(
        [(caller, executor), (caller, sibling), (guest, executor), (other_guest, executor)], STATES
    ):
        task = submit_task(sender, target, rng.choice(["read", "write"]))
        transition_task(task, target, sender, state)
        sent_tasks.append(task)
    completed_task = sent_tasks[STATES.index("completed")]
    assert_success(caller.post(f"/relay/contexts/{completed_task['contextId']}/members", {"agentId": member.id}))
    # Neither the late upload nor the repeated cancel changes a state, so `totalSize` must not change.
    executor.upload(completed_task, b"late")
    transition_task(sent_tasks[STATES.index("canceled")], executor, caller, "canceled")

    assert [list_tasks(viewer)["totalSize"] for viewer in (caller, executor, guest, member)] == [14, 21, 7, 1]
    assert [list_tasks(caller, tenant=name)["totalSize"] for name in (executor.owner, sibling.id)] == [7, 7]
    start_timestamp = executor.get_task(sent_tasks[-10])["status"]["timestamp"]
    filters = [{"status": format_state(state)} for state in ("working", "completed", "canceled")]
    filters += [{}, {"statusTimestampAfter": start_timestamp}, {"contextId": completed_task["contextId"]}]
    for viewer in (caller, executor, member, guest, reading_guest):
        for path, params in itertools.product(["/", f"/agents/{executor.id}/"], filters):
            page = list_tasks(viewer, path, **params)
            assert page["totalSize"] == len(page["tasks"]), (path, params)


def test_total_size_reflects_timeouts_and_purges_on_two_replicas(make_hub):
    hub = make_hub(A2A_RETENTION=0.3, A2A_SWEEP_INTERVAL=0.1)
    replica = make_hub(replica_of=hub)
    caller, executor = hub.register_pair(CARD)
    submit_task(caller, executor)

    def run_to_terminal_state(number):
        sender = caller.with_hub([hub, replica][number % 2])
        if number % 5:
            transition_task(submit_task(sender, executor), executor, sender, STATES[3 + number % 4])
        else:
            sender.send(executor, metadata={"timeoutSeconds": 0.05})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run_to_terminal_state, range(60)))
    wait_until(lambda: len(list_tasks(caller)["tasks"]) == 1, description="the terminal tasks to be purged")
    for viewer, state in itertools.product((caller, executor), STATES):
        assert list_tasks(viewer, status=format_state(state))["totalSize"] == (state == "submitted"), state
