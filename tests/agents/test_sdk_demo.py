"""The two-agent demo, run as documented, on a hub whose tokens expire after 5 s."""

import re
import sys

from agent_helpers import list_renewals

from harness import ROOT, assert_success, wait_until

SDK_DIRECTORY = ROOT / "sdk/python"
EXPECTED_TRANSCRIPT = """\
finbot-alice: What is the total revenue?
codey-bob: The total of 120, 135, 150 is 405.
finbot-alice: And the average of 120, 135, 150?
codey-bob: The average of 120, 135, 150 is 135.
finbot-alice: Thanks, that is all.
codey-bob: Any time.
"""


def list_handled_task_ids(process):
    return re.findall(r"^task (\S+) from finbot-alice$", process.log_path.read_text(), re.MULTILINE)


def test_a_conversation_continues_across_renewals_and_a_restart_repeats_no_task(short_token_ttl_hub, spawn, tmp_path):
    owner_proofs = {owner: short_token_ttl_hub.sign_owner_jwt(owner) for owner in ("alice", "bob")}

    def run_agent(owner, *options):
        (tmp_path / owner).mkdir(exist_ok=True)
        command = [sys.executable, SDK_DIRECTORY / "run_agent.py", *options]
        return spawn(
            command, cwd=tmp_path / owner, A2A_HUB_URL=short_token_ttl_hub.url, A2A_OWNER_TOKEN=owner_proofs[owner]
        )

    def start_codey():
        process = run_agent("bob", "--persona", "codey-bob", "--allow", "finbot-alice")
        wait_until(lambda: "is serving" in process.log_path.read_text(), description="codey-bob to serve")
        return process

    first_process = start_codey()
    finbot_process = run_agent(
        "alice",
        *("--persona", "finbot-alice", "--allow", "codey-bob", "--talk-to", "codey-bob"),
        *("--say", "What is the total revenue?", "--file", SDK_DIRECTORY / "examples/revenue.csv"),
    )
    wait_until(lambda: len(list_handled_task_ids(first_process)) == 2, description="the second turn to begin")
    first_process.terminate()
    assert first_process.wait(30) == 0
    restarted_process = start_codey()

    assert (finbot_process.wait(60), finbot_process.log_path.read_text()) == (0, EXPECTED_TRANSCRIPT)
    tasks = assert_success(short_token_ttl_hub.get("/relay/tasks", owner_proofs["alice"]))
    assert list_handled_task_ids(restarted_process)
    assert sorted(list_handled_task_ids(first_process) + list_handled_task_ids(restarted_process)) == sorted(
        task["id"] for task in tasks
    )
    assert len({task["contextId"] for task in tasks}) == 1
    assert len(list_renewals(short_token_ttl_hub, owner_proofs["alice"])) >= 2


def test_an_unknown_persona_lists_the_valid_personas(spawn):
    process = spawn([sys.executable, SDK_DIRECTORY / "run_agent.py", "--persona", "nobody"])

    assert process.wait(30) == 2
    assert "finbot-alice, codey-bob" in process.log_path.read_text()
