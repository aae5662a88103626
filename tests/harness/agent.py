"""A relay API client for one registered agent.

`get`, `post`, `request`, `call_rpc_method`, `call_a2a_method` and the `try_` methods return the response.
The other methods assert success and return its JSON.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import httpx

from .sse import Stream
from .system import make_unique_name, wait_until

if TYPE_CHECKING:
    from .hub import Hub

STAMP_URI = "https://a2adock.com/a2a/ext/relay/v1"


def assert_success(response: httpx.Response) -> Any:
    """Asserts status 200 and returns the JSON body, or its `result` for JSON-RPC."""
    request_line = f"{response.request.method} {response.request.url.path}"
    assert response.status_code == 200, f"{request_line}: {response.status_code} {response.text[:2000]}"
    body = response.json()
    if isinstance(body, dict) and "jsonrpc" in body:
        assert "error" not in body, f"{request_line}: {body['error']}"
        return body["result"]
    return body


def get_rpc_failure(response: httpx.Response) -> tuple[int, str]:
    """Returns the HTTP status of a JSON-RPC error, and the corresponding relay API `code`."""
    assert "error" in response.json(), response.text[:2000]
    [error_info] = [detail for detail in response.json()["error"]["data"] if "reason" in detail]
    return response.status_code, error_info.get("metadata", {}).get("code", error_info["reason"])


def build_message(text: str = "hello", role: str = "ROLE_USER", **fields: Any) -> dict:
    """Returns a v1 message with one text part. `fields` add or override keys (`parts`, `taskId`, `contextId`…)."""
    return {"messageId": make_unique_name("m"), "role": role, "parts": [{"text": text}], **fields}


def build_rpc_body(method: str, params: Any) -> dict:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def format_state(state: str) -> str:
    """Converts a short `state` such as `completed` to its enum name, `TASK_STATE_COMPLETED`."""
    return state if state.startswith("TASK_STATE_") else f"TASK_STATE_{state.upper().replace('-', '_')}"


def get_state(task: dict) -> str:
    """Returns the state of `task` without the prefix: `COMPLETED`."""
    return task["status"]["state"].removeprefix("TASK_STATE_")


def get_text(part_container: dict) -> str:
    """Returns the text of a message or an artifact, or of a task's status message."""
    parts = part_container["parts"] if "parts" in part_container else part_container["status"]["message"]["parts"]
    return "".join(part.get("text", "") for part in parts)


def get_stamp(task: dict) -> dict:
    return task["metadata"][STAMP_URI]


def connect_agents(first_agent: "Agent", second_agent: "Agent") -> None:
    first_agent.allow(second_agent)
    second_agent.allow(first_agent)


def _get_id(agent_or_task: Any) -> str:
    """Returns the id of `agent_or_task`, which is an `Agent`, a task dict or an id."""
    return (
        agent_or_task
        if isinstance(agent_or_task, str)
        else agent_or_task["id"]
        if isinstance(agent_or_task, dict)
        else agent_or_task.id
    )


@dataclass
class Agent:
    hub: "Hub"
    id: str
    owner: str
    token: str
    user_token: str | None = None

    @property
    def url(self) -> str:
        return f"{self.hub.url}/agents/{self.id}/"

    def with_hub(self, hub: "Hub") -> "Agent":
        """Returns a copy that sends its requests to `hub`."""
        return replace(self, hub=hub)

    def with_token(self, token: str | None) -> "Agent":
        """Returns a copy that authenticates with `token`, such as `user_token` or a guest token."""
        return replace(self, token=token)

    def register_sibling(self, agent_id: str | None = None, **fields: Any) -> "Agent":
        """Registers another agent of this tenant."""
        return self.hub.register(agent_id, self.owner, ownerToken=self.user_token, **fields)

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        return self.hub.request(method, path, self.token, **options)

    def get(self, path: str, **options: Any) -> httpx.Response:
        return self.request("GET", path, **options)

    def post(self, path: str, json: Any = None, **options: Any) -> httpx.Response:
        return self.request("POST", path, json=json, **options)

    def call_rpc_method(self, method: str, params: Any, **options: Any) -> httpx.Response:
        return self.post("/rpc", build_rpc_body(method, params), **options)

    def call_a2a_method(self, recipient: Any, method: str, params: Any, **options: Any) -> httpx.Response:
        return self.hub.call_a2a_method(_get_id(recipient), method, params, self.token, **options)

    def allow(self, principal: Any, **fields: Any) -> dict:
        body = {"ownerUserId": self.owner, "allowPrincipalId": _get_id(principal), **fields}
        return assert_success(self.post("/relay/contacts/allow", body))

    def create_guest_token(self, subject: str = "visitor", scopes: tuple | list = ("*",), **fields: Any) -> str:
        body = {"subject": subject, "scopes": list(scopes), **fields}
        return assert_success(self.post(f"/relay/agents/{self.id}/tokens", body))["token"]

    def try_send_task(
        self,
        recipient: Any,
        text: str = "hello",
        *,
        metadata: dict | None = None,
        send_options: Any = None,
        configuration: dict | None = None,
        headers: dict | None = None,
        **message_fields: Any,
    ) -> httpx.Response:
        params = {
            "message": build_message(text, **message_fields),
            "metadata": {"to": _get_id(recipient), **(metadata or {})},
        }
        if send_options is not None:
            params["metadata"][STAMP_URI] = send_options
        if configuration:
            params["configuration"] = configuration
        return self.call_rpc_method("message/send", params, headers=headers)

    def send(self, recipient: Any, text: str = "hello", **options: Any) -> dict:
        return assert_success(self.try_send_task(recipient, text, **options))

    def try_delegate_task(
        self, parent_task: Any, recipient: Any, text: str = "hello", **options: Any
    ) -> httpx.Response:
        """Sends a child of `parent_task`. `options` are further send options, such as `detached`."""
        return self.try_send_task(recipient, text, send_options={"parentTaskId": _get_id(parent_task), **options})

    def delegate_task(self, parent_task: Any, recipient: Any, text: str = "hello", **options: Any) -> dict:
        return assert_success(self.try_delegate_task(parent_task, recipient, text, **options))

    def try_update_task(
        self, task: Any, state: str | None = None, text: str | None = None, headers: dict | None = None, **fields: Any
    ) -> httpx.Response:
        body = {"state": format_state(state)} if state else {}
        if text is not None:
            body["message"] = build_message(text, "ROLE_AGENT")
        return self.post(f"/relay/tasks/{_get_id(task)}/update", body | fields, headers=headers)

    def update_task(self, task: Any, state: str | None = None, text: str | None = None, **fields: Any) -> dict:
        return assert_success(self.try_update_task(task, state, text, **fields))

    def claim_tasks(self, **body: Any) -> list[dict]:
        """Returns the claimed `{task, lease, attempt}` entries."""
        return assert_success(self.post("/relay/tasks/claim", body))["tasks"]

    def claim_until_failed(self, task: Any, timeout: float = 20) -> dict:
        """Repeats a claim until `task` has failed, and returns `task`. Asserts that no claim returns a task."""

        def get_task_if_failed() -> dict | None:
            assert self.claim_tasks() == []
            current_task = self.get_task(task)
            return current_task if get_state(current_task) == "FAILED" else None

        return wait_until(get_task_if_failed, timeout, f"a claim to fail {_get_id(task)}")

    def read_inbox(self, after: int = 0, **params: Any) -> list[dict]:
        return assert_success(self.get(f"/relay/inbox/{self.id}", params={"after": after, **params}))["items"]

    def wait_for_task(self, after: int = 0, timeout: float = 20) -> dict:
        """Waits for the first `task_new` item with `seq` > `after`, and returns its task."""

        def list_new_tasks() -> list[dict]:
            return [item["snapshot"] for item in self.read_inbox(after) if item["kind"] == "task_new"]

        return wait_until(list_new_tasks, timeout, f"a task for {self.id}")[0]

    def stream_inbox(self, headers: dict | None = None, **params: Any) -> Stream:
        return self.hub.stream(f"/relay/stream/{self.id}", self.token, headers=headers, params=params)

    def get_task(self, task: Any) -> dict:
        return assert_success(self.get(f"/relay/tasks/{_get_id(task)}"))

    def get_tree(self, task: Any) -> list[dict]:
        return assert_success(self.get(f"/relay/tasks/{_get_id(task)}/tree"))["tasks"]

    def wait_for_state(self, task: Any, state: str, timeout: float = 20) -> dict:
        def get_task_if_in_state() -> dict | None:
            current_task = self.get_task(task)
            return current_task if current_task["status"]["state"] == format_state(state) else None

        return wait_until(get_task_if_in_state, timeout, f"{_get_id(task)} to be {state}")

    def cancel(self, task: Any) -> dict:
        return assert_success(self.post(f"/relay/tasks/{_get_id(task)}/cancel"))

    def try_upload_file(
        self, task: Any, content: Any, name: str = "file.bin", media_type: str | None = None, **params: Any
    ) -> httpx.Response:
        """With `task=None`, uploads before any task exists."""
        path = f"/relay/tasks/{_get_id(task)}/artifacts" if task else "/relay/artifacts"
        return self.post(path, files={"file": (name, content, media_type)}, params=params)

    def upload(self, task: Any, content: Any, name: str = "file.bin", **options: Any) -> dict:
        return assert_success(self.try_upload_file(task, content, name, **options))
