"""ListTasks: filters, order, and cursors."""

import pytest

from harness import assert_success, connect_agents, get_text, make_unique_name, wait_until
from protocol.assertions import expect_invalid_params
from protocol.bindings import JsonRpc, Rest
from protocol.worker import build_artifact


@pytest.fixture
def binding(v1_binding):
    """v0.3 has no ListTasks method."""
    return v1_binding


def iterate_pages(client, page_token="", **params):
    while True:
        page = client.call_method("ListTasks", params | ({"pageToken": page_token} if page_token else {}))
        yield page
        if not (page_token := page.get("nextPageToken")):
            return


def complete_task_after(executor, task, earlier_task):
    """Completes `task` with a status timestamp later than that of `earlier_task`."""

    def has_later_timestamp():
        executor.update_task(task, "working")
        return executor.get_task(task)["status"]["timestamp"] > executor.get_task(earlier_task)["status"]["timestamp"]

    wait_until(has_later_timestamp)
    executor.update_task(task, "completed", artifacts=[build_artifact("result")])


def test_pages_contain_every_task_once_newest_first(client):
    context_id = make_unique_name("list")
    sent_ids = [client.submit_task(contextId=context_id)["id"] for _ in range(7)]
    pages = list(iterate_pages(client, contextId=context_id, pageSize=3))
    page_sizes = [(len(page["tasks"]), page["pageSize"], page["totalSize"]) for page in pages]
    assert page_sizes == [(3, 3, 7)] * 2 + [(1, 3, 7)]
    tasks = [task for page in pages for task in page["tasks"]]
    assert sorted(task["id"] for task in tasks) == sorted(sent_ids)
    timestamps = [task["status"]["timestamp"].removesuffix("Z") for task in tasks]
    assert timestamps == sorted(timestamps, reverse=True)


def test_filters_and_order_follow_the_latest_status(client, executor):
    context_id = make_unique_name("list")
    older_task, newer_task = client.submit_task(contextId=context_id), client.submit_task(contextId=context_id)
    complete_task_after(executor, older_task, newer_task)
    assert client.list_task_ids(contextId=context_id) == [older_task["id"], newer_task["id"]]
    assert client.list_task_ids(contextId=context_id, status="TASK_STATE_SUBMITTED") == [newer_task["id"]]
    finished_at = client.get_task(older_task)["status"]["timestamp"]
    assert client.list_task_ids(contextId=context_id, statusTimestampAfter=finished_at) == [older_task["id"]]


def test_a_list_omits_artifacts_and_includes_history_by_default(client, executor):
    task = client.submit_task("the question", contextId=make_unique_name("list"))
    executor.update_task(task, "completed", artifacts=[build_artifact("the result")])

    def get_listed_task(**params):
        return client.call_method("ListTasks", {"contextId": task["contextId"], **params})["tasks"][0]

    assert "artifacts" not in get_listed_task()
    assert get_text(get_listed_task()["history"][0]) == "the question"
    assert get_text(get_listed_task(includeArtifacts=True)["artifacts"][0]) == "the result"
    assert "history" not in get_listed_task(historyLength=0)


@pytest.mark.parametrize("binding", [JsonRpc, Rest])
def test_an_empty_list_still_has_all_four_fields(client):
    empty_page = {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}
    assert client.call_method("ListTasks", {"contextId": make_unique_name("unused")}) == empty_page


@pytest.mark.parametrize(
    ("field", "value"), [("pageSize", 0), ("pageSize", 101), ("historyLength", -1), ("pageToken", "made-up")]
)
def test_an_invalid_list_parameter_is_named(client, field, value):
    with expect_invalid_params(client, field):
        client.call_method("ListTasks", {field: value})


@pytest.mark.parametrize("binding", [JsonRpc, Rest])
@pytest.mark.parametrize("field", ["status", "statusTimestampAfter"])
def test_an_unparsable_filter_is_named(client, field):
    with expect_invalid_params(client, field):
        client.call_method("ListTasks", {field: "yesterday"})


def test_a_list_contains_only_the_callers_tasks_with_that_agent(hub, binding):
    caller, executor = hub.register_pair()
    other_caller = hub.register()
    connect_agents(other_caller, executor)
    own_task = binding(caller, executor).submit_task()
    binding(other_caller, executor).submit_task()
    binding(caller, caller.register_sibling()).submit_task()
    assert binding(caller, executor).list_task_ids() == [own_task["id"]]


def test_a_cursor_works_on_any_replica_but_only_for_its_filter_and_caller(binding, client, pair, replicas):
    (caller, executor), context_id = pair, make_unique_name("list")
    sent_ids = {client.submit_task(contextId=context_id)["id"] for _ in range(2)}
    first_page = client.call_method("ListTasks", {"contextId": context_id, "pageSize": 1})
    params = {"contextId": context_id, "pageSize": 1, "pageToken": first_page["nextPageToken"]}
    assert not any(task_id in first_page["nextPageToken"] for task_id in sent_ids)
    assert {
        first_page["tasks"][0]["id"],
        *binding(caller.with_hub(replicas[1]), executor).list_task_ids(**params),
    } == sent_ids
    with expect_invalid_params(client, "pageToken"):
        client.call_method("ListTasks", params | {"status": "TASK_STATE_SUBMITTED"})
    with expect_invalid_params(client, "pageToken"):
        binding(caller.with_token(executor.create_guest_token()), executor).call_method("ListTasks", params)


def test_paging_through_equal_timestamps_tolerates_updates_and_purges(make_hub):
    caller, executor = make_hub(A2A_RETENTION=0.2, A2A_SWEEP_INTERVAL=0.2).register_pair()
    client = JsonRpc(caller, executor)
    sent_ids = [client.submit_task()["id"] for _ in range(30)]
    batched_updates = [{"taskId": task_id, "state": "TASK_STATE_WORKING"} for task_id in sent_ids]
    assert_success(executor.post("/relay/tasks/claim", {"max": 0, "updates": batched_updates}))
    tasks = client.call_method("ListTasks", {})["tasks"]
    assert len({task["status"]["timestamp"] for task in tasks}) < 30, "expected at least two equal status timestamps"

    ordered_ids = [task["id"] for task in tasks]
    first_page = client.call_method("ListTasks", {"pageSize": 4})
    changed_ids, purged_ids = (
        [ordered_ids[1], ordered_ids[10]],
        [ordered_ids[3], ordered_ids[20]],
    )  # The cursor points at ordered_ids[3].
    for task_id in changed_ids:
        executor.update_task(task_id, "input_required", "Which?")
    for task_id in purged_ids:
        executor.update_task(task_id, "completed")
    wait_until(
        lambda: all(caller.get(f"/relay/tasks/{task_id}").status_code == 404 for task_id in purged_ids), 60, "the purge"
    )

    listed_ids = [
        task["id"]
        for page in (first_page, *iterate_pages(client, first_page["nextPageToken"], pageSize=4))
        for task in page["tasks"]
    ]
    assert len(listed_ids) == len(set(listed_ids))
    assert set(sent_ids) - set(changed_ids) - set(purged_ids) <= set(listed_ids)
