"""Size and count limits: each accepts values up to the limit, and rejects larger ones with its own status."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from safety_helpers import assert_error, get_owner_client, renew_token, run_with_sync_delay, try_register

from harness import assert_success, build_message, connect_agents, wait_until

MAX_REQUEST_BYTES, MAX_PROMPT_CHARS, MAX_OUTPUT_BYTES, MAX_FILE_BYTES, MAX_STORAGE_BYTES = (
    20_000,
    1_000,
    30_000,
    50_000,
    120_000,
)


@pytest.fixture(scope="module")
def limited_hub(make_module_hub):
    return make_module_hub(
        A2A_MAX_REQUEST_BYTES=MAX_REQUEST_BYTES,
        A2A_MAX_PROMPT_CHARS=MAX_PROMPT_CHARS,
        A2A_MAX_OUTPUT_BYTES=MAX_OUTPUT_BYTES,
        A2A_MAX_ARTIFACT_BYTES=MAX_FILE_BYTES,
        A2A_MAX_STORAGE_BYTES_PER_OWNER=MAX_STORAGE_BYTES,
        A2A_MAX_AGENTS_PER_USER=3,
        A2A_MAX_ACTIVE_TASKS_PER_OWNER=4,
    )


@pytest.mark.parametrize("path", ["/rpc", "/relay/contexts", "/agents/{id}/", "/agents/{id}/message:send"])
def test_a_body_over_the_limit_is_413_whether_or_not_it_declares_its_length(limited_hub, path):
    agent = limited_hub.register()
    path = path.format(id=agent.id)
    assert agent.post(path, content=b"{}".ljust(MAX_REQUEST_BYTES)).status_code != 413
    oversized_body = b"{}".ljust(MAX_REQUEST_BYTES + 1)
    assert_error(agent.post(path, content=oversized_body), 413)
    assert_error(agent.post(path, content=iter([oversized_body[:100], oversized_body[100:]])), 413)


def test_a_declared_length_over_the_limit_is_rejected_before_the_body_is_sent(limited_hub):
    with socket.create_connection(("127.0.0.1", limited_hub.port), timeout=20) as connection:
        request_head = (
            f"POST /relay/register HTTP/1.1\r\nHost: {limited_hub.address}\r\nContent-Length: {10**9}\r\n\r\n"
        )
        connection.sendall(request_head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_prompt_is_limited_in_characters_over_all_its_parts(limited_hub):
    caller, executor = limited_hub.register_pair()
    caller.send(executor, "é" * MAX_PROMPT_CHARS)
    oversized_prompt = "a" * (MAX_PROMPT_CHARS + 1)
    assert_error(caller.try_send_task(executor, oversized_prompt), 413)
    assert_error(
        caller.try_send_task(executor, parts=[{"text": oversized_prompt[:500]}, {"text": oversized_prompt[500:]}]), 413
    )
    assert_error(caller.call_a2a_method(executor, "SendMessage", {"message": build_message(oversized_prompt)}), 413)
    assert_error(caller.post(f"/agents/{executor.id}/a2a/tasks", {"prompt": oversized_prompt}), 413)
    assert len(executor.read_inbox()) == 1


def test_inline_output_is_limited_per_task_and_the_task_can_still_end(limited_hub):
    caller, executor = limited_hub.register_pair()
    task, other_task = caller.send(executor), caller.send(executor)
    chunk = [{"artifactId": "out", "parts": [{"text": "a" * (MAX_OUTPUT_BYTES * 2 // 5)}], "append": True}]
    for _ in range(2):
        executor.update_task(task, "working", artifacts=chunk)
    assert_error(executor.try_update_task(task, artifacts=chunk), 413)
    executor.update_task(other_task, artifacts=chunk)
    assert executor.update_task(task, "failed", "output limit exceeded")["state"] == "TASK_STATE_FAILED"


def test_a_file_is_limited_by_its_own_setting_not_the_request_size(limited_hub):
    agent = limited_hub.register()
    assert agent.upload(None, bytes(MAX_FILE_BYTES))["size"] == MAX_FILE_BYTES
    assert_error(agent.try_upload_file(None, bytes(MAX_FILE_BYTES + 1)), 413)


def test_storage_is_limited_per_tenant_and_rejected_files_do_not_count(limited_hub):
    agent = limited_hub.register()
    sibling = agent.register_sibling()
    agent.upload(None, bytes(MAX_FILE_BYTES))
    sibling.upload(None, bytes(MAX_FILE_BYTES))
    remaining_bytes = MAX_STORAGE_BYTES - 2 * MAX_FILE_BYTES
    assert_error(agent.try_upload_file(None, bytes(remaining_bytes + 1)), 413)
    agent.upload(None, bytes(remaining_bytes))
    assert_error(sibling.try_upload_file(None, b"x"), 413)
    limited_hub.register().upload(None, bytes(MAX_FILE_BYTES))


def test_the_files_of_guests_count_against_their_hosts_tenant(limited_hub):
    agent = limited_hub.register()
    host_agents = {"one": agent, "two": agent, "three": agent.register_sibling()}
    guests = [
        host_agent.with_token(host_agent.create_guest_token(subject)) for subject, host_agent in host_agents.items()
    ]
    assert [guest.try_upload_file(None, bytes(MAX_FILE_BYTES)).status_code for guest in guests] == [200, 200, 413]
    assert_error(agent.try_upload_file(None, bytes(MAX_FILE_BYTES)), 413)


def test_concurrent_uploads_cannot_exceed_the_storage_limit(limited_hub):
    agent = limited_hub.register()
    with ThreadPoolExecutor(6) as pool:
        statuses = pool.map(lambda _: agent.try_upload_file(None, bytes(MAX_FILE_BYTES)).status_code, range(6))
    assert sorted(statuses) == [200, 200, 413, 413, 413, 413]


def test_agents_are_limited_per_user_but_renewals_are_not(limited_hub):
    agent = limited_hub.register()
    with ThreadPoolExecutor(5) as pool:
        responses = list(pool.map(lambda _: try_register(limited_hub, None, agent.owner, agent.user_token), range(5)))
    assert sorted(response.status_code for response in responses) == [200, 200, 429, 429, 429]
    assert_error(try_register(limited_hub, None, agent.owner, agent.user_token), 429)
    renew_token(agent)


def test_active_tasks_count_against_the_senders_tenant_until_they_end(limited_hub):
    caller, executor = limited_hub.register_pair()
    executor.allow(caller.owner)
    sibling, other_caller = caller.register_sibling(), limited_hub.register()
    connect_agents(other_caller, executor)
    tasks = [sender.send(executor) for sender in (caller, caller, sibling, sibling)]
    for sender in (caller, sibling, get_owner_client(caller)):
        assert_error(sender.try_send_task(executor), 429)
    other_caller.send(executor)
    executor.send(caller)

    executor.update_task(tasks[0], "completed")
    wait_until(
        lambda: caller.try_send_task(executor).status_code == 200, description="the finished task to release its slot"
    )
    assert_error(caller.try_send_task(executor), 429)


def test_the_guests_of_a_tenant_share_an_active_task_quota_separate_from_their_hosts(limited_hub):
    host_agent = limited_hub.register()
    host_agents = [host_agent] * 4 + [host_agent.register_sibling()]
    guests = [agent.with_token(agent.create_guest_token(f"guest-{index}")) for index, agent in enumerate(host_agents)]
    assert [guest.try_send_task(guest.id).status_code for guest in guests] == [200] * 4 + [429]
    host_agent.send(host_agent.register_sibling())


def test_active_tasks_are_limited_for_the_whole_hub_across_replicas(make_hub):
    first_replica = make_hub(A2A_MAX_ACTIVE_TASKS=3)
    second_replica = make_hub(replica_of=first_replica)
    (first_caller, first_executor), (second_caller, second_executor) = (
        first_replica.register_pair(),
        second_replica.register_pair(),
    )
    tasks = [first_caller.send(first_executor) for _ in range(3)]
    assert_error(first_caller.try_send_task(first_executor), 429)

    def send_on_second_replica(delay):
        time.sleep(delay)
        response = second_caller.try_send_task(second_executor)
        if response.status_code == 200:
            second_caller.cancel(assert_success(response))
        assert_error(response, 429)

    run_with_sync_delay(send_on_second_replica)

    first_caller.cancel(tasks[0])
    wait_until(
        lambda: second_caller.try_send_task(second_executor).status_code == 200,
        description="the canceled task to release its slot",
    )


def test_a_gateway_sheds_submissions_beyond_its_limit_and_still_accepts_updates(make_hub):
    hub = make_hub(A2A_MAX_CONCURRENT_SUBMISSIONS=2)
    caller, executor = hub.register_pair()
    with ThreadPoolExecutor(2) as pool:
        pending_sends = [pool.submit(caller.send, executor, configuration={"blocking": True}) for _ in range(2)]
        wait_until(lambda: len(executor.read_inbox()) == 2, description="two sends to be waiting")
        assert_error(caller.try_send_task(executor), 503)
        for item in executor.read_inbox():
            executor.update_task(item["snapshot"], "completed")
        assert [pending_send.result()["status"]["state"] for pending_send in pending_sends] == [
            "TASK_STATE_COMPLETED"
        ] * 2
    assert_success(caller.try_send_task(executor))


def test_a_limit_of_zero_means_unlimited(make_hub):
    limit_names = "REQUEST_BYTES PROMPT_CHARS OUTPUT_BYTES ARTIFACT_BYTES STORAGE_BYTES_PER_OWNER AGENTS_PER_USER"
    limit_names += " ACTIVE_TASKS ACTIVE_TASKS_PER_OWNER CONCURRENT_SUBMISSIONS"
    caller, executor = make_hub(**{f"A2A_MAX_{name}": 0 for name in limit_names.split()}).register_pair()
    task = caller.send(executor, "a" * 4_000_001)
    executor.upload(task, b"file")
    response = executor.update_task(task, "completed", artifacts=[{"artifactId": "out", "parts": [{"text": "done"}]}])
    assert response["state"] == "TASK_STATE_COMPLETED"
