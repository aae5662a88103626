"""hubctl's send options, `tasks --tree` and `retry`."""

import pytest

from harness import assert_success, format_future_time, get_rpc_failure, get_stamp, get_text


@pytest.fixture
def agent_pair(hub, hubctl):
    """A caller whose token hubctl uses, and an executor that the test controls."""
    caller, executor = hub.register_pair({"name": "Clerk", "skills": [{"id": name, "name": name} for name in "ab"]})
    hubctl.env["A2A_TOKEN"] = caller.token
    return caller, executor


def submit_task(hubctl, recipient, *options):
    return hubctl.run_command("send", recipient.id, "hello", "--no-wait", *options).stdout.strip()


def send_failing_task(caller, executor, text="hello", **options):
    task = caller.send(executor, text, **options)
    executor.update_task(task, "failed", "Out of paper")
    return task


def list_retried_ids(caller):
    stamps = map(get_stamp, assert_success(caller.get("/relay/tasks")))
    return sorted(stamp["retryOf"] for stamp in stamps if "retryOf" in stamp)


def test_send_sets_the_parent_and_tasks_shows_the_tree(hubctl, agent_pair):
    caller, executor = agent_pair
    root_id = executor.send(caller)["id"]
    child_id = submit_task(hubctl, executor, "--parent", root_id, "--detached")
    hidden_id = executor.delegate_task(child_id, executor)["id"]
    executor.update_task(child_id, "completed")

    assert [(entry["id"], entry["detached"]) for entry in caller.get_tree(root_id)] == [
        (root_id, False),
        (child_id, True),
    ]
    stdout = hubctl.run_command("tasks", root_id, "--tree").stdout
    root_line, child_line = (line for line in stdout.splitlines() if root_id in line or child_id in line)
    assert root_line.index(root_id) < child_line.index(child_id)
    assert "submitted" in root_line.lower() and "completed" in child_line.lower()
    assert hidden_id not in stdout
    assert child_id in str(hubctl.run_json("tasks", root_id, "--tree"))


def test_send_sets_limits_and_a_delay(hubctl, agent_pair):
    _, executor = agent_pair
    submit_task(hubctl, executor, "--not-before", format_future_time(3600))
    assert executor.claim_tasks() == []

    for options, expected_code in (
        (("--max-depth", 0), "TREE_DEPTH_EXCEEDED"),
        (("--max-tasks", 1), "TREE_SIZE_EXCEEDED"),
    ):
        task_id = submit_task(hubctl, executor, *options)
        assert get_rpc_failure(executor.try_delegate_task(task_id, executor)) == (403, expected_code)


@pytest.mark.parametrize("options", [("--not-before", "tomorrow"), ("--max-tasks", 0), ("--max-depth", "x")], ids=str)
def test_send_rejects_an_invalid_option(hubctl, agent_pair, options):
    _, executor = agent_pair

    result = hubctl.run_command("send", executor.id, "hello", "--no-wait", *options, status=None)

    assert result.returncode != 0 and result.stderr
    assert executor.read_inbox() == []


def test_retry_sends_the_first_message_with_its_files_skill_and_metadata(hubctl, agent_pair):
    caller, executor = agent_pair
    file_url = caller.upload(None, b"input")["url"]
    task = caller.send(executor, parts=[{"text": "first"}, {"url": file_url}], metadata={"skill": "b", "color": "red"})
    caller.send(executor, "second", taskId=task["id"])
    executor.update_task(task, "failed")

    stdout = hubctl.run_command("retry", task["id"]).stdout

    [claim] = executor.claim_tasks()
    retry_task = claim["task"]
    [message] = retry_task["history"]
    assert retry_task["id"] in stdout
    assert (get_stamp(retry_task)["retryOf"], get_stamp(retry_task)["skill"]) == (task["id"], "b")
    assert (get_text(message), retry_task["metadata"]["color"]) == ("first", "red")
    assert executor.get(message["parts"][1]["file"]["uri"]).content == b"input"


def test_retry_rejects_a_task_that_has_not_failed(hubctl, agent_pair):
    caller, executor = agent_pair
    task = caller.send(executor)

    for arguments in ([task["id"]], ["t-absent"], []):
        assert hubctl.run_command("retry", *arguments, status=None).returncode != 0
    assert list_retried_ids(caller) == []


def test_retry_all_applies_its_filters_and_retries_each_task_once(hubctl, agent_pair):
    caller, executor = agent_pair
    sibling = caller.register_sibling()
    sibling_task, context_task, other_task = (
        send_failing_task(caller, recipient) for recipient in (sibling, executor, executor)
    )
    send_failing_task(executor, caller, "received, not sent")
    executor.update_task(caller.send(executor), "completed")
    steps = [
        (["--since", format_future_time(3600)], []),
        (["--to", sibling.id], [sibling_task]),
        (["--context", context_task["contextId"]], [sibling_task, context_task]),
        (["--since", format_future_time(-3600)], [sibling_task, context_task, other_task]),
        ([], [sibling_task, context_task, other_task]),
    ]

    for options, expected_tasks in steps:
        hubctl.run_command("retry", "--all", *options)
        assert list_retried_ids(caller) == sorted(task["id"] for task in expected_tasks), options
