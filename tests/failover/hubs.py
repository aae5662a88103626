"""Runs the hub's commands against a test's own servers, and reads their logs."""

import json
import subprocess
from contextlib import suppress

from harness import build_clean_env, find_binary, wait_until
from operations.cluster import configure_role


def run_migrate(database_url, **settings):
    env = build_clean_env(A2A_DATABASE_URL=database_url, **settings)
    return subprocess.run([find_binary("a2a-hub"), "migrate"], env=env, capture_output=True, text=True, timeout=90)


def create_serve_hub(make_hub, **options):
    """Returns an unstarted `a2a-hub serve all` with an `ops_port`."""
    return configure_role(make_hub(start=False, **options), "all")


def start_migrated_hub(make_hub, **settings):
    hub = create_serve_hub(make_hub, **settings)
    result = run_migrate(hub.settings["A2A_DATABASE_URL"])
    assert result.returncode == 0, result.stderr
    return hub.start()


def list_log_fields(hub, level):
    """Returns the `fields` of each JSON log line of `level`."""
    entries = []
    for line in hub.read_log().splitlines():
        with suppress(json.JSONDecodeError):
            entries.append(json.loads(line))
    return [entry["fields"] for entry in entries if entry["level"] == level]


def list_warning_causes(hub, message_prefix):
    return [fields["cause"] for fields in list_log_fields(hub, "WARN") if fields["message"].startswith(message_prefix)]


def retry_until_available(send_request):
    """Repeats `send_request` while it returns 503, and returns the first other response."""

    def get_final_response():
        response = send_request()
        return response.status_code != 503 and response

    return wait_until(get_final_response, 40, "a status other than 503")
