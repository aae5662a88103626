"""Usage and queue queries, the KEDA example, and how the Python SDK and the console respond to a tenant's limits."""

import asyncio
import json
import re
import shlex
import subprocess
from datetime import UTC, datetime, timedelta
from string import Template
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest
import yaml
from agent_helpers import CODE_BLOCK, TRACE_ID, TRACEPARENT, wait_until_async

from a2a_hub import HubError, LimitUsage, Persona, QueueStatus, State, transport
from harness import ROOT, assert_success, connect_agents, format_future_time, get_state, make_unique_name

pytestmark = pytest.mark.anyio

# The upper bound of each successive back-off in seconds. The lower bound is half of it.
RETRY_BACKOFFS = [0.2, 0.4, 0.8, 1.6, 3.2, 6, 6, 6]
LEASE_BACKOFFS = [0.2, 0.4, 0.8, 1.6, 2, 2, 2, 2]
RECONNECT_BACKOFFS = [0.5, 1, 2, 4, 6, 6, 6, 6]
FAILURE_COUNT = len(RETRY_BACKOFFS)
TOO_MANY_ERROR = {
    "code": -31429,
    "message": "too many unsent bytes",
    "data": [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "metadata": {"code": "TOO_MANY"}}],
}
TOO_MANY_EVENT = f"event: error\ndata: {json.dumps({'error': TOO_MANY_ERROR})}\n\n"
THROTTLED_RESPONSE = {"status_code": 429, "headers": {"Retry-After": "1"}, "json": {"error": TOO_MANY_ERROR}}


def build_stream_response(text):
    return {"status_code": 200, "headers": {"Content-Type": "text/event-stream"}, "text": text}


def set_limits(hub, owner, **limits):
    assert_success(hub.request("PUT", f"/relay/admin/tenants/{owner}/limits", hub.admin_token, json=limits))


def assert_backoffs(delays, upper_bounds, retry_after=0):
    """Asserts that each requested delay is `retry_after` plus a jittered back-off."""
    ratios = [(delay - retry_after) / bound for delay, bound in zip(delays, upper_bounds, strict=True)]
    assert all(0.5 <= ratio <= 1 for ratio in ratios), delays
    assert max(ratios) - min(ratios) > 0.001, delays


@pytest.fixture
def inject_failures(monkeypatch):
    """`inject_failures(text, response)`: fails the next `FAILURE_COUNT` requests whose path or body contains `text`.

    Returns a list that receives each delay of the SDK's transport, which then does not sleep.
    """

    def install_mocks(text, response):
        delays, failed_requests = [], []
        send_request = httpx.AsyncHTTPTransport.handle_async_request

        async def record_delay(seconds):
            delays.append(seconds)
            await asyncio.sleep(0)

        async def fail_or_send_request(http_transport, request):
            if len(failed_requests) < FAILURE_COUNT and text in request.url.path + request.content.decode():
                failed_requests.append(request)
                return httpx.Response(**response)
            return await send_request(http_transport, request)

        monkeypatch.setattr(transport, "asyncio", SimpleNamespace(sleep=record_delay))
        monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", fail_or_send_request)
        return delays

    return install_mocks


async def test_usage_has_limits_and_totals_by_day_agent_and_contact(hub, sdk):
    caller, executor = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(caller, executor)
    sdk.start_serving(executor, lambda job: asyncio.sleep(0, "y" * 50_000))
    set_limits(hub, caller.persona.owner_user_id, activeTasks=7)
    for _ in range(2):
        await caller.send(executor.persona.pid, "x" * 1000)

    usage, executor_usage = await caller.get_usage(), await executor.get_usage(days=2)

    assert usage.limits["activeTasks"] == LimitUsage(7, executor_usage.limits["activeTasks"].limit, True, 0)
    assert (usage.limits["agents"].used, usage.limits["agents"].overridden) == (1, False)
    assert usage.limits["fileBytes"].used is None
    [agent_totals], [contact_totals], [executor_totals] = usage.agents, usage.contacts, executor_usage.agents
    assert (agent_totals.name, agent_totals.tasks_sent, agent_totals.tasks_received) == (caller.persona.pid, 2, 0)
    assert 2000 <= agent_totals.bytes_sent < 100_000 <= agent_totals.bytes_received
    assert (contact_totals.name, contact_totals.tasks_sent) == (executor.persona.owner_user_id, 2)
    assert (executor_totals.tasks_received, executor_totals.bytes_sent) == (2, agent_totals.bytes_received)
    assert sum(day.tasks_sent for day in usage.days) == 2


@pytest.mark.parametrize("days", [0, 91])
async def test_usage_rejects_days_out_of_range(sdk, days):
    client = await sdk.register_client()

    with pytest.raises(HubError, match="days") as error_info:
        await client.get_usage(days)

    assert error_info.value.error_code == "INVALID_PARAMS"


async def test_queue_counts_tasks_by_state_for_the_agents_tenant_only(hub, sdk):
    caller, executor = await sdk.register_client(), await sdk.register_client()
    sibling = await sdk.register_client(persona=Persona(make_unique_name("bot"), executor.persona.owner_user_id))
    await sdk.connect_clients(caller, executor)
    executor_id = executor.persona.pid
    assert await executor.get_queue() == QueueStatus(0, 0, 0, 0, 0)

    for _ in range(5):
        await caller.send(executor_id, "hello", wait=False)
    await caller.send(executor_id, "later", not_before=datetime.now(UTC) + timedelta(hours=1), wait=False)
    assert_success(hub.post("/relay/tasks/claim", executor.token, {"max": 2, "leaseSeconds": 600}))

    queue = await sibling.get_queue(executor_id)
    assert (queue.waiting, queue.working, queue.delayed, queue.active) == (3, 2, 1, 5)
    assert queue.oldest_waiting_seconds > 0
    with pytest.raises(HubError) as error_info:
        await caller.get_queue(executor_id)
    assert error_info.value.status == 404


@pytest.mark.parametrize(
    ("path", "expected_backoffs"), [("/relay/tasks/claim", RETRY_BACKOFFS), ("/update", LEASE_BACKOFFS)]
)
async def test_a_worker_waits_for_retry_after_and_backs_off(sdk, inject_failures, path, expected_backoffs):
    delays = inject_failures(path, THROTTLED_RESPONSE)
    caller, peer_id = await sdk.register_pair()

    assert (await caller.send(peer_id, "hello")).text == "hello"

    assert_backoffs(delays, expected_backoffs, retry_after=1)


async def test_renewals_retry_within_a_tenth_of_the_lease_despite_retry_after(sdk, inject_failures):
    delays = inject_failures("/lease", THROTTLED_RESPONSE)

    async def wait_for_retries(job):
        await wait_until_async(lambda: len(delays) == FAILURE_COUNT)

    caller, peer_id = await sdk.register_pair(wait_for_retries, lease_seconds=3)

    assert (await caller.send(peer_id, "hello")).state is State.COMPLETED
    assert delays == [0.3] * FAILURE_COUNT


@pytest.mark.parametrize(
    ("response", "expected_backoffs", "retry_after"),
    [(THROTTLED_RESPONSE, RETRY_BACKOFFS, 1), (build_stream_response(": open\n\n"), RECONNECT_BACKOFFS, 0)],
    ids=["throttled", "ended"],
)
async def test_the_inbox_stream_backs_off(sdk, inject_failures, response, expected_backoffs, retry_after):
    delays = inject_failures("/relay/stream/", response)

    sdk.start_serving(await sdk.register_client())

    await wait_until_async(lambda: len(delays) == FAILURE_COUNT)
    assert_backoffs(delays, expected_backoffs, retry_after)


@pytest.mark.parametrize("method", ["SendStreamingMessage", "SubscribeToTask"])
@pytest.mark.parametrize(
    ("response", "expected_backoffs"),
    [(THROTTLED_RESPONSE, RETRY_BACKOFFS), (build_stream_response(TOO_MANY_EVENT), RECONNECT_BACKOFFS)],
    ids=["throttled", "ended"],
)
async def test_a_task_stream_is_retried_after_429(hub, sdk, inject_failures, method, response, expected_backoffs):
    caller, peer_id = await sdk.register_pair()
    delays = inject_failures(method, response)

    if method == "SubscribeToTask":
        task = await caller.send(peer_id, "hello")
    else:
        task = [update async for update in caller.stream(peer_id, "hello")][-1].task

    assert task.text == "hello"
    assert len(assert_success(hub.get("/relay/tasks", caller.token))) == 1
    assert_backoffs(delays, expected_backoffs, retry_after=1)


async def test_a_tenant_at_its_stream_limit_still_gets_the_result(hub, sdk, fault_proxy):
    caller, executor = await sdk.register_client(fault_proxy.url, retry_seconds=0), await sdk.register_client()
    await sdk.connect_clients(caller, executor)
    set_limits(hub, caller.persona.owner_user_id, streams=1)

    with hub.stream(f"/relay/stream/{caller.persona.pid}", caller.token):
        send_task = asyncio.create_task(caller.send(executor.persona.pid, "hello"))
        await wait_until_async(lambda: [request.status for request in fault_proxy.requests].count(429) >= 2)
        sdk.start_serving(executor)
        assert (await send_task).text == "hello"


async def test_a_handler_reads_every_correction_of_a_task_with_superseded_items(hub, sdk):
    started_event, sent_event = asyncio.Event(), asyncio.Event()

    async def join_corrections(job):
        started_event.set()
        await sent_event.wait()
        return " ".join([(await job.wait_for_message()).text for _ in range(3)])

    caller, executor = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(caller, executor)
    sdk.start_serving(executor, join_corrections, accept_messages=True)
    task = await caller.send(executor.persona.pid, "x" * 20_000, wait=False)
    await started_event.wait()
    for text in ("first", "second", "third"):
        await caller.send(executor.persona.pid, text, task_id=task.id, wait=False)
    items = assert_success(hub.get(f"/relay/inbox/{executor.persona.pid}?after=0", executor.token))["items"]
    assert [item.get("superseded", False) for item in items] == [True, True, True, False]

    sent_event.set()

    assert (await caller.wait(task)).text == "first second third"


async def test_output_over_the_storage_limit_fails_the_task_with_its_code(hub, sdk):
    caller, executor = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(caller, executor)
    set_limits(hub, executor.persona.owner_user_id, storageBytes=10_000)
    sdk.start_serving(executor, lambda job: job.write("x" * 20_000))

    task = await caller.send(executor.persona.pid, "hello")

    assert (task.state, task.text) == (State.FAILED, "a call to the hub failed with TOO_LARGE")


# Runs the console's stream loop against `response`, and prints its delays in seconds without sleeping.
CONSOLE_SCRIPT = """
const [response, failureCount] = process.argv.slice(1).map((argument) => JSON.parse(argument));
const delays = [];
const IDLE_TIMEOUT_MS = 15_000;
Object.defineProperty(globalThis, "sessionStorage", { value: { getItem: () => null } });
globalThis.fetch = async () =>
  new Response(response.text ?? JSON.stringify(response.json), { ...response, status: response.status_code });
globalThis.setTimeout = (callback, delayMs) => {
  if (delayMs === IDLE_TIMEOUT_MS) return;
  delays.push(delayMs / 1000);
  setImmediate(callback);
};
const { unwrapRpcResult } = await import("./api.mjs");
const { readStream, retryWithBackoff } = await import("./stream.mjs");
const { signal } = new AbortController();
const handlers = { onOpen() {}, onEvent: ({ data }) => unwrapRpcResult(data) };
const readUntilDone = async () => delays.length === failureCount || readStream("rpc", { signal }, handlers);
await retryWithBackoff(signal, readUntilDone, () => {});
console.log(JSON.stringify(delays));
"""


@pytest.mark.parametrize(
    ("response", "retry_after"),
    [
        (THROTTLED_RESPONSE | {"headers": {"Retry-After": "20"}}, 20),
        (build_stream_response(TOO_MANY_EVENT), 1),
        (build_stream_response(": open\n\n"), 0),
    ],
    ids=["throttled", "error event", "ended"],
)
def test_the_console_waits_for_retry_after_and_backs_off(response, retry_after):
    command = ["node", "--input-type=module", "--eval", CONSOLE_SCRIPT, json.dumps(response), str(FAILURE_COUNT)]

    output = subprocess.check_output(command, cwd=ROOT / "console/src/lib", timeout=60)

    assert_backoffs(json.loads(output), RECONNECT_BACKOFFS, retry_after)


def test_the_commands_of_the_tenants_page_succeed(make_hub, make_hubctl):
    hub = make_hub()
    hubctl, executor = make_hubctl(hub), hub.register("translator", "cleo")
    caller = hub.register()
    connect_agents(caller, executor)
    received_task = caller.send(executor, headers={"traceparent": TRACEPARENT})
    sent_task = executor.send(caller)
    blocks = CODE_BLOCK.findall((ROOT / "docs/tenants.md").read_text())
    script = Template("".join(body for _, _, body in blocks)).substitute(task_id=sent_task["id"], trace_id=TRACE_ID)
    env = {"A2A_ADMIN_TOKEN": hub.admin_token, "A2A_TOKEN": executor.token}

    commands = [shlex.split(line, comments=True) for line in script.splitlines()]
    output = "".join(hubctl.run_command(*arguments, env=env).stdout for _, *arguments in commands)

    assert all(text in output for text in ("tasksPerMinute", caller.owner, sent_task["id"], received_task["id"]))
    assert [get_state(caller.get_task(task)) for task in (sent_task, received_task)] == ["CANCELED", "CANCELED"]


@pytest.fixture
def keda_example():
    resources = list(yaml.safe_load_all((ROOT / "deploy/keda.yaml").read_text()))

    def get_spec(kind, name):
        [resource] = [item for item in resources if (item["kind"], item["metadata"]["name"]) == (kind, name)]
        return resource["spec"]

    scaled_object = get_spec("ScaledObject", "translator")
    [trigger] = scaled_object["triggers"]
    [container] = get_spec("Deployment", scaled_object["scaleTargetRef"]["name"])["template"]["spec"]["containers"]
    secret_references = get_spec("TriggerAuthentication", trigger["authenticationRef"]["name"])["secretTargetRef"]
    assert (trigger["type"], scaled_object["minReplicaCount"]) == ("metrics-api", 0)
    return SimpleNamespace(metadata=trigger["metadata"], secret_references=secret_references, container=container)


def read_keda_metric(hub, example, secret):
    """Sends the request of KEDA's metrics-api scaler to `hub` instead of the URL's host, and returns the value."""
    parameters = {reference["parameter"]: secret[reference["key"]] for reference in example.secret_references}
    assert example.metadata["authMode"] == "bearer"
    response = hub.get(
        urlsplit(example.metadata["url"]).path, headers={"Authorization": f"Bearer {parameters['token']}"}
    )
    return assert_success(response)[example.metadata["valueLocation"]]


def test_the_keda_example_is_active_until_every_task_has_ended(make_hub, make_hubctl, keda_example):
    hub = make_hub()
    executor = hub.register("translator", "cleo")
    caller = executor.register_sibling()
    [mint_command] = re.findall(r"queue-token=\$\(hubctl (.*)\)", (ROOT / "docs/kubernetes.md").read_text())
    mint_result = make_hubctl(hub).run_command(*mint_command.split(), env={"A2A_OWNER_TOKEN": executor.user_token})
    secret = {"queue-token": mint_result.stdout.strip(), "owner-token": executor.user_token}
    assert caller.with_token(secret["queue-token"]).try_send_task(executor).status_code == 403
    caller.send(executor, send_options={"notBefore": format_future_time(3600)})
    assert read_keda_metric(hub, keda_example, secret) == 0

    task = caller.send(executor)
    assert read_keda_metric(hub, keda_example, secret) == 1
    [claim] = executor.claim_tasks(leaseSeconds=600)
    assert read_keda_metric(hub, keda_example, secret) == 1
    executor.update_task(task, "completed", lease=claim["lease"])
    assert read_keda_metric(hub, keda_example, secret) == 0

    queued_task = caller.send(executor)
    container = keda_example.container
    secret_env = {
        variable["name"]: secret[reference["key"]]
        for variable in container["env"]
        if (reference := variable.get("valueFrom", {}).get("secretKeyRef"))
    }
    arguments = [argument.replace("$(POD_NAME)", "translator-7d9f6b8c5-x2k4q") for argument in container["args"]]
    make_hubctl(hub).spawn(*arguments, env=secret_env)
    caller.wait_for_state(queued_task, "COMPLETED")
    assert read_keda_metric(hub, keda_example, secret) == 0
