"""Runs a third-party A2A server, and publishes it through the hub."""

import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from harness import Hubctl, build_clean_env, find_free_port, make_unique_name, wait_until

SERVERS_DIRECTORY = Path(__file__).parent / "servers"
SDK_SERVER_COMMANDS = {
    "python": [sys.executable, SERVERS_DIRECTORY / "python_sdk_server.py"],
    "javascript": ["node", SERVERS_DIRECTORY / "javascript_sdk_server.js"],
}
CARD_PATH = ".well-known/agent-card.json"
# Disables telemetry, and the credential lookups that would contact a cloud's metadata server.
OFFLINE_SETTINGS = {
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "unused",
    "AWS_SECRET_ACCESS_KEY": "unused",
}


@dataclass
class Endpoint:
    url: str
    token: str | None = None

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def fetch_card(self):
        """Returns the agent card, or None if the endpoint does not serve one yet."""
        with suppress(httpx.TransportError):
            response = httpx.get(self.url + CARD_PATH, headers=self.headers, trust_env=False, verify=False)
            return response.json() if response.is_success else None


class Deployment:
    """A running server, with its own endpoint and one hub agent per route."""

    def __init__(self, hub, hubctl, url, log_path):
        self.direct_endpoint = Endpoint(url)
        # Keyed by conversation and send mode. Every route is compared with the same direct transcript.
        self.direct_transcripts = {}
        self._hub = hub
        self._hubctl = hubctl
        self._log_path = log_path
        self._hub_endpoints = {}

    def read_log(self):
        return self._log_path.read_text()

    def publish_agent(self, route):
        """Returns the hub's endpoint for `route`, with a guest token. The first call registers the agent."""
        if route not in self._hub_endpoints:
            self._hub_endpoints[route] = self._register_agent(route)
        return self._hub_endpoints[route]

    def _register_agent(self, route):
        agent_id, server_url = make_unique_name(route), self.direct_endpoint.url.rstrip("/")
        remote_options = ["--remote", server_url] if route == "remote" else []
        self._hubctl.run_command("register", agent_id, "--owner", make_unique_name("owner"), *remote_options)
        if route == "forwarded":
            self._hubctl.spawn("agent", "--id", agent_id, "--forward", server_url)
        mint_result = self._hubctl.run_command("token", "mint", "--sub", "visitor", "--aud", agent_id, "--scope", "*")
        endpoint = Endpoint(f"{self._hub.url}/agents/{agent_id}/", mint_result.stdout.strip())
        description = self.direct_endpoint.fetch_card()["description"]
        wait_until(lambda: endpoint.fetch_card()["description"] == description, description="the server's card")
        return endpoint


@contextmanager
def deploy_server(hub, directory, command, *arguments):
    """Runs `command PORT arguments…` in `directory`, and yields its `Deployment`."""
    port, log_path = find_free_port(), directory / "server.log"
    with log_path.open("wb") as log_file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log_file, "stderr": log_file}
        environment = build_clean_env(**OFFLINE_SETTINGS)
        process = subprocess.Popen([*command, str(port), *arguments], cwd=directory, env=environment, **streams)
    try:
        with closing(Hubctl(hub.url, directory / "user")) as hubctl:
            deployment = Deployment(hub, hubctl, f"http://127.0.0.1:{port}/", log_path)

            def is_ready():
                assert process.poll() is None, f"the server exited with {process.returncode}:\n{deployment.read_log()}"
                return deployment.direct_endpoint.fetch_card()

            wait_until(is_ready, 120, "the server to listen")
            yield deployment
    finally:
        process.kill()
        process.wait()
