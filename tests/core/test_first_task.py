"""Agents of two tenants complete a task and transfer a file."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import STAMP_URI, assert_success, build_message, get_state, get_text, make_unique_name

REPORT_CONTENT = random.Random(1).randbytes(12 << 20)


@pytest.fixture(params=["one hub", "two replicas", "split"])
def hub_pair(request, make_hub):
    if request.param == "two replicas":
        return request.getfixturevalue("replicas")
    hub = make_hub(split=True) if request.param == "split" else request.getfixturevalue("hub")
    return hub, hub


def test_agents_of_two_tenants_complete_a_task_and_transfer_a_file(hub_pair):
    card = {"name": "Translator", "description": "German to English", "skills": [{"id": "de", "name": "translate"}]}
    caller, executor = hub_pair[0].register(), hub_pair[1].register(card=card)

    executor.allow(caller)
    assert caller.try_send_task(executor).json()["error"]["message"] == "not authorized"
    caller.allow(executor)
    agents_by_id = {entry["id"]: entry for entry in assert_success(caller.get("/relay/agents"))}
    assert agents_by_id[executor.id]["skills"] == ["translate"]
    assert assert_success(caller.get(f"/.well-known/{executor.id}.json"))["name"] == "Translator"

    with executor.stream_inbox() as inbox_stream:
        task = caller.send(executor, "Guten Tag")
        item = inbox_stream.read_event().json
    assert (get_state(task), task["id"][:2], task["contextId"][:2]) == ("SUBMITTED", "t-", "c-")
    assert (item["seq"], item["kind"], item["snapshot"]["id"]) == (1, "task_new", task["id"])
    assert item["snapshot"]["history"][0]["parts"] == [{"kind": "text", "text": "Guten Tag"}]
    assert item["snapshot"]["metadata"][STAMP_URI]["from"] == caller.id

    upload = executor.upload(task, REPORT_CONTENT, "report.pdf")
    executor.update_task(task, "completed", "Good day")

    assert upload["sha256"] == hashlib.sha256(REPORT_CONTENT).hexdigest()
    completed_task = caller.read_inbox()[-1]["snapshot"]
    assert (get_state(completed_task), get_text(completed_task)) == ("COMPLETED", "Good day")
    assert caller.get(upload["url"]).content == REPORT_CONTENT
    assert hub_pair[0].register().get(upload["url"]).status_code == 404


def test_a_blocking_send_message_returns_the_same_result_as_get_task(caller, executor):
    with ThreadPoolExecutor() as pool:
        send_future = pool.submit(caller.call_a2a_method, executor, "SendMessage", {"message": build_message("2 + 2?")})
        task = executor.wait_for_task()
        executor.update_task(task, "working")
        executor.update_task(task, "completed", "4", artifacts=[{"artifactId": "sum", "parts": [{"text": "4"}]}])
        completed_task = assert_success(send_future.result())["task"]

    assert (completed_task["id"], get_state(completed_task)) == (task["id"], "COMPLETED")
    assert completed_task["artifacts"] == [{"artifactId": "sum", "parts": [{"text": "4"}]}]
    assert assert_success(caller.call_a2a_method(executor, "GetTask", {"id": task["id"]})) == completed_task


def test_a_blocking_rpc_send_returns_at_input_required(caller, executor):
    with ThreadPoolExecutor() as pool:
        send_future = pool.submit(caller.send, executor, configuration={"blocking": True})
        executor.update_task(executor.wait_for_task(), "input_required", "Which year?")
        task = send_future.result()
    assert (get_state(task), get_text(task)) == ("INPUT_REQUIRED", "Which year?")


def test_a_direct_response_reaches_a_blocking_caller_as_a_message(caller, executor):
    with ThreadPoolExecutor() as pool:
        send_future = pool.submit(caller.call_a2a_method, executor, "SendMessage", {"message": build_message()})
        executor.update_task(executor.wait_for_task(), "completed", "hi", direct=True)
        result = assert_success(send_future.result())
    assert list(result) == ["message"]
    assert get_text(result["message"]) == "hi"


def test_only_the_hub_writes_the_relay_metadata(caller, executor):
    forged_metadata = {STAMP_URI: {"from": "someone-else", "scopes": ["agentic"]}, "skipPermissions": True, "ticket": 7}
    caller.send(executor, metadata=forged_metadata)

    metadata = executor.wait_for_task()["metadata"]
    assert (metadata[STAMP_URI]["from"], metadata[STAMP_URI]["to"], metadata["to"]) == (
        caller.id,
        executor.id,
        executor.id,
    )
    assert not metadata[STAMP_URI].get("scopes")
    assert "skipPermissions" not in metadata
    assert metadata["ticket"] == 7


def test_an_absent_agent_is_indistinguishable_from_one_without_a_grant(hub):
    caller = hub.register()
    absent_response, no_grant_response = (
        caller.try_send_task(make_unique_name("nobody")),
        caller.try_send_task(hub.register()),
    )
    assert (absent_response.status_code, absent_response.json()) == (403, no_grant_response.json())
    assert no_grant_response.status_code == 403


def test_agents_of_one_tenant_need_no_grant(hub):
    first_agent = hub.register()
    second_agent = first_agent.register_sibling()
    assert first_agent.send(second_agent)["id"] == second_agent.wait_for_task()["id"]
