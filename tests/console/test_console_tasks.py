"""Searching for agents, sending tasks and monitoring their progress."""

import os
import re
import secrets
import subprocess
import sys

from playwright.sync_api import expect

from harness import BIN_DIR, ROOT, assert_success, build_clean_env, get_state, get_text, make_unique_name
from harness.system import SEARCH_PATH

SNIPPET_COMMANDS = {
    "curl": ["sh", "-c"],
    "hubctl": ["sh", "-c"],
    "Python": [sys.executable, "-c"],
    "JavaScript": ["node", "--input-type=module", "--eval"],
}


def get_state_badge(tab):
    return tab.main.locator(".header-metadata").get_by_role("status")


def build_artifact_chunk(text, **fields):
    return [{"artifactId": "answer", "parts": [{"text": text}], **fields}]


def test_a_task_is_sent_and_streamed_to_completion_and_its_file_is_downloaded(hub, tab):
    agent, content = hub.register(), secrets.token_bytes(70_000)
    tab.sign_in(agent.user_token, f"agents/{agent.id}")
    tab.page.locator("[type=file]").set_input_files({"name": "in.txt", "mimeType": "text/plain", "buffer": b"a draft"})
    tab.submit_form("Send", {"Message": "Count the words"})
    tab.expect_heading("Count the words")
    tab.expect_connection_status()
    expect(get_state_badge(tab)).to_have_text("Waiting")
    task, conversation = agent.wait_for_task(), tab.get_panel("Conversation")
    assert agent.get(task["history"][0]["parts"][1]["file"]["uri"]).content == b"a draft"

    agent.update_task(task, "working", "Reading the draft")
    expect(conversation).to_contain_text("Reading the draft")
    expect(get_state_badge(tab)).to_have_text("Working")
    agent.update_task(task, "input-required", "With the title?")
    expect(conversation).to_contain_text("With the title?")
    tab.submit_form("Send", {"Your answer": "Without it"})
    expect(conversation.get_by_role("log")).to_contain_text("Without it")
    assert get_text(agent.get_task(task)["history"][-1]) == "Without it"

    agent.update_task(task, "working", artifacts=build_artifact_chunk("There are "))
    agent.update_task(task, artifacts=build_artifact_chunk("two words.", append=True))
    expect(conversation).to_contain_text("There are two words.")
    agent.upload(task, content, "counts.bin")
    agent.update_task(task, "completed", "All counted")
    expect(get_state_badge(tab)).to_have_text("Completed")
    expect(tab.get_button("Cancel")).to_be_hidden()
    expected_phases = ["Waiting for the agent", "Working", "Waiting for the caller", "Total"]
    expect(tab.get_panel("Time by phase").get_by_role("term")).to_have_text(expected_phases)
    assert tab.download_file("counts.bin") == ("counts.bin", content)

    streamed_text = conversation.inner_text()
    tab.page.reload()
    expect(conversation).to_have_text(streamed_text, use_inner_text=True)


def test_an_upload_whose_response_is_lost_is_repeated_with_its_idempotency_key(hub, tab):
    agent, uploads = hub.register(), []

    def drop_first_response(route):
        # Playwright does not expose a file's bytes in an intercepted body, so this uploads them itself.
        idempotency_key = route.request.headers["idempotency-key"]
        form = {"file": ("in.txt", b"a draft", "text/plain")}
        uploads.append(
            assert_success(
                hub.post("/relay/artifacts", agent.user_token, files=form, headers={"Idempotency-Key": idempotency_key})
            )
        )
        route.abort()

    tab.sign_in(agent.user_token, f"agents/{agent.id}")
    tab.page.route("**/relay/artifacts", drop_first_response, times=1)
    tab.page.locator("[type=file]").set_input_files({"name": "in.txt", "mimeType": "text/plain", "buffer": b"a draft"})
    tab.submit_form("Send", {"Message": "First message"})
    expect(tab.get_panel("Try it").get_by_role("alert")).to_contain_text("The hub cannot be reached")
    tab.submit_form("Send", {"Message": "Second message"})
    tab.expect_heading("Second message")

    assert agent.wait_for_task()["history"][0]["parts"][1]["file"]["uri"] == uploads[0]["absoluteUrl"]


def test_a_send_without_consent_shows_a_specific_error(hub, tab):
    agent, unrelated_agent = hub.register(), hub.register(visibility="public")
    tab.sign_in(agent.user_token, f"agents/{unrelated_agent.id}").submit_form("Send", {"Message": "Hello"})
    expect(tab.main.get_by_role("alert")).to_contain_text("You and its owner must each allow the other")


def test_data_parts_are_rendered_as_json(hub, tab):
    caller, executor = hub.register_pair()
    task = caller.send(executor, parts=[{"data": {"question": 1}}])
    tab.sign_in(caller.user_token, "tasks").get_link('{"question":1}').click()
    tab.expect_connection_status()

    executor.update_task(task, "working", message={"parts": [{"data": {"percent": 50}}]})
    artifacts = [{"artifactId": "a", "parts": [{"data": {"rows": 2}}]}]
    executor.update_task(task, "completed", message={"parts": [{"data": {}}]}, artifacts=artifacts)

    expected_texts = ['{ "question": 1 }', '{ "percent": 50 }', '{ "rows": 2 }', "{}"]
    expect(tab.get_panel("Conversation").locator("pre")).to_have_text(expected_texts)


def test_the_task_page_resynchronizes_after_the_connection_is_lost(hub, make_tab, make_proxy):
    caller, executor = hub.register_pair()
    task, proxy = caller.send(executor), make_proxy(hub.port)
    tab = make_tab(proxy.url).sign_in(caller.user_token, f"tasks/{task['id']}")
    tab.expect_connection_status()
    proxy.drop_connections()
    tab.expect_connection_status("Reconnecting")
    executor.update_task(task, "completed", "Completed while disconnected")
    proxy.restore_traffic()
    expect(tab.get_panel("Conversation")).to_contain_text("Completed while disconnected")

    proxy.drop_connections()
    tab.get_link("Contacts").click()
    expect(tab.main.get_by_role("alert")).to_contain_text("The hub cannot be reached")
    proxy.restore_traffic()
    tab.get_button("Try again").click()
    expect(tab.get_panel("Connected")).to_contain_text(executor.owner)


def test_tasks_are_filtered_and_one_is_canceled(hub, tab):
    caller, executor = hub.register_pair()
    sibling, trace_id = caller.register_sibling(), secrets.token_hex(16)
    task = caller.send(executor, "Still open", headers={"traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01"})
    executor.update_task(caller.send(executor, "Finished"), "completed")
    tab.sign_in(caller.user_token, "tasks").expect_connection_status()
    task_links = tab.main.get_by_role("table").get_by_role("link")
    caller.send(sibling, "Sibling task")
    expect(task_links).to_have_text(["Sibling task", "Finished", "Still open"])
    tab.get_field("Sent to").fill(executor.id)
    expect(task_links).to_have_text(["Finished", "Still open"])
    tab.get_field("State").select_option(label="Waiting")
    expect(task_links).to_have_text(["Still open"])

    task_links.click()
    assert tab.copy_to_clipboard("trace id") == trace_id
    tab.get_button("Cancel").click()
    tab.confirm_dialog("Cancel task")
    expect(get_state_badge(tab)).to_have_text("Canceled")
    assert get_state(executor.get_task(task)) == "CANCELED"
    tab.page.go_back()
    expect(tab.main).to_contain_text("No task matches")


def test_the_live_view_updates_its_counts_and_graph_from_events(hub, tab):
    caller, executor = hub.register_pair()
    tab.sign_in(caller.user_token).expect_connection_status()
    expect(tab.main).to_contain_text("No recent tasks")
    tasks = [caller.send(executor) for _ in range(3)]
    executor.update_task(tasks[0], "failed")

    metrics, traffic_panel = tab.main.get_by_role("definition"), tab.get_panel("Traffic between agents")
    for _ in ("as events arrive", "from the list of tasks"):
        expect(metrics).to_have_text(["3", "2", "1", re.compile(r"\d")])
        expect(traffic_panel.locator(".node title")).to_have_text([caller.id, executor.id])
        expect(traffic_panel.get_by_role("img")).to_contain_text("3/min")
        expect(tab.get_panel("Timeline").get_by_role("listitem").first).to_contain_text("Failed")
        tab.page.reload()


def test_an_agent_is_listed_as_online_and_called_with_each_snippet(hub, tab, hubctl):
    keyword = make_unique_name("tide").replace("-", "")
    agent = hub.register(card={"name": "Tides", "description": f"Knows the {keyword} tables"})
    agent.register_sibling(card={"name": "Ferries"})
    tab.sign_in(agent.user_token, "agents").expect_connection_status()
    card_headings = tab.main.get_by_role("heading", level=2)
    tab.select_radio("Mine")
    expect(card_headings).to_have_count(2)
    tab.select_radio("All")
    tab.page.get_by_role("searchbox").fill(keyword)
    expect(card_headings).to_have_text(["Tides"])
    expect(tab.main.get_by_role("list", name="Agents")).to_contain_text("Offline")

    hubctl.spawn("agent", "--id", agent.id, "--echo", env={"A2A_TOKEN": agent.token})
    expect(tab.main.get_by_role("list", name="Agents")).to_contain_text("Online")
    tab.get_link("Tides").click()
    assert tab.copy_to_clipboard("URL") == agent.url
    env = build_clean_env(TOKEN=agent.create_guest_token(), PATH=os.pathsep.join([str(BIN_DIR), SEARCH_PATH]))
    for language, command in SNIPPET_COMMANDS.items():
        tab.select_radio(language)
        # The JavaScript SDK is installed in tests/interop.
        options = {"cwd": ROOT / "tests/interop", "env": env, "capture_output": True, "text": True, "timeout": 60}
        result = subprocess.run([*command, tab.copy_to_clipboard("snippet")], **options)
        assert result.returncode == 0, result.stderr
        assert "Hello" in result.stdout
    assert [get_state(task) for task in assert_success(agent.get("/relay/tasks"))] == ["COMPLETED"] * len(
        SNIPPET_COMMANDS
    )
