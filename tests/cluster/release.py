"""A Helm release with real pods, and a monitor of those pods."""

import json
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import httpx

from chart.apiserver import Release
from chart.helm import CHART_DIRECTORY, COMPONENT_LABEL, SERVICES
from cluster.images import HUB_REPOSITORY, POSTGRES_IMAGE, PROGRAMS_IMAGE
from cluster.kubernetes import KUBECTL, Cluster
from harness import Hub, wait_until

RELEASE_NAME = "a2a-hub"
# Overrides of ci/trial-values.yaml. Drains, probes and rollout settings keep their defaults.
BASE_VALUES = {
    "image": {"repository": HUB_REPOSITORY, "tag": "v1"},
    "trial": {
        # The CPU request is its weight against the pods that start during a rollout.
        "postgres": {"image": POSTGRES_IMAGE, "resources": {"requests": {"cpu": "400m"}}},
        "redis": {"image": PROGRAMS_IMAGE},
        "s3": {"image": PROGRAMS_IMAGE},
    },
    "test": {"image": PROGRAMS_IMAGE},
    "publicUrl": "",
    "settings": {"A2A_TASKS_PER_MINUTE": 0},
    # A rollout must fit on two cores.
    "defaults": {"resources": {"requests": {"cpu": "50m"}}},
}


class PodMonitor:
    """Records the failed containers and the logs of a namespace, including those of deleted pods."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._failed_containers: set[str] = set()
        self._namespace, self._log_directory = namespace, Path("/var/log", namespace)
        self._log_directory.mkdir()
        threading.Thread(target=self._watch_pods, args=(cluster.http,), daemon=True).start()

    def read_logs(self) -> dict[str, list[str]]:
        """Returns each container's lines, without the runtime's prefix."""
        return {
            path.name: [line.split(" ", 3)[-1] for line in path.read_text(errors="replace").splitlines()]
            for path in sorted(self._log_directory.iterdir())
        }

    def list_errors(self) -> list[str]:
        """Returns every container that has failed, and every line that the hub has logged at level ERROR."""
        logs = self.read_logs()
        error_lines = [f"{name}: {line}" for name in logs for line in logs[name] if '"level":"ERROR"' in line]
        return sorted(self._failed_containers) + error_lines

    def _watch_pods(self, http: httpx.Client) -> None:
        path, params = f"/api/v1/namespaces/{self._namespace}/pods", {"watch": True, "timeoutSeconds": 86400}
        with suppress(httpx.TransportError), http.stream("GET", path, params=params, timeout=None) as response:
            for line in response.iter_lines():
                self._record_pod(json.loads(line)["object"])

    def _record_pod(self, pod: dict) -> None:
        name = pod["metadata"]["name"]
        for status in pod["status"].get("containerStatuses", []):
            for state in status["state"], status["lastState"]:
                if exit_code := state.get("terminated", {}).get("exitCode"):
                    self._failed_containers.add(f"{name} exited with {exit_code}")
        # A hard link outlives the kubelet's deletion of the log.
        with suppress(FileNotFoundError):
            for path in Path("/var/log/pods", f"{self._namespace}_{name}_{pod['metadata']['uid']}").glob("*/*.log"):
                with suppress(FileExistsError):
                    os.link(path, self._log_directory / f"{name}.{pod['metadata']['uid'][:4]}.{path.name}")


class RunningRelease(Release):
    """The trial example. `flags` are passed to every `helm upgrade`."""

    def __init__(self, cluster: Cluster, *flags: str) -> None:
        super().__init__(cluster)
        self.cluster, self.monitor = cluster, PodMonitor(cluster, self.namespace)
        values_file = cluster.directory / "values.json"
        values_file.write_text(json.dumps(BASE_VALUES))
        self.flags = ["--values", CHART_DIRECTORY / "ci/trial-values.yaml", "--values", values_file, *flags]
        self.hub = Hub(cluster.directory, {})
        # A connection attempt that was routed to a lost pod is never answered.
        self.hub.http.timeout = httpx.Timeout(40, connect=1)
        cluster.create_volumes(3)

    def close(self) -> None:
        self.hub.close()
        self.run_kubectl("delete", "namespace", self.namespace, "--wait=false")

    def run_kubectl(self, *arguments: str) -> str:
        command = [KUBECTL, "--namespace", self.namespace, *arguments]
        result = subprocess.run(command, env=self.cluster.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def assert_helm_succeeds(self, *arguments: object) -> None:
        result = self.run_helm(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr

    def install(self, *flags: str, chart: Path = CHART_DIRECTORY) -> None:
        self.assert_helm_succeeds("install", RELEASE_NAME, chart, "--wait", *self.flags, *flags)
        self.connect_client()

    def try_upgrade(self, *flags: str) -> subprocess.CompletedProcess:
        return self.run_helm("upgrade", RELEASE_NAME, CHART_DIRECTORY, "--wait", *self.flags, *flags)

    def upgrade(self, *flags: str) -> None:
        result = self.try_upgrade(*flags)
        assert result.returncode == 0, result.stdout + result.stderr

    def connect_client(self) -> None:
        """Points `hub`, which is only a client, at the gateway's cluster IP."""
        address = self.run_kubectl("get", "service", RELEASE_NAME, "--output=jsonpath={.spec.clusterIP}")
        self.hub.http.base_url = self.hub.url = f"http://{address}"

    def list_pods(self, *components: str) -> list[dict]:
        params = {"labelSelector": f"{COMPONENT_LABEL} in ({','.join(components)})"}
        return self.cluster.http.get(f"/api/v1/namespaces/{self.namespace}/pods", params=params).json()["items"]

    def wait_for_rollout(self, replica_count: int) -> list[dict]:
        """Waits until the services have only `replica_count` ready pods each, and returns the pods."""

        def get_pods_if_stable() -> list[dict] | None:
            pods = self.list_pods(*SERVICES)
            return pods if len(pods) == replica_count * len(SERVICES) and all(map(is_serving, pods)) else None

        return wait_until(get_pods_if_stable, 180, "the end of the rollout", 0.5)

    def run_sql(self, statement: str) -> str:
        psql_command = ["psql", "--host=/var/run/postgresql", "--username=a2a", "--tuples-only", "--no-align"]
        return self.run_kubectl("exec", f"{RELEASE_NAME}-postgres-0", "--", *psql_command, "--command", statement)


def is_serving(pod: dict) -> bool:
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
