"""Data that must survive a restore or an upgrade."""

import secrets
from urllib.parse import urlsplit

from harness import Hub, get_state


class StoredData:
    """A completed task with a file, a waiting task and a guest token."""

    def __init__(self, hub: Hub) -> None:
        self.caller, self.executor = hub.register_pair()
        # Larger than one part of a multipart upload.
        self.file_content = secrets.token_bytes(20 << 20)
        task = self.caller.send(self.executor, "completed")
        self.executor.upload(task, self.file_content)
        self.executor.update_task(task, "completed")
        self.completed_task = self.caller.get_task(task)
        self.waiting_task = self.caller.send(self.executor, "waiting")
        self.guest_token = self.executor.create_guest_token()

    def assert_tasks_are_intact(self) -> None:
        """Also completes the waiting task, so call it only once."""
        task = self.caller.get_task(self.completed_task)
        for field in "status", "history", "artifacts":
            assert task[field] == self.completed_task[field], (field, task)
        download = self.caller.get(urlsplit(task["artifacts"][0]["parts"][0]["file"]["uri"]).path)
        assert download.content == self.file_content, download.status_code

        (claim,) = self.executor.claim_tasks()
        self.executor.update_task(claim["task"], "completed", lease=claim["lease"])
        assert get_state(self.caller.get_task(self.waiting_task)) == "COMPLETED"

    def get_token_statuses(self) -> list[int]:
        """Returns the HTTP status of a request with an agent token, and of one with the guest token."""
        return [
            self.caller.hub.get("/relay/whoami", token).status_code for token in (self.caller.token, self.guest_token)
        ]
