"""The Python SDK as an executor: handlers, personas, leases, cancellation and outages."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from agent_helpers import TRACE_HEADERS, TRACE_ID, TRACESTATE, wait_for_turn_end, wait_until_async
from opentelemetry import context, propagate, trace

from a2a_hub import Ask, Fail, File, Persona, Reject, State
from harness import get_text, make_unique_name

pytestmark = pytest.mark.anyio


class BlockingHandler:
    """A handler that records each job and blocks until `release_event` is set."""

    def __init__(self):
        self.release_event = asyncio.Event()
        self.jobs = []
        self.cancelled_jobs = []

    async def __call__(self, job):
        self.jobs.append(job)
        try:
            await self.release_event.wait()
        except asyncio.CancelledError:
            self.cancelled_jobs.append(job)
            raise
        return f"attempt {job.attempt}"


async def test_any_object_can_be_a_persona(sdk):
    async def convert_to_uppercase(question, reply):
        return question.upper()

    persona = SimpleNamespace(
        pid=make_unique_name("bot"),
        name="Crier",
        description="Shouts",
        skills=[],
        owner_user_id=make_unique_name("owner"),
        think_seconds=0.1,
        progress_steps=["clearing throat", "breathing in"],
        compose_reply=convert_to_uppercase,
    )
    caller, peer_id = await sdk.register_pair(persona=persona)

    updates = [update async for update in caller.stream(peer_id, "hello", files=[File("a.txt", content=b"inline")])]

    assert [update.note for update in updates if update.note] == persona.progress_steps
    assert updates[-1].task.text == "HELLO\n\n--- A.TXT ---\nINLINE"


async def test_a_job_has_the_sender_skill_and_metadata(sdk):
    blocking_handler = BlockingHandler()
    blocking_handler.release_event.set()
    caller = await sdk.register_client()
    executor = await sdk.register_client(
        persona=Persona(make_unique_name("bot"), make_unique_name("owner"), skills=["a", "b"])
    )
    await sdk.connect_clients(caller, executor)
    sdk.start_serving(executor, blocking_handler)

    await caller.send(executor.persona.pid, "hello", skill="b", metadata={"urgency": 3})

    [job] = blocking_handler.jobs
    assert (job.text, job.sender, job.skill, job.task.metadata["urgency"]) == ("hello", caller.persona.pid, "b", 3)


@pytest.mark.parametrize(
    ("outcome", "state", "text"),
    [
        (None, State.COMPLETED, ""),
        (Ask("which year?"), State.INPUT_REQUIRED, "which year?"),
        (Reject("not my field"), State.REJECTED, "not my field"),
        (Fail("no data"), State.FAILED, "no data"),
        (42, State.FAILED, "the handler raised TypeError"),
    ],
)
async def test_a_handlers_return_value_determines_the_state(sdk, outcome, state, text):
    async def handle_job(job):
        return outcome

    caller, peer_id = await sdk.register_pair(handle_job)

    task = await caller.send(peer_id, "hello")

    assert (task.state, task.text) == (state, text)


async def test_an_exception_fails_its_task_without_its_text_and_serving_continues(sdk):
    async def handle_job(job):
        return {"known": "fine"}[job.text]

    caller, peer_id = await sdk.register_pair(handle_job)

    failed_task, completed_task = await caller.send(peer_id, "private detail"), await caller.send(peer_id, "known")

    assert (failed_task.state, failed_task.text) == (State.FAILED, "the handler raised KeyError")
    assert completed_task.text == "fine"


async def test_the_text_of_a_handlers_hub_error_is_not_sent_to_the_caller(sdk):
    async def send_without_consent(job):
        await other_client.send(make_unique_name("unrelated"), "hello")

    other_client = await sdk.register_client()
    caller, peer_id = await sdk.register_pair(send_without_consent)

    task = await caller.send(peer_id, "hello")

    assert (task.state, task.text) == (State.FAILED, "a call to the hub failed with CONTACT_REQUIRED")


async def test_a_persona_gets_data_parts_as_json(sdk, hub):
    caller, executor = hub.register(), await sdk.register_client()
    await executor.allow(caller.id)
    caller.allow(executor.persona.pid)
    sdk.start_serving(executor)

    task = caller.send(executor.persona.pid, parts=[{"data": {"rows": [1, 2]}}])

    assert get_text(await asyncio.to_thread(wait_for_turn_end, caller, task)) == '{"rows": [1, 2]}'


async def test_concurrency_bounds_the_handlers_that_run_at_once(sdk):
    blocking_handler = BlockingHandler()
    caller, peer_id = await sdk.register_pair(blocking_handler, concurrency=2)
    tasks = [await caller.send(peer_id, f"job {number}", wait=False) for number in range(4)]

    await wait_until_async(lambda: len(blocking_handler.jobs) >= 2)
    states = [(await caller.get(task.id)).state for task in tasks]
    blocking_handler.release_event.set()

    assert sorted(states) == [State.SUBMITTED] * 2 + [State.WORKING] * 2
    assert [(await caller.wait(task)).text for task in tasks] == ["attempt 1"] * 4


async def test_a_cancel_stops_the_handler_without_waiting_for_the_lease(sdk, fault_proxy):
    blocking_handler = BlockingHandler()
    caller, peer_id = await sdk.register_pair(blocking_handler, executor_url=fault_proxy.url, lease_seconds=300)
    task = await caller.send(peer_id, "hello", wait=False)
    await wait_until_async(lambda: blocking_handler.jobs and fault_proxy.find_requests(f"/relay/stream/{peer_id}"))

    assert (await caller.cancel(task.id)).state is State.CANCELED

    await wait_until_async(lambda: blocking_handler.cancelled_jobs)


async def test_a_lease_renewal_detects_a_cancel_when_a_proxy_buffers_the_stream(sdk, fault_proxy):
    fault_proxy.buffers_streams = True
    blocking_handler = BlockingHandler()
    caller, peer_id = await sdk.register_pair(blocking_handler, executor_url=fault_proxy.url, lease_seconds=3)
    task = await caller.send(peer_id, "hello", wait=False)
    await wait_until_async(lambda: blocking_handler.jobs)

    await caller.cancel(task.id)

    await wait_until_async(lambda: blocking_handler.cancelled_jobs)


async def test_a_handler_or_a_blocking_persona_may_run_longer_than_the_lease_duration(sdk, fault_proxy):
    blocking_handler, questions, lease_seconds = BlockingHandler(), [], 3

    class BlockingPersona(Persona):
        def compose_reply(self, question, reply):
            questions.append(question)
            time.sleep(lease_seconds + 1)
            return "done"

    persona = BlockingPersona(make_unique_name("bot"), make_unique_name("owner"))
    persona_caller, persona_id = await sdk.register_pair(persona=persona, lease_seconds=lease_seconds)
    caller, peer_id = await sdk.register_pair(
        blocking_handler, executor_url=fault_proxy.url, lease_seconds=lease_seconds
    )
    persona_task = await persona_caller.send(persona_id, "think", wait=False)
    task = await caller.send(peer_id, "hello", wait=False)

    await wait_until_async(lambda: len(fault_proxy.find_requests("/lease")) >= 5)
    blocking_handler.release_event.set()

    assert (await caller.wait(task)).text == "attempt 1"
    assert len(blocking_handler.jobs) == 1
    assert ((await persona_caller.wait(persona_task)).state, questions) == (State.COMPLETED, ["think"])


async def test_a_worker_that_lost_its_lease_stops_and_another_finishes(sdk, hub, make_proxy):
    proxy = make_proxy(hub.port)
    partitioned_handler, healthy_handler = BlockingHandler(), BlockingHandler()
    healthy_handler.release_event.set()
    persona = Persona(make_unique_name("bot"), make_unique_name("owner"))
    owner_proof = hub.sign_owner_jwt(persona.owner_user_id)
    partitioned_client = await sdk.register_client(proxy.url, persona, instance="a", owner_token=owner_proof)
    healthy_client = await sdk.register_client(hub.url, persona, instance="b", owner_token=owner_proof)
    caller = await sdk.register_client()
    await sdk.connect_clients(caller, partitioned_client)
    sdk.start_serving(partitioned_client, partitioned_handler, lease_seconds=2)
    task = await caller.send(persona.pid, "hello", wait=False)
    await wait_until_async(lambda: partitioned_handler.jobs)

    proxy.drop_connections()
    sdk.start_serving(healthy_client, healthy_handler)
    finished_task = await caller.wait(task)
    proxy.restore_traffic()

    assert finished_task.text == "attempt 2"
    await wait_until_async(lambda: partitioned_handler.cancelled_jobs)


async def test_a_chunk_whose_response_is_lost_is_written_once(sdk, fault_proxy):
    async def handle_job(job):
        await job.write("one ")
        fault_proxy.drop_response_paths.append("/update")
        await job.write("two")

    caller, peer_id = await sdk.register_pair(handle_job, executor_url=fault_proxy.url)

    assert (await caller.send(peer_id, "count")).text == "one two"
    assert not fault_proxy.drop_response_paths


async def test_stopping_lets_running_handlers_finish(sdk):
    blocking_handler = BlockingHandler()
    caller, executor = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(caller, executor)
    serve_task = sdk.start_serving(executor, blocking_handler, grace_seconds=30)
    task = await caller.send(executor.persona.pid, "hello", wait=False)
    await wait_until_async(lambda: blocking_handler.jobs)

    serve_task.cancel()
    assert (await caller.get(task.id)).state is State.WORKING
    blocking_handler.release_event.set()
    await asyncio.wait([serve_task])

    assert (await caller.get(task.id)).text == "attempt 1"


async def test_a_task_and_its_caller_continue_after_a_hub_restart(sdk, make_hub):
    hub, blocking_handler = make_hub(), BlockingHandler()
    caller, peer_id = await sdk.register_pair(
        blocking_handler, caller_url=hub.url, executor_url=hub.url, lease_seconds=120
    )
    send_task = asyncio.create_task(caller.send(peer_id, "hello"))
    await wait_until_async(lambda: blocking_handler.jobs)

    await asyncio.to_thread(hub.stop)
    blocking_handler.release_event.set()
    await asyncio.to_thread(hub.start)

    assert (await send_task).text == "attempt 1"
    assert (await caller.send(peer_id, "and now?")).state is State.COMPLETED


async def test_a_streamed_result_is_delivered_after_a_hub_restart_longer_than_its_lease(sdk, make_hub, tmp_path):
    hub, lease_seconds = make_hub(), 6
    hub_stopped_event, attempts = asyncio.Event(), []

    async def stream_attachment(job):
        await job.write("before, ")
        attempts.append(job.attempt)
        await hub_stopped_event.wait()
        await job.write((await job.read(job.files[0], 100)).decode())

    caller, executor = await sdk.register_client(hub.url), await sdk.register_client(hub.url, retry_seconds=0)
    await sdk.connect_clients(caller, executor)
    sdk.start_serving(executor, stream_attachment, lease_seconds=lease_seconds)
    (tmp_path / "input.txt").write_text("after")
    task = await caller.send(executor.persona.pid, "hello", files=[tmp_path / "input.txt"], wait=False)
    await wait_until_async(lambda: attempts)

    await asyncio.to_thread(hub.kill, children=True)
    hub_stopped_event.set()
    await asyncio.sleep(lease_seconds + 1)
    await asyncio.to_thread(hub.start)

    task = await caller.wait(task)
    assert (task.state, task.text, attempts) == (State.COMPLETED, "before, after", [1])


async def test_the_callers_trace_reaches_the_handler_and_its_updates(sdk, fault_proxy):
    async def report_trace(job):
        return trace.format_trace_id(trace.get_current_span().get_span_context().trace_id)

    caller, peer_id = await sdk.register_pair(report_trace, executor_url=fault_proxy.url)

    context_token = context.attach(propagate.extract(TRACE_HEADERS))
    traced_task = await caller.send(peer_id, "traced")
    context.detach(context_token)
    untraced_task = await caller.send(peer_id, "untraced")

    assert traced_task.text == TRACE_ID != untraced_task.text
    traced_headers, untraced_headers = (
        fault_proxy.find_requests(f"{task.id}/update")[0].headers for task in (traced_task, untraced_task)
    )
    assert TRACE_ID in traced_headers["traceparent"]
    assert (traced_headers["tracestate"], untraced_headers["tracestate"]) == (TRACESTATE, None)


async def test_a_returned_file_is_attached_once_and_overwrites_nothing(sdk, tmp_path, fault_proxy):
    (tmp_path / "remote").mkdir()
    (tmp_path / "remote/notes.txt").write_text("remote")
    (tmp_path / "notes.txt").write_text("local")
    fault_proxy.drop_response_paths += ["/artifacts", "/update"]

    async def handle_job(job):
        await job.attach(tmp_path / "remote/notes.txt")

    caller, executor = await sdk.register_pair(handle_job, executor_url=fault_proxy.url)
    [file] = (await caller.send(executor, "send it")).files

    assert (await caller.download(file, tmp_path)).read_text() == "remote"
    assert (tmp_path / "notes.txt").read_text() == "local"
