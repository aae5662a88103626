"""A real Kubernetes API server on loopback. It has no nodes or controllers, so it stores resources but runs no pods."""

import json
import secrets
import ssl
import subprocess
from pathlib import Path

import httpx
import trustme
import yaml

from chart.helm import CHART_DIRECTORY, GO_GC_SETTINGS, Manifest, run_helm
from harness import find_free_port, make_unique_name, wait_until
from harness.system import find_program

CRDS_FILE = Path(__file__).with_name("crds.yaml")


class ApiServer:
    def __init__(self, directory: Path, address: str = "127.0.0.1") -> None:
        self.directory, self._address = directory, address
        self.kubeconfig = directory / "kubeconfig"
        self._port, self._token, self._ca = find_free_port(), secrets.token_hex(16), trustme.CA()
        self._processes: dict[str, subprocess.Popen] = {}
        ssl_context = ssl.create_default_context(cadata=self._ca.cert_pem.bytes().decode())
        url, headers = f"https://{address}:{self._port}", {"Authorization": f"Bearer {self._token}"}
        self.http = httpx.Client(base_url=url, verify=ssl_context, headers=headers, trust_env=False, timeout=30)

    def start(self) -> None:
        # No controller creates the default service accounts that the admission plugin requires.
        self.start_processes("--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount")
        for crd in build_crds():
            self.apply_resource(crd).raise_for_status()
            self._wait_for_discovery(crd)

    def start_processes(self, *api_server_arguments: str) -> None:
        """Starts etcd and the API server, and waits until they are ready."""
        self._write_credentials()
        client_url, peer_url = f"http://127.0.0.1:{find_free_port()}", f"http://127.0.0.1:{find_free_port()}"
        self.spawn_process(
            find_program("etcd"),
            "--data-dir=etcd",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )
        self.spawn_process(
            find_program("kube-apiserver"),
            f"--etcd-servers={client_url}",
            f"--bind-address={self._address}",
            f"--advertise-address={self._address}",
            f"--secure-port={self._port}",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.invalid",
            "--service-account-key-file=server.key",
            "--service-account-signing-key-file=server.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            *api_server_arguments,
        )
        wait_until(self._is_ready, 120, "the API server", 0.2)

    def spawn_process(self, program: Path, *arguments: str, env: dict[str, str] = GO_GC_SETTINGS) -> None:
        with (self.directory / f"{program.name}.log").open("wb") as log_file:
            self._processes[program.name] = subprocess.Popen(
                [program, *arguments], cwd=self.directory, env=env, stdout=log_file, stderr=log_file
            )

    def assert_running(self) -> None:
        for name, process in self._processes.items():
            assert process.poll() is None, (self.directory / f"{name}.log").read_text()[-4000:]

    def close(self) -> None:
        self.http.close()
        for process in reversed(self._processes.values()):
            process.kill()
            process.wait()

    def build_path(self, resource: dict) -> str:
        version, kind, metadata = resource["apiVersion"], resource["kind"].lower(), resource["metadata"]
        plural_name = kind[:-1] + "ies" if kind.endswith("y") else kind + ("es" if kind.endswith("s") else "s")
        namespace_scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
        return f"/{'apis' if '/' in version else 'api'}/{version}{namespace_scope}/{plural_name}/{metadata['name']}"

    def get_resource(self, resource: dict) -> httpx.Response:
        return self.http.get(self.build_path(resource))

    def apply_resource(self, resource: dict, dry_run: bool = False) -> httpx.Response:
        """Server-side apply, which rejects unknown and duplicate fields."""
        params = {"fieldManager": "tests", "fieldValidation": "Strict", "force": True}
        params |= {"dryRun": "All"} if dry_run else {}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return self.http.patch(self.build_path(resource), content=json.dumps(resource), params=params, headers=headers)

    def _write_credentials(self) -> None:
        server_certificate = self._ca.issue_cert(self._address)
        server_certificate.cert_chain_pems[0].write_to_path(self.directory / "server.crt")
        server_certificate.private_key_pem.write_to_path(self.directory / "server.key")
        self._ca.cert_pem.write_to_path(self.directory / "ca.crt")
        (self.directory / "tokens.csv").write_text(f"{self._token},tests,tests,system:masters\n")
        cluster = {"server": str(self.http.base_url), "certificate-authority": "ca.crt"}
        config = {
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "tests", "user": {"token": self._token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def _is_ready(self) -> bool:
        self.assert_running()
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def _wait_for_discovery(self, crd: dict) -> None:
        group, kind = crd["spec"]["group"], crd["spec"]["names"]["kind"]
        wait_until(lambda: f'"{kind}"' in self.http.get(f"/apis/{group}/v1").text, description=f"the kind {kind}")


class Release:
    """The release `hub`, in a new namespace with the restricted Pod Security level in `enforce` and `warn` modes."""

    def __init__(self, server: ApiServer) -> None:
        self.server, self.namespace = server, make_unique_name("a2a")
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}}
        server.apply_resource(namespace).raise_for_status()

    def run_helm(self, *arguments: object, **options: object) -> subprocess.CompletedProcess:
        namespace_scope = ["--namespace", self.namespace, "--qps", 1000]
        return run_helm(*arguments, *namespace_scope, kubeconfig=self.server.kubeconfig, **options)

    def try_deploy(self, example: str, values: dict | None = None) -> subprocess.CompletedProcess:
        # OpenAPI validation is almost half of Helm's run time, and `ApiServer.apply_resource` validates on the server.
        flags = ["--install", "--output=json", "--disable-openapi-validation"]
        # Helm would wait forever for a hook's Job, which no controller runs here.
        flags += ["--no-hooks"]
        return self.run_helm("upgrade", "hub", CHART_DIRECTORY, *flags, example=example, values=values)

    def deploy_example(self, example: str, values: dict | None = None) -> Manifest:
        """Installs or upgrades. Helm prints the server's warnings, so stderr must be empty."""
        result = self.try_deploy(example, values)
        assert (result.returncode, result.stderr) == (0, "")
        revision = json.loads(result.stdout)
        return Manifest.parse_yaml(revision["manifest"], *(hook["manifest"] for hook in revision["hooks"]))

    def build_secret(self, name: str, **fields: object) -> dict:
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": self.namespace}, **fields}


def build_crds() -> list[dict]:
    """Returns a CustomResourceDefinition for each kind in crds.yaml."""

    def build_schema(shape: object) -> dict:
        if isinstance(shape, dict):
            return {"type": "object", "properties": {name: build_schema(field) for name, field in shape.items()}}
        if isinstance(shape, list):
            return {"type": "array", "items": build_schema(shape[0])}
        return {"type": "object", "additionalProperties": {"type": "string"}} if shape == "map" else {"type": shape}

    def build_crd(group: str, kind: str, spec: dict) -> dict:
        plural_name = f"{kind.lower()}s"
        version = {
            "name": "v1",
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": build_schema({"spec": spec})},
        }
        names = {"kind": kind, "plural": plural_name}
        # Kubernetes requires this annotation for a group under k8s.io.
        annotations = {"api-approved.kubernetes.io": "unapproved, a stub for tests"}
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural_name}.{group}", "annotations": annotations},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
        }

    groups = yaml.safe_load(CRDS_FILE.read_text())
    return [build_crd(group, kind, spec) for group, kinds in groups.items() for kind, spec in kinds.items()]
