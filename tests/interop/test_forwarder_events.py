"""The forwarder's result is the server's final task, on each binding and for unusual event sequences."""

import threading

import pytest

from harness import build_message, get_state, get_text, make_unique_name, wait_until
from interop.mock_agent import (
    assert_default_response,
    assert_failed,
    list_artifact_texts,
    list_history_texts,
    list_payloads,
    open_agent_factory,
)
from interop.mock_server import BINDINGS, END_OF_STREAM, RESPONSE_TEXT, MockServer, RpcError, build_reply, complete_task

SERVER_VARIANTS = {binding: {"binding": binding} for binding in BINDINGS} | {"polled": {"capabilities": {}}}


@pytest.fixture(scope="module")
def agents(hub, tmp_path_factory):
    with open_agent_factory(hub, tmp_path_factory.mktemp("forwarder")) as create_agent:
        yield {variant: create_agent(MockServer(**fields)) for variant, fields in SERVER_VARIANTS.items()}


@pytest.fixture
def agent(agents):
    agents["jsonrpc-1.0"].server.reset_script()
    return agents["jsonrpc-1.0"]


@pytest.fixture(params=SERVER_VARIANTS)
def variant_agent(agents, request):
    agents[request.param].server.reset_script()
    return agents[request.param]


def test_a_conversation_keeps_its_task_and_repeats_no_output(variant_agent):
    def request_input_then_complete(turn):
        # The snapshot of a follow-up is still in the interrupted state.
        yield turn.get_snapshot()
        if len(turn.task["history"]) == 1:
            yield turn.add_chunk("Platform ")
            yield turn.set_status("input_required", "Which train?")
        else:
            yield turn.add_chunk("4", append=True, lastChunk=True)
            yield turn.set_status("completed", "Found")

    client, server = variant_agent.client, variant_agent.server
    server.handler = request_input_then_complete
    task = client.send_message("Which platform?")
    assert (get_state(task), get_text(task)) == ("INPUT_REQUIRED", "Which train?")
    events = variant_agent.collect_events(text="The 09:15", taskId=task["id"])
    # ADK would emit the earlier input request again if the snapshot included it.
    assert list_history_texts(events[0]["task"]) == ["The 09:15"]
    assert [get_text(update["artifact"]) for update in list_payloads(events, "artifactUpdate")] == ["4"]
    task = client.get_task(task)
    assert_default_response(task)
    assert list_history_texts(task) == ["Which platform?", "Which train?", "The 09:15", "Found"]
    message_ids = {(message["taskId"], message["contextId"]) for message in task["history"]}
    assert message_ids == {(task["id"], task["contextId"])}
    assert [request.binding for request in server.list_sends()] == [server.binding] * 2


def test_a_cancel_reaches_the_server(variant_agent):
    def start_work(turn):
        yield turn.set_status("working")
        yield turn.add_chunk("Partial")

    server = variant_agent.server
    server.handler = start_work
    task = variant_agent.client.submit_task()
    variant_agent.wait_for_artifact(task)
    assert get_state(variant_agent.client.cancel_task(task)) == "CANCELED"
    request, *_ = wait_until(lambda: server.list_requests("CancelTask"), description="CancelTask")
    assert request.params["id"] == list(server.tasks)[-1]


def test_an_error_after_the_first_event_fails_the_task_with_its_message(variant_agent):
    def raise_error(turn):
        yield turn.set_status("working")
        turn.set_status("failed", "Quota exceeded")
        raise RpcError(-32603, "Quota exceeded")

    variant_agent.server.handler = raise_error
    assert_failed(variant_agent.client.send_message(), "Quota exceeded")


def test_a_direct_message_is_the_response(variant_agent):
    variant_agent.server.handler = lambda _: [build_reply(RESPONSE_TEXT)]
    assert variant_agent.send_for_reply() == RESPONSE_TEXT


def omit_initial_task(turn):
    yield turn.add_chunk(RESPONSE_TEXT)
    yield turn.set_status("completed")


def send_only_final_task(turn):
    turn.add_chunk(RESPONSE_TEXT)
    turn.set_status("completed")
    yield turn.get_snapshot()


def repeat_snapshots(turn):
    for text in ("Platform ", "4"):
        yield turn.add_chunk(text, append=True)
        yield turn.get_snapshot()
    yield turn.set_status("completed")
    yield turn.get_snapshot()


def send_artifact_after_final_status(turn):
    yield turn.set_status("completed")
    yield turn.add_chunk(RESPONSE_TEXT)


def end_stream_before_final_status(turn):
    yield turn.add_chunk("Platform ")
    yield END_OF_STREAM
    turn.add_chunk("4", append=True)
    turn.set_status("completed")


def store_other_content_than_streamed(turn):
    yield turn.add_chunk("Draft")
    turn.add_chunk(RESPONSE_TEXT)
    yield turn.set_status("completed")


def omit_artifact_ids(turn):
    yield turn.add_chunk("Platform ", artifact_id="")
    yield turn.add_chunk("4", artifact_id="", append=True)
    yield turn.set_status("completed")


def continue_after_input_required(turn):
    yield turn.set_status("input_required", "Calling a tool")
    yield turn.set_status("working")
    yield from omit_initial_task(turn)


def send_comments_and_empty_events(turn):
    yield b": ping\r\n\r\nevent: ping\ndata:\n\nretry: 100\n\n"
    yield from complete_task(turn)
    yield b"data: [DONE]\n\n"


def send_malformed_event(turn):
    yield turn.get_snapshot()
    turn.add_chunk(RESPONSE_TEXT)
    turn.set_status("completed")
    yield b'data: {"jsonrpc": "2.0", "result": {"sta\n\n'


@pytest.mark.parametrize(
    "handler",
    [
        omit_initial_task,
        send_only_final_task,
        repeat_snapshots,
        send_artifact_after_final_status,
        end_stream_before_final_status,
        store_other_content_than_streamed,
        omit_artifact_ids,
        continue_after_input_required,
        send_comments_and_empty_events,
        send_malformed_event,
    ],
)
def test_an_unusual_event_sequence_yields_the_response_once(agent, handler):
    agent.server.handler = handler
    assert_default_response(agent.client.send_message())
    assert len(agent.server.list_sends()) == 1


def test_the_turn_ends_although_the_stream_stays_open(agent):
    close_event = threading.Event()

    def keep_stream_open(turn):
        yield from complete_task(turn)
        close_event.wait(60)

    agent.server.handler = keep_stream_open
    assert_default_response(agent.caller.wait_for_state(agent.client.submit_task(), "completed"))
    close_event.set()


def test_the_streamed_result_is_kept_if_the_server_stores_no_tasks(agent):
    def delete_task(turn):
        del agent.server.tasks[turn.task["id"]]
        yield from complete_task(turn)

    agent.server.handler = delete_task
    assert_default_response(agent.client.send_message())


def test_a_message_after_a_working_status_is_the_response(agent):
    agent.server.handler = lambda turn: [turn.set_status("working"), build_reply(RESPONSE_TEXT)]
    task = agent.client.send_message()
    assert (get_state(task), get_text(task)) == ("COMPLETED", RESPONSE_TEXT)


def test_consecutive_direct_messages_are_one_response(agent):
    agent.server.handler = lambda _: [build_reply("Platform "), build_reply("4")]
    assert agent.send_for_reply() == RESPONSE_TEXT


def test_a_last_chunk_without_parts_ends_its_artifact(agent):
    def end_with_empty_chunk(turn):
        event = turn.add_chunk(RESPONSE_TEXT)
        yield event
        chunk_fields = {"artifact": {"artifactId": "answer", "parts": []}, "append": True, "lastChunk": True}
        yield {"artifactUpdate": event["artifactUpdate"] | chunk_fields}
        yield turn.set_status("completed")

    agent.server.handler = end_with_empty_chunk
    events = agent.collect_events()
    assert_default_response(agent.client.get_task(events[0]["task"]))
    assert list_payloads(events, "artifactUpdate")[-1].get("lastChunk")


@pytest.mark.parametrize("state", ["FAILED", "REJECTED", "CANCELED"])
def test_an_unsuccessful_task_keeps_its_state_message_and_output(agent, state):
    agent.server.handler = lambda turn: [turn.add_chunk("Partial"), turn.set_status(state, "No timetable")]
    task = agent.client.send_message()
    assert (get_state(task), get_text(task), list_artifact_texts(task)) == (state, "No timetable", ["Partial"])


def test_referenced_tasks_and_the_context_have_the_servers_ids(agent):
    server_context_id = make_unique_name("server-context")

    def replace_context_id(turn):
        turn.task["contextId"] = server_context_id
        yield from send_only_final_task(turn)

    agent.server.handler = replace_context_id
    first_task = agent.client.send_message()
    server_task_id = list(agent.server.tasks)[-1]
    assert_default_response(
        agent.client.send_message(contextId=first_task["contextId"], referenceTaskIds=[first_task["id"]])
    )
    message = agent.server.list_sends()[1].params["message"]
    assert (message["contextId"], message["referenceTaskIds"]) == (server_context_id, [server_task_id])


def test_working_messages_are_in_the_history_once(agent):
    def report_progress(turn):
        for text in ("Searching", "Comparing"):
            yield turn.set_status("working", text)
            turn.task["history"].append(turn.task["status"]["message"])
        turn.task["history"].append(build_message("Stored only", "ROLE_AGENT"))
        yield from omit_initial_task(turn)

    agent.server.handler = report_progress
    assert list_history_texts(agent.client.send_message("Find it")) == [
        "Find it",
        "Searching",
        "Comparing",
        "Stored only",
    ]
