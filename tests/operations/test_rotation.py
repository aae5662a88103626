"""Rotating the three signing secrets over two replicas of every service, and the check of `A2A_SECRET_KEY`."""

import re
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

import jwt
import psycopg
import pytest
from a2a.types import AgentCard
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import ParseDict

from harness import Agent, assert_success, build_message, make_unique_name, wait_until
from operations.cluster import (
    complete_file_task,
    configure_role,
    run_migrations,
    start_services,
    stop_services,
    wait_until_live,
)
from operations.ops_port import INTERNAL_ROLES, ROLES
from upgrade.format1_fixture import load_database

ROTATED_SECRETS = ("A2A_INTERNAL_TOKEN", "A2A_SECRET_KEY", "A2A_OWNER_JWT_SECRET")
PASSWORD = "correct horse battery"
LIST_PATHS = ("/relay/my/audit", "/relay/agents", "/relay/contexts")  # Identity, directory and router.


def generate_secrets():
    return {name: secrets.token_hex(24) for name in ROTATED_SECRETS}


def build_secret_settings(primary_secrets, secondary_secrets=None):
    return primary_secrets | {
        f"{name}_SECONDARY": secondary_secrets and secondary_secrets[name] for name in primary_secrets
    }


def create_approved_account(hub):
    account = {"userId": make_unique_name("user"), "password": PASSWORD}
    assert_success(hub.post("/relay/accounts", json=account))
    assert_success(hub.post(f"/relay/admin/accounts/{account['userId']}/approve", hub.admin_token))
    return account


def log_in(hub, account):
    return assert_success(hub.post("/relay/accounts/login", json=account))["ownerToken"]


def fetch_jwks(hub):
    return jwt.PyJWKSet.from_dict(assert_success(hub.get("/.well-known/jwks.json")))


def create_replica_sets(make_hub, **settings):
    """Returns two replica sets that call each other, so a caller and its callee have different secrets in a rollout."""
    first_hub = make_hub(start=False, **settings)
    replica_sets = [
        {role: configure_role(make_hub(replica_of=first_hub, start=False), role) for role in ROLES} for _ in range(2)
    ]
    for replica_set, other_set in (replica_sets, reversed(replica_sets)):
        for process in replica_set.values():
            process.settings |= {f"A2A_{role.upper()}_URL": other_set[role].url for role in INTERNAL_ROLES}
    run_migrations(first_hub)
    return replica_sets


@dataclass
class IssuedValues:
    """The values that a client may store and that depend on a secret."""

    caller: Agent
    executor: Agent
    guest_token: str
    owner_token: str
    card: dict
    next_page_paths: list[str]
    push_config: dict

    @classmethod
    def issue_all(cls, hub, caller, executor, account, webhook):
        caller, executor = caller.with_hub(hub), executor.with_hub(hub)
        task = assert_success(
            caller.call_a2a_method(
                executor, "SendMessage", {"message": build_message(), "configuration": {"returnImmediately": True}}
            )
        )
        push_config = {"taskId": task["task"]["id"], "url": webhook.url, "token": make_unique_name("hook")}
        links = [urlsplit(caller.get(path, params={"limit": 1}).links["next"]["url"]) for path in LIST_PATHS]
        return cls(
            caller=caller,
            executor=executor,
            guest_token=executor.create_guest_token(),
            owner_token=log_in(hub, account),
            card=assert_success(caller.get(f"/agents/{executor.id}/.well-known/agent-card.json")),
            next_page_paths=[f"{link.path}?{link.query}" for link in links],
            push_config=assert_success(
                caller.call_a2a_method(executor, "CreateTaskPushNotificationConfig", push_config)
            ),
        )

    def assert_accepted_by(self, hub, webhook):
        caller = self.caller.with_hub(hub)
        assert_success(hub.get("/relay/whoami", self.guest_token))
        assert_success(hub.get("/relay/whoami", self.owner_token))
        jwks = fetch_jwks(hub)
        create_signature_verifier(lambda kid, _: jwks[kid], ["ES256"])(ParseDict(self.card, AgentCard()))
        for page_path in self.next_page_paths:
            assert assert_success(caller.get(page_path))
        config_id = {"taskId": self.push_config["taskId"], "id": self.push_config["id"]}
        assert (
            assert_success(caller.call_a2a_method(self.executor, "GetTaskPushNotificationConfig", config_id))
            == self.push_config
        )

        attempt_count = len(webhook.attempts)
        self.executor.with_hub(hub).update_task(self.push_config["taskId"], "working", "progress note")
        webhook.wait_for_attempts(attempt_count + 1)
        assert webhook.attempts[attempt_count].headers["X-A2A-Notification-Token"] == self.push_config["token"]


def test_three_rollouts_replace_the_secrets_and_no_call_fails_in_between(make_hub, webhook):
    old_secrets, new_secrets = generate_secrets(), generate_secrets()
    replica_sets = create_replica_sets(make_hub, **build_secret_settings(old_secrets))
    start_services(*replica_sets[0].values(), *replica_sets[1].values())
    gateways = [replica_set["gateway"] for replica_set in replica_sets]
    (caller, executor), account = gateways[0].register_pair(), create_approved_account(gateways[0])
    for _ in range(2):
        assert_success(caller.post("/relay/contexts", {}))

    def issue_values(hub):
        return IssuedValues.issue_all(hub, caller, executor, account, webhook)

    def restart_replica_set(replica_set, settings):
        stop_services(*replica_set.values())
        for process in replica_set.values():
            process.settings |= settings
        start_services(*replica_set.values())
        for hub in gateways:
            # All its upstreams restarted together, unlike in a rolling update, so wait until it has reconnected.
            hub.wait_until_ready(20)

    def run_rollout(settings, stored_values):
        """Restarts both sets in turn. In between, each must accept `stored_values` and the other's new values."""
        restart_replica_set(replica_sets[0], settings)
        for hub, other_hub in (gateways, reversed(gateways)):
            complete_file_task(caller.with_hub(hub), executor.with_hub(hub))
            stored_values.assert_accepted_by(hub, webhook)
            issue_values(other_hub).assert_accepted_by(hub, webhook)
        restart_replica_set(replica_sets[1], settings)

    old_values = issue_values(gateways[0])
    run_rollout(build_secret_settings(old_secrets, new_secrets), old_values)
    run_rollout(build_secret_settings(new_secrets, old_secrets), old_values)

    new_values = issue_values(gateways[0])
    executor.update_task(old_values.push_config["taskId"], "completed")
    webhook.wait_for_completion()
    run_rollout(build_secret_settings(new_secrets), new_values)
    new_values.assert_accepted_by(gateways[1], webhook)

    for hub in gateways:
        assert hub.get("/relay/whoami", old_values.guest_token).status_code == 403
        assert hub.get("/relay/whoami", old_values.owner_token).status_code == 403
        assert [caller.with_hub(hub).get(page_path).status_code for page_path in old_values.next_page_paths] == [
            400
        ] * len(LIST_PATHS)
        assert len(fetch_jwks(hub).keys) == 1
    assert old_values.card["signatures"][0]["protected"] != new_values.card["signatures"][0]["protected"]

    stale_gateway = replica_sets[0]["gateway"]
    stop_services(stale_gateway)
    stale_gateway.settings |= build_secret_settings(old_secrets)
    stale_gateway.spawn()
    wait_until_live(stale_gateway)
    assert caller.with_hub(stale_gateway).get("/relay/whoami").status_code >= 500
    assert stale_gateway.ops_port.get_status("/readyz") == 503


def test_owner_tokens_use_the_secret_key_if_owner_jwt_secret_is_unset(make_hub):
    old_secrets, new_secrets = ({"A2A_SECRET_KEY": secrets.token_hex(24)} for _ in range(2))
    # Uses `serve`, because `up` would generate the missing secret.
    hub = configure_role(make_hub(start=False, A2A_OWNER_JWT_SECRET=None, **old_secrets), "all")
    run_migrations(hub)
    token = log_in(hub.start(), create_approved_account(hub))
    assert hub.restart(**build_secret_settings(new_secrets, old_secrets)).get("/relay/whoami", token).status_code == 200
    assert hub.restart(**build_secret_settings(new_secrets)).get("/relay/whoami", token).status_code == 403


def test_a_remote_servers_credential_is_reencrypted_with_the_new_key(make_hub):
    old_secrets, new_secrets = ({"A2A_SECRET_KEY": secrets.token_hex(24)} for _ in range(2))
    hub = make_hub(**old_secrets)
    agent, server_agent = hub.register(), hub.register()
    path = f"/relay/agents/{agent.id}/remote"
    assert_success(agent.request("PUT", path, json={"url": server_agent.url, "token": server_agent.token}))

    def read_ciphertext():
        with psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as connection:
            return connection.execute("SELECT secrets FROM identity.remote_agent").fetchone()[0]

    old_ciphertext = read_ciphertext()
    assert server_agent.token.encode() not in old_ciphertext
    hub.restart(**build_secret_settings(new_secrets, old_secrets))
    wait_until(lambda: read_ciphertext() != old_ciphertext, description="the credential to be re-encrypted")
    hub.restart(**build_secret_settings(new_secrets))

    status = assert_success(agent.get(path))
    assert (status["server"]["url"], status["hasToken"], status.get("serverError")) == (server_agent.url, True, None)


def read_reset_value(hub, **settings):
    """Asserts that `hub` refuses to start with `settings`, and returns the `A2A_RESET_SECRET_KEY` that it prints."""
    hub.settings |= settings
    log_offset = len(hub.read_log())
    assert hub.spawn().wait(60) == 1
    output = hub.read_log()[log_offset:]
    assert "A2A_SECRET_KEY" in output and hub.settings["A2A_SECRET_KEY"] not in output
    return re.search(r"A2A_RESET_SECRET_KEY=([0-9a-f]{16})\b", output)[1]


@pytest.mark.parametrize("role", ["identity", "directory", "router"])
def test_a_service_with_another_secret_key_exits_without_affecting_the_hub(hub, make_hub, role):
    guest_token = hub.register().create_guest_token()
    service = configure_role(make_hub(replica_of=hub, start=False), role)
    service.settings |= {f"A2A_{name.upper()}_URL": service.url for name in INTERNAL_ROLES}
    read_reset_value(service, A2A_SECRET_KEY=secrets.token_hex(24), A2A_SECRET_KEY_SECONDARY=secrets.token_hex(24))
    assert_success(hub.get("/relay/whoami", guest_token))


def test_a_reset_replaces_the_secret_key_once_and_ends_guest_tokens(make_hub):
    old_key, new_key, later_key = (secrets.token_hex(24) for _ in range(3))
    hub = make_hub(A2A_SECRET_KEY=old_key)
    agent = hub.register()
    guest_token = agent.create_guest_token()
    hub.stop()

    reset_value = read_reset_value(hub, A2A_SECRET_KEY=new_key)
    assert read_reset_value(hub, A2A_RESET_SECRET_KEY="0" * 16) == reset_value
    hub.restart(A2A_RESET_SECRET_KEY=reset_value)
    assert (agent.get("/relay/whoami").status_code, hub.get("/relay/whoami", guest_token).status_code) == (200, 403)
    hub.stop()

    assert read_reset_value(hub, A2A_SECRET_KEY=later_key) != reset_value
    assert read_reset_value(hub, A2A_SECRET_KEY=old_key, A2A_RESET_SECRET_KEY=None) != reset_value
    assert_success(agent.with_hub(hub.restart(A2A_SECRET_KEY=new_key)).get("/relay/whoami"))


def test_a_format_1_database_adopts_the_first_secret_key(make_hub):
    # The fixture has pending notifications, whose loopback address belongs to the upgrade test.
    hub = make_hub(start=False, A2A_PUSH_ALLOW=None)
    load_database(hub.settings["A2A_DATABASE_URL"])
    hub.start().stop()
    read_reset_value(hub, A2A_SECRET_KEY=secrets.token_hex(24))
