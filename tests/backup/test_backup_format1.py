"""A backup of the format 1 fixture is restored and migrated."""

import base64

from backup_helpers import assert_gap_and_every_new_task, create_backup, start_restored_hub

from harness import Agent
from reliability.reliability_helpers import execute_sql
from upgrade.format1_fixture import PUBLIC_URL, load_bucket, load_database, read_manifest, read_responses, read_secrets
from upgrade.recorded_responses import find_differences, send_request, summarize_response

MANIFEST = read_manifest()
TOKENS = MANIFEST["tokens"]
CATEGORIES = {"tasks", "credentials", "idempotency", "channels"}


def test_a_format_1_database_is_backed_up_unchanged_and_restored_in_the_current_format(make_hub, stores, tmp_path):
    source = make_hub(start=False, **read_secrets())
    load_database(source.settings["A2A_DATABASE_URL"])
    load_bucket(stores, source.settings["A2A_S3_BUCKET"])
    columns_query = "SELECT attrelid, attname FROM pg_attribute ORDER BY 1, 2"
    original_columns = execute_sql(source, columns_query)
    backup_path = create_backup(source, tmp_path)
    assert execute_sql(source, columns_query) == original_columns

    # Without A2A_PUSH_ALLOW, the hub does not send the fixture's pending notifications.
    hub = start_restored_hub(make_hub, backup_path, "--keep-tokens", A2A_PUBLIC_URL=PUBLIC_URL, A2A_PUSH_ALLOW=None)

    entries = [entry for entry in read_responses() if entry["request"]["category"] in CATEGORIES]
    assert {entry["request"]["category"] for entry in entries} == CATEGORIES
    for entry in entries:
        summary = summarize_response(send_request(hub, TOKENS, entry["request"]))
        assert list(find_differences(entry["response"], summary, entry["request"]["path"])) == []
    for stored_file in MANIFEST["files"].values():
        response = hub.get(stored_file["path"], TOKENS[stored_file["uploader"]])
        assert response.content == base64.b64decode(stored_file["base64"])
    caller, executor = (Agent(hub, name, "", TOKENS[name]) for name in ("planner", "worker"))
    assert_gap_and_every_new_task(caller, executor, 1000)
