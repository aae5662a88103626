"""`Hub`, which runs a hub process, and `HubFactory`, which owns the hubs of one fixture scope."""

import secrets
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

import httpx
import jwt
import psutil

from .agent import Agent, assert_success, build_rpc_body, connect_agents
from .sse import Stream
from .stores import Stores
from .system import (
    build_clean_env,
    find_binary,
    find_free_port,
    kill_processes,
    list_descendants,
    make_unique_name,
    wait_until,
)

PERMISSIVE_SETTINGS = {
    "A2A_ADMISSION": "open",
    "A2A_REGISTRATIONS_PER_HOUR": 0,
    "A2A_TASKS_PER_MINUTE": 0,
    "A2A_PUSH_ALLOW": "127.0.0.0/8",
}
# mimalloc then returns freed pages at once and uses no huge pages, so resident memory matches allocated memory.
EXACT_MEMORY_SETTINGS = {"MIMALLOC_PURGE_DELAY": 0, "MIMALLOC_ALLOW_THP": 0}
SECRET_SETTING_NAMES = ("A2A_INTERNAL_TOKEN", "A2A_SECRET_KEY", "A2A_OWNER_JWT_SECRET", "A2A_ADMIN_TOKEN")


class Hub:
    """`a2a-hub up` on a fixed port. Change `settings`, `command` or `popen_options` before a start if necessary."""

    def __init__(self, directory: Path, settings: dict[str, Any], split: bool = False, port: int | None = None) -> None:
        self.settings = settings
        self.port = port or find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.data_dir = directory / "data"
        self.log_path = directory / "hub.log"
        self.command = [find_binary("a2a-hub"), "up", "--data-dir", self.data_dir, "--listen", self.address]
        self.command += ["--split"] if split else []
        self.popen_options: dict[str, Any] = {"cwd": directory}
        self.process: subprocess.Popen | None = None
        self.http = self._create_client()
        self._known_descendants: list[psutil.Process] = []

    @property
    def admin_token(self) -> str:
        return self.settings["A2A_ADMIN_TOKEN"]

    @property
    def owner_jwt_secret(self) -> str:
        return self.settings["A2A_OWNER_JWT_SECRET"]

    @property
    def internal_token(self) -> str:
        return self.settings["A2A_INTERNAL_TOKEN"]

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def read_log(self) -> str:
        """Returns the stdout and stderr of all runs."""
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def spawn(self) -> subprocess.Popen:
        """Starts the process without waiting for it to be ready."""
        self.http.close()
        self.http = self._create_client()
        with self.log_path.open("ab") as log_file:
            stdio_options = {"stdin": subprocess.DEVNULL, "stdout": log_file, "stderr": log_file}
            self.process = subprocess.Popen(
                self.command, env=build_clean_env(**self.settings), **stdio_options, **self.popen_options
            )
        return self.process

    def start(self) -> "Hub":
        self.spawn()
        self.wait_until_ready()
        return self

    def wait_until_ready(self, timeout: float = 90) -> None:
        def is_ready() -> bool:
            assert self.running, f"the hub exited with {self.process.returncode}:\n{self.read_log()[-4000:]}"
            try:
                return self.get("/readyz").status_code == 200
            except httpx.TransportError:
                return False

        wait_until(is_ready, timeout, "/readyz", interval=0.02)

    def list_children(self) -> list[psutil.Process]:
        return list_descendants(self.process.pid) if self.running else []

    def stop(self, timeout: float = 20) -> int:
        """Sends SIGTERM and returns the exit status."""
        self._known_descendants += self.list_children()
        self.process.terminate()
        return self.process.wait(timeout)

    def kill(self, children: bool = False) -> None:
        """Sends SIGKILL to the main process, and to its descendants if `children`."""
        descendants = self.list_children()
        self._known_descendants += descendants
        self.process.kill()
        if children:
            kill_processes(descendants)
        self.process.wait()

    def restart(self, **settings: Any) -> "Hub":
        """Stops the hub if it is running, and starts it on the same port and data with `settings` as overrides."""
        if self.running:
            self.stop()
        self.settings |= settings
        return self.start()

    def close(self) -> None:
        self.http.close()
        if self.running:
            try:
                self.stop()
            except subprocess.TimeoutExpired:
                self.kill()
        kill_processes(self._known_descendants)

    def request(self, method: str, path: str, token: str | None = None, **options: Any) -> httpx.Response:
        """`path` may be an absolute URL. `options` are passed to httpx."""
        return self.http.request(method, path, headers=_build_headers(token, options), **options)

    def get(self, path: str, token: str | None = None, **options: Any) -> httpx.Response:
        return self.request("GET", path, token, **options)

    def post(self, path: str, token: str | None = None, json: Any = None, **options: Any) -> httpx.Response:
        return self.request("POST", path, token, json=json, **options)

    def stream(self, path: str, token: str | None = None, json: Any = None, **options: Any) -> Stream:
        """Opens an SSE stream: by GET, or by POST if there is a body or `method="POST"`."""
        method = options.pop("method", "GET" if json is None else "POST")
        url = self.url + path if path.startswith("/") else path
        return Stream(method, url, headers=_build_headers(token, options), json=json, **options)

    def call_a2a_method(
        self, agent_id: str, method: str, params: Any, token: str | None, **options: Any
    ) -> httpx.Response:
        """Calls the JSON-RPC `method` at the A2A endpoint of `agent_id`."""
        return self.post(f"/agents/{agent_id}/", token, build_rpc_body(method, params), **options)

    def register(
        self, agent_id: str | None = None, owner: str | None = None, card: dict | None = None, **fields: Any
    ) -> Agent:
        """Registers an agent, with unique names by default. `fields` extend the body (`visibility`, `ownerToken`…)."""
        agent_id, owner = agent_id or make_unique_name("agent"), owner or make_unique_name("owner")
        body = {"agentId": agent_id, "ownerUserId": owner, "card": card or {"name": agent_id}, **fields}
        registration = assert_success(self.post("/relay/register", json=body))
        return Agent(
            self, agent_id, owner, registration["token"], registration.get("userToken") or fields.get("ownerToken")
        )

    def register_pair(self, card: dict | None = None) -> tuple[Agent, Agent]:
        """Registers a caller and an executor (with `card`) in two new tenants, with mutual grants."""
        caller, executor = (
            self.register(make_unique_name("caller")),
            self.register(make_unique_name("executor"), card=card),
        )
        connect_agents(caller, executor)
        return caller, executor

    def sign_owner_jwt(self, user: str, ttl: float = 600) -> str:
        """Returns an owner JWT for `user`, as an external issuer would sign it."""
        signing_key = jwt.Key.load(self.owner_jwt_secret, "HS256")
        return jwt.encode({"sub": user, "exp": int(time.time() + ttl)}, signing_key, "HS256")

    def _create_client(self) -> httpx.Client:
        # The hub serves only plain HTTP, so `verify=False` skips loading certificates.
        return httpx.Client(base_url=self.url, timeout=40, trust_env=False, verify=False, limits=httpx.Limits())


def _build_headers(token: str | None, options: dict[str, Any]) -> dict[str, str]:
    return ({"Authorization": f"Bearer {token}"} if token else {}) | (options.pop("headers", None) or {})


class HubFactory:
    """Creates hubs, and on `close` stops them all and deletes their databases and data directories."""

    def __init__(self, stores: Stores) -> None:
        self.stores = stores
        self.hubs: list[Hub] = []
        self._database_urls: list[str] = []

    def __call__(
        self,
        *,
        split: bool = False,
        replica_of: Hub | None = None,
        own_stores: bool = False,
        start: bool = True,
        port: int | None = None,
        **settings: Any,
    ) -> Hub:
        """Returns a hub with its own database, bucket and secrets. `settings` are environment variables (None unsets).

        With `start=False`, its database is not migrated.
        `replica_of` shares another hub's stores, secrets, settings and public URL.
        `own_stores` sets no variables: the hub runs its own stores and generates its own secrets.
        """
        if replica_of:
            base_settings = {"A2A_PUBLIC_URL": replica_of.url} | replica_of.settings
        elif own_stores:
            base_settings = {}
        else:
            base_settings = (
                PERMISSIVE_SETTINGS
                | self.stores.allocate_storage(is_migrated=start)
                | {name: secrets.token_hex(24) for name in SECRET_SETTING_NAMES}
            )
            self._database_urls.append(base_settings["A2A_DATABASE_URL"])
        directory = self.stores.directory / make_unique_name("hub")
        directory.mkdir()
        hub = Hub(directory, base_settings | settings, split, port)
        self.hubs.append(hub)
        return hub.start() if start else hub

    def close(self) -> None:
        for hub in reversed(self.hubs):
            # A graceful shutdown can take 2.5 s, and is unnecessary for a hub whose database is dropped below.
            if hub.running and hub.settings.get("A2A_DATABASE_URL") in self._database_urls:
                hub.kill(children=True)
            hub.close()
        # Deleting a whole session's data at its end can take minutes, which count against the last test's timeout.
        for hub in self.hubs:
            shutil.rmtree(hub.data_dir, ignore_errors=True)
        for database_url in self._database_urls:
            self.stores.drop_database(database_url)
