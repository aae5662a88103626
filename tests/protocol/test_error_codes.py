"""Every error has a stable `code`, on the relay API and on each A2A binding."""

import pytest

from harness import assert_success, make_unique_name
from protocol.bindings import A2aError

FORGED_TOKEN = "forged-token"


def get_relay_error(response):
    body = response.json()
    assert set(body) == {"ok", "error", "hint", "code"}
    return response.status_code, body["code"]


def get_error_info(send_request):
    """Returns the `reason` and `metadata.code` of the ErrorInfo with which `send_request()` is rejected."""
    with pytest.raises(A2aError) as exception_info:
        send_request()
    error_info = exception_info.value.get_detail("ErrorInfo")
    return error_info["reason"], error_info["metadata"].get("code")


def test_a_missing_and_an_invalid_credential_have_different_codes(hub):
    assert get_relay_error(hub.get("/relay/whoami")) == (403, "MISSING_CREDENTIAL")
    response = hub.get("/relay/whoami", FORGED_TOKEN)
    assert get_relay_error(response) == (403, "INVALID_CREDENTIAL")
    assert response.json()["error"] == "invalid or expired credential"


def test_a_registration_without_a_card_has_its_own_code(hub):
    response = hub.post(
        "/relay/register", json={"agentId": make_unique_name("agent"), "ownerUserId": make_unique_name("owner")}
    )
    assert get_relay_error(response) == (400, "CARD_REQUIRED")
    assert response.json()["error"] == "card: is required"


def test_other_relay_errors_have_their_error_info_reason_as_the_code(hub, pair):
    caller, executor = pair
    task = caller.send(executor)
    executor.update_task(task, "completed")
    responses = {
        (400, "PARSE_ERROR"): executor.post("/relay/tasks/claim", content=b"{"),
        (400, "INVALID_PARAMS"): executor.post("/relay/tasks/claim", {"max": "many"}),
        (403, "PERMISSION_DENIED"): caller.try_update_task(task, "working"),
        (404, "TASK_NOT_FOUND"): hub.register().get(f"/relay/tasks/{task['id']}"),
        (404, "NOT_FOUND"): caller.get("/relay/contexts/absent"),
        (409, "CONFLICT"): executor.try_update_task(task, "working"),
        (409, "TASK_NOT_CANCELABLE"): caller.post(f"/relay/tasks/{task['id']}/cancel"),
    }
    assert [get_relay_error(response) for response in responses.values()] == list(responses)
    assert get_relay_error(caller.get("/relay/absent-route")) == (404, "NOT_FOUND")


def test_a_rejected_update_in_a_claim_has_a_code(pair):
    caller, executor = pair
    task_id = caller.send(executor)["id"]
    updates = [{"taskId": update_task_id, "state": "completed"} for update_task_id in (task_id, task_id, "t-absent")]
    updates.append({"taskId": caller.send(executor)["id"], "state": "submitted"})
    outcomes = assert_success(executor.post("/relay/tasks/claim", {"max": 0, "updates": updates}))["updates"]
    assert [outcome.get("code") for outcome in outcomes] == [None, "CONFLICT", "TASK_NOT_FOUND", "INVALID_PARAMS"]


def test_a_send_on_rpc_without_a_grant_or_to_an_absent_agent_gets_contact_required(hub, executor):
    unrelated_agent = hub.register()
    for target in (executor.id, make_unique_name("absent")):
        error = unrelated_agent.try_send_task(target).json()["error"]
        assert (error["message"], error["data"][0]["metadata"].get("code")) == ("not authorized", "CONTACT_REQUIRED")


def test_each_binding_returns_the_code_and_an_unchanged_reason(hub, binding, pair):
    caller, executor = pair
    client = binding(caller, executor)
    requests = [
        (binding(caller.with_token(None), executor).submit_task, "UNAUTHENTICATED", "MISSING_CREDENTIAL"),
        (binding(caller.with_token(FORGED_TOKEN), executor).submit_task, "UNAUTHENTICATED", "INVALID_CREDENTIAL"),
        (binding(hub.register(), executor).submit_task, "PERMISSION_DENIED", "CONTACT_REQUIRED"),
        (binding(caller, make_unique_name("absent")).submit_task, "PERMISSION_DENIED", "CONTACT_REQUIRED"),
        (lambda: client.submit_task(metadata={"skill": "absent"}), "INVALID_PARAMS", "INVALID_PARAMS"),
        (lambda: client.get_task({"id": "t-absent"}), "TASK_NOT_FOUND", "TASK_NOT_FOUND"),
    ]
    assert [get_error_info(request) for request, *_ in requests] == [(reason, code) for _, reason, code in requests]


def test_a_missing_scope_is_not_reported_as_a_missing_contact(hub, binding):
    agent = hub.register(card={"name": "Host", "skills": [{"id": skill, "name": skill} for skill in ("read", "write")]})
    client = binding(agent.with_token(agent.create_guest_token(scopes=["read"])), agent)
    assert get_error_info(lambda: client.submit_task(metadata={"skill": "write"})) == ("PERMISSION_DENIED",) * 2
