"""Runs a manifest's pods as local processes, with their own commands, variables and volumes.

Only addresses and mount paths are changed. Each component gets a loopback address, and each port a free port.
An address that the NetworkPolicies block for a pod is mapped to a port that refuses connections.
"""

import base64
import re
import socket
import subprocess
from pathlib import Path

import httpx
import psutil

from chart.helm import COMPONENT_LABEL, NAMESPACE, Manifest, get_container, get_labels, get_ports
from harness import Hub, build_clean_env, find_binary, find_free_port, make_unique_name, wait_until
from harness.system import find_program

SERVICE_NAME_PATTERN = rf"([a-z0-9-]+)\.{NAMESPACE}\.svc\.cluster\.local"
SERVICE_ADDRESS_PATTERN = re.compile(rf"{SERVICE_NAME_PATTERN}:(\d+)")


class Node:
    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.directory, self.manifest = directory, manifest
        # Secrets and ConfigMaps that are not part of the release, by name.
        self.external_data: dict[str, dict[str, str]] = {}
        self.processes: dict[str, subprocess.Popen] = {}
        pods = manifest.get_pods()
        self.hosts = {component: f"127.0.0.{host_number}" for host_number, component in enumerate(pods, 2)}
        self.hosts["gateway"] = "127.0.0.1"  # The address that the harness's client connects to.
        self.ports = {(name, port): find_free_port() for name, pod in pods.items() for port in get_ports(pod).values()}
        # Used only as a client; never started.
        self.hub = Hub(directory, {}, port=self.ports["gateway", get_ports(pods["gateway"])["api"]])
        self._refusing_socket = socket.socket()
        self._refusing_socket.bind(("127.0.0.1", 0))

    def close(self) -> None:
        for component in list(self.processes):
            self.kill_pod(component)
            print(f"--- {component}\n{self.read_log(component)}")  # pytest prints it on failure.
        self._refusing_socket.close()
        self.hub.close()

    def get_data(self, name: str) -> dict[str, str]:
        if name in self.external_data:
            return self.external_data[name]
        encoded_data = self.manifest.get_resource("Secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in encoded_data.items()}

    def resolve_env(self, component: str) -> dict[str, str]:
        """Returns the container's environment variables, resolved as Kubernetes would."""
        variables: dict[str, str] = {}
        for variable in get_container(self.manifest.get_pods()[component]).get("env", []):
            match variable.get("valueFrom"):
                case None:
                    value = expand_variables(variable["value"], variables)
                case {"secretKeyRef": {"name": name, "key": key}}:
                    value = self.get_data(name)[key]
                case {"fieldRef": {"fieldPath": "metadata.name"}}:
                    value = f"{component}-pod"
                case source:
                    raise AssertionError(f"unsupported valueFrom: {source}")
            variables[variable["name"]] = value
        return variables

    def start_pod(self, component: str) -> None:
        pod, variables = self.manifest.get_pods()[component], self.resolve_env(component)
        container, mounts = get_container(pod), self._create_mounts(pod)

        def map_to_local(text: str) -> str:
            for path, directory in mounts.items():
                if Path(text).is_relative_to(path):
                    return str(directory / Path(text).relative_to(path))
            return self._map_to_loopback(component, text)

        executable = find_program(*container["command"]) if "command" in container else find_binary("a2a-hub")
        arguments = [map_to_local(expand_variables(argument, variables)) for argument in container["args"]]
        # The hub only prints its public URL.
        env = {name: value if name == "A2A_PUBLIC_URL" else map_to_local(value) for name, value in variables.items()}
        if component == "artifacts":
            assert {"A2A_S3_ENDPOINT", "AWS_ACCESS_KEY_ID"} <= env.keys(), (
                "artifacts lacks A2A_S3_ENDPOINT or AWS_ACCESS_KEY_ID, so it would connect to AWS"
            )
        inherited_env = {
            name: value for name, value in build_clean_env().items() if not name.lower().endswith("_proxy")
        }
        with (self.directory / f"{component}.log").open("ab") as log_file:
            options = {"env": inherited_env | env, "cwd": self.directory, "stdout": log_file, "stderr": log_file}
            self.processes[component] = subprocess.Popen([executable, *arguments], **options)

    def run_to_completion(self, component: str) -> None:
        """Runs a pod until it exits, and asserts exit status 0."""
        self.start_pod(component)
        assert self.processes[component].wait(90) == 0, self.read_log(component)

    def restart_pods(self, *components: str) -> None:
        """Starts or restarts the pods of `components`, and waits until they are ready."""
        for component in components:
            if component in self.processes:
                self.kill_pod(component)
            self.start_pod(component)
        for component in components:
            self.wait_for_probe(component, "readiness")

    def redirect_to_port(self, component: str, local_port: int) -> None:
        """Maps the address of `component`, which is not run, to `local_port` on 127.0.0.1."""
        (port,) = get_ports(self.manifest.get_pods()[component]).values()
        self.hosts[component], self.ports[component, port] = "127.0.0.1", local_port

    def resolve_host(self, name: str) -> str:
        """Returns the loopback address assigned to the Service with the DNS name `name`."""
        service = self.manifest.get_resource("Service", re.fullmatch(SERVICE_NAME_PATTERN, name)[1])
        (component,) = self.manifest.select_components(service["spec"]["selector"])
        return self.hosts[component]

    def kill_pod(self, component: str) -> None:
        process = self.processes.pop(component)
        process.kill()
        process.wait()

    def read_log(self, component: str) -> str:
        return (self.directory / f"{component}.log").read_text(errors="replace")[-3000:]

    def send_pod_request(self, component: str, port: int, path: str) -> httpx.Response:
        return self.hub.get(f"http://{self.hosts[component]}:{self.ports[component, port]}{path}")

    def run_probe(self, component: str, kind: str) -> bool:
        """Runs the container's startup, readiness or liveness probe once."""
        assert self.processes[component].poll() is None, f"{component} exited:\n{self.read_log(component)}"
        pod = self.manifest.get_pods()[component]
        probe = get_container(pod)[f"{kind}Probe"]
        try:
            if action := probe.get("httpGet"):
                return self.send_pod_request(component, get_ports(pod)[action["port"]], action["path"]).is_success
            port = self.ports[component, get_ports(pod)[probe["tcpSocket"]["port"]]]
            socket.create_connection((self.hosts[component], port)).close()
        except (OSError, httpx.TransportError):
            return False
        return True

    def wait_for_probe(self, component: str, kind: str) -> None:
        wait_until(lambda: self.run_probe(component, kind), 60, f"the {kind} probe of {component}")

    def get_listening_ports(self, component: str) -> set[int]:
        """Returns the ports that the process listens on, as the manifest's container port numbers."""
        container_ports = {local_port: port for (_, port), local_port in self.ports.items()}
        sockets = psutil.Process(self.processes[component].pid).net_connections()
        return {
            container_ports[connection.laddr.port] for connection in sockets if connection.status == psutil.CONN_LISTEN
        }

    def _map_to_loopback(self, component: str, text: str) -> str:
        def resolve_address(address: re.Match) -> str:
            callee, port = self.manifest.resolve_endpoint(address[1], int(address[2]))
            if not self.manifest.allows_connection(component, callee, port):
                return f"127.0.0.1:{self._refusing_socket.getsockname()[1]}"
            return f"{self.hosts[callee]}:{self.ports[callee, port]}"

        for (port_component, port), local_port in self.ports.items():
            if port_component == component and text in (str(port), f"0.0.0.0:{port}"):
                text = text.replace(str(port), str(local_port))
        text = re.sub(r"^0\.0\.0\.0(?=:|$)", self.hosts[component], text)
        text = SERVICE_ADDRESS_PATTERN.sub(resolve_address, text)
        assert not text.startswith(("[::]", ":")), f"{component} would listen on {text}"
        for host in re.findall(r"://(?:[^/@]*@)?([^/:]+)", text):
            assert host.startswith("127."), f"{component} would connect to {host}"
        return text

    def _create_mounts(self, pod: dict) -> dict[str, Path]:
        """Creates a directory for each of the container's mounts, and returns them by mount path."""
        volumes, mounts = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}, {}
        for mount in get_container(pod).get("volumeMounts", []):
            directory = mounts[mount["mountPath"]] = self.directory / make_unique_name(get_labels(pod)[COMPONENT_LABEL])
            directory.mkdir()
            volume = volumes.get(mount["name"], {})
            if source := volume.get("secret") or volume.get("configMap"):
                data = self.get_data(source.get("secretName") or source["name"])
                for item in source["items"]:
                    (directory / item["path"]).write_text(data[item["key"]])
        return mounts


def expand_variables(text: str, variables: dict[str, str]) -> str:
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: variables[match[1]] if match[1] else "$", text)
