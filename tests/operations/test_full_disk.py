"""`a2a-hub up` with its data directory on a small tmpfs, which the test fills."""

import errno
import os
import secrets
from pathlib import Path

import pytest

from harness import get_state, get_text, wait_until
from harness.system import find_program
from operations.ops_port import OpsPort

MIB = 1 << 20
DISK_BYTES = 256 * MIB
WRITE_FAILURES = "a2a_write_failures_total"


def start_on_small_disk(hub):
    """Starts `hub` in its own mount namespace, and returns this process's path to its data directory."""
    hub.data_dir.mkdir()
    mount = ["--size", str(DISK_BYTES), "--tmpfs", hub.data_dir]
    hub.command = [find_program("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", *mount, *hub.command]
    hub.start()
    return Path(f"/proc/{hub.list_children()[0].pid}/root{hub.data_dir}")


def fill_disk(path):
    with path.open("wb", buffering=0) as file, pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        for _ in range(DISK_BYTES // MIB):
            file.write(bytes(MIB))


def test_failed_writes_are_counted_reads_continue_and_writes_resume_when_space_is_freed(make_hub):
    ops_port = OpsPort()
    hub = make_hub(own_stores=True, start=False, A2A_OPS_LISTEN=ops_port.address)
    filler_path = start_on_small_disk(hub) / "filler"
    caller, executor = hub.register_pair()
    task, file = caller.send(executor, "before"), caller.upload(None, b"before")
    assert ops_port.sum_metric(WRITE_FAILURES) == 0
    large_text = secrets.token_hex(MIB // 2)

    fill_disk(filler_path)
    for store, response in [
        ("postgres", caller.try_send_task(executor, large_text)),
        ("s3", caller.try_upload_file(None, large_text.encode())),
    ]:
        assert (response.status_code, "Retry-After" in response.headers) == (503, True), response.text
        assert ops_port.sum_metric(WRITE_FAILURES, store=store) >= 1
    assert hub.get("/readyz").status_code == 200
    assert get_state(caller.get_task(task)) == "SUBMITTED"
    assert caller.get(file["url"]).content == b"before"

    filler_path.unlink()
    new_task = wait_until(lambda: caller.try_send_task(executor, large_text).json().get("result"), description="a send")
    assert get_text(executor.get_task(new_task)["history"][0]) == large_text
    assert caller.get(caller.upload(None, b"after")["url"]).content == b"after"
    assert [item["snapshot"]["id"] for item in executor.read_inbox()] == [task["id"], new_task["id"]]
    hub.kill(children=True)
