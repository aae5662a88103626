"""The Python SDK's extensions, output modes, task metadata, directory entries and remote servers."""

import httpx
import pytest

from a2a_hub import HubError, State
from harness import assert_success, make_unique_name

pytestmark = pytest.mark.anyio

EXTENSION_URI = "urn:example:citations"


async def describe_job(job):
    return f"{job.extensions} {job.accepted_output_modes}"


async def run_send(caller, peer_id, **options):
    return await caller.send(peer_id, "hello", **options)


async def run_stream(caller, peer_id, **options):
    return [update async for update in caller.stream(peer_id, "hello", **options)][-1].task


async def run_converse_loop(caller, peer_id, **options):
    return (await caller.converse_loop(peer_id, "hello", **options))[0]


@pytest.mark.parametrize("run_task", [run_send, run_stream, run_converse_loop])
async def test_a_job_has_the_active_extensions_and_the_accepted_output_modes(sdk, run_task):
    caller, executor = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(caller, executor)
    peer_id, card = executor.persona.pid, {"capabilities": {"extensions": [{"uri": EXTENSION_URI, "required": True}]}}
    assert_success(sdk.hub.request("PUT", f"/relay/agents/{peer_id}/card", executor.token, json={"card": card}))
    sdk.start_serving(executor, describe_job)

    task = await run_task(
        caller, peer_id, extensions=["urn:example:undeclared", EXTENSION_URI], accepted_output_modes=["text/csv"]
    )

    assert task.text == f"{(EXTENSION_URI,)} {('text/csv',)}"
    with pytest.raises(HubError) as error_info:
        await run_task(caller, peer_id)
    assert error_info.value.error_code == "EXTENSION_SUPPORT_REQUIRED"
    for parameter_name in ("extensions", "accepted_output_modes"):
        with pytest.raises(TypeError, match=parameter_name):
            await run_task(caller, peer_id, **{parameter_name: "text/csv"})


@pytest.mark.parametrize("run_task", [run_send, run_stream])
async def test_a_handlers_metadata_is_merged_into_the_task(sdk, run_task):
    async def report_usage(job):
        await job.set_metadata({"model": "small", "tokenCount": 1})
        await job.set_metadata({})
        await job.set_metadata({"tokenCount": 12})
        return await describe_job(job)

    caller, peer_id = await sdk.register_pair(report_usage)

    task = await run_task(caller, peer_id, metadata={"priority": "high"})

    assert task.text == "() ()"
    assert task.metadata.items() >= {"priority": "high", "model": "small", "tokenCount": 12}.items()


async def test_a_directory_entry_has_the_owner_and_whether_the_caller_can_send(sdk):
    caller, executor = await sdk.register_client(), await sdk.register_client(public=True)

    async def find_entry():
        return next(entry for entry in await caller.agents() if entry["id"] == executor.persona.pid)

    assert (await find_entry()).items() >= {"owner": executor.persona.owner_user_id, "canSend": False}.items()
    await sdk.connect_clients(caller, executor)
    assert (await find_entry())["canSend"] is True


async def test_a_remote_server_is_set_shown_and_removed(sdk):
    server_agent = sdk.hub.register(card={"name": "Server"})
    caller, remote_agent = await sdk.register_client(), await sdk.register_client()
    await sdk.connect_clients(caller, remote_agent)
    assert await remote_agent.get_remote_server() is None

    warnings = await remote_agent.set_remote_server(
        server_agent.url, token=server_agent.create_guest_token(), concurrency=2, card_overrides={"price": 1}
    )

    assert any("drops price" in warning for warning in warnings)
    server_config = await remote_agent.get_remote_server()
    assert server_config.items() >= {"url": server_agent.url, "concurrency": 2, "hasToken": True}.items()
    assert not {"token", "serverError"} & server_config.keys()
    task = await caller.send(remote_agent.persona.pid, make_unique_name("request"), wait=False)
    [claim] = server_agent.claim_tasks(wait=20)
    server_agent.update_task(claim["task"], "completed", "forwarded", lease=claim["lease"])
    task = await caller.wait(task)
    assert (task.state, task.text) == (State.COMPLETED, "forwarded")
    await remote_agent.remove_remote_server()
    assert await remote_agent.get_remote_server() is None


async def test_keep_alive_comments_without_a_blank_line_are_ignored(sdk, monkeypatch):
    events = [
        '{"task":{"id":"t-1","contextId":"c-1","status":{"state":"TASK_STATE_WORKING"}}}',
        '{"statusUpdate":{"status":{"state":"TASK_STATE_COMPLETED"}}}',
    ]
    body = "".join(f':\n:\nid: {index}\ndata: {{"result":{event}}}\n\n' for index, event in enumerate(events)) + ":\n"
    caller = await sdk.register_client()

    async def respond_with_stream(transport, request):
        return httpx.Response(200, headers={"Content-Type": "text/event-stream"}, text=body)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", respond_with_stream)

    assert [update.task.state async for update in caller.stream("peer", "hello")] == [State.WORKING, State.COMPLETED]
