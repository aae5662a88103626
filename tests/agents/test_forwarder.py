"""An official client reaches unmodified official-SDK servers through the hub and `hubctl agent --forward`."""

import random
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import CancelTaskRequest, Message, Part, SendMessageRequest, TaskState
from agent_helpers import send_and_wait, wait_for_turn_end, wait_until_async, wait_until_online

from harness import ROOT, find_free_port, get_state, get_text, make_unique_name, wait_until

pytestmark = pytest.mark.anyio

SERVER_COMMANDS = {
    "1.0": [sys.executable, Path(__file__).with_name("servers") / "server_v1.py"],
    "0.3": [ROOT / ".tools/venv-a2a-v03/bin/python", Path(__file__).with_name("servers") / "server_v03.py"],
}


class Server:
    def __init__(self, version, directory):
        self.version = version
        self.directory = directory
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    @contextmanager
    def run_process(self, *options):
        process = subprocess.Popen([*SERVER_COMMANDS[self.version], str(self.port), *options], cwd=self.directory)

        def is_ready():
            assert process.poll() is None, f"the server exited with {process.returncode}"
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/.well-known/agent-card.json", trust_env=False).is_success

        try:
            wait_until(is_ready, 60, "the server to start", interval=0.2)
            yield self
        finally:
            process.kill()
            process.wait()


class ForwardedAgent:
    """A server behind a forwarder that registers itself, and a caller of the same tenant."""

    def __init__(self, hub, hubctl, url):
        self.caller = hub.register()
        self.id = make_unique_name("concierge")
        self.url = f"{hub.url}/agents/{self.id}/"
        self._hubctl = hubctl
        self._command = ["agent", "--id", self.id, "--owner", self.caller.owner, "--forward", url]
        self.start_forwarder()
        wait_until_online(self.caller, self.id)

    def start_forwarder(self):
        self.forwarder = self._hubctl.spawn(*self._command, env={"A2A_OWNER_TOKEN": self.caller.user_token})


@pytest.fixture(scope="module", params=SERVER_COMMANDS)
def shared_server(request, tmp_path_factory):
    with Server(request.param, tmp_path_factory.mktemp("server")).run_process() as server:
        yield server


@pytest.fixture
def server(shared_server):
    for signal_file in shared_server.directory.iterdir():
        signal_file.unlink()
    return shared_server


@pytest.fixture
def forwarded_agent(hub, hubctl, server):
    return ForwardedAgent(hub, hubctl, server.url)


@pytest.fixture
async def http_client(forwarded_agent):
    headers = {"Authorization": f"Bearer {forwarded_agent.caller.token}"}
    async with httpx.AsyncClient(headers=headers, timeout=90, trust_env=False) as client:
        yield client


@pytest.fixture
async def client(forwarded_agent, http_client):
    return await create_client(forwarded_agent.url, ClientConfig(streaming=False, httpx_client=http_client))


@pytest.fixture
async def streaming_client(forwarded_agent, http_client):
    return await create_client(forwarded_agent.url, ClientConfig(streaming=True, httpx_client=http_client))


def build_request(text, *parts, **fields):
    message = Message(message_id=str(uuid4()), role="ROLE_USER", parts=[Part(text=text), *parts], **fields)
    return SendMessageRequest(message=message)


async def send_message(client, text, *parts, **fields):
    [event] = [event async for event in client.send_message(build_request(text, *parts, **fields))]
    return event.task


def join_text_parts(message_or_artifact):
    return "".join(part.text for part in message_or_artifact.parts)


def get_state_and_text(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_"), join_text_parts(task.status.message)


async def test_the_servers_card_is_published_with_the_hubs_addresses(forwarded_agent, server, http_client):
    card = await A2ACardResolver(http_client, forwarded_agent.url).get_agent_card()

    assert (card.name, card.version, [skill.id for skill in card.skills]) == ("Concierge", "2.0", ["booking"])
    assert f":{server.port}" not in str(card)


async def test_notes_and_chunks_are_forwarded_without_buffering(streaming_client, server):
    received_texts = []
    async for event in streaming_client.send_message(build_request("count")):
        received_texts.append(
            join_text_parts(event.artifact_update.artifact) or join_text_parts(event.status_update.status.message)
        )
        if received_texts[-1] == "one ":
            (server.directory / "go").touch()

    assert [text for text in received_texts if text] == ["counting", "one ", "two"]
    assert get_state_and_text(event.status_update)[0] == "COMPLETED"


async def test_input_required_and_its_follow_up_are_forwarded(client):
    interrupted_task = await send_message(client, "book")
    completed_task = await send_message(client, "Friday", task_id=interrupted_task.id)

    assert get_state_and_text(interrupted_task) == ("INPUT_REQUIRED", "Which night?")
    assert (completed_task.id, get_state_and_text(completed_task)) == (
        interrupted_task.id,
        ("COMPLETED", "booked for Friday"),
    )


@pytest.mark.parametrize("source", ["inline", "hub"])
async def test_files_are_forwarded_in_both_directions(client, forwarded_agent, http_client, hub, source):
    content = random.Random(5).randbytes(200_000)
    part = Part(filename="in.bin", raw=content)
    if source == "hub":
        part = Part(filename="in.bin", url=hub.url + forwarded_agent.caller.upload(None, content)["url"])

    task = await send_message(client, "reverse", part)

    [returned_part] = task.artifacts[0].parts
    assert (returned_part.filename, returned_part.raw or (await http_client.get(returned_part.url)).content) == (
        "reversed.bin",
        content[::-1],
    )


async def test_a_cancel_reaches_the_working_server(streaming_client, server):
    async for event in streaming_client.send_message(build_request("hang")):
        if join_text_parts(event.status_update.status.message) == "hanging":
            await streaming_client.cancel_task(CancelTaskRequest(id=event.status_update.task_id))

    assert get_state_and_text(event.status_update)[0] == "CANCELED"
    await wait_until_async((server.directory / "canceled").exists)


async def test_a_cancel_reaches_a_server_that_requires_input(client, server):
    interrupted_task = await send_message(client, "book")

    await client.cancel_task(CancelTaskRequest(id=interrupted_task.id))

    await wait_until_async((server.directory / "canceled").exists)


async def test_a_direct_message_is_forwarded_without_a_task(client):
    [event] = [event async for event in client.send_message(build_request("greet"))]

    assert join_text_parts(event.message) == "Welcome"


async def test_the_servers_failure_keeps_its_reason(client):
    assert get_state_and_text(await send_message(client, "fail")) == ("FAILED", "no rooms left")


async def test_a_url_outside_the_hub_is_rejected(client, fault_proxy):
    task = await send_message(client, "reverse", Part(url=f"{fault_proxy.url}/private"))

    assert get_state_and_text(task)[0] == "REJECTED"
    assert fault_proxy.requests == []


async def test_tasks_and_contexts_persist_across_a_restart_of_the_forwarder(client, forwarded_agent):
    first_task = await send_message(client, "hello")
    interrupted_task = await send_message(client, "book")

    forwarded_agent.forwarder.kill()
    forwarded_agent.forwarder.wait()
    forwarded_agent.start_forwarder()

    assert get_state_and_text(await send_message(client, "Friday", task_id=interrupted_task.id)) == (
        "COMPLETED",
        "booked for Friday",
    )
    assert get_state_and_text(await send_message(client, "hello", context_id=first_task.context_id)) == (
        "COMPLETED",
        "turn 2",
    )
    assert get_state_and_text(await send_message(client, "hello")) == ("COMPLETED", "turn 1")


def test_a_server_without_streaming_works_and_tasks_stay_queued_while_it_is_down(hub, hubctl, tmp_path):
    server = Server("1.0", tmp_path)
    with server.run_process("--no-streaming"):
        forwarded_agent = ForwardedAgent(hub, hubctl, server.url)
        caller = forwarded_agent.caller
        assert get_text(send_and_wait(caller, forwarded_agent.id)) == "turn 1"
        blocked_task = caller.send(forwarded_agent.id, "hang")
        wait_until(lambda: "hanging" in str(caller.get_task(blocked_task)["status"]), description="the progress note")

    caller.wait_for_state(blocked_task, "submitted")
    queued_task = caller.send(forwarded_agent.id)

    with server.run_process("--no-streaming"):
        assert get_text(wait_for_turn_end(caller, queued_task)) == "turn 1"
        # The restarted server has lost its in-memory task.
        failed_task = wait_for_turn_end(caller, blocked_task)
    assert get_state(failed_task) == "FAILED"
    assert get_text(failed_task)
    assert forwarded_agent.forwarder.poll() is None
