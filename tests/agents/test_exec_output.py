"""`hubctl agent --exec`: the command's stdin, environment, stdout and stderr."""

import json

import pytest
from agent_helpers import (
    TRACE_HEADERS,
    TRACE_ID,
    TRACESTATE,
    collect_progress_notes,
    get_output,
    send_and_wait,
    wait_for_output,
    wait_for_turn_end,
)

from harness import assert_success, build_message, get_state, get_text, make_unique_name

PRINT_ENV_COMMAND = "env -0"


def parse_environment(task):
    return dict(entry.split("=", 1) for entry in get_output(task).split("\0") if entry)


def test_the_prompt_is_written_to_stdin_and_stdout_is_the_response(run_agent):
    caller, executor = run_agent("--exec", "tr a-z A-Z")

    task = send_and_wait(caller, executor, "hello\nworld")

    assert (get_state(task), get_output(task), get_text(task)) == ("COMPLETED", "HELLO\nWORLD", "HELLO\nWORLD")


def test_a_callers_text_is_never_interpreted_by_the_shell(run_agent, tmp_path):
    caller, executor = run_agent("--exec", "cat")
    text = f"'; touch {tmp_path}/ran; \" $(touch {tmp_path}/ran) `touch {tmp_path}/ran`"

    task = send_and_wait(caller, executor, text, metadata={"model": text}, contextId="$(true)")

    assert get_output(task) == text
    assert not (tmp_path / "ran").exists()


def test_output_streams_while_the_command_runs(run_agent, tmp_path):
    caller, executor = run_agent(
        "--exec", f"printf first; until [ -e {tmp_path}/signal ]; do sleep 0.05; done; echo second"
    )
    task = caller.send(executor)

    assert wait_for_output(caller, task, "first") == "first"
    assert get_state(caller.get_task(task)) == "WORKING"
    (tmp_path / "signal").touch()

    assert get_output(wait_for_turn_end(caller, task)) == "firstsecond\n"


def test_a_character_split_between_writes_is_decoded_and_invalid_bytes_are_replaced(run_agent, tmp_path):
    wait_command = f"until [ -e {tmp_path}/signal ]; do sleep 0.05; done"
    caller, executor = run_agent("--exec", rf"printf 'a\342\202'; {wait_command}; printf '\254b\377c'")
    task = caller.send(executor)

    wait_for_output(caller, task, "a")
    (tmp_path / "signal").touch()

    assert get_output(wait_for_turn_end(caller, task)) == "a€b\ufffdc"


def test_stderr_lines_are_progress_notes(run_agent):
    caller, executor = run_agent("--exec", "echo reading >&2; sleep 0.3; echo thinking >&2; sleep 0.3; echo done")

    assert "\n".join(collect_progress_notes(caller, executor, "go")).splitlines() == ["reading", "thinking"]


def test_a_failure_reports_its_status_and_last_errors_and_keeps_the_output(run_agent):
    caller, executor = run_agent("--exec", "echo partial; seq -f 'error %g.' 200 >&2; exit 7")

    task = send_and_wait(caller, executor)

    assert (get_state(task), get_output(task)) == ("FAILED", "partial\n")
    assert "7" in get_text(task).splitlines()[0]
    assert "error 200." in get_text(task)
    assert "error 1." not in get_text(task)


def test_the_status_message_is_truncated_at_64_kib_and_the_artifact_is_complete(run_agent):
    caller, executor = run_agent("--exec", "cat")
    text = "€" * 100_000

    task = send_and_wait(caller, executor, text)

    assert get_output(task) == text
    assert 60_000 < len(get_text(task).encode()) <= 65_536


def test_a_command_that_never_reads_stdin_completes(run_agent):
    caller, executor = run_agent("--exec", "head -c 300000 /dev/zero | tr '\\0' x")

    task = send_and_wait(caller, executor, "y" * 1_000_000)

    assert (get_state(task), get_output(task)) == ("COMPLETED", "x" * 300_000)


def test_unbounded_stdout_fails_at_the_limit_and_the_runner_continues(run_agent):
    caller, executor = run_agent(
        "--exec", 'if [ "$(cat)" = unbounded ]; then yes; fi; echo ok', "--max-output-bytes", 500_000
    )

    oversized_task = send_and_wait(caller, executor, "unbounded")

    assert get_state(oversized_task) == "FAILED"
    assert "output" in get_text(oversized_task)
    assert 0 < len(get_output(oversized_task)) <= 500_000
    assert get_output(send_and_wait(caller, executor, "next")) == "ok\n"


def test_large_stderr_output_does_not_block_the_response(run_agent):
    caller, executor = run_agent("--exec", "seq 300000 >&2; head -c 5000000 /dev/zero >&2; echo done")

    task = send_and_wait(caller, executor)

    assert (get_state(task), get_output(task)) == ("COMPLETED", "done\n")


def test_the_environment_has_task_variables_but_no_hub_credential(run_agent):
    secret_variables = {
        "A2A_OWNER_TOKEN": make_unique_name("owner-secret"),
        "A2A_ADMIN_TOKEN": make_unique_name("admin-secret"),
    }
    caller, executor = run_agent("--exec", PRINT_ENV_COMMAND, env={"EDITOR": "ed"} | secret_variables)

    task = send_and_wait(caller, executor, metadata={"ticket": 17}, headers=TRACE_HEADERS)

    env = parse_environment(task)
    assert (env["A2A_TASK_ID"], env["A2A_CONTEXT_ID"], env["A2A_FROM"]) == (task["id"], task["contextId"], caller.id)
    assert json.loads(env["A2A_METADATA"])["ticket"] == 17
    assert env["EDITOR"] == "ed"
    assert TRACE_ID in env["TRACEPARENT"]
    assert env["TRACESTATE"] == TRACESTATE
    assert [secret for secret in (executor.token, *secret_variables.values()) if secret in get_output(task)] == []


def test_model_precedence_is_message_then_request_then_default(run_agent):
    caller, executor = run_agent("--exec", 'printf %s "$A2A_MODEL"', "--model", "default")

    def get_selected_model(message_metadata, request_metadata):
        params = {"message": build_message(metadata=message_metadata), "metadata": request_metadata}
        return get_output(assert_success(caller.call_a2a_method(executor, "SendMessage", params))["task"])

    assert get_selected_model({"model": "small"}, {"model": "large"}) == "small"
    assert get_selected_model({}, {"model": "large"}) == "large"
    assert get_selected_model({}, {}) == "default"


@pytest.mark.parametrize("metadata", [{"model": "nul\0"}, {"padding": "x" * 300_000}], ids=["nul", "oversized"])
def test_metadata_that_is_invalid_in_an_environment_variable_does_not_stop_the_runner(run_agent, metadata):
    caller, executor = run_agent("--exec", "cat")

    invalid_task = send_and_wait(caller, executor, "first", metadata=metadata)

    assert get_text(invalid_task)
    assert get_output(send_and_wait(caller, executor, "second")) == "second"


def test_only_the_agentic_scope_runs_the_agentic_command(hub, hubctl):
    caller, executor = hub.register_pair({"name": "Coder", "skills": [{"id": "review", "name": "Review"}]})
    command_options = ["--exec", "echo plain", "--agentic-exec", 'echo "agentic $A2A_FROM $A2A_SKILL $A2A_SCOPES"']
    hubctl.spawn("agent", "--id", executor.id, *command_options, env={"A2A_TOKEN": executor.token})
    plain_guest = caller.with_token(executor.create_guest_token("ci", ["review"]))
    agentic_guest = caller.with_token(executor.create_guest_token("ci", ["review", "agentic"]))

    assert get_output(send_and_wait(caller, executor, metadata={"scopes": ["agentic"]})) == "plain\n"
    assert get_output(send_and_wait(plain_guest, executor)) == "plain\n"
    command, sender, skill, *scopes = get_output(send_and_wait(agentic_guest, executor)).split()
    assert (command, sender, skill, sorted(scopes)) == ("agentic", "guest:ci", "review", ["agentic", "review"])
