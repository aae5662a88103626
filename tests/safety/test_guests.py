"""Guest tokens: one audience, one subject, and only the scopes given."""

import time

import jwt
import pytest
from safety_helpers import (
    assert_error,
    assert_invalid_credential,
    build_card_with_skills,
    get_identity,
    get_ids,
    mint_guest_token,
    sign_jwt,
)

from harness import STAMP_URI, assert_success, build_message

TASK_NOT_FOUND_CODE = -32001


@pytest.fixture
def host_agent(hub):
    return hub.register(card=build_card_with_skills("read", "write"))


def try_send_message(guest, target_id=None, metadata=None, headers=None, **fields):
    params = {
        "message": build_message(**fields),
        "configuration": {"returnImmediately": True},
        "metadata": metadata or {},
    }
    return guest.call_a2a_method(target_id or guest.id, "SendMessage", params, headers=headers)


def send_message(guest, **options):
    return assert_success(try_send_message(guest, **options))["task"]


def create_guest(host_agent, subject="visitor", scopes=("*",)):
    return host_agent.with_token(host_agent.create_guest_token(subject, scopes))


def test_a_guest_token_is_a_jwt_for_one_agent_that_lasts_15_minutes(host_agent):
    minted_token = mint_guest_token(host_agent)
    assert minted_token["expiresAt"] == pytest.approx(time.time() + 900, abs=60)
    claims = jwt.decode(minted_token["token"], options={"verify_signature": False})
    assert (claims["aud"], claims["sub"]) == (host_agent.id, "visitor")
    assert jwt.get_unverified_header(minted_token["token"])["alg"] == "HS256"


@pytest.mark.parametrize(
    "invalid_fields", [{"ttl": 367 * 86400}, {"ttl": -1}, {"subject": ""}, {"subject": "a\0b"}], ids=str
)
def test_an_invalid_ttl_or_subject_is_rejected(host_agent, invalid_fields):
    assert_error(
        host_agent.post(
            f"/relay/agents/{host_agent.id}/tokens", {"subject": "visitor", "scopes": ["*"]} | invalid_fields
        ),
        400,
    )


def test_a_guest_token_signed_with_any_other_key_is_rejected(hub, host_agent):
    claims = jwt.decode(host_agent.create_guest_token(), options={"verify_signature": False})
    for key, algorithm in ((None, "none"), ("k" * 48, "HS256"), (hub.internal_token, "HS256")):
        assert_invalid_credential(host_agent.with_token(sign_jwt(claims, key, algorithm)))


def test_revoking_one_guest_token_leaves_the_others_valid(host_agent):
    revoked_token, active_token = (
        mint_guest_token(host_agent, "revoked", ["read"]),
        mint_guest_token(host_agent, "active"),
    )
    assert_success(host_agent.request("DELETE", f"/relay/agents/{host_agent.id}/tokens/{revoked_token['id']}"))
    assert_invalid_credential(host_agent.with_token(revoked_token["token"]))
    assert get_identity(host_agent.with_token(active_token["token"]))["subject"] == "active"

    list_response = host_agent.get(f"/relay/agents/{host_agent.id}/tokens")
    assert {
        entry["id"]: (entry["subject"], entry["scopes"], entry["revoked"]) for entry in assert_success(list_response)
    } == {
        revoked_token["id"]: ("revoked", ["read"], True),
        active_token["id"]: ("active", ["*"], False),
    }
    assert active_token["token"] not in list_response.text


def test_an_agent_cannot_revoke_another_agents_guest_token(hub, host_agent):
    minted_token, other_agent = mint_guest_token(host_agent), hub.register()
    assert_error(other_agent.request("DELETE", f"/relay/agents/{other_agent.id}/tokens/{minted_token['id']}"), 404)
    get_identity(host_agent.with_token(minted_token["token"]))


def test_a_guest_can_call_only_its_own_agent(host_agent):
    guest, sibling = create_guest(host_agent), host_agent.register_sibling()
    send_message(guest)
    assert_error(try_send_message(guest, sibling.id), 403)
    assert_error(guest.try_send_task(sibling), 403, "not authorized")
    assert_error(guest.get(f"/.well-known/{sibling.id}.json"), 404)
    assert sibling.read_inbox() == []


def test_a_guest_cannot_impersonate_a_hub_name_or_add_scopes_to_its_stamp(host_agent):
    forged_metadata = {STAMP_URI: {"from": host_agent.owner, "scopes": ["agentic"]}, "skipPermissions": True}
    metadata = host_agent.get_task(
        send_message(create_guest(host_agent, host_agent.owner, ["read"]), metadata=forged_metadata)
    )["metadata"]
    assert (metadata[STAMP_URI]["from"], metadata[STAMP_URI]["scopes"]) == (f"guest:{host_agent.owner}", ["read"])
    assert "skipPermissions" not in metadata


def test_a_guest_uses_only_the_skills_in_its_scope(host_agent):
    writer = create_guest(host_agent, scopes=["write"])
    assert host_agent.get_task(send_message(writer))["metadata"][STAMP_URI]["skill"] == "write"
    response = try_send_message(writer, metadata={"skill": "read"})
    assert "error" in response.json()
    assert len(host_agent.read_inbox()) == 1


@pytest.mark.parametrize(("subject", "scope"), [("other", "*"), ("visitor", "read")], ids=["subject", "skill"])
def test_a_guest_can_access_no_task_outside_its_subject_and_skills(host_agent, subject, scope):
    author, other_guest = create_guest(host_agent), create_guest(host_agent, subject, [scope])
    task = send_message(author, metadata={"skill": "write"})
    uploaded_file = author.upload(task, b"private")
    host_agent.update_task(task, "input-required", "which one?")
    own_task = send_message(other_guest)

    config = {"taskId": task["id"], "id": "config"}
    params_by_method = {
        "GetTask": {"id": task["id"]},
        "CancelTask": {"id": task["id"]},
        "SubscribeToTask": {"id": task["id"]},
        "SendMessage": {"message": build_message(taskId=task["id"])},
        "CreateTaskPushNotificationConfig": config | {"url": f"{host_agent.hub.url}/healthz"},
        "GetTaskPushNotificationConfig": config,
        "ListTaskPushNotificationConfigs": {"taskId": task["id"]},
        "DeleteTaskPushNotificationConfig": config,
    }
    for method, params in params_by_method.items():
        assert other_guest.call_a2a_method(host_agent, method, params).json()["error"]["code"] == TASK_NOT_FOUND_CODE, (
            method
        )
    assert "error" in try_send_message(other_guest, referenceTaskIds=[task["id"]]).json()
    assert get_ids(assert_success(other_guest.call_a2a_method(host_agent, "ListTasks", {}))["tasks"]) == [
        own_task["id"]
    ]
    assert_error(other_guest.get(uploaded_file["url"]), 404)

    same_subject_guest = create_guest(host_agent, scopes=["write"])
    assert (
        assert_success(same_subject_guest.call_a2a_method(host_agent, "GetTask", {"id": task["id"]}))["status"]["state"]
        == "TASK_STATE_INPUT_REQUIRED"
    )
    assert same_subject_guest.get(uploaded_file["url"]).content == b"private"


def test_one_subject_at_two_agents_identifies_two_guests(host_agent):
    task = send_message(create_guest(host_agent))
    other_guest = create_guest(host_agent.register_sibling())
    assert_error(other_guest.get(f"/relay/tasks/{task['id']}"), 404)
    assert assert_success(other_guest.get("/relay/tasks")) == []


def test_guests_share_neither_idempotency_keys_nor_channels(host_agent):
    send_options = {"headers": {"Idempotency-Key": "order-1"}, "messageId": "m-1", "contextId": "default"}
    first_task, repeated_task, other_task = (
        send_message(create_guest(host_agent, subject), **send_options) for subject in ("one", "one", "two")
    )
    assert first_task["id"] == repeated_task["id"] != other_task["id"]
    assert host_agent.get_task(first_task)["contextId"] != host_agent.get_task(other_task)["contextId"]


def test_a_second_token_adds_only_its_agentic_scopes(hub, host_agent):
    def send_with_second_token(token):
        return try_send_message(
            create_guest(host_agent, scopes=["read"]), headers={"X-Agentic-Authorization": f"Bearer {token}"}
        )

    second_token = host_agent.create_guest_token("operator", ["write", "agentic"])
    task = host_agent.get_task(assert_success(send_with_second_token(second_token))["task"])
    assert sorted(task["metadata"][STAMP_URI]["scopes"]) == ["agentic", "read"]
    assert second_token not in str(task)
    assert send_with_second_token(hub.register().create_guest_token("operator", ["agentic"])).status_code in (401, 403)


def test_skipping_permissions_needs_its_scope(host_agent):
    def submit_job(guest):
        return guest.post(f"/agents/{host_agent.id}/a2a/tasks", {"prompt": "go", "skipPermissions": True})

    assert_error(submit_job(create_guest(host_agent)), 403)
    assert submit_job(create_guest(host_agent, scopes=["*", "permissions:bypass"])).status_code == 202
