"""The Python SDK during long jobs: expired leases, keep-alive, corrections and delayed retries."""

import asyncio
import signal
import sys
import time

import pytest
from agent_helpers import read_lines, wait_until_async

from a2a_hub import RetryAfter, State
from harness import get_state

pytestmark = pytest.mark.anyio

LEASE_SECONDS = 1
WORKER_SCRIPT = f"""
import asyncio, os, sys
from a2a_hub import AgentClient, Persona

async def handle_job(job):
    await job.write("before, ")
    print("started", job.attempt, flush=True)
    while not os.path.exists("finish"):
        await asyncio.sleep(0.05)
    await job.write("after")

client = AgentClient(sys.argv[1], Persona(sys.argv[2], sys.argv[3]))
asyncio.run(client.serve(handle_job, lease_seconds={LEASE_SECONDS}))
"""


async def test_a_worker_stopped_for_three_lease_periods_finishes_its_job_once(sdk, hub, spawn, tmp_path):
    caller, executor = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(caller, executor)
    persona = executor.persona
    task = await caller.send(persona.pid, "hello", wait=False)
    process = spawn([sys.executable, "-c", WORKER_SCRIPT, hub.url, persona.pid, persona.owner_user_id])
    await wait_until_async(lambda: read_lines(process.log_path))

    process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(3 * LEASE_SECONDS)
    assert (await caller.get(task.id)).state is State.SUBMITTED
    (tmp_path / "finish").touch()
    process.send_signal(signal.SIGCONT)

    task = await caller.wait(task)
    assert (task.state, task.text) == (State.COMPLETED, "before, after")
    assert read_lines(process.log_path) == ["started 1"]


async def test_after_an_outage_a_result_is_delivered_unless_another_worker_claimed_the_task(
    sdk, hub, make_proxy, caplog
):
    proxy, outage_event, started_texts = make_proxy(hub.port), asyncio.Event(), []

    async def handle_job(job):
        started_texts.append(job.text)
        await (asyncio.Event() if job.text == "lost while running" else outage_event).wait()
        return f"attempt {job.attempt}"

    caller, executor = await sdk.register_client(), await sdk.register_client(proxy.url)
    await sdk.connect_clients(caller, executor)
    sdk.start_serving(executor, handle_job, lease_seconds=LEASE_SECONDS)
    texts = ["lost while running", "lost after returning", "delivered"]
    tasks = [await caller.send(executor.persona.pid, text, wait=False) for text in texts]
    await wait_until_async(lambda: len(started_texts) == 3)

    proxy.drop_connections()
    outage_event.set()
    await wait_until_async(
        lambda: all(get_state(hub.get(f"/relay/tasks/{task.id}", caller.token).json()) == "SUBMITTED" for task in tasks)
    )
    claims = hub.post("/relay/tasks/claim", executor.token, {"max": 2}).json()["tasks"]
    proxy.restore_traffic()

    assert {claim["task"]["id"] for claim in claims} == {task.id for task in tasks[:2]}
    assert (await caller.wait(tasks[2])).text == "attempt 1"
    await wait_until_async(lambda: all(f"lost the lease of task {task.id}" in caplog.text for task in tasks[:2]))
    assert sorted(started_texts) == sorted(texts)
    assert [record.levelname for record in caplog.records if record.name == "a2a_hub"] == ["WARNING"] * 2


async def test_only_a_handler_that_waits_for_a_child_restarts_the_inactivity_timeout(sdk, make_hub):
    hub = make_hub(A2A_TASK_TIMEOUT=2)
    caller, executor, offline_agent = [await sdk.register_client(hub.url) for _ in range(3)]
    await sdk.connect_clients(caller, executor)
    await sdk.connect_clients(executor, offline_agent)

    async def handle_job(job):
        await executor.send(offline_agent.persona.pid, job.text, **({"parent": None} if job.text == "root" else {}))

    sdk.start_serving(executor, handle_job, lease_seconds=LEASE_SECONDS)
    parent_task = await caller.send(executor.persona.pid, "child", wait=False)
    await asyncio.sleep(0.5)

    assert (await caller.send(executor.persona.pid, "root")).state is State.FAILED
    assert (await caller.get(parent_task.id)).state is State.WORKING


async def test_a_handler_reads_corrections_in_order(sdk):
    started_event = asyncio.Event()

    async def handle_job(job):
        initial_messages = await job.take_messages()
        started_event.set()
        first_message, second_message = await job.wait_for_message(), await job.wait_for_message()
        return f"{len(initial_messages)} {job.text} {first_message.text} {second_message.text}"

    caller, peer_id = await sdk.register_pair(handle_job, accept_messages=True)
    task = await caller.send(peer_id, "red", wait=False)
    await started_event.wait()
    await caller.send(peer_id, "green", task_id=task.id, wait=False)

    async with asyncio.timeout(4):  # The timeout is shorter than the poll interval.
        assert (await caller.send(peer_id, "blue", task_id=task.id)).text == "0 red green blue"


async def test_an_unread_correction_starts_a_new_job_whose_response_replaces_the_first(sdk):
    correction_event, request_texts = asyncio.Event(), []

    async def handle_job(job):
        request_texts.append(job.text)
        await correction_event.wait()
        return f"painted {job.text}"

    caller, peer_id = await sdk.register_pair(handle_job, accept_messages=True)
    task = await caller.send(peer_id, "red", wait=False)
    await wait_until_async(lambda: request_texts)
    await caller.send(peer_id, "green", task_id=task.id, wait=False)
    correction_event.set()

    assert ((await caller.wait(task)).text, request_texts) == ("painted green", ["red", "green"])


async def test_reading_corrections_without_opting_in_fails_the_task(sdk, caplog):
    async def handle_job(job):
        await job.take_messages()

    caller, peer_id = await sdk.register_pair(handle_job)

    assert (await caller.send(peer_id, "hello")).state is State.FAILED
    assert "accept_messages=True" in caplog.text


async def test_retry_after_delays_the_next_attempt_whose_response_replaces_the_first(sdk):
    start_times = []

    async def handle_job(job):
        start_times.append(time.monotonic())
        await job.write(f"attempt {job.attempt}")
        return RetryAfter(0.5) if job.attempt == 1 else None

    caller, peer_id = await sdk.register_pair(handle_job)

    assert (await caller.send(peer_id, "hello")).text == "attempt 2"
    assert start_times[1] - start_times[0] >= 0.5
