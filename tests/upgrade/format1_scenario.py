"""Creates the fixture's hub data through the public API, and lists the requests whose responses are recorded."""

import base64
import secrets
from typing import Any

from format1_fixture import PUBLIC_URL

from harness import Agent, Hub, assert_success, build_message, build_rpc_body, connect_agents

PASSWORD = "format 1 password"
REPLACED_PASSWORD = "replaced password"
WORKER_CARD = {
    "name": "Worker",
    "description": "Translates and summarizes documents",
    "skills": [
        {"id": "translate", "name": "Translation", "tags": ["language"]},
        {"id": "summarize", "name": "Summary", "tags": ["text"]},
    ],
}


def build_artifact(artifact_id: str, text: str, **fields: Any) -> dict:
    return {"artifactId": artifact_id, "parts": [{"text": text}], **fields}


class Scenario:
    """`manifest` collects the clients' tokens and ids. `requests` collects requests that change no stored data."""

    def __init__(self, hub: Hub, admin_token: str, webhook_url: str):
        self.hub = hub
        self.webhook_url = webhook_url
        self.agents: dict[str, Agent] = {}
        self.tokens = {"admin": admin_token}
        self.tasks: dict[str, dict] = {}
        self.requests: list[dict] = []
        self.manifest = {
            "hub_url": hub.url,
            "tokens": self.tokens,
            "tasks": self.tasks,
            "leases": {},
            "files": {},
            "webhooks": {},
            "password": PASSWORD,
        }

    def create_data(self) -> None:
        self.create_agents()
        self.create_accounts()
        self.create_contacts()
        self.create_guests()
        self.create_claimed_tasks()
        self.create_tasks()
        self.create_files()
        self.create_channels()
        self.create_idempotency_records()
        self.create_webhooks()
        self.revoke_credentials()

    def add_request(
        self, category: str, credential: str | None, path: str, body: Any = None, status: int = 200, **fields: Any
    ) -> None:
        method = "GET" if body is None else "POST"
        request = {"category": category, "credential": credential, "method": method, "path": path}
        self.requests.append(request | ({} if body is None else {"body": body}) | fields | {"expected_status": status})

    def post_json(self, credential: str | None, path: str, body: Any = None, **options: Any) -> Any:
        return assert_success(self.hub.post(path, credential and self.tokens[credential], body, **options))

    def register_agent(self, agent_id: str, owner: str, **fields: Any) -> Agent:
        """Stores the agent token under `agent_id`, and a new tenant's user token under `owner`."""
        if owner in self.tokens:
            fields["ownerToken"] = self.tokens[owner]
        agent = self.agents[agent_id] = self.hub.register(agent_id, owner, **fields)
        self.tokens |= {agent_id: agent.token, owner: agent.user_token}
        return agent

    def send_task(self, name: str, credential: str, executor: str = "worker", text: str = "", **options: Any) -> dict:
        sender = self.agents["planner"].with_token(self.tokens[credential])
        return self.add_task(name, credential, executor, sender.send(executor, text or name, **options))

    def add_task(self, name: str, credential: str, executor: str, task: dict) -> dict:
        self.tasks[name] = {"id": task["id"], "sender": credential, "executor": executor}
        return task

    def create_agents(self) -> None:
        self.register_agent("planner", "Alice")
        for agent_id in ("revoked", "restored", "rotated"):
            self.register_agent(agent_id, "Alice")
        self.register_agent("worker", "bob", card=WORKER_CARD, extendedCard=WORKER_CARD | {"name": "Extended worker"})
        self.register_agent("pool", "bob")
        self.register_agent("Catalog", "bob", visibility="public")
        self.register_agent("reviewer", "carol")
        self.register_agent("suspended", "sam")
        pool_instance = self.hub.register("pool", "bob", ownerToken=self.tokens["bob"], instance="second")
        self.tokens["pool_instance"] = pool_instance.token

    def create_accounts(self) -> None:
        def request_account(user: str, credential: str | None = None, password: str = PASSWORD) -> None:
            self.post_json(credential, "/relay/accounts", {"userId": user, "password": password})

        def log_in(user: str, password: str) -> str:
            return self.post_json(None, "/relay/accounts/login", {"userId": user, "password": password})["ownerToken"]

        request_account("pending")
        request_account("rejected")
        self.post_json("admin", "/relay/admin/accounts/rejected/reject")
        self.register_agent("replaceable-agent", "replaceable")
        request_account("replaceable")
        self.register_agent("retired-agent", "replaced")
        request_account("replaced")
        self.post_json("admin", "/relay/admin/accounts/replaced/approve")

        request_account("bob", "bob", REPLACED_PASSWORD)
        self.post_json("admin", "/relay/admin/accounts/bob/approve")
        self.tokens["bob_old_jwt"] = log_in("bob", REPLACED_PASSWORD)
        passwords = {"password": REPLACED_PASSWORD, "newPassword": PASSWORD}
        self.post_json("bob_old_jwt", "/relay/accounts/password", passwords)
        self.tokens["bob_jwt"] = log_in("bob", PASSWORD)

    def create_contacts(self) -> None:
        planner, worker, reviewer = (self.agents[name] for name in ("planner", "worker", "reviewer"))
        planner.allow("bob")
        worker.allow("Alice")
        connect_agents(planner, reviewer)
        reviewer.allow("bob", expiresIn=86400)
        worker.allow("reviewer", agentId="worker")
        connect_agents(worker, self.agents["suspended"])
        planner.allow("unregistered")

    def create_guests(self) -> None:
        self.guest_token_ids = {}
        for name, scopes in {"guest": ["*"], "scoped_guest": ["summarize", "agentic"], "revoked_guest": ["*"]}.items():
            minted_token = self.post_json("worker", "/relay/agents/worker/tokens", {"subject": name, "scopes": scopes})
            self.tokens[name], self.guest_token_ids[name] = minted_token["token"], minted_token["id"]

    def create_claimed_tasks(self) -> None:
        pool = self.agents["pool"]
        task = self.send_task("claimed", "planner", "pool")
        [claim] = pool.claim_tasks(leaseSeconds=3600)
        self.manifest["leases"][task["id"]] = {"lease": claim["lease"], "step": 2}
        pool.update_task(task, "working", "progress note", lease=claim["lease"], step=1)
        pool.update_task(task, artifacts=[build_artifact("output", "first ")], lease=claim["lease"], step=2)
        self.send_task("claimable", "planner", "pool")

    def create_tasks(self) -> None:
        planner, worker = self.agents["planner"], self.agents["worker"]
        self.send_task("submitted", "planner", metadata={"skill": "summarize", "timeoutSeconds": 3600, "priority": 3})
        for state in ("working", "input_required", "auth_required", "failed", "rejected"):
            worker.update_task(self.send_task(state, "planner"), state, f"status message of {state}")
        planner.cancel(self.send_task("canceled", "planner"))

        parts = [
            {"text": "Grüße \u0000 \u2028 😀"},
            {"data": {"integer": 2**63 - 1, "list": [1.5, None, True]}},
            {"data": [1, 2]},
            {"raw": "AAEC/w==", "filename": "inline.bin", "mediaType": "application/octet-stream"},
            {"url": "https://files.example.com/report.pdf"},
        ]
        task = self.send_task("completed", "planner", parts=parts, referenceTaskIds=[self.tasks["failed"]["id"]])
        worker.update_task(task, "input_required", "Which language?")
        planner.send(worker, "French", taskId=task["id"])
        worker.update_task(task, "working", "translating", artifacts=[build_artifact("replaced", "draft")])
        worker.update_task(task, artifacts=[build_artifact("chunked", "one ", name="Chunks")])
        worker.update_task(task, artifacts=[build_artifact("chunked", "two ", append=True)])
        worker.update_task(task, artifacts=[build_artifact("chunked", "three", append=True, lastChunk=True)])
        worker.update_task(task, "completed", "translated", artifacts=[build_artifact("replaced", "final")])

        worker.update_task(self.send_task("direct", "Alice"), "completed", "direct reply", direct=True)
        worker.update_task(self.send_task("scoped", "scoped_guest"), "completed", "summary")
        self.send_task("one_agent_grant", "reviewer")

    def create_files(self) -> None:
        def upload_file(name: str, uploader: str, task: dict | None) -> dict:
            content = name.encode() + bytes(range(256))
            uploaded_file = (
                self.agents["planner"].with_token(self.tokens[uploader]).upload(task, content, f"{name}.bin")
            )
            encoded_content = base64.b64encode(content).decode()
            self.manifest["files"][name] = {
                "path": uploaded_file["url"],
                "uploader": uploader,
                "base64": encoded_content,
            }
            return uploaded_file

        upload_file("uncited", "planner", None)
        upload_file("guest_upload", "guest", None)
        cited_file = upload_file("cited", "planner", None)
        task = self.send_task("files", "planner", parts=[{"url": cited_file["absoluteUrl"], "filename": "cited.bin"}])
        upload_file("attached", "planner", task)
        upload_file("output", "worker", task)
        self.agents["worker"].update_task(task, "completed")

    def create_channels(self) -> None:
        self.post_json("planner", "/relay/contexts", {"id": "project"})
        self.post_json("planner", "/relay/contexts/project/members", {"agentId": "reviewer", "name": "auditor"})
        self.send_task("tenant_channel", "planner", contextId="project")
        self.send_task("private_channel", "planner", contextId="default")
        self.send_task("guest_channel", "guest", contextId="default")
        first_task = self.send_task("generated_channel", "planner")
        self.send_task("generated_channel_reused", "planner", contextId=first_task["contextId"])

    def create_idempotency_records(self) -> None:
        def send_repeatable_request(
            credential: str | None, path: str, body: dict, has_key: bool = True, status: int = 200
        ):
            headers = {"Idempotency-Key": secrets.token_hex(16)} if has_key else {}
            response = self.hub.post(path, credential and self.tokens[credential], body, headers=headers)
            assert response.status_code == status, f"POST {path}: {response.status_code} {response.text}"
            self.add_request("idempotency", credential, path, body, status, headers=headers)
            return response.json(), headers

        def build_send_body(text: str) -> dict:
            return build_rpc_body("message/send", {"message": build_message(text), "metadata": {"to": "worker"}})

        # These tasks are terminal, so that only the key, and not the message fingerprint, can match a repeated request.
        for credential in ("planner", "Alice", "guest"):
            response, headers = send_repeatable_request(credential, "/rpc", build_send_body("with key"))
            task = self.add_task(f"key_of_{credential}", credential, "worker", response["result"])
            self.agents["worker"].update_task(task, "completed")
            self.add_request("idempotency", credential, "/rpc", build_send_body("conflict"), 409, headers=headers)
        job, _ = send_repeatable_request("guest", "/agents/worker/a2a/tasks", {"prompt": "job"}, status=202)
        self.agents["worker"].update_task(self.add_task("job", "guest", "worker", job), "completed", "job output")

        response, _ = send_repeatable_request("planner", "/rpc", build_send_body("without key"), has_key=False)
        task = self.add_task("fingerprint", "planner", "worker", response["result"])
        self.agents["worker"].update_task(task, "working", artifacts=[build_artifact("output", "first ")])
        update = {"artifacts": [build_artifact("output", "second", append=True)]}
        send_repeatable_request("worker", f"/relay/tasks/{task['id']}/update", update)

        registration = {"agentId": "replayed", "ownerUserId": "rita", "card": {"name": "Replayed"}}
        send_repeatable_request(None, "/relay/register", registration)

    def create_webhook(self, name: str, credential: str, task_name: str, is_v03: bool = False) -> None:
        task_id, token, credentials = self.tasks[task_name]["id"], secrets.token_hex(8), secrets.token_hex(8)
        config = {"url": f"{self.webhook_url}/{name}", "token": token}
        if is_v03:
            config |= {"id": name, "authentication": {"schemes": ["Bearer"], "credentials": credentials}}
            body = build_rpc_body(
                "tasks/pushNotificationConfig/set", {"taskId": task_id, "pushNotificationConfig": config}
            )
        else:
            config["authentication"] = {"scheme": "Bearer", "credentials": credentials}
            body = build_rpc_body("CreateTaskPushNotificationConfig", {"taskId": task_id, **config})
        self.post_json(credential, "/agents/worker/", body)
        self.manifest["webhooks"][name] = {"task": task_name, "token": token, "credentials": credentials}
        if name in ("agent", "owner", "guest", "v03"):
            # A configuration's default id is a digest of its content, so repeating the request adds no duplicate.
            self.add_request("webhooks", credential, "/agents/worker/", body)
            self.add_request("webhooks", credential, f"/agents/worker/tasks/{task_id}/pushNotificationConfigs")

    def create_webhooks(self) -> None:
        self.send_task("webhook_agent", "planner")
        self.create_webhook("agent", "planner", "webhook_agent")
        self.create_webhook("owner", "Alice", "webhook_agent")
        self.create_webhook("owner_jwt", "bob_jwt", "webhook_agent")
        self.create_webhook("v03", "worker", "webhook_agent", is_v03=True)
        for name in ("guest", "rotated", "revoked", "restored", "revoked_guest", "suspended"):
            self.send_task(f"webhook_{name}", name)
            self.create_webhook(name, name, f"webhook_{name}")
        task = self.send_task("webhook_backlog", "planner")
        self.create_webhook("backlog", "planner", "webhook_backlog")
        self.agents["worker"].update_task(task, "working")
        self.agents["worker"].update_task(task, "completed")

    def revoke_credentials(self) -> None:
        for agent_id in ("revoked", "restored"):
            self.post_json("Alice", f"/relay/agents/{agent_id}/revoke")
        self.tokens["restored_old"] = self.tokens["restored"]
        self.register_agent("restored", "Alice")
        self.tokens["rotated_old"] = self.tokens["rotated"]
        registration = {"agentId": "rotated", "ownerUserId": "Alice", "card": {"name": "rotated"}}
        self.tokens["rotated"] = self.post_json("rotated", "/relay/register", registration)["token"]
        guest_path = f"/relay/agents/worker/tokens/{self.guest_token_ids['revoked_guest']}"
        assert_success(self.agents["worker"].request("DELETE", guest_path))
        self.post_json("admin", "/relay/admin/tenants/sam/suspend")

    def add_read_requests(self) -> None:
        invalid_credentials = {"revoked", "restored_old", "rotated_old", "revoked_guest", "suspended", "sam"}
        invalid_credentials |= {"bob_old_jwt", "retired-agent", "replaced"}
        for credential in self.tokens:
            status = 403 if credential in invalid_credentials else 200
            self.add_request("credentials", credential, "/relay/whoami", status=status)

        for name in ("accounts", "tenants", "audit"):
            self.add_request("identity", "admin", f"/relay/admin/{name}")
        for owner in ("Alice", "bob"):
            self.add_request("identity", owner, "/relay/my/agents")
        self.add_request("identity", "carol", "/relay/my/audit")
        self.add_request("identity", "worker", "/relay/agents/worker/tokens")

        for credential in ("planner", "worker", "reviewer"):
            self.add_request("directory", credential, "/relay/contacts")
            self.add_request("directory", credential, "/relay/agents")
        for path in ("/relay/agents?q=documents", "/relay/agents?skill=translate", "/agents/worker/extendedAgentCard"):
            self.add_request("directory", "planner", path)
        self.add_request("directory", "guest", "/agents/worker/.well-known/agent-card.json")
        self.add_request("directory", "reviewer", "/.well-known/pool.json", status=404)
        for path in ("/.well-known/catalog.json", "/.well-known/jwks.json"):
            self.add_request("directory", None, path)

        for task in self.tasks.values():
            reader = task["executor"] if task["sender"] in invalid_credentials else task["sender"]
            self.add_request("tasks", reader, f"/relay/tasks/{task['id']}")
        completed_id = self.tasks["completed"]["id"]
        for name in ("completed", "claimed", "canceled"):
            self.add_request("tasks", "planner", f"/relay/tasks/{self.tasks[name]['id']}/log")
        self.add_request("tasks", "planner", "/agents/worker/v0.3/", build_rpc_body("tasks/get", {"id": completed_id}))
        self.add_request("tasks", "guest", f"/agents/worker/a2a/tasks/{self.tasks['job']['id']}/output")
        for credential in ("planner", "guest", "scoped_guest"):
            self.add_request("tasks", credential, "/agents/worker/tasks?historyLength=0")
        for credential in ("reviewer", "guest"):
            self.add_request("tasks", credential, f"/relay/tasks/{completed_id}", status=404)

        for path in ("worker?after=0&limit=12", "planner?after=0&limit=8", "pool?after=0"):
            self.add_request("inboxes", path.partition("?")[0], f"/relay/inbox/{path}")

        for credential in ("planner", "reviewer"):
            self.add_request("channels", credential, "/relay/contexts")
        self.add_request("channels", "planner", "/relay/contexts/project/tasks")
        self.add_request("channels", "reviewer", f"/relay/tasks/{self.tasks['tenant_channel']['id']}")

        self.add_cursor_requests()

    def add_cursor_requests(self) -> None:
        """Adds the request for the second page of each list. Its URL contains a cursor that format 1 issued."""
        paths_by_credential = {
            "planner": ["tasks", "contexts", "contacts", "agents", "my/agents", "my/audit"],
            "worker": ["agents/worker/tokens"],
            "admin": ["admin/accounts", "admin/tenants", "admin/audit"],
        }
        for credential, paths in paths_by_credential.items():
            for path in paths:
                first_page = self.hub.get(f"/relay/{path}?limit=2", self.tokens[credential])
                self.add_request("cursors", credential, first_page.links["next"]["url"].removeprefix(PUBLIC_URL))
        path = "/agents/worker/tasks?pageSize=2"
        page_token = assert_success(self.agents["planner"].get(path))["nextPageToken"]
        self.add_request("cursors", "planner", f"{path}&pageToken={page_token}")
