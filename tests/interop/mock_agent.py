"""Publishes a `MockServer` as a hub agent, and calls it as another tenant."""

from contextlib import ExitStack, closing, contextmanager

from harness import Hubctl, assert_success, build_message, get_state, get_text, wait_until
from interop.mock_server import CARD_PATH, RESPONSE_TEXT
from protocol.bindings import JsonRpc


class MockAgent:
    def __init__(self, hub, server):
        self.server, self.forwarder = server, None
        self.caller, self.executor = hub.register_pair()
        self.client = JsonRpc(self.caller, self.executor)
        self.remote_path = f"/relay/agents/{self.executor.id}/remote"

    def spawn_forwarder(self, hubctl, *options, url=None, server_token=None):
        settings = {"A2A_TOKEN": self.executor.token, "A2A_SERVER_TOKEN": server_token}
        arguments = ["agent", "--id", self.executor.id, "--forward", url or self.server.url, *options]
        self.forwarder = hubctl.spawn(*arguments, env=settings)

    def wait_for_card(self):
        """Waits until the forwarder has published the server's card."""

        def is_published():
            assert self.forwarder.poll() is None, self.read_forwarder_log()
            return self.get_card()["name"] == self.server.card["name"]

        wait_until(is_published, description="the server's card")

    def read_forwarder_log(self):
        return self.forwarder.log_path.read_text()

    def try_set_remote(self, **fields):
        body = {"url": self.server.url, **fields}
        return self.executor.with_token(self.executor.user_token).request("PUT", self.remote_path, json=body)

    def set_remote(self, **fields):
        return assert_success(self.try_set_remote(**fields))

    def get_card(self):
        return assert_success(self.caller.get(f"/agents/{self.executor.id}{CARD_PATH}"))

    def send_for_reply(self, **message_fields):
        """Sends a message whose response is a message instead of a task, and returns its text."""
        return get_text(self.client.call_method("SendMessage", {"message": build_message(**message_fields)})["message"])

    def collect_events(self, **message_fields):
        with self.client.send_streaming_message(**message_fields) as events:
            return events.read_remaining_events()

    def wait_for_artifact(self, task):
        wait_until(lambda: self.client.get_task(task).get("artifacts"), description="the first artifact")


@contextmanager
def open_agent_factory(hub, directory):
    """Yields `create_agent(server, *options)`, which starts `server` and spawns a forwarder for it.

    It does not wait for the forwarder, so that a module's forwarders start concurrently.
    """
    with ExitStack() as stack, closing(Hubctl(hub.url, directory)) as hubctl:

        def create_agent(server, *options, **forwarder_options):
            agent = MockAgent(hub, stack.enter_context(server))
            agent.spawn_forwarder(hubctl, *options, **forwarder_options)
            return agent

        yield create_agent


def list_artifact_texts(task):
    return [get_text(artifact) for artifact in task.get("artifacts", [])]


def list_history_texts(task):
    return [get_text(message) for message in task["history"]]


def list_payloads(events, key):
    return [event[key] for event in events if key in event]


def assert_default_response(task):
    """Asserts that `task` completed with `RESPONSE_TEXT` as its only artifact."""
    assert (get_state(task), list_artifact_texts(task)) == ("COMPLETED", [RESPONSE_TEXT]), task["status"]


def assert_failed(task, expected_text):
    assert get_state(task) == "FAILED" and expected_text in get_text(task), task["status"]
