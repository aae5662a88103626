"""Runs a format 1 hub on a clock in the future, and writes its stores and responses to a directory."""

import json
import re
import secrets
import shutil
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from format1_clients import record_hubctl_state, record_sdk_tokens
from format1_fixture import PUBLIC_URL, read_secrets
from format1_scenario import Scenario
from mock_servers import WEBHOOK_HOST, bind_webhook_listener
from postgres_cluster import get_postgres_program, run_new_cluster
from recorded_responses import send_request, summarize_response

from harness import Hub, wait_until
from harness.system import find_program

# No token, lease, idempotency key or file in the fixture expires before this time.
RECORDING_TIME = datetime(2100, 1, 1, tzinfo=UTC)


def build_faketime_environment() -> dict[str, str]:
    """Returns variables that make libfaketime advance the wall clock of a process to `RECORDING_TIME`."""
    command = [find_program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    library_path = subprocess.check_output(command, text=True).strip()
    offset_seconds = int((RECORDING_TIME - datetime.now(UTC)).total_seconds())
    return {"LD_PRELOAD": library_path, "FAKETIME": f"+{offset_seconds}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


def dump_database(database_url: str) -> str:
    """Returns plain SQL without psql meta-commands, so that a driver can execute it."""
    options = ["--no-owner", "--no-privileges", "--rows-per-insert=1000"]
    sql_dump = subprocess.check_output([get_postgres_program("pg_dump"), *options, database_url], text=True)
    # Postgres 15 and 16 reject `transaction_timeout`, which pg_dump sets from version 17.
    sql_dump = re.sub(r"^(--|\\restrict|\\unrestrict|SET transaction_timeout).*\n", "", sql_dump, flags=re.MULTILINE)
    return re.sub(r"\n{3,}", "\n\n", sql_dump).strip() + "\n"


def record_responses(scenario: Scenario) -> str:
    lines = []
    for request in scenario.requests:
        response, expected_status = send_request(scenario.hub, scenario.tokens, request), request.pop("expected_status")
        summary = summarize_response(response)
        assert response.status_code == expected_status, f"{request}: {response.status_code} {response.text}"
        assert "error" not in summary.get("body", {}), f"{request}: {response.text}"
        lines.append(json.dumps({"request": request, "response": summary}, separators=(",", ":")) + "\n")
    return "".join(lines)


def record_fixture(sdk_directory: Path, work_directory: Path, output_directory: Path) -> None:
    environment = build_faketime_environment()
    settings = {"A2A_PUBLIC_URL": PUBLIC_URL, "A2A_PUSH_ALLOW": f"{WEBHOOK_HOST}/32"} | environment
    with (
        bind_webhook_listener(status=503) as listener,
        run_new_cluster(work_directory / "postgres", secrets.token_hex(16), **environment) as database_url,
        closing(Hub(work_directory, settings | {"A2A_DATABASE_URL": database_url})) as hub,
    ):
        hub.start()
        scenario = Scenario(hub, read_secrets(hub.data_dir)["A2A_ADMIN_TOKEN"], listener.url)
        scenario.create_data()
        scenario.manifest["forwarded_task"] = record_hubctl_state(hub, work_directory, output_directory, environment)
        record_sdk_tokens(hub, sdk_directory, work_directory, output_directory, environment)
        wait_until(lambda: listener.get_deliveries("backlog"), 20, "a failed webhook delivery")
        hub.stop()

        # The dump precedes the reads, because reading a generated channel inserts its rows.
        (output_directory / "database.sql").write_text(dump_database(database_url))
        shutil.copytree(hub.data_dir / "files", output_directory / "up/files")
        shutil.copy(hub.data_dir / "secrets.env", output_directory / "up")
        (output_directory / "manifest.json").write_text(json.dumps(scenario.manifest, indent=2) + "\n")

        hub.start()
        scenario.add_read_requests()
        (output_directory / "responses.jsonl").write_text(record_responses(scenario))
