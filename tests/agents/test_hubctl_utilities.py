"""hubctl's utility commands: card, doctor and completions."""

import json
import subprocess

import pytest

from harness import find_free_port, make_unique_name


@pytest.fixture
def offline_hubctl(make_hubctl):
    return make_hubctl(f"http://127.0.0.1:{find_free_port()}")


def list_failed_checks(hubctl):
    result = hubctl.run_command("--json", "doctor", status=None)
    failed_checks = [check["check"] for check in json.loads(result.stdout) if not check["ok"]]
    assert bool(failed_checks) == (result.returncode != 0)
    return failed_checks


def test_card_previews_either_version_offline(offline_hubctl):
    (offline_hubctl.cwd / "card.json").write_text(
        json.dumps({"name": "Abacus", "skills": [{"id": "sums", "name": "Sums"}]})
    )

    v1_card, v03_card = (
        offline_hubctl.run_json("card", "card.json"),
        offline_hubctl.run_json("card", "card.json", "--protocol", "0.3"),
    )

    assert v1_card["name"] == v03_card["name"] == "Abacus"
    assert v1_card["skills"][0]["tags"]
    assert v1_card["supportedInterfaces"][0]["protocolVersion"] == "1.0"
    assert v03_card["protocolVersion"].startswith("0.3")
    assert "url" in v03_card
    assert "url" not in v1_card


def test_card_reports_the_path_of_an_invalid_json_file(offline_hubctl):
    (offline_hubctl.cwd / "card.json").write_text("{")

    assert "card.json" in offline_hubctl.run_command("card", "card.json", status=1).stderr


def test_doctor_passes_a_valid_configuration(hubctl):
    hubctl.run_command("register", make_unique_name("bot"))

    assert len(hubctl.run_json("doctor")) >= 4
    assert list_failed_checks(hubctl) == []


def test_doctor_detects_an_unreachable_hub(offline_hubctl):
    assert list_failed_checks(offline_hubctl) == ["reachability"]


def test_doctor_detects_an_invalid_credential(hubctl):
    hubctl.env["A2A_TOKEN"] = "forged"

    assert list_failed_checks(hubctl) == ["credential"]


def test_doctor_detects_clock_skew(hub, make_hubctl, fault_proxy):
    hubctl = make_hubctl(fault_proxy.url)
    hubctl.env["A2A_TOKEN"] = hub.register().token
    fault_proxy.clock_offset = 600

    assert list_failed_checks(hubctl) == ["clock"]


def test_doctor_detects_a_proxy_that_buffers_streams(hub, make_hubctl, fault_proxy):
    hubctl = make_hubctl(fault_proxy.url)
    hubctl.env["A2A_TOKEN"] = hub.register().token
    fault_proxy.buffers_streams = True

    assert list_failed_checks(hubctl) == ["streaming"]


@pytest.mark.parametrize(
    ("max_body_bytes", "checks_content_length"),
    [(1 << 20, True), (1 << 20, False), (100 << 20, True)],
    ids=["1 MiB declared", "1 MiB received", "100 MiB declared"],
)
def test_doctor_detects_a_proxy_that_limits_the_body_size(
    hub, make_hubctl, fault_proxy, max_body_bytes, checks_content_length
):
    hubctl = make_hubctl(fault_proxy.url)
    hubctl.env["A2A_TOKEN"] = hub.register().token
    fault_proxy.max_body_bytes, fault_proxy.checks_content_length = max_body_bytes, checks_content_length

    [failed_check] = [check for check in hubctl.run_json("doctor", status=1) if not check["ok"]]

    assert failed_check["check"] == "body size"
    assert "proxy" in failed_check["detail"]


def test_doctor_does_not_attribute_the_hubs_size_limits_to_a_proxy(make_hub, make_hubctl):
    hub = make_hub(A2A_MAX_REQUEST_BYTES=1 << 20, A2A_MAX_ARTIFACT_BYTES=1 << 20)
    hubctl = make_hubctl(hub)
    hubctl.env["A2A_TOKEN"] = hub.register().token

    assert {check["check"]: check["ok"] for check in hubctl.run_json("doctor")}["body size"]


def test_bash_completes_a_subcommand(offline_hubctl):
    script = offline_hubctl.run_command("completions", "bash").stdout
    script += '\nCOMP_WORDS=(hubctl doc); COMP_CWORD=1; _hubctl hubctl doc hubctl; echo "${COMPREPLY[@]}"'

    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "doctor\n"


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_have_completions(offline_hubctl, shell):
    assert "agentic-exec" in offline_hubctl.run_command("completions", shell).stdout
