"""Runs `a2a-hub backup` and `a2a-hub restore` on the stores of a `Hub`, and checks inboxes after a restore."""

import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from harness import assert_success, build_clean_env, find_binary
from harness.hub import SECRET_SETTING_NAMES

MIB = 1 << 20
SMALLEST_15_DIGIT_SEQ = 10**14


def spawn_command(hub, *arguments, **settings):
    """Starts `a2a-hub` with the settings of `hub`, and with its data directory if it runs its own database."""
    store_arguments = [] if "A2A_DATABASE_URL" in hub.settings else ["--data-dir", hub.data_dir]
    return subprocess.Popen(
        [find_binary("a2a-hub"), *arguments, *store_arguments],
        env=build_clean_env(**hub.settings | settings),
        cwd=hub.data_dir.parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_command(process, status=0):
    """Asserts the exit `status` of `process`, and returns its output."""
    try:
        stdout, stderr = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == status, f"{process.args[1:]} exited with {process.returncode}:\n{stdout}{stderr}"
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def run_command(hub, *arguments, status=0, **settings):
    return wait_for_command(spawn_command(hub, *arguments, **settings), status)


def create_backup(hub, directory, *flags, **settings):
    """Returns the path of the new backup."""
    return Path(run_command(hub, "backup", directory, *flags, **settings).stdout.removesuffix("\n"))


def read_secrets(directory):
    """Reads the `secrets.env` of a backup or a data directory."""
    lines = (directory / "secrets.env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))


def create_empty_hub(create_hub, backup_path, **settings):
    """Returns an unstarted hub with an empty database, no bucket, and only the secrets of the backup."""
    return create_hub(start=False, **dict.fromkeys(SECRET_SETTING_NAMES) | read_secrets(backup_path) | settings)


def start_restored_hub(create_hub, backup_path, *flags, **settings):
    hub = create_empty_hub(create_hub, backup_path, **settings)
    run_command(hub, "restore", backup_path, *flags)
    return hub.start()


def get_object_key(upload):
    return upload["artifactId"].removeprefix("f-")


@contextmanager
def block_requests(s3_proxy, operation, skipped_count=0):
    """Blocks the requests of `operation` after the first `skipped_count`. Yields an event that the first one sets."""
    is_blocked, is_released = threading.Event(), threading.Event()
    skipped_requests = threading.Semaphore(skipped_count)

    def block_request(request):
        if request.operation == operation and not skipped_requests.acquire(blocking=False):
            is_blocked.set()
            is_released.wait()

    s3_proxy.intercept = block_request
    try:
        yield is_blocked
    finally:
        is_released.set()


def is_token_valid(hub, token):
    return {200: True, 403: False}[hub.get("/relay/whoami", token).status_code]


def read_inbox_page(agent, after, **params):
    return assert_success(agent.get(f"/relay/inbox/{agent.id}", params={"after": after, **params}))


def assert_gap_and_every_new_task(caller, executor, cursor):
    """`cursor` is from before the restore. Sends enough tasks for an inbox that had not advanced to pass it."""
    task_ids = [caller.send(executor)["id"] for _ in range(min(cursor, 10) + 1)]
    page = read_inbox_page(executor, cursor)
    new_items = [item for item in page["items"] if item["seq"] >= SMALLEST_15_DIGIT_SEQ]
    assert page.get("gap") is True
    assert [item["snapshot"]["id"] for item in new_items] == task_ids
    assert [item["seq"] for item in new_items] == list(range(page["cursor"] - len(task_ids) + 1, page["cursor"] + 1))
    assert len(str(page["cursor"])) == 15

    with executor.stream_inbox({"Last-Event-ID": str(cursor)}) as stream:
        stream_items = [event.json for event in stream.read_events(len(page["items"]))]
    assert stream_items[0].get("gap") is True
    assert [item["seq"] for item in stream_items] == [item["seq"] for item in page["items"]]
    assert_no_gap(caller, executor, page["cursor"])


def assert_no_gap(caller, executor, cursor):
    """`cursor` is the end of the inbox."""
    task = caller.send(executor)
    page = read_inbox_page(executor, cursor)
    assert not page.get("gap")
    assert [(item["seq"], item["snapshot"]["id"]) for item in page["items"]] == [(cursor + 1, task["id"])]
