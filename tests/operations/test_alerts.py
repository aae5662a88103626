"""The alert rules. test_compose.py checks that the metrics they reference exist."""

import re
import subprocess
from pathlib import Path

import psycopg
import yaml

from harness import ROOT, wait_until
from harness.system import find_program
from isolation.isolation_helpers import set_limits
from operations.monitoring import ALERTS_FILE, load_alert_rules

CASES_FILE = Path(__file__).with_name("alert_cases.yaml")
RUNBOOK = (ROOT / "docs/runbook.md").read_text()


def run_promtool(*args):
    result = subprocess.run([find_program("promtool"), *args], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_rules_are_valid_and_pass_their_test_cases():
    run_promtool("check", "rules", "--lint-fatal", ALERTS_FILE)
    run_promtool("test", "rules", CASES_FILE)


def test_each_alert_has_a_case_in_which_it_fires():
    checks = [check for case in yaml.safe_load(CASES_FILE.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == set(load_alert_rules())


def test_each_alert_links_to_its_runbook_entry():
    runbook_headings = re.findall(r"^## (A2AHub\w+)$", RUNBOOK, re.MULTILINE)
    assert runbook_headings == list(load_alert_rules())
    for name, rule in load_alert_rules().items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def list_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", RUNBOOK, re.MULTILINE | re.DOTALL)


def test_runbook_queries_and_commands_identify_the_agents(make_hub, make_hubctl):
    hub = make_hub(A2A_SWEEP_INTERVAL=0.2)
    (caller, offline_agent), (other_caller, crashed_agent) = hub.register_pair(), hub.register_pair()
    set_limits(other_caller, activeTasks=1)
    caller.send(offline_agent, "x" * 10_000)
    other_caller.send(crashed_agent)
    assert other_caller.try_send_task(crashed_agent).status_code == 429
    assert crashed_agent.claim_tasks(leaseSeconds=1) and crashed_agent.claim_tasks(wait=20)

    with psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as database:
        sessions, expired_leases = [database.execute(query).fetchall() for query in list_code_blocks("sql")]
        assert database.info.backend_pid in [row[0] for row in sessions]
    assert expired_leases == [(crashed_agent.owner, crashed_agent.id, 1)]

    hubctl, env = make_hubctl(hub), {"A2A_ADMIN_TOKEN": hub.admin_token}
    commands = [block.split()[1:] for block in list_code_blocks("sh") if block.startswith("hubctl ")]
    for arguments, agent in zip(commands, [offline_agent, other_caller, caller], strict=True):
        wait_until(
            lambda arguments=arguments, agent=agent: (
                hubctl.run_json(*arguments, env=env)["agents"][0]["agentId"] == agent.id
            ),
            description=f"{arguments} to list {agent.id} first",
        )
