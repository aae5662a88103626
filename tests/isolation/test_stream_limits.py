"""Every kind of stream counts against a tenant's `streams` limit, and many readers of one source miss no event."""

import grpc
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc
from isolation_helpers import (
    assert_refused,
    build_artifact,
    create_guest,
    get_limits,
    get_owner_client,
    set_limits,
    start_request,
)

from harness import assert_success, build_message, build_rpc_body, get_text, wait_until

# Exceeds the router's MAX_IMMEDIATE_READERS (16), above which it staggers deliveries.
READER_COUNT = 20


def subscribe_to_task(client, task):
    return client.hub.stream(f"/agents/{client.id}/tasks/{task['id']}:subscribe", client.token)


def subscribe_with_grpc(channel, agent, task):
    request = a2a_pb2.SubscribeToTaskRequest(tenant=agent.id, id=task["id"])
    metadata = [("a2a-version", "1.0"), ("authorization", f"Bearer {agent.token}")]
    return a2a_pb2_grpc.A2AServiceStub(channel).SubscribeToTask(request, metadata=metadata, timeout=60)


def wait_for_stream_count(agent, expected_count):
    wait_until(lambda: get_limits(agent)["streams"]["used"] == expected_count, description=f"{expected_count} streams")


def test_each_kind_of_stream_is_counted_while_open_and_refused_beyond_the_limit(hub, auto_close):
    agent = hub.register()
    task, file_url = agent.send(agent), agent.upload(None, b"content")["url"]
    channel = auto_close(grpc.insecure_channel(hub.address, options=[("grpc.enable_http_proxy", 0)]))
    set_limits(agent, streams=4)
    streams = [agent.stream_inbox(), subscribe_to_task(agent, task), hub.stream("/relay/events", agent.token)]
    assert [auto_close(stream).status_code for stream in streams] == [200] * 3
    grpc_stream = subscribe_with_grpc(channel, agent, task)
    assert next(grpc_stream).task.id == task["id"]

    send_params = {"message": build_message(), "metadata": {"to": agent.id}}
    for stream in (
        agent.stream_inbox(),
        subscribe_to_task(get_owner_client(agent), task),
        hub.stream("/relay/events", agent.token),
        hub.stream(f"/agents/{agent.id}/message:stream", agent.token, send_params),
        hub.stream(f"/agents/{agent.id}/", agent.token, build_rpc_body("SendStreamingMessage", send_params)),
        hub.stream("/rpc", agent.token, build_rpc_body("message/stream", send_params)),
        hub.stream("/rpc", agent.token, build_rpc_body("tasks/resubscribe", {"id": task["id"]})),
    ):
        assert_refused(auto_close(stream).response, 429)
    assert_refused(agent.get(file_url), 429)
    with pytest.raises(grpc.RpcError) as error:
        next(subscribe_with_grpc(channel, agent, task))
    assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert [listed_task["id"] for listed_task in assert_success(agent.get("/relay/tasks"))] == [task["id"]]
    assert auto_close(hub.register().stream_inbox()).status_code == 200

    grpc_stream.cancel()
    for stream in streams:
        stream.close()
    wait_for_stream_count(agent, 0)
    assert agent.get(file_url).content == b"content"
    wait_for_stream_count(agent, 0)


def test_guests_hold_at_most_half_of_their_hosts_streams(hub, auto_close):
    agent = hub.register()
    set_limits(agent, streams=4)
    guests = [create_guest(agent, f"guest-{index}") for index in range(3)]
    guest_statuses = [auto_close(subscribe_to_task(guest, guest.send(agent))).status_code for guest in guests]
    assert guest_statuses == [200, 200, 429]
    assert [auto_close(agent.stream_inbox()).status_code for _ in range(3)] == [200, 200, 429]


def test_each_of_many_readers_of_an_inbox_or_a_task_gets_every_event_in_order(hub, auto_close):
    caller, executor = hub.register_pair()
    tasks = [caller.send(executor)]

    def open_readers(agent, path):
        readers = [auto_close(start_request(agent, f"GET {path}")) for _ in range(READER_COUNT)]
        assert [reader.read_status() for reader in readers] == [200] * READER_COUNT
        return readers

    inbox_readers = open_readers(executor, f"/relay/stream/{executor.id}")
    task_readers = open_readers(caller, f"/agents/{executor.id}/tasks/{tasks[0]['id']}:subscribe")
    executor.update_task(tasks[0], "working")
    texts = [str(index) for index in range(5)]
    for text in texts:
        tasks.append(caller.send(executor))
        executor.update_task(tasks[0], artifacts=[build_artifact(text)])

    for reader in inbox_readers:
        assert [reader.read_event()["snapshot"]["id"] for _ in tasks] == [task["id"] for task in tasks]
    for reader in task_readers:
        assert [list(reader.read_event()) for _ in range(2)] == [["task"], ["statusUpdate"]]
        assert [get_text(reader.read_event()["artifactUpdate"]["artifact"]) for _ in texts] == texts
