"""Rejected, duplicate and out-of-order sends and updates have no unintended side effects."""

from harness import assert_success, build_message, connect_agents, get_state, make_unique_name


def test_a_rejected_send_adds_no_channel_member(hub):
    sender, executor = hub.register_pair()
    non_member = hub.register()
    connect_agents(sender, non_member)
    task = sender.send(executor)
    invalid_push_config = {"pushNotificationConfig": {"url": "not a URL"}}

    response = sender.try_send_task(non_member, contextId=task["contextId"], configuration=invalid_push_config)

    assert "error" in response.json()
    assert non_member.get(f"/relay/tasks/{task['id']}").status_code == 404


def test_a_duplicate_send_does_not_restore_a_removed_member(hub):
    sender, executor = hub.register_pair()
    removed_member = hub.register()
    connect_agents(sender, removed_member)
    task = sender.send(executor)
    send_options = {
        "contextId": task["contextId"],
        "messageId": "m-1",
        "headers": {"Idempotency-Key": make_unique_name("key")},
    }
    sender.send(removed_member, **send_options)
    assert_success(sender.request("DELETE", f"/relay/contexts/{task['contextId']}/members/{removed_member.id}"))

    sender.send(removed_member, **send_options)

    assert removed_member.get(f"/relay/tasks/{task['id']}").status_code == 404


def test_a_duplicate_send_returns_the_task_after_a_direct_response(hub):
    sender, executor = hub.register_pair()
    send_options = {"messageId": "m-1", "headers": {"Idempotency-Key": make_unique_name("key")}}
    task = sender.send(executor, **send_options)
    executor.update_task(task, "completed", "Hello", direct=True)

    duplicate_task = sender.send(executor, **send_options)

    assert (duplicate_task["id"], get_state(duplicate_task)) == (task["id"], "COMPLETED")


def test_duplicate_first_and_follow_up_messages_are_deduplicated_while_the_task_is_open(hub):
    sender, executor = hub.register_pair()
    task = sender.send(executor, messageId="m-1")

    for _ in range(2):
        sender.send(executor, "more", messageId="m-2", taskId=task["id"])

    assert sender.send(executor, messageId="m-1")["id"] == task["id"]
    assert [message["messageId"] for message in sender.get_task(task)["history"]] == ["m-1", "m-2"]


def test_a_deduplicated_send_stores_its_push_config(hub):
    sender, executor = hub.register_pair()
    task, url = sender.send(executor, messageId="m-1"), f"{hub.url}/healthz"

    sender.send(executor, messageId="m-1", configuration={"pushNotificationConfig": {"url": url}})

    response = sender.get(f"/agents/{executor.id}/tasks/{task['id']}/pushNotificationConfigs")
    [config] = assert_success(response)["configs"]
    assert (config["url"], config["taskId"]) == (url, task["id"])


def test_an_out_of_order_step_is_rejected_so_that_none_is_lost(hub):
    sender, executor = hub.register_pair()
    task = sender.send(executor)
    [claim] = executor.claim_tasks()

    def send_step(step):
        chunk = {"artifactId": "log", "append": True, "parts": [{"text": str(step)}]}
        return executor.try_update_task(task, lease=claim["lease"], step=step, artifacts=[chunk]).status_code

    assert [send_step(step) for step in (2, 1, 2, 1)] == [409, 200, 200, 200]
    assert [part["text"] for part in sender.get_task(task)["artifacts"][0]["parts"]] == ["1", "2"]


def test_large_metadata_shortens_an_inbox_page_and_is_not_truncated(hub):
    sender, executor = hub.register_pair()
    task = sender.send(executor, metadata={"padding": "x" * 1_000_000})
    status_updates = [{"taskId": task["id"], "state": "working", "message": build_message(role="ROLE_AGENT")}] * 50
    assert_success(executor.post("/relay/tasks/claim", {"max": 0, "updates": status_updates}))

    items = assert_success(sender.get(f"/relay/inbox/{sender.id}"))["items"]

    assert 0 < len(items) < 50
    assert {len(item["snapshot"]["metadata"]["padding"]) for item in items} == {1_000_000}
