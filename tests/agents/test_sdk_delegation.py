"""The Python SDK's send options, and sends inside a handler."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from a2a_hub import HubError, State
from harness import STAMP_URI

pytestmark = pytest.mark.anyio


@pytest.fixture
async def delegation_chain(sdk):
    """The three clients of a delegation chain, each in its own tenant. None of them serves yet."""
    caller, intermediary, executor = [await sdk.register_client() for _ in range(3)]
    await sdk.connect_clients(caller, intermediary)
    await sdk.connect_clients(intermediary, executor)
    return caller, intermediary, executor


async def test_two_agents_with_one_slot_delegate_to_each_other_without_deadlock(sdk):
    first_client, second_client = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(first_client, second_client)
    both_slots_occupied = asyncio.Barrier(2)

    def create_handler(client):
        async def handle_job(job):
            if job.depth == 0:
                await both_slots_occupied.wait()
            return "leaf" if job.depth == 2 else f"{job.depth} {(await client.send(job.sender, 'again')).text}"

        return handle_job

    for client in (first_client, second_client):
        sdk.start_serving(client, create_handler(client), concurrency=1)

    async with asyncio.timeout(15):
        tasks = await asyncio.gather(
            first_client.send(second_client.persona.pid, "start"), second_client.send(first_client.persona.pid, "start")
        )

    assert [task.text for task in tasks] == ["0 1 leaf"] * 2


async def test_only_the_serving_agents_sends_are_children_and_a_cancel_skips_detached_ones(sdk, delegation_chain):
    caller, intermediary, executor = delegation_chain
    second_client = await sdk.register_client(persona=intermediary.persona)
    sent_tasks = asyncio.get_running_loop().create_future()

    async def handle_job(job):
        peer_id = executor.persona.pid
        sent_tasks.set_result(
            [
                await intermediary.send(peer_id, "child", wait=False, metadata=job.task.metadata),
                await second_client.send(peer_id, "child from another client", wait=False),
                await intermediary.send(peer_id, "detached", wait=False, detached=True),
                await intermediary.send(peer_id, "root", wait=False, parent=None),
                await executor.send(peer_id, "root from another agent", wait=False),
            ]
        )
        await asyncio.Event().wait()

    sdk.start_serving(intermediary, handle_job)
    root_task = await caller.send(intermediary.persona.pid, "hello", wait=False)
    tasks = await asyncio.wait_for(sent_tasks, 15)
    await caller.cancel(root_task.id)
    await asyncio.gather(intermediary.wait(tasks[0]), intermediary.wait(tasks[1]))

    assert [task.parent_id for task in tasks] == [root_task.id] * 3 + [None] * 2
    nodes = await intermediary.get_tree(root_task.id)
    assert {node.id: (node.parent_id, node.depth, node.state, node.detached) for node in nodes} == {
        root_task.id: (None, 0, State.CANCELED, False),
        tasks[0].id: (root_task.id, 1, State.CANCELED, False),
        tasks[1].id: (root_task.id, 1, State.CANCELED, False),
        tasks[2].id: (root_task.id, 1, State.SUBMITTED, True),
    }
    assert nodes[0].created_at <= nodes[0].started_at <= nodes[0].ended_at
    assert [node.id for node in await caller.get_tree(root_task.id)] == [root_task.id]


async def test_a_send_after_its_handler_returned_is_a_root(sdk, delegation_chain):
    caller, intermediary, executor = delegation_chain
    completion_event, background_tasks = asyncio.Event(), []

    async def send_after_completion():
        await completion_event.wait()
        return await intermediary.send(executor.persona.pid, "later", wait=False)

    async def handle_job(job):
        background_tasks.append(asyncio.create_task(send_after_completion()))

    sdk.start_serving(intermediary, handle_job)
    await caller.send(intermediary.persona.pid, "hello")
    completion_event.set()

    assert (await background_tasks[0]).parent_id is None


async def test_a_caller_limits_the_depth_and_size_of_its_tree(delegation_chain):
    caller, intermediary, executor = delegation_chain

    for options, expected_code in (({"max_depth": 0}, "TREE_DEPTH_EXCEEDED"), ({"max_tasks": 1}, "TREE_SIZE_EXCEEDED")):
        root_task = await caller.send(intermediary.persona.pid, expected_code, wait=False, **options)
        with pytest.raises(HubError) as error_info:
            await intermediary.send(executor.persona.pid, "child", wait=False, parent=root_task.id)
        assert error_info.value.error_code == expected_code
    with pytest.raises(TypeError, match="max_dept"):
        await caller.send(intermediary.persona.pid, "hello", max_dept=1)


async def test_a_delayed_retry_starts_after_not_before_and_references_the_original(sdk):
    caller, peer_id = await sdk.register_pair()
    original_task = await caller.send(peer_id, "hello")
    not_before = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)

    task = await caller.send(peer_id, "hello", not_before=not_before, retry_of=original_task.id)

    [node] = await caller.get_tree(task.id)
    assert node.started_at >= not_before
    assert task.metadata[STAMP_URI]["retryOf"] == original_task.id


async def test_a_childs_file_is_attached_to_the_parent_without_a_transfer(sdk, fault_proxy, tmp_path):
    caller, executor = await sdk.register_client(), await sdk.register_client()
    intermediary = await sdk.register_client(fault_proxy.url)
    await sdk.connect_clients(caller, intermediary)
    await sdk.connect_clients(intermediary, executor)
    (tmp_path / "report.txt").write_text("findings")

    async def attach_report(job):
        await job.attach(tmp_path / "report.txt")

    async def attach_childs_file(job):
        await job.attach((await intermediary.send(executor.persona.pid, job.text)).files[0])

    sdk.start_serving(executor, attach_report)
    sdk.start_serving(intermediary, attach_childs_file)
    [file] = (await caller.send(intermediary.persona.pid, "report")).files

    assert file.name == "report.txt"
    assert (await caller.download(file, tmp_path / "copy.txt")).read_text() == "findings"
    assert [request.path for request in fault_proxy.requests if "/artifacts" in request.path] == []
