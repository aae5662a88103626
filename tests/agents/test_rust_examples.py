"""The Rust client library's examples: `greeter`, `ask` and `supervisor`."""

from agent_helpers import collect_progress_notes, get_output, send_and_wait

from harness import connect_agents, find_binary, get_stamp, get_state, get_text, make_unique_name


def start_greeter(spawn, hub, tmp_path):
    caller, greeter = hub.register_pair()
    spawn(
        [find_binary("examples/greeter")], A2A_HUB_URL=hub.url, A2A_TOKEN=greeter.token, A2A_HOME=tmp_path / "greeter"
    )
    return caller, greeter


def run_ask(spawn, *arguments, **env):
    process = spawn([find_binary("examples/ask"), *arguments], **env)
    return process.wait(60), process.log_path.read_text()


def test_greeter_reports_progress_and_greets(spawn, hub, tmp_path):
    caller, greeter = start_greeter(spawn, hub, tmp_path)

    assert get_output(send_and_wait(caller, greeter, "world")) == "Hello, world!"
    assert collect_progress_notes(caller, greeter, "world") == ["Choosing my words"]


def test_greeter_requires_a_name_and_completes_after_the_follow_up(spawn, hub, tmp_path):
    caller, greeter = start_greeter(spawn, hub, tmp_path)

    interrupted_task = send_and_wait(caller, greeter, " ")
    completed_task = send_and_wait(caller, greeter, "world", taskId=interrupted_task["id"])

    assert (get_state(interrupted_task), get_text(interrupted_task)) == ("INPUT_REQUIRED", "Whom shall I greet?")
    assert (completed_task["id"], get_text(completed_task)) == (interrupted_task["id"], "Hello, world!")


def test_ask_uses_the_credential_that_hubctl_stored(spawn, hub, hubctl, tmp_path):
    _, greeter = start_greeter(spawn, hub, tmp_path)
    caller_id = make_unique_name("asker")
    hubctl.run_command("register", caller_id)
    greeter.allow(caller_id)

    exit_status, output = run_ask(spawn, greeter.id, "world", **hubctl.env)
    assert exit_status == 1
    assert "not authorized" in output

    hubctl.run_command("allow", greeter.id)
    assert run_ask(spawn, greeter.id, "world", **hubctl.env) == (0, "Hello, world!\n")


def test_supervisor_delegates_without_its_slot_applies_a_correction_and_retries(spawn, hub, tmp_path):
    (caller, supervisor), executor = hub.register_pair(), hub.register()
    connect_agents(supervisor, executor)
    environment = {"A2A_HUB_URL": hub.url, "A2A_TOKEN": supervisor.token, "A2A_HOME": tmp_path}
    spawn([find_binary("examples/supervisor"), executor.id], **environment)

    def claim_child(parent, expected_text):
        [claim] = executor.claim_tasks(wait=20)
        assert get_stamp(claim["task"])["parentTaskId"] == parent["id"]
        assert get_text(claim["task"]["history"][0]) == expected_text
        return claim

    task = caller.send(supervisor, "draft")
    first_claim = claim_child(task, "draft")
    claim_child(caller.send(supervisor, "concurrent"), "concurrent")

    caller.send(supervisor, "corrected", taskId=task["id"])
    claim = claim_child(task, "corrected")
    executor.wait_for_state(first_claim["task"], "canceled")
    executor.update_task(claim["task"], "failed", lease=claim["lease"])
    claim = claim_child(task, "corrected")
    executor.update_task(claim["task"], "completed", "result", lease=claim["lease"])

    assert get_output(caller.wait_for_state(task, "completed")) == "result"
