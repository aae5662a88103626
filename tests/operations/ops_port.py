"""A client for a process's ops port, which serves the probes and the Prometheus metrics."""

import socket
from contextlib import ExitStack, suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from harness import find_free_port, wait_until

# In the order in which `up --split` assigns the ports.
ROLES = ("gateway", "identity", "directory", "router", "artifacts")
INTERNAL_ROLES = ROLES[1:]

_http_client = httpx.Client(trust_env=False, verify=False, timeout=20, headers={"Connection": "close"})


class OpsPort:
    def __init__(self, port=None):
        self.port = port or find_free_port()
        self.address = f"127.0.0.1:{self.port}"

    def get(self, path):
        return _http_client.get(f"http://{self.address}{path}")

    def get_status(self, path):
        """Returns the HTTP status of `path`, or None on a transport error."""
        with suppress(httpx.TransportError):
            return self.get(path).status_code

    def wait_until_ready(self):
        wait_until(lambda: self.get_status("/readyz") == 200, 60, f"{self.address} to be ready")

    def read_metrics(self):
        return self.get("/metrics").raise_for_status().text

    def read_samples(self):
        return [sample for family in text_string_to_metric_families(self.read_metrics()) for sample in family.samples]

    def sum_metric(self, name, **labels):
        """Returns the sum of the series of `name` that have `labels`, or None if there is none."""
        values = [
            sample.value
            for sample in self.read_samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def wait_for_metric(self, name, expected_value, **labels):
        wait_until(
            lambda: self.sum_metric(name, **labels) == expected_value,
            description=f"{name} {labels} to be {expected_value}",
        )


def allocate_split_ports():
    """Returns five consecutive free ports, by role."""
    while True:
        first_port = find_free_port()
        with suppress(OSError), ExitStack() as stack:
            for port in range(first_port, first_port + len(ROLES)):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return {role: OpsPort(first_port + offset) for offset, role in enumerate(ROLES)}
