"""Runs Helm on the chart, and queries the rendered resources."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from harness import ROOT, build_clean_env
from harness.system import find_program

CHART_DIRECTORY = ROOT / "helm/a2a-hub"
EXAMPLE_NAMES = sorted(path.name.removesuffix("-values.yaml") for path in CHART_DIRECTORY.glob("ci/*-values.yaml"))
SERVICES = ("gateway", "identity", "directory", "router", "artifacts")
NAMESPACE = "a2a"
COMPONENT_LABEL = "app.kubernetes.io/component"
GENERATE_OFFLINE_FLAG = "--set=secrets.generateOffline=true"
# Less frequent garbage collection, which saves CPU time in Helm, etcd and the API server.
GO_GC_SETTINGS = {"GOGC": "800", "GOMEMLIMIT": "768MiB"}


def run_helm(
    *arguments: object, example: str | None = None, values: dict | None = None, kubeconfig: Path | str = os.devnull
) -> subprocess.CompletedProcess:
    """`values` override `ci/<example>-values.yaml`. The user's kubeconfig and HELM_* variables are ignored."""
    command = [find_program("helm"), *arguments]
    command += ["--values", CHART_DIRECTORY / f"ci/{example}-values.yaml"] if example else []
    command += ["--values", "-"] if values else []
    env = {
        name: value for name, value in build_clean_env(KUBECONFIG=kubeconfig).items() if not name.startswith("HELM_")
    }
    env |= GO_GC_SETTINGS
    return subprocess.run(list(map(str, command)), input=json.dumps(values), env=env, capture_output=True, text=True)


class Manifest(list):
    """A list of Kubernetes resources."""

    @classmethod
    def parse_yaml(cls, *texts: str) -> "Manifest":
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        return cls(resource for text in texts for resource in yaml.load_all(text, loader) if resource)

    def filter_by_kind(self, *kinds: str) -> list[dict]:
        return [resource for resource in self if resource["kind"] in kinds]

    def get_resource(self, kind: str, name: str) -> dict:
        (matching_resource,) = (
            resource for resource in self.filter_by_kind(kind) if resource["metadata"]["name"] == name
        )
        return matching_resource

    def get_pods(self) -> dict[str, dict]:
        """Returns each pod or pod template, by component."""
        workloads = self.filter_by_kind("Deployment", "StatefulSet", "Job")
        workloads += [cron_job["spec"]["jobTemplate"] for cron_job in self.filter_by_kind("CronJob")]
        templates = [workload["spec"]["template"] for workload in workloads]
        return {get_labels(pod)[COMPONENT_LABEL]: pod for pod in templates + self.filter_by_kind("Pod")}

    def select_components(self, labels: dict) -> set[str]:
        return {component for component, pod in self.get_pods().items() if labels.items() <= get_labels(pod).items()}

    def resolve_endpoint(self, service_name: str, port: int | str) -> tuple[str, int]:
        """Returns the component and container port that a Service's `port` (a number or a name) targets."""
        service = self.get_resource("Service", service_name)["spec"]
        (component,) = self.select_components(service["selector"])
        (entry,) = (entry for entry in service["ports"] if port in (entry["port"], entry["name"]))
        target_port = get_ports(self.get_pods()[component])[entry["targetPort"]]
        assert service.get("clusterIP") != "None" or entry["port"] == target_port, (
            f"headless Service {service_name} cannot map port {entry['port']} to targetPort {target_port}"
        )
        return component, target_port

    def allows_connection(self, caller: str, callee: str, port: int) -> bool:
        """Returns whether the NetworkPolicies let one of the release's pods connect to another."""
        return self._allows_direction(callee, "Ingress", caller, port) and self._allows_direction(
            caller, "Egress", callee, port
        )

    def _allows_direction(self, component: str, direction: str, peer_component: str, port: int) -> bool:
        def matches_rule(rule: dict) -> bool:
            peers, ports = rule.get("from") or rule.get("to"), rule.get("ports")
            pod_selectors = [peer["podSelector"]["matchLabels"] for peer in peers or [] if set(peer) == {"podSelector"}]
            is_peer = not peers or any(peer_component in self.select_components(labels) for labels in pod_selectors)
            return is_peer and (not ports or any(entry["port"] == port for entry in ports))

        policies = [
            spec
            for spec in (policy["spec"] for policy in self.filter_by_kind("NetworkPolicy"))
            if direction in spec["policyTypes"]
            and component in self.select_components(spec["podSelector"]["matchLabels"])
        ]
        return not policies or any(matches_rule(rule) for spec in policies for rule in spec.get(direction.lower(), []))


def render_chart(example: str | None, values: dict | None = None, release: str = "hub") -> Manifest:
    flags = ["--namespace", NAMESPACE, *([] if example in ("gitops", "production") else [GENERATE_OFFLINE_FLAG])]
    result = run_helm("template", release, CHART_DIRECTORY, *flags, example=example, values=values)
    assert result.returncode == 0, result.stderr
    return Manifest.parse_yaml(result.stdout)


def get_labels(resource: dict) -> dict[str, str]:
    return resource["metadata"]["labels"]


def get_container(pod: dict) -> dict:
    (container,) = pod["spec"]["containers"]
    return container


def get_ports(pod: dict) -> dict[str, int]:
    return {port["name"]: port["containerPort"] for port in get_container(pod).get("ports", [])}


def get_env(pod: dict) -> dict[str, dict]:
    return {variable["name"]: variable for variable in get_container(pod).get("env", [])}
