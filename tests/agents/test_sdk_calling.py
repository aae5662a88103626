"""The Python SDK as a caller: sends, streams, files and conversations."""

import asyncio
import random

import pytest
from agent_helpers import wait_until_async

from a2a_hub import Ask, File, HubError, Persona, State
from harness import assert_success, make_unique_name

pytestmark = pytest.mark.anyio


class CountingPersona(Persona):
    def compose_reply(self, question, reply):
        number = int(reply or question)
        return str(number + 1) if number < 5 or not reply else None


async def wait_forever(job):
    await asyncio.Event().wait()


def list_tasks(hub, client):
    return assert_success(hub.get("/relay/tasks", client.token))


async def test_text_round_trips_unchanged(sdk):
    caller, peer_id = await sdk.register_pair()
    text = "nul \0, line separator \u2028, crab 🦀\r\n"

    sent_task = await caller.send(peer_id, text)
    streamed_updates = [update async for update in caller.stream(peer_id, text)]

    assert (sent_task.state, sent_task.text, sent_task.history[0].text) == (State.COMPLETED, text, text)
    assert "".join(update.output for update in streamed_updates) == text


async def test_sending_requires_mutual_consent(sdk):
    caller, executor = await sdk.register_client(), await sdk.register_client()
    await executor.allow(caller.persona.pid)

    with pytest.raises(HubError, match="not authorized") as send_error:
        await caller.send(executor.persona.pid, "hello")
    with pytest.raises(HubError, match="not authorized") as stream_error:
        await anext(caller.stream(executor.persona.pid, "hello"))

    assert send_error.value.status == 403
    assert send_error.value.error_code == stream_error.value.error_code == "CONTACT_REQUIRED"


async def test_the_directory_is_listed_past_its_first_page(sdk, hub, fault_proxy):
    first_agent, keyword = hub.register(), make_unique_name("word").replace("-", "")
    expected_ids = {first_agent.register_sibling(card={"name": keyword}).id for _ in range(101)}
    client = await sdk.register_client(
        fault_proxy.url, Persona(make_unique_name("bot"), first_agent.owner), owner_token=first_agent.user_token
    )

    assert {agent["id"] for agent in await client.agents(keyword)} == expected_ids
    assert len(fault_proxy.find_requests("/relay/agents")) > 1
    assert expected_ids < {agent["id"] for agent in await client.agents()}


@pytest.mark.parametrize("field", ["message", "artifacts"])
async def test_a_response_that_is_only_data_is_not_empty(sdk, hub, field):
    caller, executor = await sdk.register_client(), hub.register()
    await caller.allow(executor.id)
    executor.allow(caller.persona.pid)
    task = await caller.send(executor.id, "hello", wait=False)
    content = {"parts": [{"data": {"größe": 3}}]}

    executor.update_task(task.id, "completed", **{field: content if field == "message" else [content]})

    task = await caller.wait(task)
    assert (task.text, task.data) == ('{"größe": 3}', ({"größe": 3},))


async def test_a_follow_up_to_a_terminal_task_raises_with_its_code(sdk):
    caller, peer_id = await sdk.register_pair()
    task = await caller.send(peer_id, "hello")

    with pytest.raises(HubError) as send_error:
        await caller.send(peer_id, "more", task_id=task.id)
    with pytest.raises(HubError) as stream_error:
        await anext(caller.stream(peer_id, "more", task_id=task.id))

    assert send_error.value.code == stream_error.value.code == -32004


@pytest.mark.parametrize("is_streaming", [False, True])
async def test_a_send_whose_response_is_lost_creates_one_task(sdk, hub, fault_proxy, is_streaming):
    caller, peer_id = await sdk.register_pair(caller_url=fault_proxy.url)
    fault_proxy.drop_response_paths.append("/rpc")

    if is_streaming:
        task = [update async for update in caller.stream(peer_id, "once")][-1].task
    else:
        task = await caller.send(peer_id, "once")

    assert not fault_proxy.drop_response_paths
    assert task.text == "once"
    assert [entry["id"] for entry in list_tasks(hub, caller)] == [task.id]


async def test_a_throttled_call_waits_for_retry_after(sdk, fault_proxy):
    client = await sdk.register_client(fault_proxy.url)
    fault_proxy.throttle_paths.append("/relay/agents")

    await client.agents()

    throttled_request, retried_request = fault_proxy.find_requests("/relay/agents")
    assert retried_request.received_at - throttled_request.received_at >= 1


@pytest.mark.parametrize("ends_during_outage", [False, True])
async def test_a_disconnected_stream_resumes_without_loss_or_duplicates(sdk, hub, make_proxy, ends_during_outage):
    chunk_queue = asyncio.Queue()

    async def write_on_demand(job):
        while chunk := await chunk_queue.get():
            await job.write(chunk)

    proxy = make_proxy(hub.port)
    caller, peer_id = await sdk.register_pair(write_on_demand, caller_url=proxy.url)
    received_updates = []

    async def read_updates():
        async for update in caller.stream(peer_id, "count"):
            received_updates.append(update)

    def get_received_text():
        return "".join(update.output for update in received_updates)

    def get_stored_task_json():
        return hub.get(f"/relay/tasks/{received_updates[0].task.id}", caller.token).text

    read_task = asyncio.create_task(read_updates())
    chunk_queue.put_nowait("one ")
    await wait_until_async(lambda: get_received_text() == "one ")
    proxy.drop_connections()
    chunk_queue.put_nowait("two ")
    await wait_until_async(lambda: "two " in get_stored_task_json())
    if not ends_during_outage:
        proxy.restore_traffic()
        await wait_until_async(lambda: get_received_text() == "one two ")
    chunk_queue.put_nowait("three")
    chunk_queue.put_nowait(None)
    await wait_until_async(lambda: "TASK_STATE_COMPLETED" in get_stored_task_json())
    proxy.restore_traffic()
    await read_task

    assert get_received_text() == received_updates[-1].task.text == "one two three"


async def test_files_are_transferred_in_both_directions(sdk, tmp_path):
    content = random.Random(5).randbytes(3_000_000)
    (tmp_path / "in.bin").write_bytes(content)

    async def reverse_file(job):
        received_path = await job.download(job.files[0], tmp_path / "received")
        (tmp_path / "out.bin").write_bytes(received_path.read_bytes()[::-1])
        await job.attach(tmp_path / "out.bin")
        return f"reversed {job.files[0].name}"

    caller, peer_id = await sdk.register_pair(reverse_file)
    (tmp_path / "downloads").mkdir()

    task = await caller.send(peer_id, "reverse this", files=[tmp_path / "in.bin"])
    saved_path = await caller.download(task.files[0], tmp_path / "downloads")

    assert task.text == "reversed in.bin"
    assert (saved_path.name, saved_path.read_bytes()) == ("out.bin", content[::-1])


async def test_a_retried_upload_sends_the_whole_file_again(sdk, fault_proxy, tmp_path):
    client = await sdk.register_client(fault_proxy.url)
    (tmp_path / "notes.txt").write_text("all of it")
    fault_proxy.throttle_paths.append("/relay/artifacts")

    file = await client.upload(tmp_path / "notes.txt")

    assert (await client.download(file.url, tmp_path / "copy")).read_text() == "all of it"


async def test_a_download_never_contacts_the_host_in_a_url(sdk, fault_proxy, tmp_path):
    client = await sdk.register_client()
    directory = tmp_path / "downloads"
    directory.mkdir()

    with pytest.raises(ValueError, match="not a hub file URL"):
        await client.download(f"{fault_proxy.url}/report.pdf", directory)
    with pytest.raises(HubError) as error_info:
        await client.download(f"{fault_proxy.url}/relay/artifacts/f-0123", directory)

    assert error_info.value.status == 404
    assert fault_proxy.requests == []
    assert list(directory.iterdir()) == []


@pytest.mark.parametrize("name", ["../up.txt", "a/../../up.txt", "..\\up.txt", "..", "", ".profile", "é" * 300])
async def test_a_file_name_cannot_traverse_out_of_the_output_directory(sdk, tmp_path, name):
    directory = tmp_path / "downloads"
    directory.mkdir()

    saved_path = await sdk.create_client().download(File(name, content=b"x"), directory)

    assert list(directory.iterdir()) == [saved_path]
    assert not saved_path.name.startswith(".")


async def test_a_conversation_stays_in_one_channel_until_compose_reply_returns_none(sdk):
    caller, executor = [
        await sdk.register_client(persona=CountingPersona(make_unique_name("bot"), make_unique_name("owner")))
        for _ in range(2)
    ]
    await sdk.connect_clients(caller, executor)
    sdk.start_serving(executor)

    turns = await caller.converse_loop(executor.persona.pid, "0", 60)

    assert [(turn.history[0].text, turn.text) for turn in turns] == [("0", "1"), ("2", "3"), ("4", "5")]
    assert len({turn.context_id for turn in turns}) == 1


async def test_a_conversation_sends_the_requested_input_in_the_same_task(sdk):
    async def request_input_once(job):
        return Ask("3") if job.text == "0" else "9"

    caller, executor = (
        await sdk.register_client(persona=CountingPersona(make_unique_name("bot"), make_unique_name("owner"))),
        await sdk.register_client(),
    )
    await sdk.connect_clients(caller, executor)
    sdk.start_serving(executor, request_input_once)

    interrupted_task, completed_task = await caller.converse_loop(executor.persona.pid, "0", 60)

    assert interrupted_task.id == completed_task.id
    assert [message.text for message in completed_task.history] == ["0", "3", "4", "9"]


async def test_a_conversation_that_times_out_cancels_its_task(sdk, hub):
    caller, peer_id = await sdk.register_pair(wait_forever)

    with pytest.raises(TimeoutError):
        await caller.converse_loop(peer_id, "hello", timeout_seconds=2)

    assert [task["status"]["state"] for task in list_tasks(hub, caller)] == [State.CANCELED]
