"""Tasks continue after an outage of the server and a restart of the forwarder."""

import pytest

from harness import format_state, get_state, wait_until
from interop.mock_agent import MockAgent, assert_default_response, open_agent_factory
from interop.mock_server import RESPONSE_TEXT, MockServer, Response, complete_task

# One more than the forwarder's retry count for a failed call.
FAILED_READ_COUNT = 5


@pytest.fixture
def agents(hub, tmp_path):
    with open_agent_factory(hub, tmp_path) as create_agent:
        yield [create_agent(MockServer()) for _ in range(2)]


@pytest.fixture
def agent(hub):
    with MockServer() as server:
        yield MockAgent(hub, server)


def start_running_task(agent):
    """Returns the hub's task and the server's, whose stream has ended in the state WORKING."""
    agent.server.handler = lambda turn: [turn.set_status("working"), turn.add_chunk(RESPONSE_TEXT)]
    task = agent.client.submit_task()
    agent.wait_for_artifact(task)
    agent.server.reset_script()
    [server_task] = agent.server.tasks.values()
    return task, server_task


def test_tasks_complete_after_the_server_is_down_or_returns_503_for_reads(agents):
    """The two outages overlap, because the duration of each is the forwarder's 3 s of retries."""
    stopped_agent, overloaded_agent = agents
    (running_task, stopped_server_task), (polled_task, overloaded_server_task) = map(start_running_task, agents)
    error_responses = [Response(503) for _ in range(FAILED_READ_COUNT)]
    overloaded_agent.server.interceptor = lambda request: (
        error_responses.pop() if request.method and error_responses else None
    )

    stopped_agent.server.stop_listening()
    tasks = [running_task, stopped_agent.client.submit_task()]
    wait_until(lambda: "tasks stay queued" in stopped_agent.read_forwarder_log(), description="the outage in the log")
    tasks.append(stopped_agent.client.submit_task())
    for task in tasks:
        stopped_agent.caller.wait_for_state(task, "submitted")
    wait_until(lambda: not error_responses, description="the reads to return 503")

    stopped_server_task["status"] = overloaded_server_task["status"] = {"state": format_state("completed")}
    stopped_agent.server.start_listening()
    for task in tasks:
        assert_default_response(stopped_agent.caller.wait_for_state(task, "completed"))
    assert_default_response(overloaded_agent.caller.wait_for_state(polled_task, "completed"))
    assert [len(agent.server.list_sends()) for agent in agents] == [2, 0]


def test_auth_required_resumes_after_a_restart_of_the_forwarder(agent, hubctl):
    turns = []

    def require_authorization(turn):
        turns.append(turn)
        yield turn.set_status("auth_required", "Sign in")

    agent.server.handler = require_authorization
    agent.spawn_forwarder(hubctl)
    resumed_task, continued_task, canceled_task = (agent.client.send_message() for _ in range(3))
    assert {get_state(task) for task in (resumed_task, continued_task, canceled_task)} == {"AUTH_REQUIRED"}
    agent.forwarder.kill()
    agent.forwarder.wait()
    list(complete_task(turns[0]))
    agent.server.reset_script()
    agent.spawn_forwarder(hubctl)
    assert_default_response(agent.caller.wait_for_state(resumed_task, "completed"))

    assert get_state(agent.client.get_task(continued_task)) == "AUTH_REQUIRED"
    assert_default_response(agent.client.send_message("Signed in", taskId=continued_task["id"]))
    assert [request.params["message"]["taskId"] for request in agent.server.list_sends()] == [turns[1].task["id"]]

    agent.client.cancel_task(canceled_task)
    wait_until(lambda: get_state(turns[2].task) == "CANCELED", description="the server's task to be canceled")
