"""Guests, skills, media types, references and the agentic header."""

import pytest

from harness import get_state, make_unique_name
from protocol.assertions import expect_a2a_error, expect_auth_error, expect_invalid_params, get_relay_metadata
from protocol.bindings import JsonRpc

CARD = {
    "name": "Clerk",
    "defaultInputModes": ["text/plain", "image/*"],
    "skills": [{"id": "read", "name": "Read"}, {"id": "write", "name": "Write"}],
}


@pytest.fixture(scope="module")
def pair(hub):
    return hub.register_pair(CARD)


@pytest.fixture
def make_guest(binding, executor):
    def create_client(subject=None, scopes=("*",), headers=None):
        return binding(
            executor.with_token(executor.create_guest_token(subject or make_unique_name("guest"), scopes)),
            executor,
            headers,
        )

    return create_client


def build_agentic_header(token):
    return {"X-Agentic-Authorization": f"Bearer {token}"}


def test_a_guest_is_identified_as_a_guest_even_under_an_agents_name(make_guest, pair):
    caller, executor = pair
    relay_metadata = get_relay_metadata(executor.get_task(make_guest(caller.id, ["read"]).submit_task()))
    assert (relay_metadata["from"], relay_metadata["scopes"]) == (f"guest:{caller.id}", ["read"])


def test_a_new_token_for_the_same_subject_reads_the_same_tasks(make_guest):
    subject = make_unique_name("guest")
    task = make_guest(subject).submit_task()
    assert make_guest(subject).get_task(task) == task


@pytest.mark.parametrize("difference", ["subject", "skill"])
def test_a_guest_cannot_access_a_task_of_another_subject_or_skill(make_guest, executor, make_webhook, difference):
    subject, url = make_unique_name("guest"), make_webhook().url
    owning_guest = make_guest(subject, ["write"])
    other_guest = make_guest(scopes=["write"]) if difference == "subject" else make_guest(subject, ["read"])
    task = owning_guest.submit_task()
    executor.update_task(task, "input_required", "Which?")
    config = {"taskId": task["id"], "id": "hook"}
    owning_guest.call_method("CreateTaskPushNotificationConfig", config | {"url": url})
    for operation in (
        lambda: other_guest.get_task(task),
        lambda: other_guest.cancel_task(task),
        lambda: other_guest.subscribe_to_task(task).read_event(),
        lambda: other_guest.submit_task(taskId=task["id"]),
        lambda: other_guest.submit_task(referenceTaskIds=[task["id"]]),
        lambda: other_guest.call_method("CreateTaskPushNotificationConfig", config | {"url": url}),
        lambda: other_guest.call_method("GetTaskPushNotificationConfig", config),
        lambda: other_guest.call_method("DeleteTaskPushNotificationConfig", config),
        lambda: other_guest.call_method("ListTaskPushNotificationConfigs", {"taskId": task["id"]}),
    ):
        with expect_a2a_error(other_guest, "TASK_NOT_FOUND"):
            operation()
    assert JsonRpc(executor.with_token(other_guest.token), executor).call_method("ListTasks", {})["totalSize"] == 0
    assert JsonRpc(executor.with_token(owning_guest.token), executor).list_task_ids() == [task["id"]]
    assert get_state(owning_guest.get_task(task)) == "INPUT_REQUIRED"


def test_guests_share_neither_channels_nor_idempotency_keys(make_guest, executor):
    key_header, message_fields = (
        {"Idempotency-Key": make_unique_name("key")},
        {"messageId": "m-1", "contextId": "default"},
    )
    first_task, second_task = (
        executor.get_task(make_guest(headers=key_header).submit_task(**message_fields)) for _ in range(2)
    )
    assert first_task["id"] != second_task["id"]
    assert first_task["contextId"] != second_task["contextId"]


def test_a_guest_token_is_valid_for_one_agent_only(binding, executor):
    sibling = executor.register_sibling()
    client = binding(executor.with_token(executor.create_guest_token()), sibling)
    with expect_auth_error(client):
        client.submit_task()
    assert executor.hub.get(f"{sibling.url}.well-known/agent-card.json", client.token).status_code == 404


def test_the_skill_is_the_one_named_or_the_first_in_scope(client, make_guest):
    assert get_relay_metadata(client.submit_task())["skill"] == "read"
    assert get_relay_metadata(client.submit_task(metadata={"skill": "write"}))["skill"] == "write"
    assert get_relay_metadata(make_guest(scopes=["write"]).submit_task())["skill"] == "write"


def test_an_unknown_or_unscoped_skill_is_rejected_before_delivery(client, make_guest, executor):
    initial_item_count, read_only_guest = len(executor.read_inbox(limit=1000)), make_guest(scopes=["read"])
    with expect_invalid_params(client, "skill"):
        client.submit_task(metadata={"skill": "juggle"})
    with expect_auth_error(read_only_guest):
        read_only_guest.submit_task(metadata={"skill": "write"})
    assert len(executor.read_inbox(limit=1000)) == initial_item_count


def test_only_the_cards_media_types_are_accepted(client):
    for media_type in ("image/png", "text/plain; charset=utf-8", "TEXT/PLAIN"):
        assert get_state(client.submit_task(parts=[{"raw": "AAEC", "mediaType": media_type}])) == "SUBMITTED"
    with expect_a2a_error(client, "CONTENT_TYPE_NOT_SUPPORTED"):
        client.submit_task(parts=[{"text": "see this"}, {"raw": "AAEC", "mediaType": "application/pdf"}])


def test_a_card_that_names_no_media_types_accepts_any(hub):
    agent = hub.register()
    assert (
        get_state(JsonRpc(agent, agent).submit_task(parts=[{"raw": "AAEC", "mediaType": "model/stl"}])) == "SUBMITTED"
    )


def test_a_reference_must_be_a_task_the_caller_can_read(client, executor):
    earlier_task_id = client.submit_task()["id"]
    assert executor.get_task(client.submit_task(referenceTaskIds=[earlier_task_id]))["history"][0][
        "referenceTaskIds"
    ] == [earlier_task_id]
    with expect_a2a_error(client, "TASK_NOT_FOUND"):
        client.submit_task(referenceTaskIds=[earlier_task_id, "no-such-task"])


def test_the_agentic_header_adds_only_its_two_scopes_and_is_not_forwarded(binding, pair):
    caller, executor = pair
    token = executor.create_guest_token("operator", ["write", "agentic", "permissions:bypass"])
    received_task = executor.get_task(binding(caller, executor, build_agentic_header(token)).submit_task())
    assert sorted(get_relay_metadata(received_task)["scopes"]) == ["agentic", "permissions:bypass"]
    assert get_relay_metadata(received_task)["from"] == caller.id
    assert token not in str(received_task)


def test_each_follow_up_replaces_the_scopes(binding, client, pair):
    executor = pair[1]
    task = binding(*pair, build_agentic_header(executor.create_guest_token("operator", ["agentic"]))).submit_task()
    assert get_relay_metadata(executor.get_task(task))["scopes"] == ["agentic"]
    executor.update_task(task, "input_required", "Sure?")
    client.submit_task("yes", taskId=task["id"])
    assert not get_relay_metadata(executor.get_task(task)).get("scopes")


def test_an_agentic_token_must_be_a_guest_token_for_this_agent(pair):
    caller, executor = pair
    initial_item_count = len(executor.read_inbox(limit=1000))
    for token in ("forged", caller.token, caller.create_guest_token("operator", ["agentic"])):
        response = caller.post(f"{executor.url}a2a/tasks", {"prompt": "go"}, headers=build_agentic_header(token))
        assert response.status_code in (401, 403)
    assert len(executor.read_inbox(limit=1000)) == initial_item_count
