"""The callers and resources that access.txt refers to, and a valid request for each route."""

from functools import cached_property

from safety_helpers import PASSWORD, build_registration, create_active_account, mint_guest_token, revoke_agent, sign_up

from harness import assert_success, build_message, build_rpc_body, connect_agents, make_unique_name, wait_until

JSON_RPC_PATHS = ("/rpc", "*/", "*/a2a", "*/a2a/jsonrpc", "*/a2a/v1/jsonrpc", "*/v0.3")


class AccessFixtures:
    """Its attributes are the table's placeholders. Resources that a request can consume are created lazily."""

    def __init__(self, hub, short_token_ttl_hub):
        self.hub = hub
        self.subject_agent = hub.register(extendedCard={"name": "Extended"})
        self.agent = self.tenant = self.subject_agent.id
        revoke_agent(self.subject_agent)
        revoked_token = self.subject_agent.token
        self.restore_agent()
        expired_agent = (
            self.subject_agent.with_hub(short_token_ttl_hub)
            .register_sibling(self.agent, instance="expiring")
            .with_hub(hub)
        )

        unrelated_agent, contact_agent, self.sending_agent = hub.register(), hub.register(), hub.register()
        connect_agents(contact_agent, self.subject_agent)
        connect_agents(self.sending_agent, self.subject_agent)
        self.sender, self.contact = self.sending_agent.id, contact_agent.id
        connect_agents(self.sending_agent, contact_agent)
        self.server_agent = hub.register(visibility="public")
        self.other_owner = hub.register().owner
        create_active_account(hub, self.subject_agent.owner, self.subject_agent.user_token)
        self._tokens = {
            "ano": None,
            "for": revoked_token[:-8] + "0" * 8,
            "exp": expired_agent.token,
            "rev": revoked_token,
            "unc": unrelated_agent.token,
            "uno": unrelated_agent.user_token,
            "con": contact_agent.token,
            "snd": self.sending_agent.token,
            "sib": self.subject_agent.register_sibling().token,
            "own": self.subject_agent.user_token,
            "adm": hub.admin_token,
        }
        wait_until(lambda: expired_agent.get("/relay/whoami").status_code != 200, description="a token to expire")

    def restore_agent(self):
        self.subject_agent = self.subject_agent.register_sibling(self.agent)
        self._guest_token = self.subject_agent.create_guest_token()

    def remove_remote_server(self):
        """Deletes the agent's remote URL, so that the gateway does not claim the tasks that other rows need."""
        assert_success(self.subject_agent.request("DELETE", f"/relay/agents/{self.agent}/remote"))

    def replace_user_token(self, caller, token):
        self._tokens[caller] = token
        if caller == "own":
            self.subject_agent.user_token = token

    def get_token(self, caller):
        if caller == "tsk":
            return assert_success(self.subject_agent.post(f"/relay/tasks/{self.task}/token"))["token"]
        return (self._tokens | {"gst": self._guest_token, "its": self.subject_agent.token})[caller]

    def clear_resources(self):
        for name, attribute in vars(AccessFixtures).items():
            if isinstance(attribute, cached_property):
                vars(self).pop(name, None)

    def __getitem__(self, placeholder):
        return getattr(self, placeholder)

    @cached_property
    def task(self):
        return self.sending_agent.send(self.subject_agent)["id"]

    @cached_property
    def channel(self):
        return self.sending_agent.get_task(self.task)["contextId"]

    @cached_property
    def file(self):
        return self.subject_agent.upload(self.task, b"report", "report.txt")["artifactId"]

    @cached_property
    def file_name(self):
        return self.file and "report.txt"

    @cached_property
    def lease(self):
        task_id = self.task
        leases = wait_until(
            lambda: [
                claim["lease"] for claim in self.subject_agent.claim_tasks(max=50) if claim["task"]["id"] == task_id
            ]
        )
        return leases[0]

    @cached_property
    def leased_task(self):
        return self.lease and self.task

    @cached_property
    def webhook(self):
        path = f"/agents/{self.agent}/tasks/{self.task}/pushNotificationConfigs"
        return assert_success(self.sending_agent.post(path, {"url": f"{self.hub.url}/healthz"}))["id"]

    @cached_property
    def guest_token(self):
        return mint_guest_token(self.subject_agent)["id"]

    @cached_property
    def contact_request(self):
        return assert_success(self.hub.register().post("/relay/contacts/requests", {"to": self.agent}))["id"]

    @cached_property
    def pending_user(self):
        return assert_success(sign_up(self.hub, make_unique_name("user")))["user_id"]

    def build_request_options(self, method, path):
        """Returns the httpx options of a request that succeeds for an authorized caller."""
        if path == "*/extendedAgentCard":
            return {"params": {"tenant": self.agent}}
        if path == "/relay/admin/tasks":
            return {"params": {"traceId": "1" * 32}}
        if method not in ("POST", "PUT", "PATCH"):
            return {}
        if path.endswith("/artifacts"):
            return {"files": {"file": ("notes.txt", b"notes")}}
        if path.endswith("/lease"):
            return {"json": {"lease": self.lease}}
        owner = self.subject_agent.owner
        send_params = {
            "message": build_message(),
            "metadata": {"to": self.agent},
            "configuration": {"returnImmediately": True},
        }
        grant_body = {"ownerUserId": owner, "allowPrincipalId": make_unique_name("someone")}
        bodies = dict.fromkeys(JSON_RPC_PATHS, build_rpc_body("SendMessage", send_params)) | {
            "*/message:send": send_params,
            "*/message:stream": send_params,
            "*/a2a/tasks": {"prompt": "go", "to": self.agent},
            "*/tasks/{task}/pushNotificationConfigs": {"url": f"{self.hub.url}/healthz"},
            "/relay/register": build_registration(owner=owner),
            "/relay/accounts": {"userId": make_unique_name("user"), "password": PASSWORD},
            "/relay/accounts/login": {"userId": owner, "password": PASSWORD},
            "/relay/accounts/password": {"password": PASSWORD, "newPassword": PASSWORD},
            "/relay/agents/{agent}/card": {"card": {"name": "Changed"}},
            "/relay/agents/{agent}/remote": {"url": self.server_agent.url},
            "/relay/agents/{agent}/tokens": {"subject": "visitor", "scopes": ["*"]},
            "/relay/contacts/allow": grant_body,
            "/relay/contacts/revoke": grant_body,
            "/relay/contacts/requests": {"to": make_unique_name("someone")},
            "/relay/contacts/policy": {"ownerOnly": False},
            "/relay/tasks/{task}/update": {"state": "TASK_STATE_WORKING"},
            "/relay/contexts/{channel}/members": {"agentId": self.contact},
        }
        return {"json": bodies.get(path, {})}
