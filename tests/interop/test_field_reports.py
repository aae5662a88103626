"""Regression tests for bugs reported in other A2A software. Each docstring lists the projects and issue numbers.

Extensions and CORS are tested in test_extensions.py and test_cors.py.
"""

import json
import threading
from collections import Counter

import pytest

from harness import STAMP_URI, assert_success, build_message, build_rpc_body, get_state, get_text, make_unique_name
from interop.mock_agent import assert_default_response, list_history_texts, list_payloads, open_agent_factory
from interop.mock_server import RESPONSE_TEXT, MockServer, build_reply
from protocol import v03
from protocol.assertions import expect_a2a_error
from protocol.bindings import ALL_BINDINGS, JsonRpc
from protocol.webhook import Webhook

LEGACY_CARD_PATH = "/.well-known/agent.json"


@pytest.fixture(scope="module")
def shared_agent(hub, tmp_path_factory):
    with open_agent_factory(hub, tmp_path_factory.mktemp("forwarder")) as create_agent:
        yield create_agent(MockServer(card_path=LEGACY_CARD_PATH))


@pytest.fixture
def agent(shared_agent):
    shared_agent.server.reset_script()
    return shared_agent


def build_file_part(media_type):
    return {"raw": "e30=", "mediaType": media_type}


def test_a_data_part_is_delivered_to_a_text_only_agent(hub):
    """adk-python 6187."""
    caller, executor = hub.register_pair({"name": "Refunds", "defaultInputModes": ["text/plain"]})
    for binding in ALL_BINDINGS:
        client = binding(caller, executor)
        task = client.submit_task("Refund the ticket")
        executor.update_task(task, "input_required", "Approve?")
        client.submit_task(taskId=task["id"], parts=[{"data": {"approved": True}}])
        assert client.get_task(task)["history"][-1]["parts"] == [{"data": {"approved": True}}]


def test_text_is_delivered_to_a_json_only_agent(hub):
    """a2a-rs 278, agent-zero 1075."""
    pair = hub.register_pair({"name": "Routes", "defaultInputModes": ["application/json"]})
    parts = [{"text": "Route 12"}, {"text": "# Route 12", "mediaType": "text/markdown"}]
    assert JsonRpc(*pair).submit_task(parts=parts)["history"][0]["parts"] == parts


def test_a_file_is_rejected_only_if_no_input_mode_of_the_card_or_of_any_skill_matches_it(hub):
    """a2a-rs 270, and the public AP2 cards."""
    skills = [{"id": "summarize"}, {"id": "transcribe", "inputModes": ["audio/wav"]}]
    pair = hub.register_pair({"name": "Notes", "defaultInputModes": ["text", "json"], "skills": skills})
    for media_type in ("audio/wav", "application/json", "application/ld+json", "text/csv; charset=utf-8"):
        assert get_state(JsonRpc(*pair).submit_task(parts=[build_file_part(media_type)])) == "SUBMITTED"
    for binding in ALL_BINDINGS:
        client = binding(*pair)
        with expect_a2a_error(client, "CONTENT_TYPE_NOT_SUPPORTED"):
            client.submit_task(parts=[{"text": "Describe it"}, build_file_part("image/png")])


def test_a_response_that_is_only_in_the_history_is_delivered(agent):
    """agent-framework 2101."""

    def store_response_in_history(turn):
        yield turn.get_snapshot()
        turn.task["history"] += [build_message(text, "ROLE_AGENT") for text in ("Searching", RESPONSE_TEXT)]
        yield turn.set_status("completed")

    agent.server.handler = store_response_in_history
    task = agent.client.send_message("Which platform?")
    assert (get_state(task), get_text(task)) == ("COMPLETED", RESPONSE_TEXT)
    assert list_history_texts(task) == ["Which platform?", "Searching", RESPONSE_TEXT]


def test_an_artifact_that_is_stored_and_never_streamed_is_delivered(agent):
    """agent-framework 2101."""

    def store_artifact(turn):
        yield turn.get_snapshot()
        turn.add_chunk(RESPONSE_TEXT)
        yield turn.set_status("completed")

    agent.server.handler = store_artifact
    assert_default_response(agent.client.send_message())


def test_a_server_that_continues_after_auth_required_completes_the_task(agent):
    """a2a-js 523, and section 7.6.1 of the specification."""
    authorization_event = threading.Event()

    def continue_after_authorization(turn):
        yield turn.set_status("auth_required", "Sign in")
        authorization_event.wait(20)
        yield turn.set_status("working")
        yield turn.add_chunk(RESPONSE_TEXT)
        yield turn.set_status("completed")

    agent.server.handler = continue_after_authorization
    task = agent.client.send_message()
    assert (get_state(task), get_text(task)) == ("AUTH_REQUIRED", "Sign in")
    authorization_event.set()
    assert_default_response(agent.caller.wait_for_state(task, "completed"))
    assert len(agent.server.list_sends()) == 1


@pytest.mark.parametrize("reply_context", ["same", "new", "absent"])
def test_direct_messages_in_one_context_are_consecutive_turns(agent, reply_context):
    """adk-python 4023."""
    turn_counts = Counter()

    def count_turns(turn):
        context_id = turn.task["contextId"]
        turn_counts[context_id] += 1
        fields = {"same": {"contextId": context_id}, "new": {"contextId": make_unique_name("context")}, "absent": {}}
        yield build_reply(str(turn_counts[context_id]), **fields[reply_context])

    agent.server.handler = count_turns
    context_ids = [make_unique_name("trip")] * 3 + [make_unique_name("trip")]
    assert [agent.send_for_reply(contextId=context_id) for context_id in context_ids] == ["1", "2", "3", "1"]


def test_a_keep_alive_has_no_blank_line(hub):
    """a2a-python 540: after an `id:`, the 0.3 client parses every blank line as the end of an event."""
    caller, executor = hub.register_pair()
    body = build_rpc_body("message/stream", {"message": v03.write_message(build_message())})
    headers, lines = {"Authorization": f"Bearer {caller.token}"}, []
    with hub.http.stream("POST", f"{executor.url}v0.3/", json=body, headers=headers) as response:
        for line in response.iter_lines():
            if line.startswith(":"):
                executor.update_task(executor.wait_for_task(), "completed")
            lines.append(line)
    *blocks, remainder = "\n".join([*lines, ""]).split("\n\n")
    assert remainder == "" and all("data: " in block for block in blocks), lines
    assert json.loads(blocks[-1].partition("data: ")[2])["result"]["status"]["state"] == "completed"


def test_the_first_chunk_of_an_artifact_is_never_an_append(hub):
    """a2a-python 1038."""
    caller, executor = hub.register_pair()

    def append_chunk(artifact_id):
        executor.update_task(task, artifacts=[{"artifactId": artifact_id, "parts": [{"text": "x"}], "append": True}])

    def list_append_flags(events):
        return [update.get("append", False) for update in list_payloads(events, "artifactUpdate")]

    with Webhook() as webhook:
        task = JsonRpc(caller, executor).submit_task(configuration={"taskPushNotificationConfig": {"url": webhook.url}})
        append_chunk("in-snapshot")
        streams = [binding(caller, executor).subscribe_to_task(task) for binding in ALL_BINDINGS]
        for stream in streams:
            stream.read_event()
        for artifact_id in ("streamed", "in-snapshot", "streamed"):
            append_chunk(artifact_id)
        executor.update_task(task, "completed")
        for stream in streams:
            with stream:
                assert list_append_flags(stream.read_remaining_events()) == [False, True, True]
        assert list_append_flags(webhook.wait_for_completion()) == [False, False, True, True]


def test_the_servers_metadata_reaches_the_caller(agent):
    """a2a-js 739."""

    def set_metadata(turn):
        turn.task["metadata"] = {"booking": "B-1", "to": "forged", STAMP_URI: {"from": "forged"}}
        yield turn.get_snapshot()
        yield turn.set_status("working", metadata={"stage": "lookup"})
        yield turn.add_chunk(RESPONSE_TEXT, metadata={"chunkIndex": 0})
        turn.task["metadata"]["storedOnly"] = True
        yield turn.set_status("completed", metadata={"tokenCount": 12})

    agent.server.handler = set_metadata
    events = agent.collect_events()
    status_metadata = [update["metadata"] for update in list_payloads(events, "statusUpdate") if "metadata" in update]
    assert (status_metadata[0]["stage"], status_metadata[-1]["tokenCount"]) == ("lookup", 12)
    assert [update["metadata"] for update in list_payloads(events, "artifactUpdate")] == [{"chunkIndex": 0}]
    metadata = agent.client.get_task(events[0]["task"])["metadata"]
    assert metadata.items() >= {"booking": "B-1", "stage": "lookup", "tokenCount": 12, "storedOnly": True}.items()
    assert "forged" not in json.dumps([events, metadata])


def test_the_callers_output_modes_and_metadata_reach_the_server(agent):
    """agent-framework 5869."""
    parts = [{"text": "Route 12", "metadata": {"language": "en"}}]
    message = build_message(parts=parts, metadata={"channel": "web"})
    params = {"message": message, "metadata": {"locale": "fi"}, "configuration": {"acceptedOutputModes": ["text/csv"]}}
    assert_default_response(agent.client.call_method("SendMessage", params)["task"])
    [request] = agent.server.list_sends()
    assert request.params["configuration"]["acceptedOutputModes"] == ["text/csv"]
    assert request.params["metadata"]["locale"] == "fi"
    assert (request.params["message"]["metadata"], request.params["message"]["parts"]) == ({"channel": "web"}, parts)


def test_a_card_at_the_legacy_path_is_read_and_served(agent):
    """a2a-inspector 86, a2a-ui 6."""
    agent.wait_for_card()
    card = assert_success(agent.caller.get(f"/agents/{agent.executor.id}{LEGACY_CARD_PATH}"))
    assert card["name"] == agent.server.card["name"]


def test_an_empty_card_file_is_rejected(hub, hubctl):
    executor, card_path = hub.register(card={"name": "Timetable"}), hubctl.cwd / "card.json"
    for content in ("", " \n", "{}", "null"):
        card_path.write_text(content)
        arguments = ["register", executor.id, "--owner", executor.owner, "--card", card_path]
        result = hubctl.run_command(*arguments, env={"A2A_OWNER_TOKEN": executor.user_token}, status=None)
        assert result.returncode != 0 and "card.json" in result.stderr, repr(content)
    assert assert_success(executor.get(executor.url))["name"] == "Timetable"
