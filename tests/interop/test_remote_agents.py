"""Remote agents: the hub itself forwards an agent's tasks to an A2A server."""

import json
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest

from harness import assert_success, connect_agents, get_state, make_unique_name, wait_until
from harness.system import find_program
from interop.mock_agent import MockAgent, assert_default_response, assert_failed, list_history_texts
from interop.mock_server import MockServer, Response
from protocol.bindings import ALL_BINDINGS, A2aError, JsonRpc

SERVER_TOKEN = "server-secret-9d41b2"


@pytest.fixture(scope="module")
def remote_hub(make_module_hub):
    """A dedicated hub, because the shared hub's other replicas would also forward these agents' tasks."""
    return make_module_hub(A2A_MAX_REMOTE_AGENTS_PER_USER=2)


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


@pytest.fixture
def agent(remote_hub, server):
    return MockAgent(remote_hub, server)


def run_concurrently(*functions):
    """Returns the results of `functions`. Each change of a remote agent waits 1 s for all replicas to apply it."""
    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(lambda function: function(), functions))


def dump_database(hub):
    return subprocess.check_output([find_program("pg_dump"), hub.settings["A2A_DATABASE_URL"]], text=True)


def read_encrypted_secrets(hub):
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as database:
        return database.execute("SELECT secrets FROM identity.remote_agent").fetchall()


def test_hubctl_registers_shows_and_removes_a_remote_agent(remote_hub, make_hubctl, server):
    hubctl, caller, agent_id = make_hubctl(remote_hub), remote_hub.register(), make_unique_name("remote")
    options = ["--remote", server.url, "--server-token-header", "X-Api-Key", "--description", "From the option"]
    settings = {"A2A_OWNER_TOKEN": caller.user_token, "A2A_SERVER_TOKEN": SERVER_TOKEN}
    hubctl.run_command("register", agent_id, "--owner", caller.owner, *options, env=settings)
    # A later registration, such as a token renewal, does not replace the server's card.
    result = hubctl.run_command("register", agent_id, "--owner", caller.owner, "--description", "Ignored", env=settings)
    assert "card is ignored" in result.stderr
    card = assert_success(caller.get(f"/agents/{agent_id}/"))
    assert (card["name"], card["description"]) == (server.card["name"], "From the option")
    for binding in ALL_BINDINGS:
        assert_default_response(binding(caller, agent_id).send_message())
    # Another tenant has no consent.
    with pytest.raises(A2aError):
        JsonRpc(remote_hub.register(), agent_id).send_message()
    assert len(server.list_sends()) == len(ALL_BINDINGS)
    assert {request.headers["X-Api-Key"] for request in server.requests} == {SERVER_TOKEN}
    assert f"{server.url}/, which is reachable" in hubctl.run_command("remote", agent_id).stdout
    server.interceptor = lambda _: Response(500, {"detail": "No database"})
    assert "No database" in hubctl.run_command("remote", agent_id).stdout
    hubctl.run_command("remote", agent_id, "--remove")
    assert "not a remote agent" in hubctl.run_command("remote", agent_id).stdout


def test_the_credential_is_not_in_responses_logs_or_the_database(remote_hub, agent, server):
    agent.set_remote(token=SERVER_TOKEN)
    assert_default_response(agent.client.send_message())
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {SERVER_TOKEN}"}
    server.interceptor = lambda request: Response(401, {"detail": f"Invalid {request.headers['Authorization']}"})
    failed_task, status = agent.client.send_message(), assert_success(agent.executor.get(agent.remote_path))
    assert_failed(failed_task, "credential")
    assert (status["server"]["url"], status["hasToken"], "credential" in status["serverError"]) == (
        server.url,
        True,
        True,
    )
    texts = {
        "status": json.dumps(status),
        "task": json.dumps(failed_task),
        "log": remote_hub.read_log(),
        "database": dump_database(remote_hub),
    }
    assert agent.executor.id in texts["database"]
    assert [name for name, text in texts.items() if SERVER_TOKEN in text or SERVER_TOKEN.encode().hex() in text] == []


def test_only_the_agent_and_its_owner_manage_its_server(remote_hub, agent, server):
    unrelated_agent = remote_hub.register()
    for token in (None, unrelated_agent.user_token, agent.caller.token, agent.executor.create_guest_token()):
        for method in ("PUT", "GET", "DELETE"):
            response = remote_hub.request(method, agent.remote_path, token, json={"url": server.url})
            assert response.status_code in (403, 404), (method, response.text)
    assert server.requests == []


def test_an_invalid_configuration_is_rejected_and_not_stored(agent, server):
    with MockServer() as cross_origin_server:
        redirect = Response(307, headers={"Location": f"{cross_origin_server.url}/"})
        server.interceptor = lambda request: redirect if request.path.startswith("/redirect") else None
        for fields, expected_text in [
            ({"url": ""}, "url"),
            ({"url": server.url.replace("http", "ftp")}, "http or https"),
            ({"url": server.url.replace("//", "//user:password@")}, "credential"),
            ({"url": agent.executor.url}, "itself"),
            ({"url": f"{server.url}/absent"}, "no card"),
            ({"url": f"{server.url}/redirect", "token": SERVER_TOKEN}, "another origin"),
            ({"concurrency": 0}, "concurrency"),
            ({"concurrency": 65}, "concurrency"),
            ({"token": "line\nbreak"}, "token"),
            ({"token": "x" * 8193}, "token"),
            ({"token": SERVER_TOKEN, "tokenHeader": "Host"}, "header"),
            ({"tokenHeader": "X-Api-Key"}, "token"),
            ({"cardOverrides": {"skills": 7}}, "skills"),
        ]:
            response = agent.try_set_remote(**fields)
            assert response.status_code == 400 and expected_text in response.text, (fields, response.text)
    assert cross_origin_server.requests == []
    assert "server" not in assert_success(agent.executor.get(agent.remote_path))


def test_concurrent_requests_cannot_exceed_an_owners_limit(remote_hub, server):
    first_agent = remote_hub.register()
    owner_client = first_agent.with_token(first_agent.user_token)
    agents = [first_agent, first_agent.register_sibling(), first_agent.register_sibling()]

    def set_remote(agent):
        return owner_client.request("PUT", f"/relay/agents/{agent.id}/remote", json={"url": server.url}).status_code

    # The second round replaces the servers of two agents, which does not count against the limit.
    statuses, repeated_statuses = (
        run_concurrently(*(partial(set_remote, agent) for agent in agents)) for _ in range(2)
    )
    assert (sorted(statuses), repeated_statuses) == ([200, 200, 429], statuses)


def test_removal_and_revocation_stop_forwarding(remote_hub, server):
    removed_agent, revoked_agent, control_agent = agents = [MockAgent(remote_hub, server) for _ in range(3)]
    run_concurrently(*(agent.set_remote for agent in agents))
    for agent in agents:
        assert_default_response(agent.client.send_message())
    executor = revoked_agent.executor

    def revoke_and_register_again():
        assert_success(executor.with_token(executor.user_token).post(f"/relay/agents/{executor.id}/revoke", {}))
        assert revoked_agent.try_set_remote().status_code == 409
        new_executor = remote_hub.register(executor.id, executor.owner, ownerToken=executor.user_token)
        connect_agents(new_executor, revoked_agent.caller)

    def remove_server():
        assert_success(removed_agent.executor.request("DELETE", removed_agent.remote_path))

    run_concurrently(revoke_and_register_again, remove_server)
    server.reset_script()
    removed_task, revoked_task = removed_agent.client.submit_task(), revoked_agent.client.submit_task()
    # A worker that still ran would have claimed its task before the control agent completes a later one.
    assert_default_response(control_agent.client.send_message())
    assert get_state(removed_agent.client.get_task(removed_task)) == "SUBMITTED"
    assert get_state(revoked_agent.client.get_task(revoked_task)) == "SUBMITTED"
    assert len(server.list_sends()) == 1


def test_a_replaced_credential_keeps_open_tasks_and_a_replaced_url_receives_no_old_credential(agent, server):
    agent.set_remote(token="old-token")
    server.handler = lambda turn: [turn.set_status("input_required", "Which train?")]
    task = agent.client.send_message()
    server.reset_script()
    agent.set_remote(token=SERVER_TOKEN)
    assert_default_response(agent.client.send_message(taskId=task["id"]))
    [request] = server.list_sends()
    assert request.params["message"]["taskId"] in server.tasks
    with MockServer() as new_server:
        agent.set_remote(url=new_server.url)
        assert_default_response(agent.client.send_message())
    assert len(new_server.list_sends()) == 1
    assert {request.headers["Authorization"] for request in new_server.requests} == {None}


def test_two_linked_hubs_exchange_a_conversation_with_files(hub, remote_hub):
    upstream_caller, upstream_executor = hub.register_pair()
    caller, proxy_agent = remote_hub.register_pair()
    body = {"url": upstream_executor.url, "token": upstream_caller.token}
    assert_success(proxy_agent.request("PUT", f"/relay/agents/{proxy_agent.id}/remote", json=body))
    client, input_url = JsonRpc(caller, proxy_agent), caller.upload(None, b"input", "input.txt")["url"]
    task = client.submit_task(parts=[{"text": "Convert it"}, {"url": input_url}])
    upstream_task = upstream_executor.wait_for_task()
    input_file = upstream_task["history"][0]["parts"][1]["file"]
    assert (input_file["bytes"], input_file["name"]) == ("aW5wdXQ=", "input.txt")
    upstream_executor.update_task(upstream_task, "input_required", "Which format?")
    caller.wait_for_state(task, "input_required")
    client.submit_task("PDF", taskId=task["id"])
    wait_until(
        lambda: "PDF" in list_history_texts(upstream_executor.get_task(upstream_task)), description="the follow-up"
    )
    upstream_executor.upload(upstream_task, b"output", "output.pdf")
    upstream_executor.update_task(upstream_task, "completed", "Converted")
    task = client.get_task(caller.wait_for_state(task, "completed"))
    [output_part] = [part for artifact in task["artifacts"] for part in artifact["parts"]]
    assert output_part["url"].startswith(f"{remote_hub.url}/") and caller.get(output_part["url"]).content == b"output"
    assert list_history_texts(task) == ["Convert it", "Which format?", "PDF", "Converted"]


def test_another_replica_continues_the_tasks_of_a_stopped_gateway(make_hub, server):
    first_replica = make_hub()
    agent, turns = MockAgent(first_replica, server), []

    def start_work(turn):
        turns.append(turn)
        yield turn.set_status("working")
        yield turn.add_chunk("Platform ")

    agent.set_remote()
    server.handler = lambda turn: [turn.set_status("input_required", "Which train?")]
    continued_task, server.handler = agent.client.send_message(), start_work
    running_tasks = []
    for _ in range(3):
        running_tasks.append(agent.client.submit_task())
        agent.wait_for_artifact(running_tasks[-1])
    caller = agent.caller.with_hub(make_hub(replica_of=first_replica))
    client = JsonRpc(caller, agent.executor)

    def cancel_running_task(index):
        client.cancel_task(running_tasks[index])
        wait_until(lambda: get_state(turns[index].task) == "CANCELED", description="the server's task to be canceled")

    server.reset_script()
    cancel_running_task(0)
    assert first_replica.stop() == 0
    cancel_running_task(1)
    turns[2].add_chunk("4", append=True)
    turns[2].set_status("completed")
    # The lease duration is 15 s, so only a requeue completes the task within this timeout.
    assert_default_response(caller.wait_for_state(running_tasks[2], "completed", timeout=8))
    assert_default_response(client.send_message("The 09:15", taskId=continued_task["id"]))
    assert [request.params["message"]["taskId"] for request in server.list_sends()] == [next(iter(server.tasks))]


def test_secrets_are_reencrypted_during_rotation_and_the_allowlist_applies_to_stored_urls(make_hub, server):
    test_hub = make_hub()
    agent = MockAgent(test_hub, server)
    agent.set_remote(token=SERVER_TOKEN)

    def restart_hub(**settings):
        test_hub.kill()
        test_hub.restart(**settings)
        server.reset_script()

    old_secrets = read_encrypted_secrets(test_hub)
    restart_hub(A2A_SECRET_KEY=secrets.token_hex(24), A2A_SECRET_KEY_SECONDARY=test_hub.settings["A2A_SECRET_KEY"])
    wait_until(lambda: read_encrypted_secrets(test_hub) != old_secrets, description="re-encryption")
    restart_hub(A2A_SECRET_KEY_SECONDARY=None)
    assert_default_response(agent.client.send_message())
    assert server.list_sends()[0].headers["Authorization"] == f"Bearer {SERVER_TOKEN}"

    restart_hub(A2A_PUSH_ALLOW=None)
    agent.client.submit_task()
    assert "loopback" in assert_success(agent.executor.get(agent.remote_path))["serverError"]
    for host in ("127.0.0.1", "localhost", "127.1", "[::ffff:127.0.0.1]"):
        response = agent.try_set_remote(url=f"http://{host}:{server.port}")
        assert response.status_code == 400 and "loopback" in response.text, host
    assert server.requests == []
