"""The binaries under test open the data that format 1 stored. `record_format1.py` wrote the fixture."""

import asyncio
import base64
import copy
import subprocess
import time
from collections import defaultdict

import psycopg
import pytest
from format1_fixture import (
    PUBLIC_URL,
    copy_directory,
    load_bucket,
    load_database,
    load_hubctl_state,
    load_sdk_tokens,
    read_manifest,
    read_responses,
    read_secrets,
)
from mock_servers import WEBHOOK_HOST, A2aServer, bind_webhook_listener
from postgres_cluster import run_new_cluster
from recorded_responses import find_differences, send_request, summarize_response

from a2a_hub import AgentClient, Persona
from harness import Agent, Hub, assert_success, build_clean_env, find_binary, get_state, get_text, wait_until

MANIFEST = read_manifest()
TOKENS, TASKS, FILES, WEBHOOKS = (MANIFEST[name] for name in ("tokens", "tasks", "files", "webhooks"))
RESPONSES = read_responses()
TERMINAL_STATES = {"COMPLETED", "FAILED", "CANCELED", "REJECTED"}
ACTIVE_WEBHOOKS = ["agent", "owner", "owner_jwt", "guest", "rotated", "backlog", "v03"]
# Four polling intervals of the webhook dispatcher.
NO_DELIVERY_WINDOW_SECONDS = 1


def get_client(hub: Hub, credential: str) -> Agent:
    return Agent(hub, credential, "", TOKENS[credential])


def start_upgraded_hub(create_hub, stores, **settings) -> Hub:
    """Loads the fixture into new stores, runs `a2a-hub migrate` and starts a hub with the recorded secrets."""
    hub = create_hub(start=False, A2A_PUBLIC_URL=PUBLIC_URL, **read_secrets(), **settings)
    load_database(hub.settings["A2A_DATABASE_URL"])
    load_bucket(stores, hub.settings["A2A_S3_BUCKET"])
    subprocess.run([find_binary("a2a-hub"), "migrate"], env=build_clean_env(**hub.settings), check=True)
    return hub.start()


def update_grpc_url(response: dict) -> dict:
    """Returns a copy in which a card lists gRPC at `PUBLIC_URL`, where the recorded release had `host:port`."""
    response = copy.deepcopy(response)
    if isinstance(body := response.get("body"), dict):
        for interface in body.get("supportedInterfaces", []):
            if interface["protocolBinding"] == "GRPC":
                interface["url"] = PUBLIC_URL
    return response


def replay_requests(hub: Hub) -> dict[str, list[str]]:
    """Returns the differences from the recorded responses, by category."""
    differences = defaultdict(list)
    for entry in RESPONSES:
        request = entry["request"]
        actual_summary = summarize_response(send_request(hub, TOKENS, request))
        label = f"{request['method']} {request['path']} as {request['credential']}: response"
        differences[request["category"]] += find_differences(update_grpc_url(entry["response"]), actual_summary, label)
    return dict(differences)


def assert_file_content(client: Agent, file_name: str, path: str | None = None) -> None:
    response = client.get(path or FILES[file_name]["path"])
    assert (response.status_code, response.content) == (200, base64.b64decode(FILES[file_name]["base64"]))


def get_delivered_states(listener, webhook_name: str) -> list[str]:
    bodies = [delivery.body for delivery in listener.get_deliveries(webhook_name)]
    return [body.get("statusUpdate", body)["status"]["state"].removeprefix("TASK_STATE_").upper() for body in bodies]


@pytest.fixture(scope="module")
def listener():
    with bind_webhook_listener(status=200) as server:
        yield server


@pytest.fixture(scope="module")
def upgrade_result(listener, make_module_hub, stores):
    """The module's hub, and its response differences before any test writes to it.

    It depends on `listener` so that the webhook address is bound for as long as the hub runs.
    """
    hub = start_upgraded_hub(make_module_hub, stores, A2A_PUSH_ALLOW=f"{WEBHOOK_HOST}/32")
    yield hub, replay_requests(hub)
    hub.stop()


@pytest.fixture(scope="module")
def upgraded_hub(upgrade_result):
    return upgrade_result[0]


@pytest.fixture
def upgraded_hubctl(upgraded_hub, make_hubctl):
    hubctl = make_hubctl(upgraded_hub)
    load_hubctl_state(hubctl, upgraded_hub)
    return hubctl


@pytest.fixture(scope="module")
def notified_listener(upgraded_hub, listener):
    """The listener, after every task that has a webhook is completed and the notifications are delivered."""
    worker = get_client(upgraded_hub, "worker")
    for task_name in {webhook["task"] for webhook in WEBHOOKS.values()} - {"webhook_backlog"}:
        worker.update_task(TASKS[task_name], "working")
        worker.update_task(TASKS[task_name], "completed")
    for name in ACTIVE_WEBHOOKS:
        wait_until(lambda name=name: "COMPLETED" in get_delivered_states(listener, name), 20, f"webhook {name}")
    # No API reports a skipped delivery, so there is no condition to poll for the disabled webhooks.
    time.sleep(NO_DELIVERY_WINDOW_SECONDS)
    return listener


@pytest.mark.parametrize("category", sorted({entry["request"]["category"] for entry in RESPONSES}))
def test_responses_contain_every_recorded_field(upgrade_result, category):
    _, differences = upgrade_result
    assert not differences[category], "\n".join(differences[category])


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE identity.change_counter SET number = number + 1",
        "UPDATE identity.login_attempt SET count = count + 1",
        "DELETE FROM identity.guest_token WHERE expires_at < 0",
        "UPDATE directory.change_counter SET number = number + 1",
        "UPDATE router.task SET spoke_at = 0",
        "UPDATE router.push SET claim = NULL",
        "UPDATE artifacts.file SET loose_until = 0",
    ],
)
def test_write_of_a_format1_replica_fails_after_the_migration(upgraded_hub, statement):
    with (
        psycopg.connect(upgraded_hub.settings["A2A_DATABASE_URL"]) as connection,
        pytest.raises((psycopg.errors.UndefinedColumn, psycopg.errors.UndefinedTable)),
    ):
        connection.execute(statement)


def test_comparison_accepts_only_additional_fields():
    expected_body = {"items": [{"count": 1}]}
    assert list(find_differences(expected_body, {"items": [{"count": 1, "added": 2}]}, "body")) == []
    for items in ([], [{}], [{"count": 2}], [{"count": True}], [{"count": 1}, {"count": 1}], None):
        assert len(list(find_differences(expected_body, {"items": items}, "body"))) == 1


def test_stored_passwords_and_account_statuses_apply(upgraded_hub):
    def log_in(user, password=MANIFEST["password"]):
        return upgraded_hub.post("/relay/accounts/login", json={"userId": user, "password": password})

    owner_token = assert_success(log_in("bob"))["ownerToken"]
    assert (
        assert_success(upgraded_hub.get(f"/relay/tasks/{TASKS['failed']['id']}", owner_token))["id"]
        == TASKS["failed"]["id"]
    )
    assert log_in("bob", "incorrect password").status_code == 403
    for user in ("pending", "rejected"):
        assert log_in(user).json()["error"] == f"account {user}"

    assert_success(
        get_client(upgraded_hub, "admin").post("/relay/admin/accounts/replaceable/approve", {"replaceTenant": True})
    )
    assert_success(log_in("replaceable"))
    assert get_client(upgraded_hub, "replaceable-agent").get("/relay/whoami").status_code == 403


@pytest.mark.parametrize("query", ["worker", "documents", "translation", "language", "summar", "docunents"])
def test_search_finds_a_stored_agent(upgraded_hub, query):
    entries = assert_success(get_client(upgraded_hub, "reviewer").get("/relay/agents", params={"q": query}))
    assert [(entry["id"], entry["owner"], entry["canSend"]) for entry in entries[:1]] == [("worker", "bob", True)]


def test_stored_contacts_and_guest_scopes_apply(upgraded_hub):
    reviewer, guest = get_client(upgraded_hub, "reviewer"), get_client(upgraded_hub, "scoped_guest")
    assert get_state(reviewer.send("worker")) == "SUBMITTED"
    assert reviewer.try_send_task("pool").status_code == 403
    assert get_state(guest.send("worker", metadata={"skill": "summarize"})) == "SUBMITTED"
    assert guest.try_send_task("worker", metadata={"skill": "translate"}).status_code == 403

    # The tenant of `planner` allowed this name before it was registered.
    new_agent = upgraded_hub.register("unregistered")
    new_agent.allow("planner")
    assert get_state(new_agent.send("planner")) == "SUBMITTED"


@pytest.mark.parametrize(
    ("task_name", "context_name"),
    [("tenant_channel", "project"), ("private_channel", "default"), ("guest_channel", "default")],
)
def test_channel_names_resolve_to_the_stored_channels(upgraded_hub, task_name, context_name):
    worker = get_client(upgraded_hub, "worker")
    new_task = get_client(upgraded_hub, TASKS[task_name]["sender"]).send("worker", contextId=context_name)
    assert worker.get_task(new_task)["contextId"] == worker.get_task(TASKS[task_name])["contextId"]


def test_stored_files_retain_their_content_and_access_rules(upgraded_hub):
    planner, worker, reviewer = (get_client(upgraded_hub, name) for name in ("planner", "worker", "reviewer"))
    for name, stored_file in FILES.items():
        assert_file_content(get_client(upgraded_hub, stored_file["uploader"]), name)
        assert reviewer.get(stored_file["path"]).status_code == 404
    assert_file_content(planner, "output", f"/v1/outputs/{TASKS['files']['id']}/files/output.bin")
    assert_file_content(worker, "cited")
    assert_file_content(worker, "attached")

    assert worker.get(FILES["uncited"]["path"]).status_code == 404
    planner.send("worker", parts=[{"url": PUBLIC_URL + FILES["uncited"]["path"]}])
    assert_file_content(worker, "uncited")


@pytest.mark.parametrize("name", ACTIVE_WEBHOOKS)
def test_stored_webhook_delivers_with_its_secrets(notified_listener, name):
    webhook = WEBHOOKS[name]
    assert get_delivered_states(notified_listener, name) == ["WORKING", "COMPLETED"]
    for delivery in notified_listener.get_deliveries(name):
        task_id = delivery.body["id"] if name == "v03" else delivery.body["statusUpdate"]["taskId"]
        assert task_id == TASKS[webhook["task"]]["id"]
        assert delivery.headers["X-A2A-Notification-Token"] == webhook["token"]
        assert delivery.headers["Authorization"] == f"Bearer {webhook['credentials']}"


@pytest.mark.parametrize("name", ["revoked", "revoked_guest", "suspended"])
def test_webhook_of_a_disabled_credential_receives_nothing(notified_listener, name):
    assert name in WEBHOOKS
    assert get_delivered_states(notified_listener, name) == []


def test_webhook_of_a_revoked_and_restored_agent_receives_nothing(notified_listener):
    assert "restored" in WEBHOOKS
    assert get_delivered_states(notified_listener, "restored") == []


def test_hubctl_uses_its_stored_agent_and_owner_tokens(upgraded_hubctl):
    assert {"cli-caller", "forwarder", "shell"} <= {agent["id"] for agent in upgraded_hubctl.run_json("agents")}
    upgraded_hubctl.run_command("register", "cli-new-agent", "--owner", "cli-owner")
    assert "cli-new-agent" in {agent["id"] for agent in upgraded_hubctl.run_json("--as", "cli-caller", "agents")}


def test_forwarder_continues_the_stored_task_and_context(upgraded_hubctl):
    recorded_task = MANIFEST["forwarded_task"]
    with A2aServer() as server:
        upgraded_hubctl.spawn("agent", "--id", "forwarder", "--forward", server.url)
        # The new task is sent first, because the follow-up rewrites the mapping of the channel.
        upgraded_hubctl.run_command("send", "forwarder", "new question", "--context", "chat", status=6)
        upgraded_hubctl.run_command("send", "forwarder", "answer", "--task", recorded_task["id"])
    new_task, continued_task = server.returned_tasks
    assert continued_task["id"] == recorded_task["server_task_id"] != new_task["id"]
    assert continued_task["contextId"] == new_task["contextId"] == recorded_task["server_context_id"]
    assert get_state(upgraded_hubctl.run_json("tasks", recorded_task["id"])) == "COMPLETED"


def test_exec_runner_reuses_the_stored_workspace(upgraded_hubctl):
    upgraded_hubctl.spawn("agent", "--id", "shell", "--exec", "cat notes.txt")
    assert (
        upgraded_hubctl.run_command("send", "shell", "read", "--context", "notes").stdout.strip()
        == "written by format 1"
    )


def test_python_sdk_uses_its_stored_agent_and_user_tokens(upgraded_hub, tmp_path, monkeypatch):
    async def register_agent(agent_id):
        persona = Persona(agent_id, "sdk-owner")
        async with AgentClient(upgraded_hub.url, persona, token_dir=tmp_path / ".tokens") as client:
            await client.register()
            [audit_entry] = assert_success(upgraded_hub.get("/relay/my/audit?limit=1", client.token))
            return audit_entry["action"], audit_entry["actor"]

    monkeypatch.delenv("A2A_OWNER_TOKEN", raising=False)
    load_sdk_tokens(tmp_path / ".tokens", upgraded_hub)
    assert asyncio.run(register_agent("sdk-agent")) == ("renewed", "sdk-agent")
    assert asyncio.run(register_agent("sdk-new-agent")) == ("registered", "sdk-owner")


def test_every_open_task_can_be_completed(make_hub, stores):
    # Without A2A_PUSH_ALLOW, this second copy of the fixture sends nothing to the webhook listener.
    hub = start_upgraded_hub(make_hub, stores, A2A_PUSH_ALLOW=None)
    planner, worker, pool = (get_client(hub, name) for name in ("planner", "worker", "pool_instance"))
    states = {name: get_state(get_client(hub, task["executor"]).get_task(task)) for name, task in TASKS.items()}
    assert set(states.values()) == TERMINAL_STATES | {"SUBMITTED", "WORKING", "INPUT_REQUIRED", "AUTH_REQUIRED"}
    open_task_names = [name for name, state in states.items() if state not in TERMINAL_STATES]
    inbox_head = worker.read_inbox()[-1]["seq"]

    claimed_task, lease = TASKS["claimed"], MANIFEST["leases"][TASKS["claimed"]["id"]]
    chunk = {"artifactId": "output", "parts": [{"text": "second"}], "append": True}
    assert pool.try_update_task(claimed_task, "completed").status_code == 409
    # The first update repeats the stored step, so only the second appends `chunk`.
    pool.update_task(claimed_task, artifacts=[chunk], **lease)
    pool.update_task(
        claimed_task, "completed", "result", artifacts=[chunk], lease=lease["lease"], step=lease["step"] + 1
    )
    assert [get_text(artifact) for artifact in planner.get_task(claimed_task)["artifacts"]] == ["first second"]

    [claim] = pool.claim_tasks(max=10)
    assert (claim["task"]["id"], claim["attempt"]) == (TASKS["claimable"]["id"], 1)
    pool.update_task(claim["task"], "completed", "result", lease=claim["lease"])

    for name in ("input_required", "auth_required"):
        assert get_state(planner.send("worker", "follow-up", taskId=TASKS[name]["id"])) == "SUBMITTED"
    new_items = [(item["seq"], item["kind"]) for item in worker.read_inbox(inbox_head)]
    assert new_items == [(inbox_head + 1, "task_message"), (inbox_head + 2, "task_message")]

    for name in open_task_names:
        if TASKS[name]["executor"] == "worker":
            worker.update_task(TASKS[name], "completed", "result")
        task = get_client(hub, "bob").get_task(TASKS[name])
        assert (get_state(task), get_text(task)) == ("COMPLETED", "result"), name

    # `totalSize` is computed from stored counts, which must include the tasks that format 1 completed.
    page = assert_success(
        worker.get("/agents/worker/tasks", params={"status": "TASK_STATE_COMPLETED", "pageSize": 100})
    )
    completed_names = open_task_names + [name for name, state in states.items() if state == "COMPLETED"]
    assert (
        page["totalSize"] == len(page["tasks"]) == sum(TASKS[name]["executor"] == "worker" for name in completed_names)
    )


def test_up_opens_the_stored_data_directory(make_hub):
    hub = make_hub(own_stores=True, start=False, A2A_PUBLIC_URL=PUBLIC_URL)
    copy_directory("up", hub.data_dir)
    hub.data_dir.chmod(0o711)  # Under root, Postgres runs as another user.
    with run_new_cluster(hub.data_dir / "postgres", read_secrets()["A2A_STORE_PASSWORD"]) as database_url:
        load_database(database_url)
    hub.data_dir.chmod(0o700)

    hub.start()
    differences = replay_requests(hub)
    # Without A2A_PUSH_ALLOW, this copy of the fixture sends nothing to the webhook listener and rejects its URL.
    del differences["webhooks"]
    assert [line for lines in differences.values() for line in lines] == []
    for name, stored_file in FILES.items():
        assert_file_content(get_client(hub, stored_file["uploader"]), name)
    assert read_secrets(hub.data_dir).items() >= read_secrets().items()
