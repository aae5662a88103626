"""hubctl's credentials: registration, the store, renewal, contacts, guest tokens and accounts."""

import json
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from agent_helpers import list_renewals, send_and_wait, wait_until_online

from harness import Hubctl, assert_success, get_text, make_unique_name, wait_until

# The runner starts before the first test, so that its renewal intervals elapse while the other tests run.
pytestmark = pytest.mark.usefixtures("renewing_runner")


@pytest.fixture(scope="module")
def short_token_ttl_hub(make_module_hub):
    """A client renews at half of A2A_TOKEN_TTL, so it can be delayed by 5 s before its token expires."""
    return make_module_hub(A2A_TOKEN_TTL=10)


@pytest.fixture(scope="module")
def renewing_runner(short_token_ttl_hub, tmp_path_factory):
    """An agent, and the `Hubctl` whose runner serves it and renews its initial `A2A_TOKEN` every 5 s."""
    executor = short_token_ttl_hub.register(card={"name": "Original", "skills": [{"id": "a", "name": "A"}]})
    with closing(Hubctl(short_token_ttl_hub.url, tmp_path_factory.mktemp("runner"))) as hubctl:
        hubctl.env["A2A_TOKEN"] = executor.token
        hubctl.spawn("agent", "--id", executor.id, "--echo")
        yield executor, hubctl


def register_agent(hubctl, *options):
    agent_id = make_unique_name("bot")
    hubctl.run_command("register", agent_id, *options)
    return agent_id


def collect_ids(entries):
    return {entry["id"] for entry in entries}


def test_register_publishes_a_card_and_keeps_the_token_private(hubctl):
    agent_id = make_unique_name("bot")

    result = hubctl.run_command(
        "register", agent_id, "--description", "Computes invoices", "--skill", "sums", "--skill", "tax"
    )

    [entry] = hubctl.run_json("agents", "invoices", "--skill", "tax")
    assert (entry["id"], entry["description"], entry["skills"]) == (agent_id, "Computes invoices", ["sums", "tax"])
    assert "Computes invoices" in hubctl.run_command("agents").stdout
    store_path = hubctl.home / "credentials.json"
    assert stat.S_IMODE(store_path.stat().st_mode) == 0o600
    assert f"/agents/{agent_id}/" in result.stdout


def test_a_second_agent_is_registered_in_the_same_tenant(hubctl):
    first_agent_id, second_agent_id = register_agent(hubctl), register_agent(hubctl)

    assert collect_ids(hubctl.run_json("agents", "--mine")) == {first_agent_id, second_agent_id}
    assert (
        hubctl.run_json("--as", first_agent_id, "send", second_agent_id, "hello", "--no-wait")["metadata"]["to"]
        == second_agent_id
    )


def test_a_name_in_use_is_rejected(hub, hubctl):
    assert hubctl.run_command("register", hub.register().id, status=1).stderr


def test_register_recovers_from_a_lost_response(make_hubctl, fault_proxy):
    hubctl = make_hubctl(fault_proxy.url)
    fault_proxy.drop_response_paths.append("/relay/register")

    agent_id = register_agent(hubctl)

    assert not fault_proxy.drop_response_paths
    assert collect_ids(hubctl.run_json("agents", "--mine")) == {agent_id}


def test_a_stored_token_is_sent_to_no_other_address(hubctl, fault_proxy):
    register_agent(hubctl)

    hubctl.run_command("--hub", fault_proxy.url, "agents", status=3)

    assert [request.path for request in fault_proxy.requests if request.headers["Authorization"]] == []


def test_allow_grants_access_and_removing_the_contact_revokes_it(hub, hubctl):
    agent_id, peer = register_agent(hubctl), hub.register()
    peer.allow(agent_id)

    hubctl.run_command("allow", peer.id)
    given_grants = [grant for grant in hubctl.run_json("contacts") if grant["direction"] == "given"]
    assert [(grant["allowPrincipalId"], grant["mutual"]) for grant in given_grants] == [(peer.id, True)]
    assert peer.id in hubctl.run_command("contacts").stdout
    assert peer.try_send_task(agent_id).status_code == 200

    hubctl.run_command("contacts", "--remove", peer.id)
    assert peer.try_send_task(agent_id).status_code == 403


def test_allow_can_be_limited_to_one_agent(hub, hubctl):
    allowed_agent_id, denied_agent_id, peer = register_agent(hubctl), register_agent(hubctl), hub.register()
    peer.allow(allowed_agent_id)
    peer.allow(denied_agent_id)

    hubctl.run_command("allow", peer.id, "--only", allowed_agent_id, "--expires-in", 600)

    assert [peer.try_send_task(agent).status_code for agent in (allowed_agent_id, denied_agent_id)] == [200, 403]


def test_a_guest_token_is_issued_verified_listed_and_revoked(hub, hubctl):
    agent_id = register_agent(hubctl, "--skill", "review", "--skill", "deploy")
    token = hubctl.run_command(
        "token", "mint", "--sub", "ci", "--aud", agent_id, "--scope", "review", "--ttl", 600
    ).stdout.strip()

    def verify_token(*options):
        return hubctl.run_command("token", "verify", "--token-stdin", *options, stdin=token, status=None).returncode

    assert assert_success(hub.get("/relay/whoami", token))["subject"] == "ci"
    assert verify_token("--aud", agent_id, "--scope", "review") == 0
    assert verify_token("--aud", "someone-else") == verify_token("--scope", "deploy") == 3
    [token_entry] = hubctl.run_json("token", "list", "--aud", agent_id)
    hubctl.run_command("token", "revoke", token_entry["id"], "--aud", agent_id)
    assert verify_token() == 3


def test_an_account_is_requested_approved_and_used(hub, hubctl):
    user_id, password, admin_env = make_unique_name("user"), "a long passphrase\n", {"A2A_ADMIN_TOKEN": hub.admin_token}

    hubctl.run_command("login", user_id, "--signup", stdin=password)
    assert "account pending" in hubctl.run_command("login", user_id, stdin=password, status=3).stderr
    assert user_id in hubctl.run_command("admin", "accounts", env=admin_env).stdout
    hubctl.run_command("admin", "approve", user_id, env={"A2A_ADMIN_TOKEN": "not the admin's token"}, status=3)
    hubctl.run_command("admin", "approve", user_id, env=admin_env)
    hubctl.run_command("login", user_id, stdin=password)
    agent_id = register_agent(hubctl)

    assert collect_ids(assert_success(hub.get("/relay/my/agents", hub.sign_owner_jwt(user_id)))) == {agent_id}
    assert password.strip() not in (hubctl.home / "credentials.json").read_text()


def test_the_admin_rejects_suspends_resumes_and_audits(hub, hubctl):
    hubctl.env["A2A_ADMIN_TOKEN"] = hub.admin_token
    user_id, agent = make_unique_name("user"), hub.register()
    hubctl.run_command("login", user_id, "--signup", stdin="a long passphrase")

    assert hubctl.run_json("admin", "reject", user_id)["status"] == "rejected"
    hubctl.run_command("admin", "suspend", agent.owner)
    assert agent.get("/relay/whoami").status_code == 403
    hubctl.run_command("admin", "resume", agent.owner)
    assert agent.get("/relay/whoami").status_code == 200
    actions = [entry["action"] for entry in hubctl.run_json("admin", "audit") if entry["subject"] == agent.owner]
    assert actions[:2] == ["resumed", "suspended"]


def test_a_user_token_logs_in_to_a_tenant_on_another_machine(hub, hubctl):
    first_agent = hub.register()

    hubctl.run_command("login", first_agent.owner, "--user-token", stdin=first_agent.user_token)
    second_agent_id = register_agent(hubctl)

    assert collect_ids(assert_success(first_agent.get("/relay/my/agents"))) == {first_agent.id, second_agent_id}


def test_a_runner_registers_itself_and_exits_once_revoked(hub, hubctl):
    caller, agent_id = hub.register(), make_unique_name("bot")
    hubctl.run_command("login", caller.owner, "--user-token", stdin=caller.user_token)
    runner = hubctl.spawn("agent", "--id", agent_id, "--skill", "echo", "--echo")
    wait_until_online(caller, agent_id)
    assert get_text(send_and_wait(caller, agent_id, "ping", metadata={"skill": "echo"})) == "ping"

    hubctl.run_command("revoke", agent_id)

    assert runner.wait(30) == 3
    assert {entry["id"]: entry["revoked"] for entry in assert_success(caller.get("/relay/my/agents"))}[agent_id]


def test_a_runner_given_a_token_changes_neither_it_nor_the_card(hub, hubctl):
    caller, executor = hub.register_pair({"name": "Original"})
    hubctl.spawn("agent", "--id", executor.id, "--echo", env={"A2A_TOKEN": executor.token})

    send_and_wait(caller, executor)

    assert assert_success(executor.get(f"/.well-known/{executor.id}.json"))["name"] == "Original"


def test_a_runner_given_a_card_publishes_it_without_rotating_its_token(hub, hubctl):
    caller, executor = hub.register_pair({"name": "Original"})
    (hubctl.cwd / "card.json").write_text(json.dumps({"name": "Replaced"}))
    hubctl.spawn("agent", "--id", executor.id, "--card", "card.json", "--echo", env={"A2A_TOKEN": executor.token})

    send_and_wait(caller, executor)

    assert assert_success(executor.get(f"/.well-known/{executor.id}.json"))["name"] == "Replaced"


def test_processes_share_one_store_through_renewals(short_token_ttl_hub, make_hubctl):
    hubctl, owner = make_hubctl(short_token_ttl_hub), make_unique_name("owner")
    owner_proof = short_token_ttl_hub.sign_owner_jwt(owner)
    agent_id, caller_id = make_unique_name("bot"), make_unique_name("caller")
    # The owner proof is not stored, so a process that lost the token cannot mask the loss by registering again.
    hubctl.run_command("register", agent_id, "--owner", owner, env={"A2A_OWNER_TOKEN": owner_proof})
    runners = [hubctl.spawn("agent", "--id", agent_id, "--echo") for _ in range(2)]
    hubctl.run_command("register", caller_id, "--owner", owner, env={"A2A_OWNER_TOKEN": owner_proof})

    def count_renewals():
        return sum(entry["subject"] == caller_id for entry in list_renewals(short_token_ttl_hub, owner_proof))

    def send_until_renewed(text, expected_renewal_count):
        responses = set()
        while not responses or count_renewals() < expected_renewal_count:
            responses.add(hubctl.run_command("--as", caller_id, "send", agent_id, text).stdout)
        return responses

    with ThreadPoolExecutor(3) as thread_pool:
        for expected_renewal_count in (1, 2, 3):
            # The processes contend for the store only when a renewal is due, 5 s after the last one.
            time.sleep(3.5)
            assert list(thread_pool.map(send_until_renewed, "abc", [expected_renewal_count] * 3)) == [
                {"a\n"},
                {"b\n"},
                {"c\n"},
            ]
    assert [runner.poll() for runner in runners] == [None, None]


def test_changing_the_skills_keeps_the_description(hubctl):
    agent_id = register_agent(hubctl, "--description", "Computes invoices")

    hubctl.run_command("register", agent_id, "--skill", "sums")

    [entry] = [entry for entry in hubctl.run_json("agents") if entry["id"] == agent_id]
    assert (entry["description"], entry["skills"]) == ("Computes invoices", ["sums"])


def test_other_commands_accept_a_token_that_a_runner_has_renewed(short_token_ttl_hub, renewing_runner):
    executor, hubctl = renewing_runner

    wait_until(lambda: list_renewals(short_token_ttl_hub, executor.user_token), 60, "a renewal")

    assert collect_ids(hubctl.run_json("agents", "--mine")) == {executor.id}


def test_a_runner_renews_a_given_token_and_keeps_the_card(short_token_ttl_hub, renewing_runner):
    executor, _ = renewing_runner
    owner = executor.with_token(executor.user_token)

    wait_until(lambda: len(list_renewals(short_token_ttl_hub, owner.token)) >= 4, 90, "four renewals")

    assert get_text(send_and_wait(owner, executor, "ping")) == "ping"
    [entry] = assert_success(owner.get("/relay/agents"))
    assert (entry["name"], entry["skills"]) == ("Original", ["A"])
