"""Start-up fails on an unsafe or contradictory configuration, and reports every invalid setting."""

import re
import socket

import pytest
from safety_helpers import assert_error

from harness import STAMP_URI, assert_success, build_message

INVALID_SETTINGS = {
    "A2A_INTERNAL_TOKEN": "tiny-internal",
    "A2A_SECRET_KEY": "tiny-key",
    "A2A_OWNER_JWT_SECRET": "tiny-jwt",
    "A2A_ADMIN_TOKEN": "tiny-admin",
    "A2A_ADMISSION": "everyone",
    "A2A_CARD_SCAN": "maybe",
    "A2A_OPEN_DIRECTORY": "perhaps",
    "A2A_PUBLIC_URL": "not a url",
    "A2A_TRUSTED_PROXIES": "127.0.0.1/99",
    "A2A_PUSH_ALLOW": "anywhere",
    "A2A_TOKEN_TTL": "-1",
    "A2A_OWNER_TOKEN_TTL": "soon",
    "A2A_ONLINE_WINDOW": "NaN",
    "A2A_SWEEP_INTERVAL": "0",
    "A2A_QUEUE_TIMEOUT": "1h",
    "A2A_TASK_TIMEOUT": "inf",
    "A2A_RETENTION": "forever",
    "A2A_AUDIT_RETENTION": "x",
    "A2A_IDLE_TIMEOUT": "x",
    "A2A_REDIS_URL": "redis+sentinel://:tiny-redis@127.0.0.1",
    "A2A_DATABASE_URL": "postgres://hub:tiny-postgres@127.0.0.1/hub?sslmode=strict",
    "A2A_MAX_REQUEST_BYTES": "16MiB",
    "A2A_MAX_PROMPT_CHARS": "-5",
    "A2A_MAX_OUTPUT_BYTES": "x",
    "A2A_MAX_ARTIFACT_BYTES": "x",
    "A2A_MAX_STORAGE_BYTES_PER_OWNER": "x",
    "A2A_MAX_AGENTS_PER_USER": "1.5",
    "A2A_TASKS_PER_MINUTE": "x",
    "A2A_REGISTRATIONS_PER_HOUR": "x",
    "A2A_MAX_ACTIVE_TASKS": "x",
    "A2A_MAX_ACTIVE_TASKS_PER_OWNER": "x",
    "A2A_MAX_CONCURRENT_SUBMISSIONS": "x",
}


@pytest.fixture
def get_startup_error(hub, make_hub):
    """`get_startup_error(command, **settings)` asserts that start-up fails, and returns the output."""

    def start_invalid_hub(command="serve", **settings):
        invalid_hub = make_hub(replica_of=hub, start=False, **settings)
        if command == "serve":
            invalid_hub.command = [invalid_hub.command[0], "serve", "all"]
            invalid_hub.settings.setdefault("A2A_LISTEN", invalid_hub.address)
        assert invalid_hub.spawn().wait(30) != 0
        assert "panicked" not in invalid_hub.read_log()
        with socket.socket() as probe_socket:
            assert probe_socket.connect_ex(("127.0.0.1", invalid_hub.port)) != 0
        return invalid_hub.read_log()

    return start_invalid_hub


def find_setting_names(output):
    return set(re.findall(r"A2A_[A-Z0-9_]+", output))


@pytest.mark.parametrize("command", ["serve", "up"])
def test_every_invalid_setting_is_reported_without_its_secret_value(get_startup_error, command):
    output = get_startup_error(command, **INVALID_SETTINGS)
    assert set(INVALID_SETTINGS) - find_setting_names(output) == set()
    assert "tiny-" not in output


def test_every_missing_setting_is_listed_and_an_empty_one_is_missing(get_startup_error):
    missing_settings = {"A2A_INTERNAL_TOKEN": None, "A2A_SECRET_KEY": "", "A2A_DATABASE_URL": None, "A2A_REDIS_URL": ""}
    assert find_setting_names(get_startup_error(**missing_settings, A2A_TOKEN_TTL="", A2A_CARD_SCAN="")) == set(
        missing_settings
    )


CONTRADICTIONS = {
    "jwt without a secret": ("A2A_OWNER_JWT_SECRET", {"A2A_ADMISSION": "jwt", "A2A_OWNER_JWT_SECRET": None}),
    "a list without allowlist admission": ("A2A_ALLOWLIST", {"A2A_ALLOWLIST": "alice"}),
    "one secret for two settings": ("A2A_ADMIN_TOKEN", {"A2A_ADMIN_TOKEN": "s" * 40, "A2A_SECRET_KEY": "s" * 40}),
    "wildcard public URL": ("A2A_PUBLIC_URL", {"A2A_PUBLIC_URL": "http://0.0.0.0:8123"}),
    "anonymous mode with a public URL": (
        "A2A_ALLOW_ANONYMOUS",
        {"A2A_ALLOW_ANONYMOUS": True, "A2A_PUBLIC_URL": "https://hub.test"},
    ),
    "allowlist without a list": ("A2A_ALLOWLIST", {"A2A_ADMISSION": "allowlist"}),
}


@pytest.mark.parametrize("case_name", CONTRADICTIONS)
def test_a_contradiction_is_listed_with_other_errors(get_startup_error, case_name):
    setting_name, settings = CONTRADICTIONS[case_name]
    assert find_setting_names(get_startup_error(**settings, A2A_RETENTION="forever")) >= {setting_name, "A2A_RETENTION"}


def test_anonymous_mode_rejects_foreign_origins_and_invalid_tokens(hub, make_hub):
    anonymous_hub = make_hub(replica_of=hub, A2A_ALLOW_ANONYMOUS=True, A2A_PUBLIC_URL=None)
    agent = anonymous_hub.register()

    def send_message(token=None, **headers):
        params = {"message": build_message(), "configuration": {"returnImmediately": True}}
        return anonymous_hub.call_a2a_method(agent.id, "SendMessage", params, token, headers=headers)

    assert agent.get_task(assert_success(send_message())["task"])["metadata"][STAMP_URI]["from"] == "guest:anonymous"
    assert_error(send_message(Origin="https://elsewhere.test"), 403)
    assert_error(send_message(Host="elsewhere.test"), 403)
    assert_error(send_message("forged"), 401)
    assert len(agent.read_inbox()) == 1
