"""Every code path that creates a limited resource enforces the limit, including for empty and repeated requests."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from safety_helpers import assert_error, assert_error_code, get_identity, renew_token, revoke_agent, try_register

from harness import assert_success, build_message, get_state, get_text, make_unique_name
from reliability.reliability_helpers import execute_sql

KIB, MIB = 1 << 10, 1 << 20
MAX_WEBHOOKS, MAX_INSTANCES, MAX_MEMBERS = 10, 1000, 1000
MAX_OUTPUT_BYTES, MAX_STORAGE_BYTES, MAX_AGENTS = 3500, 4000, 2
MIN_EVENT_BYTES, FILE_OVERHEAD_BYTES = 32, 128
MAX_REFERENCE_TASK_IDS = 100


@pytest.fixture(scope="module")
def limited_hub(make_module_hub):
    return make_module_hub(A2A_MAX_OUTPUT_BYTES=MAX_OUTPUT_BYTES, A2A_MAX_AGENTS_PER_USER=MAX_AGENTS)


@pytest.fixture(scope="module")
def storage_quota_hub(make_module_hub):
    """A separate hub, because output counts as storage and both limits return 413."""
    return make_module_hub(A2A_MAX_STORAGE_BYTES_PER_OWNER=MAX_STORAGE_BYTES)


def count_accepted(send_request, max_attempts, expected_status):
    """Repeats `send_request()` until it is rejected with `expected_status`, and returns the number of successes."""
    for accepted_count in range(max_attempts):
        response = send_request()
        if response.status_code != 200:
            assert_error(response, expected_status)
            return accepted_count
    pytest.fail(f"all {max_attempts} requests were accepted")


class WebhookTask:
    """A task, and each request by which its sender can add a webhook. The webhooks call the hub's own /healthz."""

    def __init__(self, hub):
        self.caller, self.executor = hub.register_pair()
        self.url = f"{hub.url}/healthz"
        self.idempotency_header = {"Idempotency-Key": make_unique_name("key")}
        self.task = assert_success(self._send_with_config("first", messageId="m-1", headers=self.idempotency_header))
        self.path = f"/agents/{self.executor.id}/tasks/{self.task['id']}/pushNotificationConfigs"

    def _send_with_config(self, config_id, **fields):
        configuration = {"pushNotificationConfig": {"id": config_id, "url": self.url}}
        return self.caller.try_send_task(self.executor, configuration=configuration, **fields)

    def add_by_set(self, config_id):
        return self.caller.post(self.path, {"id": config_id, "url": self.url})

    def add_by_resend(self, config_id):
        return self._send_with_config(config_id, messageId="m-1")

    def add_by_keyed_resend(self, config_id):
        return self._send_with_config(config_id, messageId="m-1", headers=self.idempotency_header)

    def add_by_follow_up(self, config_id):
        return self._send_with_config(config_id, taskId=self.task["id"])

    def get_config_ids(self):
        return {config["id"] for config in assert_success(self.caller.get(self.path))["configs"]}


WEBHOOK_METHODS = [WebhookTask.add_by_set, WebhookTask.add_by_resend, WebhookTask.add_by_follow_up]


@pytest.mark.parametrize("add_webhook", WEBHOOK_METHODS)
def test_an_eleventh_webhook_is_rejected(hub, add_webhook):
    webhook_task = WebhookTask(hub)
    config_ids = {f"hook-{index}" for index in range(MAX_WEBHOOKS - 1)}
    for config_id in config_ids:
        assert_success(add_webhook(webhook_task, config_id))
    history = webhook_task.caller.get_task(webhook_task.task)["history"]

    assert f"at most {MAX_WEBHOOKS}" in add_webhook(webhook_task, "extra").json().get("error", {}).get("message", "")
    assert webhook_task.get_config_ids() == config_ids | {"first"}
    assert webhook_task.caller.get_task(webhook_task.task)["history"] == history

    assert_success(add_webhook(webhook_task, "hook-0"))
    assert_success(webhook_task.executor.post(webhook_task.path, {"url": webhook_task.url}))
    assert_success(webhook_task.caller.request("DELETE", f"{webhook_task.path}/first"))
    assert_success(add_webhook(webhook_task, "extra"))
    assert webhook_task.get_config_ids() == config_ids | {"extra"}


def test_resends_with_an_idempotency_key_do_not_exceed_the_webhook_limit(hub):
    webhook_task = WebhookTask(hub)
    for index in range(MAX_WEBHOOKS + 2):
        assert webhook_task.add_by_keyed_resend(f"hook-{index}").status_code < 500
    assert len(webhook_task.get_config_ids()) <= MAX_WEBHOOKS


def test_concurrent_calls_on_all_paths_do_not_exceed_the_webhook_limit(hub):
    webhook_task = WebhookTask(hub)
    with ThreadPoolExecutor(30) as pool:
        responses = list(pool.map(lambda index: WEBHOOK_METHODS[index % 3](webhook_task, f"hook-{index}"), range(30)))
    accepted_ids = {f"hook-{index}" for index, response in enumerate(responses) if "error" not in response.json()}
    assert len(accepted_ids) == MAX_WEBHOOKS - 1
    assert webhook_task.get_config_ids() == accepted_ids | {"first"}


KILOBYTE_TEXT = "a" * 1000
KILOBYTE_UPDATES = {
    "replaced artifact": {"artifacts": [{"artifactId": "out", "parts": [{"text": KILOBYTE_TEXT}]}]},
    "progress note": {"state": "working", "text": KILOBYTE_TEXT},
    "question": {"state": "input_required", "text": KILOBYTE_TEXT},
    "authorization request": {"state": "auth_required", "text": KILOBYTE_TEXT},
}


@pytest.mark.parametrize("kind", KILOBYTE_UPDATES)
def test_each_kind_of_update_counts_as_output(limited_hub, kind):
    caller, executor = limited_hub.register_pair()
    task = caller.send(executor)
    assert count_accepted(lambda: executor.try_update_task(task, **KILOBYTE_UPDATES[kind]), 6, 413) == 3


def test_a_follow_up_does_not_reset_the_output_count(limited_hub):
    caller, executor = limited_hub.register_pair()
    task = caller.send(executor)

    def run_turn():
        caller.send(executor, taskId=task["id"])
        return executor.try_update_task(task, "input_required", KILOBYTE_TEXT)

    assert count_accepted(run_turn, 6, 413) in (2, 3)


@pytest.mark.parametrize("state", ["working", "input_required"])
def test_an_update_without_content_counts_as_output(limited_hub, state):
    caller, executor = limited_hub.register_pair()
    updates = [{"taskId": caller.send(executor)["id"], "state": state}] * 200
    outcomes = assert_success(executor.post("/relay/tasks/claim", {"max": 0, "updates": updates}))["updates"]
    statuses = Counter(outcome.get("status", 200) for outcome in outcomes)
    assert set(statuses) == {200, 413}
    assert statuses[200] <= MAX_OUTPUT_BYTES // MIN_EVENT_BYTES


@pytest.mark.parametrize("state", ["working", "completed"])
def test_an_executors_upload_counts_as_output_and_a_callers_does_not(limited_hub, state):
    caller, executor = limited_hub.register_pair()
    task = caller.send(executor)
    executor.update_task(task, state)

    accepted_count = count_accepted(lambda: executor.try_upload_file(task, b"x"), 20, 413)
    assert len(caller.get_task(task)["artifacts"]) == accepted_count > 0
    assert_success(executor.try_upload_file(None, b"within the storage quota"))
    assert_success(caller.try_upload_file(task, b"x"))


def test_a_terminal_message_of_up_to_128_kib_is_accepted_at_the_output_limit(limited_hub):
    caller, executor = limited_hub.register_pair()
    task = caller.send(executor)
    count_accepted(lambda: executor.try_update_task(task, "working", KILOBYTE_TEXT), 6, 413)

    assert_error(executor.try_update_task(task, "completed", "a" * (132 * KIB)), 413)
    assert_error(executor.try_update_task(task, "completed", **KILOBYTE_UPDATES["replaced artifact"]), 413)
    executor.update_task(task, "completed", "a" * (127 * KIB))
    completed_task = caller.get_task(task)
    assert (get_state(completed_task), len(get_text(completed_task))) == ("COMPLETED", 127 * KIB)


def test_a_follow_up_that_would_grow_the_history_beyond_128_mib_is_rejected(hub):
    caller, executor = hub.register_pair()
    configuration = {"historyLength": 0}
    task = caller.send(executor, metadata={"padding": "x" * (120 * KIB)}, configuration=configuration)
    # Increases `history_bytes`, so that 1 MiB of the limit remains for the task's turns.
    statement = "UPDATE router.task SET history_bytes = history_bytes + %s WHERE id = %s"
    execute_sql(hub, statement, 127 * MIB, task["id"].removeprefix("t-"))

    def send_follow_up():
        return caller.try_send_task(executor, taskId=task["id"], configuration=configuration)

    # Each turn stores the task's metadata again: 8 turns are 960 KiB and 9 are 1,080 KiB.
    assert 1 + count_accepted(send_follow_up, 9, 413) == 8
    assert executor.update_task(task, "completed", "done")["state"] == "TASK_STATE_COMPLETED"


@pytest.mark.parametrize("name", ["a.txt", "n" * 200 + ".txt"], ids=["short name", "long name"])
@pytest.mark.parametrize("uploader_kind", ["agent", "agent with a task", "guest"])
def test_empty_files_fill_the_storage_quota(storage_quota_hub, uploader_kind, name):
    agent, executor = storage_quota_hub.register_pair()
    uploader = agent.with_token(agent.create_guest_token()) if uploader_kind == "guest" else agent
    task = agent.send(executor) if uploader_kind == "agent with a task" else None
    message_bytes = assert_success(agent.get("/relay/my/usage"))["limits"]["storageBytes"]["used"]
    expected_count = (MAX_STORAGE_BYTES - message_bytes) // (FILE_OVERHEAD_BYTES + len(name) + len("text/plain"))

    assert count_accepted(lambda: uploader.try_upload_file(task, b"", name, "text/plain"), 40, 413) == expected_count
    assert_error(agent.try_upload_file(None, b"", name, "text/plain"), 413)


def test_rejected_uploads_do_not_change_the_storage_count(storage_quota_hub):
    agent = storage_quota_hub.register()
    for _ in range(3):
        assert_error(agent.try_upload_file(None, bytes(MAX_STORAGE_BYTES + 1)), 413)
    agent.upload(None, bytes(MAX_STORAGE_BYTES))
    for _ in range(3):
        assert_error(agent.try_upload_file(None, b""), 413)


def test_revoked_agents_count_towards_twice_the_agent_limit(limited_hub):
    first_agent = limited_hub.register()
    revoked_agents = [first_agent]
    revoke_agent(first_agent)
    for _ in range(2 * MAX_AGENTS - 1):
        revoked_agents.append(first_agent.register_sibling())
        revoke_agent(revoked_agents[-1])

    def register_agent(agent_id=None):
        return try_register(limited_hub, agent_id, first_agent.owner, ownerToken=first_agent.user_token)

    assert_error_code(register_agent(), 429, "TOO_MANY")
    with ThreadPoolExecutor(4) as pool:
        statuses = Counter(pool.map(lambda agent: register_agent(agent.id).status_code, revoked_agents))
    assert statuses == {200: MAX_AGENTS, 429: MAX_AGENTS}


def test_an_agent_has_at_most_1000_instances_and_each_can_renew(limited_hub):
    agent = limited_hub.register(instance="first")
    remaining_count = 10
    statement = """INSERT INTO identity.agent_token (agent, instance, digest, expires_at)
        SELECT t.agent, 'seeded-' || number, sha256(t.digest || int4send(number)), t.expires_at
        FROM identity.agent_token t JOIN identity.agent a ON a.key = t.agent, generate_series(1, %s::integer) number
        WHERE a.name = %s"""
    execute_sql(limited_hub, statement, MAX_INSTANCES - 1 - remaining_count, agent.id)

    def register_instance(index):
        return try_register(limited_hub, agent.id, agent.owner, ownerToken=agent.user_token, instance=f"i-{index}")

    with ThreadPoolExecutor(8) as pool:
        statuses = [response.status_code for response in pool.map(register_instance, range(remaining_count + 5))]
    assert Counter(statuses) == {200: remaining_count, 429: 5}
    assert get_identity(renew_token(agent, instance="first"))["instance"] == "first"
    assert_success(register_instance(statuses.index(200)))


def test_neither_sends_nor_additions_grow_a_channel_beyond_1000_members(hub):
    admin_agent = hub.register()
    channel_id = admin_agent.send(admin_agent)["contextId"]
    path = f"/relay/contexts/{channel_id}"

    def join_by_send(agent):
        params = {"message": build_message(contextId=channel_id), "metadata": {"to": agent.id}}
        return admin_agent.call_rpc_method("message/send", params)

    def join_by_addition(agent):
        return admin_agent.post(f"{path}/members", {"agentId": agent.id})

    with ThreadPoolExecutor(8) as pool:
        members = list(pool.map(lambda _: admin_agent.register_sibling(), range(10)))
        for response in pool.map(join_by_send, members):
            assert_success(response)
        # Inserts other members directly, so that the channel is 2 members below the limit.
        statement = """INSERT INTO router.member (channel, party, tenant, principal, name)
            SELECT channel, party || (1000000 + number), tenant, 'seeded-' || number, 'seeded-' || number
            FROM router.member, generate_series(1, %s::integer) number WHERE principal = %s"""
        execute_sql(hub, statement, MAX_MEMBERS - 3 - len(members), admin_agent.id)
        joining_agents = [admin_agent.register_sibling() for _ in range(9)]
        join_futures = [
            pool.submit(add_member, joining_agents.pop()) for add_member in (join_by_send, join_by_addition) * 4
        ]
    assert Counter(future.result().status_code for future in join_futures) == {200: 2, 429: 6}

    assert_error(join_by_send(joining_agents[0]), 429)
    assert joining_agents[0].read_inbox() == []
    assert len(assert_success(admin_agent.get(path))["members"]) == MAX_MEMBERS
    assert assert_success(join_by_send(members[0]))["contextId"] == channel_id


def test_an_executors_message_has_at_most_100_reference_task_ids(hub):
    caller, executor = hub.register_pair()
    task, referenced_task = caller.send(executor), caller.send(executor)

    def try_complete(reference_count):
        message = build_message("result", "ROLE_AGENT", referenceTaskIds=[referenced_task["id"]] * reference_count)
        return executor.try_update_task(task, "completed", message=message)

    assert "referenceTaskIds" in assert_error(try_complete(MAX_REFERENCE_TASK_IDS + 1), 400).text
    assert get_state(caller.get_task(task)) == "SUBMITTED"
    assert assert_success(try_complete(MAX_REFERENCE_TASK_IDS))["state"] == "TASK_STATE_COMPLETED"
