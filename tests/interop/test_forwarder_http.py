"""The forwarder's HTTP requests: its credential, redirects, error responses and files."""

import base64
import json

import pytest

from harness import get_state, get_text, make_unique_name
from interop.mock_agent import assert_default_response, assert_failed, open_agent_factory
from interop.mock_server import RESPONSE_TEXT, SEND_METHODS, MockServer, Response, RpcError, build_reply

SERVER_TOKEN = "server-secret-5c1e7a"
FILE_CONTENT = b"%PDF-1.7 timetable"


@pytest.fixture(scope="module")
def agents(hub, tmp_path_factory):
    with open_agent_factory(hub, tmp_path_factory.mktemp("forwarder")) as create_agent:
        option_lists = [[], ["--server-token-header", "X-Api-Key", "--allow-urls"]]
        yield [create_agent(MockServer(), *options, server_token=SERVER_TOKEN) for options in option_lists]


@pytest.fixture
def agent(agents):
    agents[0].server.reset_script()
    return agents[0]


@pytest.fixture
def configured_agent(agents):
    """Its forwarder has the options --server-token-header and --allow-urls."""
    agents[1].server.reset_script()
    return agents[1]


@pytest.fixture
def cross_origin_server():
    """A listener at another origin."""
    with MockServer() as server:
        yield server


def intercept_sends(server, response):
    server.interceptor = lambda request: response if request.method in SEND_METHODS else None


def serve_file(request):
    if request.path.startswith("/files/") and request.headers["Authorization"] == f"Bearer {SERVER_TOKEN}":
        return Response(200, FILE_CONTENT, {"Content-Type": "application/pdf"})


def fetch_output_part(agent, part):
    """Makes the server return `part` in an artifact, and returns the part that the caller receives."""
    agent.server.handler = lambda turn: [turn.add_chunk(part), turn.set_status("completed")]
    task = agent.client.send_message()
    assert get_state(task) == "COMPLETED", task["status"]
    [artifact] = task["artifacts"]
    [output_part] = artifact["parts"]
    return output_part


def download_hub_file(agent, part):
    assert part["url"].startswith(f"{agent.caller.hub.url}/"), part
    return agent.caller.get(part["url"]).raise_for_status()


def test_the_server_receives_its_own_token_and_no_hub_token(agent):
    assert_default_response(agent.client.send_message())
    assert {request.headers["Authorization"] for request in agent.server.requests} == {f"Bearer {SERVER_TOKEN}"}
    received_text = "".join(f"{request.headers}{request.params}" for request in agent.server.requests)
    assert agent.caller.token not in received_text and agent.executor.token not in received_text


def test_the_token_is_sent_in_a_named_header(configured_agent):
    assert_default_response(configured_agent.client.send_message())
    requests = configured_agent.server.requests
    assert {(request.headers["X-Api-Key"], request.headers["Authorization"]) for request in requests} == {
        (SERVER_TOKEN, None)
    }
    assert SERVER_TOKEN not in configured_agent.read_forwarder_log()


def test_an_error_that_contains_the_token_does_not_leak_it_to_the_caller(agent):
    intercept_sends(agent.server, Response(401, {"detail": f"Invalid API key: {SERVER_TOKEN}"}))
    task = agent.client.send_message()
    assert_failed(task, "credential")
    assert SERVER_TOKEN not in json.dumps(task)


@pytest.mark.parametrize(
    ("status", "location"), [(301, "/a2a/"), (302, "a2a/"), (307, "http://localhost:{port}/a2a/"), (308, "{url}/a2a/")]
)
def test_a_redirect_within_the_origin_keeps_the_method_body_and_token(agent, status, location):
    server = agent.server
    redirect = Response(status, headers={"Location": location.format(port=server.port, url=server.url)})
    server.interceptor = lambda request: redirect if request.path == "/a2a" else None
    assert_default_response(agent.client.send_message())
    first_request, second_request = server.list_sends()
    assert (second_request.path, second_request.params) == ("/a2a/", first_request.params)
    assert second_request.headers["Authorization"] == f"Bearer {SERVER_TOKEN}"


def test_a_redirect_to_another_origin_is_not_followed(agent, cross_origin_server):
    intercept_sends(agent.server, Response(307, headers={"Location": f"{cross_origin_server.url}/a2a"}))
    assert_failed(agent.client.send_message(), "another origin")
    assert cross_origin_server.requests == []


def test_a_redirect_loop_fails_the_task(agent):
    intercept_sends(agent.server, Response(307, headers={"Location": "/a2a"}))
    assert_failed(agent.client.send_message(), "redirects")


@pytest.mark.parametrize(
    ("status", "body", "expected_text"),
    [
        *(
            (status, {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "No quota"}}, "No quota")
            for status in (200, 400, 404, 500)
        ),
        (
            200,
            {"jsonrpc": "2.0", "id": 1, "result": None, "error": {"code": -32000, "message": "No quota"}},
            "No quota",
        ),
        (200, {"error": "No quota"}, "No quota"),
        (422, {"detail": "No quota"}, "No quota"),
        (422, {"detail": [{"loc": ["body", "params"], "msg": "Field required"}]}, "422"),
        (500, b"<html>Traceback</html>", "HTTP 500"),
        (200, b"<html>Welcome</html>", "server failed"),
        (200, b"", "server failed"),
    ],
)
def test_an_error_body_is_reported_under_any_status(agent, status, body, expected_text):
    intercept_sends(agent.server, Response(status, body))
    task = agent.client.send_message()
    assert_failed(task, expected_text)
    assert str(agent.server.port) not in get_text(task)


def test_a_send_is_retried_after_status_429(agent):
    responses = [Response(429)]
    agent.server.interceptor = lambda request: responses.pop() if request.method and responses else None
    assert_default_response(agent.client.send_message())


@pytest.mark.parametrize(
    ("response", "expected_text"),
    [(Response(200, b'{"jsonrpc":', {"Content-Length": "100"}), "connection"), (Response(502), "502")],
)
def test_a_send_that_the_server_may_have_processed_is_not_repeated(agent, response, expected_text):
    intercept_sends(agent.server, response)
    assert_failed(agent.client.send_message(), expected_text)
    assert len(agent.server.list_sends()) == 1


def test_a_server_that_declares_streaming_without_implementing_it_is_polled(agent):
    def reject_streaming(request):
        if request.method == "SendStreamingMessage":
            raise RpcError(-32601, "Method not found")

    agent.server.interceptor = reject_streaming
    assert_default_response(agent.client.send_message())


def test_a_server_that_requires_optional_fields_receives_them(agent):
    assert_default_response(agent.client.send_message())
    [request] = agent.server.list_sends()
    assert request.params["configuration"]["acceptedOutputModes"] == []
    assert request.params["message"]["contextId"] and request.params["message"]["messageId"]


def test_a_server_that_rejects_unknown_context_ids_assigns_its_own(agent):
    def reject_unknown_context(request):
        if request.params.get("message", {}).get("contextId", "assigned") != "assigned":
            raise RpcError(-32602, "Unknown context")

    agent.server.interceptor = reject_unknown_context
    agent.server.handler = lambda _: [build_reply(RESPONSE_TEXT, contextId="assigned")]
    context_id = make_unique_name("trip")
    assert [agent.send_for_reply(contextId=context_id) for _ in range(2)] == [RESPONSE_TEXT] * 2
    assert agent.server.list_sends()[-1].params["message"]["contextId"] == "assigned"


def test_a_rejected_follow_up_can_be_corrected(agent):
    def reject_follow_up(request):
        if request.method in SEND_METHODS and get_text(request.params["message"]) == "Someday":
            raise RpcError(-32602, "Expected a date")

    agent.server.interceptor = reject_follow_up
    agent.server.handler = lambda turn: [turn.set_status("input_required", "When?")]
    task_id = agent.client.send_message()["id"]
    task = agent.client.send_message("Someday", taskId=task_id)
    assert get_state(task) == "INPUT_REQUIRED" and "Expected a date" in get_text(task)
    agent.server.reset_script()
    assert_default_response(agent.client.send_message("Monday", taskId=task_id))


@pytest.mark.parametrize("origin", ["http://127.0.0.1:{port}", "http://localhost:{port}", ""])
def test_the_servers_own_file_url_becomes_a_hub_file(agent, origin):
    agent.server.interceptor = serve_file
    part = fetch_output_part(agent, {"url": origin.format(port=agent.server.port) + "/files/time%20table.pdf?v=1"})
    response = download_hub_file(agent, part)
    assert (response.content, response.headers["Content-Type"]) == (FILE_CONTENT, "application/pdf")
    assert [request.path for request in agent.server.requests].count("/files/time%20table.pdf?v=1") == 1


def test_files_in_messages_become_hub_files_and_are_copied_once_across_turns(agent):
    def return_files(turn):
        if len(turn.task["history"]) == 1:
            yield turn.add_chunk({"url": "/files/draft.pdf"})
            event = turn.set_status("input_required", "Approve?")
            turn.task["status"]["message"]["parts"].append({"url": "/files/form.pdf"})
            yield event
        else:
            yield turn.set_status("completed")

    agent.server.interceptor, agent.server.handler = serve_file, return_files
    first_result = agent.client.send_message()
    assert download_hub_file(agent, first_result["status"]["message"]["parts"][1]).content == FILE_CONTENT
    second_result = agent.client.send_message("Yes", taskId=first_result["id"])
    assert (get_state(second_result), second_result["artifacts"]) == ("COMPLETED", first_result["artifacts"])


def test_a_file_at_another_origin_is_neither_fetched_nor_changed(agent, cross_origin_server):
    cross_origin_part = {
        "url": f"{cross_origin_server.url}/files/map.png",
        "filename": "map.png",
        "mediaType": "image/png",
    }
    assert fetch_output_part(agent, cross_origin_part) == cross_origin_part
    redirect = Response(302, headers={"Location": cross_origin_part["url"]})
    agent.server.interceptor = lambda request: redirect if request.path == "/files/map.png" else None
    redirected_part = {"url": f"{agent.server.url}/files/map.png"}
    assert fetch_output_part(agent, redirected_part) == redirected_part
    assert cross_origin_server.requests == []


def test_a_large_inline_file_becomes_a_hub_file(agent):
    content = bytes(range(256)) * 4097
    part = fetch_output_part(agent, {"raw": base64.b64encode(content).decode(), "filename": "data.bin"})
    assert (part["filename"], download_hub_file(agent, part).content) == ("data.bin", content)


def test_a_callers_url_is_forwarded_only_with_allow_urls_and_is_never_fetched(agent, configured_agent):
    server = configured_agent.server
    parts = [{"url": f"{server.url}/files/private.pdf"}]
    assert get_state(agent.client.send_message(parts=parts)) == "REJECTED"
    assert agent.server.list_sends() == []
    server.handler = lambda turn: [turn.add_chunk(turn.message["parts"][0]), turn.set_status("completed")]
    assert configured_agent.client.send_message(parts=parts)["artifacts"][0]["parts"] == parts
    assert not any(request.path.startswith("/files/") for request in server.requests)
