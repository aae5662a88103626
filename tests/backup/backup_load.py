"""Sends tasks and uploads files in background threads, and records what the hub acknowledged."""

import hashlib
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from backup_helpers import MIB, get_object_key

from harness import assert_success, wait_until

SHORT_RETENTION_SETTINGS = {"A2A_RETENTION": 0.2, "A2A_SWEEP_INTERVAL": 0.1}
MULTIPART_FILE_BYTES = 5 * MIB + 4321
# The fixed delays limit the amount of data, and therefore the duration of the check.
SEND_DELAY_SECONDS = 0.04
MULTIPART_DELAY_SECONDS = 0.4


@dataclass
class Record:
    """`task` is the last state that the hub returned. `is_expiring` means that retention may have deleted it."""

    task: dict
    is_expiring: bool = False


class Load:
    def __init__(self, hub):
        self.caller, self.executor = hub.register_pair()
        self.records: list[Record] = []
        self._digests: dict[str, str] = {}
        self._stop_event = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor()
        self._futures = [
            self._pool.submit(self._repeat, SEND_DELAY_SECONDS, self._send_task),
            self._pool.submit(self._repeat, SEND_DELAY_SECONDS, self._send_task_with_file, 1000),
            self._pool.submit(self._repeat, SEND_DELAY_SECONDS, self._send_task_with_file, 1000, is_expiring=True),
            self._pool.submit(self._repeat, MULTIPART_DELAY_SECONDS, self._send_task_with_file, MULTIPART_FILE_BYTES),
        ]
        return self

    def __exit__(self, *_):
        """Raises the error of any call that failed."""
        self._stop_event.set()
        self._pool.shutdown()
        for future in self._futures:
            future.result()

    def wait_for_expiry(self, list_object_keys):
        """Waits until retention has deleted a file's object, and a multipart file is stored."""

        def has_deleted_object():
            records = [record for record in self.records if record.is_expiring]
            return records and get_object_key(records[0].task["artifacts"][0]) not in list_object_keys()

        def has_multipart_file():
            parts = (part for record in self.records for part in list_file_parts(record.task))
            return any(part["metadata"]["size"] == MULTIPART_FILE_BYTES for part in parts)

        wait_until(lambda: has_deleted_object() and has_multipart_file(), description="the load to start")

    def assert_restored(self, hub, acknowledged_count):
        """The first `acknowledged_count` records precede the backup. Later ones may be absent, but not inconsistent."""
        caller, executor = self.caller.with_hub(hub), self.executor.with_hub(hub)
        restored_tasks = {task["id"]: task for task in list_tasks(caller, executor)}
        for record in self.records[:acknowledged_count]:
            if not record.is_expiring:
                assert caller.get_task(record.task) == record.task
                assert len(list_file_parts(restored_tasks[record.task["id"]])) == len(list_file_parts(record.task))
        assert restored_tasks.keys() <= {record.task["id"] for record in self.records}
        for part in itertools.chain.from_iterable(map(list_file_parts, restored_tasks.values())):
            path = "/relay/" + part["url"].partition("/relay/")[2]
            assert hashlib.sha256(caller.get(path).content).hexdigest() == self._digests[part["filename"]]
        assert sorted(list_inbox_task_ids(executor)) == sorted(restored_tasks)

    def _repeat(self, delay_seconds, function, *arguments, **options):
        while not self._stop_event.is_set():
            function(*arguments, **options)
            self._stop_event.wait(delay_seconds)

    def _send_task(self):
        # The text has the delimiters and escapes of COPY, and a character outside the Basic Multilingual Plane.
        task = self.caller.send(self.executor, f"\\N\t\\.\r\n\U0001f980 {os.urandom(8).hex()}")
        self.records.append(Record(self.caller.get_task(task)))

    def _send_task_with_file(self, size_bytes, is_expiring=False):
        task, content, name = self.caller.send(self.executor), os.urandom(size_bytes), f"{os.urandom(8).hex()}.bin"
        self._digests[name] = hashlib.sha256(content).hexdigest()
        self.executor.upload(task, content, name)
        task = self.caller.get_task(task)
        if is_expiring:
            self.executor.update_task(task, "completed")
        self.records.append(Record(task, is_expiring))


def list_file_parts(task):
    return [part for artifact in task.get("artifacts", []) for part in artifact["parts"]]


def list_tasks(caller, executor):
    params = {"pageSize": 100, "includeArtifacts": True}
    while params.get("pageToken") != "":
        page = assert_success(caller.call_a2a_method(executor, "ListTasks", params))
        yield from page["tasks"]
        params["pageToken"] = page.get("nextPageToken", "")


def list_inbox_task_ids(executor):
    cursor = 0
    while items := executor.read_inbox(cursor):
        yield from (item["snapshot"]["id"] for item in items if item["kind"] == "task_new")
        cursor = items[-1]["seq"]
