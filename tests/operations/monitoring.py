"""Loads the dashboard and alert queries, and runs a Prometheus server to evaluate them."""

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx
import yaml

from harness import ROOT, find_free_port, wait_until
from harness.system import find_program

ALERTS_FILE = ROOT / "helm/a2a-hub/files/alerts.yaml"
DASHBOARD_FILE = ROOT / "deploy/grafana/a2a-hub.json"
CONFIG_FILE = ROOT / "deploy/prometheus.yaml"


def load_alert_rules():
    return {
        rule["alert"]: rule for group in yaml.safe_load(ALERTS_FILE.read_text())["groups"] for rule in group["rules"]
    }


def load_dashboard_queries():
    """Returns each panel's PromQL expressions, with Grafana's variables replaced by their defaults."""
    dashboard = json.loads(DASHBOARD_FILE.read_text())
    [all_namespaces] = [
        variable["allValue"] for variable in dashboard["templating"]["list"] if variable["name"] == "namespace"
    ]
    return [
        target["expr"].replace("$namespace", all_namespaces).replace("$__rate_interval", "5m")
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    ]


class Prometheus:
    def __init__(self, http_client):
        self._http_client = http_client

    def run_query(self, expression):
        """Returns the series of an instant query. Fails the test if `expression` is invalid."""
        response = self._http_client.get("/api/v1/query", params={"query": expression}).json()
        assert response["status"] == "success", f"{expression}: {response['error']}"
        return response["data"]["result"]

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self._http_client.get("/-/ready").is_success


@contextmanager
def run_prometheus(directory, resolve_target):
    """Runs deploy/prometheus.yaml with 500 ms intervals, and `resolve_target(name, port)` instead of Docker's DNS."""
    config = yaml.safe_load(CONFIG_FILE.read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    for job in config["scrape_configs"]:
        job["static_configs"] = [
            {"targets": [resolve_target(name, dns_config["port"])], "labels": {"__meta_dns_name": name}}
            for dns_config in job.pop("dns_sd_configs")
            for name in dns_config["names"]
        ]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(ALERTS_FILE, directory)

    address = f"127.0.0.1:{find_free_port()}"
    command = [find_program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command += [f"--web.listen-address={address}", "--log.level=warn"]
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            with httpx.Client(base_url=f"http://{address}", trust_env=False, verify=False) as http_client:
                server = Prometheus(http_client)
                wait_until(server.is_ready, 60, "Prometheus")
                yield server
        finally:
            process.kill()
