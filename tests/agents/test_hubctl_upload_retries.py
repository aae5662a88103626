"""An upload whose response is lost is retried with the same Idempotency-Key, and stores one file."""

import json

from agent_helpers import download_files, send_and_wait

UPLOAD_PATH = "/relay/artifacts"


def list_upload_keys(fault_proxy):
    return [request.headers["Idempotency-Key"] for request in fault_proxy.find_requests(UPLOAD_PATH)]


def list_file_ids(parts):
    return [part["file"]["uri"].rpartition("/")[2] for part in parts if "file" in part]


def collect_undelivered_file_ids(fault_proxy):
    return {json.loads(body)["url"].rpartition("/")[2] for body in fault_proxy.dropped_bodies}


def test_send_repeats_the_key_on_a_retry_and_uses_a_new_key_for_each_upload(hub, make_hubctl, fault_proxy):
    caller, executor = hub.register_pair()
    hubctl = make_hubctl(fault_proxy.url)
    (hubctl.cwd / "report.txt").write_text("contents")
    fault_proxy.drop_response_paths.append(UPLOAD_PATH)

    file_options = ["--file", "report.txt", "--file", "report.txt"]
    hubctl.run_command("send", executor.id, "hello", *file_options, "--no-wait", env={"A2A_TOKEN": caller.token})

    first_key, retry_key, second_key = list_upload_keys(fault_proxy)
    assert first_key
    assert first_key == retry_key != second_key
    first_id, second_id = list_file_ids(executor.wait_for_task()["history"][0]["parts"])
    assert collect_undelivered_file_ids(fault_proxy) == {first_id}
    assert second_id != first_id


def test_a_runner_keeps_one_key_through_more_retries_than_a_single_call_makes(hub, make_hubctl, fault_proxy):
    caller, executor = hub.register_pair()
    dropped_response_count = 5  # A single call makes five attempts.
    fault_proxy.drop_response_paths.extend([UPLOAD_PATH] * dropped_response_count)
    arguments = ["agent", "--id", executor.id, "--exec", "echo result > result.txt"]
    make_hubctl(fault_proxy.url).spawn(*arguments, env={"A2A_TOKEN": executor.token})

    task = send_and_wait(caller, executor)

    idempotency_keys = list_upload_keys(fault_proxy)
    assert idempotency_keys[0]
    assert idempotency_keys == [idempotency_keys[0]] * (dropped_response_count + 1)
    [file_id] = list_file_ids(part for artifact in task["artifacts"] for part in artifact["parts"])
    assert collect_undelivered_file_ids(fault_proxy) == {file_id}
    assert download_files(caller, task) == {"result.txt": b"result\n"}
