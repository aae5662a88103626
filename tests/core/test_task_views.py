"""Routes that the console uses: a task's timing and log, filtered lists, and the admin's list of tenants."""

from harness import assert_success, get_text


def test_timing_reports_when_a_task_was_created_and_started(hub):
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    assert task["timing"].keys() == {"createdAt"}

    executor.update_task(task, "working")
    started_at = caller.get_task(task)["status"]["timestamp"]
    executor.update_task(task, "completed", "done")
    assert caller.get_task(task)["timing"] == {"createdAt": task["timing"]["createdAt"], "startedAt": started_at}
    assert "timing" not in assert_success(caller.call_a2a_method(executor, "GetTask", {"id": task["id"]}))


def test_the_log_contains_the_progress_messages_that_history_omits(hub):
    caller, executor = hub.register_pair()
    task = caller.send(executor, "count")
    executor.update_task(task, "working", "half way")
    executor.update_task(task, "completed", "ten")

    log = assert_success(caller.get(f"/relay/tasks/{task['id']}/log"))
    assert [(entry["seq"], entry["state"], get_text(entry["message"])) for entry in log] == [
        (1, "TASK_STATE_SUBMITTED", "count"),
        (2, "TASK_STATE_WORKING", "half way"),
        (3, "TASK_STATE_COMPLETED", "ten"),
    ]


def test_a_list_can_filter_by_executor_and_omit_artifacts(hub):
    caller, executor = hub.register_pair()
    caller.send(caller.register_sibling())
    task = caller.send(executor)
    executor.update_task(task, "completed", artifacts=[{"parts": [{"text": "result"}]}])

    def list_tasks(**params):
        return [
            (entry["id"], "artifacts" in entry) for entry in assert_success(caller.get("/relay/tasks", params=params))
        ]

    assert list_tasks(to=executor.id) == [(task["id"], True)]
    assert list_tasks(to=executor.id, includeArtifacts="false") == [(task["id"], False)]


def test_the_admin_tenant_list_reports_suspension(make_hub):
    hub = make_hub()
    active_agent, suspended_agent = hub.register(), hub.register()
    assert_success(hub.post(f"/relay/admin/tenants/{suspended_agent.owner}/suspend", hub.admin_token))
    tenants = assert_success(hub.get("/relay/admin/tenants", hub.admin_token))
    assert {entry["user_id"]: entry["suspended"] for entry in tenants} == {
        active_agent.owner: False,
        suspended_agent.owner: True,
    }
