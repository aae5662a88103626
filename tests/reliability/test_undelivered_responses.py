"""An identical resend gets the first task if the first response was not delivered, and otherwise a new task.

A blocking send stays open beyond the idle timeout of a reverse proxy, so that its response is delivered.
"""

import json
import socket
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from harness import assert_success, build_message, connect_agents, get_state, get_text, wait_until
from protocol.worker import Worker
from reliability.idle_timeout_proxy import IdleTimeoutProxy
from reliability.waiting_sends import BLOCKING_ROUTES, ROUTES, parse_task, start_send

# The hub uses a separate code path for turns longer than 1 s. Sleeping for this long sets a turn's minimum duration.
LONG_TURN_SECONDS = 3
# Longer than the 15 s before the first padding byte, and than the 20 s between HTTP/2 pings.
IDLE_TIMEOUT_SECONDS = 25
PADDED_ROUTES = [route for route in BLOCKING_ROUTES if route != "grpc"]


class Conversation:
    """A caller and an executor. Sends are identified by their route, which is also their text and `messageId`."""

    def __init__(self, hub, auto_close):
        self.caller, self.executor = hub.register_pair()
        self.task_ids = {}
        self._auto_close = auto_close
        self._cursor = 0

    def start_send(self, route, port=None, **fields):
        message = build_message(route, messageId=route, **fields)
        return self._auto_close(start_send(route, self.caller, self.executor, message, port))

    def start_turn(self, route, port=None, **fields):
        """Starts a send on `route`, and returns it once the message is in the executor's inbox."""
        self._cursor = assert_success(
            self.executor.get(f"/relay/inbox/{self.executor.id}", params={"after": self._cursor})
        )["cursor"]
        pending_send = self.start_send(route, port, **fields)
        [item] = self.executor.read_inbox(self._cursor, wait=30)
        self.task_ids[route] = item["snapshot"]["id"]
        return pending_send

    def end_turn(self, route, state="completed"):
        self.executor.update_task(self.task_ids[route], state, f"first response to {route}")

    def assert_resend_gets_first_task(self, route, **fields):
        task = self.start_send(route, **fields).read_task()
        assert task["id"] == self.task_ids[route], route
        assert get_text(task) == f"first response to {route}"

    def assert_resend_gets_new_task(self, route):
        assert self.start_send(route).read_task()["id"] != self.task_ids[route], route


@pytest.fixture
def conversation(hub, auto_close):
    return Conversation(hub, auto_close)


@pytest.fixture(scope="module", autouse=True)
def idle_sends(hub):
    """Blocking sends through an `IdleTimeoutProxy`. `IDLE_TIMEOUT_SECONDS` elapses while the other tests run."""
    caller, executor = hub.register_pair()
    guest_token = assert_success(
        executor.post(f"/relay/agents/{executor.id}/tokens", {"subject": "ci", "scopes": ["*"]})
    )
    guest = executor.with_token(guest_token["token"])
    messages = {route: build_message(route) for route in BLOCKING_ROUTES}
    with ExitStack() as stack:
        proxy = stack.enter_context(closing(IdleTimeoutProxy(hub.port, IDLE_TIMEOUT_SECONDS)))

        def start_proxied_send(route, sender, message):
            return stack.enter_context(closing(start_send(route, sender, executor, message, proxy.port)))

        caller_sends = {route: start_proxied_send(route, caller, messages[route]) for route in BLOCKING_ROUTES}
        guest_sends = {route: start_proxied_send(route, guest, build_message()) for route in PADDED_ROUTES}
        wait_until(
            lambda: len(executor.read_inbox()) == len(caller_sends) + len(guest_sends),
            description="every send to be accepted",
        )
        control_connection = socket.create_connection(("127.0.0.1", proxy.port), timeout=2 * IDLE_TIMEOUT_SECONDS)
        yield SimpleNamespace(
            caller=caller,
            executor=executor,
            guest_token_id=guest_token["id"],
            messages=messages,
            caller_sends=caller_sends,
            guest_sends=guest_sends,
            control_connection=stack.enter_context(control_connection),
        )


def assert_each_task_is_returned_once(conversation):
    """The first resend delivers the response, so the second creates a new task, which the worker completes."""
    with Worker(conversation.executor):
        for route in ROUTES:
            conversation.assert_resend_gets_first_task(route)
        assert len(conversation.executor.read_inbox()) == len(ROUTES)
        for route in ROUTES:
            conversation.assert_resend_gets_new_task(route)


def test_a_resend_after_a_closed_connection_and_a_short_turn_gets_the_first_task(conversation):
    for route in ROUTES:
        conversation.start_turn(route).disconnect_client()
        conversation.end_turn(route)
    assert_each_task_is_returned_once(conversation)


def test_a_resend_after_a_closed_connection_and_a_long_turn_gets_the_first_task(conversation):
    pending_sends = [conversation.start_turn(route) for route in ROUTES]
    time.sleep(LONG_TURN_SECONDS)
    for route, pending_send in zip(ROUTES, pending_sends, strict=True):
        pending_send.disconnect_client()
        conversation.end_turn(route, "failed")
    assert_each_task_is_returned_once(conversation)


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_a_resend_to_another_replica_after_the_first_stopped_gets_the_first_task(
    hub, make_hub, conversation, signal_name
):
    replica = make_hub(replica_of=hub)
    for route in ROUTES:
        conversation.start_turn(route, replica.port)
    if signal_name == "SIGTERM":
        assert replica.stop() == 0
    else:
        time.sleep(LONG_TURN_SECONDS)
        replica.kill()
    for route in ROUTES:
        conversation.end_turn(route)
    assert_each_task_is_returned_once(conversation)


def test_an_identical_send_after_a_delivered_response_to_a_short_turn_creates_a_new_task(conversation):
    for route in ROUTES:
        pending_send = conversation.start_turn(route)
        conversation.end_turn(route)
        assert pending_send.read_task()["id"] == conversation.task_ids[route]
    with Worker(conversation.executor):
        for route in ROUTES:
            conversation.assert_resend_gets_new_task(route)


def test_an_identical_send_after_a_delivered_response_to_a_long_turn_creates_a_new_task(conversation):
    pending_sends = [conversation.start_turn(route) for route in ROUTES]
    time.sleep(LONG_TURN_SECONDS)
    for route, pending_send in zip(ROUTES, pending_sends, strict=True):
        conversation.end_turn(route)
        assert pending_send.read_task()["id"] == conversation.task_ids[route]
    with Worker(conversation.executor):
        for route in ROUTES:
            conversation.assert_resend_gets_new_task(route)


def test_a_resend_that_joins_the_running_turn_delivers_its_response(conversation):
    conversation.start_turn("json-rpc stream").disconnect_client()
    message = build_message("json-rpc stream", messageId="json-rpc stream")
    caller, executor = conversation.caller, conversation.executor
    with caller.hub.stream(
        f"/agents/{executor.id}/message:stream", caller.token, {"message": message}
    ) as resend_stream:
        assert resend_stream.read_event().json["task"]["id"] == conversation.task_ids["json-rpc stream"]
        conversation.end_turn("json-rpc stream")
        assert get_state(resend_stream.read_remaining_events()[-1].json["statusUpdate"]) == "COMPLETED"
    with Worker(executor):
        conversation.assert_resend_gets_new_task("json-rpc stream")


def test_a_resend_gets_the_input_required_status_of_the_first_turn(conversation):
    conversation.start_turn("http+json").disconnect_client()
    conversation.end_turn("http+json", "input_required")
    with Worker(conversation.executor):
        conversation.assert_resend_gets_first_task("http+json")


@pytest.mark.parametrize("state", ["completed", "input_required"])
def test_a_resent_follow_up_gets_its_result_and_is_stored_once(conversation, state):
    caller, executor = conversation.caller, conversation.executor
    for route in ROUTES:
        task = caller.send(executor, "request")
        executor.update_task(task, "input_required", "question")
        conversation.start_turn(route, taskId=task["id"]).disconnect_client()
        conversation.end_turn(route, state)

    with Worker(executor):
        for route, task_id in conversation.task_ids.items():
            conversation.assert_resend_gets_first_task(route, taskId=task_id)
            history = [get_text(entry) for entry in caller.get_task(task_id)["history"]]
            assert history == ["request", "question", route, f"first response to {route}"]


def test_only_the_same_sender_target_and_message_get_the_undelivered_response(hub, conversation):
    caller, executor, route = conversation.caller, conversation.executor, "json-rpc"
    conversation.start_turn(route).disconnect_client()
    conversation.end_turn(route)
    other_agent = hub.register()
    connect_agents(other_agent, executor)
    connect_agents(other_agent, caller)

    tasks = [
        other_agent.send(executor, route, messageId=route),
        caller.send(other_agent, route, messageId=route),
        caller.send(executor, "other text", messageId=route),
        caller.send(executor, route, messageId="other id"),
    ]
    assert [get_state(task) for task in tasks] == ["SUBMITTED"] * 4
    with Worker(executor):
        conversation.assert_resend_gets_first_task(route)


def test_a_blocking_send_on_every_binding_gets_its_result_or_error_after_the_idle_timeout(idle_sends, auto_close):
    caller, executor = idle_sends.caller, idle_sends.executor
    # `control_connection` was opened after every send, so its closure shows that their idle timeout has elapsed.
    assert idle_sends.control_connection.recv(1) == b""

    assert_success(executor.request("DELETE", f"/relay/agents/{executor.id}/tokens/{idle_sends.guest_token_id}"))
    for route, pending_send in idle_sends.guest_sends.items():
        status, body, is_complete = pending_send.read_response()
        assert (status, is_complete) == (200, route != "http+json"), route
        error = json.loads(body)["error"]
        expected_code = 401 if route == "http+json" else -31401
        assert (error["code"], error["message"]) == (expected_code, "invalid or expired credential")

    task_ids = {}
    for item in executor.read_inbox():
        request_text = get_text(item["snapshot"]["history"][0])
        task_ids[request_text] = item["snapshot"]["id"]
        executor.update_task(item["snapshot"], "completed", f"response to {request_text}")
    task = idle_sends.caller_sends["grpc"].read_task()
    assert (get_state(task), get_text(task)) == ("COMPLETED", "response to grpc")
    for route in PADDED_ROUTES:
        status, body, is_complete = idle_sends.caller_sends[route].read_response()
        assert (status, is_complete, body[:1]) == (200, True, b" "), route
        task = parse_task(body)
        assert (task["id"], get_text(task)) == (task_ids[route], f"response to {route}")

    with Worker(executor):
        for route in BLOCKING_ROUTES:
            pending_resend = auto_close(start_send(route, caller, executor, idle_sends.messages[route]))
            assert pending_resend.read_task()["id"] != task_ids[route], f"the response on {route} was delivered"
