"""A single-node Kubernetes cluster, in the namespaces that isolate.sh creates. Its processes end with them."""

import json
import os
import subprocess
from pathlib import Path

from chart.apiserver import ApiServer
from cluster.images import PAUSE_IMAGE, TOOLS_DIRECTORY, build_support_archives
from harness import make_unique_name, wait_until
from harness.system import SEARCH_PATH, find_program

NODE_ADDRESS = "10.244.0.1"
DEBIAN_DIRECTORY = TOOLS_DIRECTORY / "debian"
CONDA_DIRECTORY = TOOLS_DIRECTORY / "conda"
KUBECTL = CONDA_DIRECTORY / "kubernetes-client/bin/kubectl"

CONTAINERD_CONFIG = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{CONDA_DIRECTORY}/cni-plugins/lib/cni"
conf_dir = "/run/cni-config"
"""
BRIDGE_PLUGIN = {
    "type": "bridge",
    "bridge": "cni0",
    "isGateway": True,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.0/16"}]},
}
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": NODE_ADDRESS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "clusterDNS": [NODE_ADDRESS],
    "clusterDomain": "cluster.local",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "evictionHard": {"memory.available": "100Mi"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "maxOpenFiles": 20000,
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
    "resolvConf": "",
    "volumePluginDir": "/run/volume-plugins",
}
# The TTL and the cache are those of kubeadm. They make the hub's pods see stale and missing DNS records.
COREFILE = f""".:53 {{
  bind {NODE_ADDRESS}
  errors
  kubernetes cluster.local in-addr.arpa {{
    kubeconfig kubeconfig tests
    ttl 30
  }}
  cache 30
  loadbalance
}}
"""


class Cluster(ApiServer):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory, NODE_ADDRESS)
        program_directories = [DEBIAN_DIRECTORY / "usr/bin", DEBIAN_DIRECTORY / "usr/sbin", KUBECTL.parent]
        self.env = {
            "PATH": os.pathsep.join([*map(str, program_directories), SEARCH_PATH]),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, DEBIAN_DIRECTORY.glob("usr/lib/*-linux-gnu"))),
            "HOME": str(directory),
            "KUBECONFIG": str(self.kubeconfig),
        }

    def start(self) -> None:
        Path("/run/cni-config").mkdir()
        for path, content in {
            "/run/cni-config/10.conflist": json.dumps(
                {"cniVersion": "1.0.0", "name": "pods", "plugins": [BRIDGE_PLUGIN]}
            ),
            "containerd.toml": CONTAINERD_CONFIG,
            "kubelet.yaml": json.dumps(KUBELET_CONFIG),
            "Corefile": COREFILE,
        }.items():
            (self.directory / path).write_text(content)
        self.spawn_process(DEBIAN_DIRECTORY / "usr/bin/containerd", "--config=containerd.toml", env=self.env)
        self.start_processes("--kubelet-preferred-address-types=InternalIP")

        binary_directory = find_program("kube-apiserver").resolve().parent
        for name, arguments in {
            "kube-controller-manager": [
                "--leader-elect=false",
                "--service-account-private-key-file=server.key",
                "--root-ca-file=ca.crt",
                "--flex-volume-plugin-dir=/run/volume-plugins",
            ],
            "kube-scheduler": ["--leader-elect=false"],
            "kube-proxy": ["--proxy-mode=nftables", "--conntrack-max-per-core=0", "--oom-score-adj=0"],
            "kubelet": [f"--node-ip={NODE_ADDRESS}", "--config=kubelet.yaml"],
        }.items():
            self.spawn_process(binary_directory / name, f"--kubeconfig={self.kubeconfig}", *arguments, env=self.env)
        self.spawn_process(CONDA_DIRECTORY / "coredns/bin/coredns", "-conf", "Corefile")

        for archive in build_support_archives():
            self.import_image(archive)
        storage_class = {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        }
        self.apply_resource(storage_class).raise_for_status()
        wait_until(self._is_schedulable, 120, "the node")

    def run_ctr(self, *arguments: str, stdin: bytes = b"") -> None:
        subprocess.run(["ctr", "--namespace=k8s.io", *arguments], input=stdin, env=self.env, check=True)

    def import_image(self, archive: bytes) -> None:
        self.run_ctr("images", "import", "-", stdin=archive)

    def create_volumes(self, volume_count: int) -> None:
        """Creates `local` volumes, because `hostPath` volumes ignore fsGroup."""
        for _ in range(volume_count):
            directory = Path("/var/lib/volumes", make_unique_name("volume"))
            directory.mkdir(parents=True)
            node_selector = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
            spec = {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "20Gi"},
                "local": {"path": str(directory)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [node_selector]}},
                "storageClassName": "local",
            }
            volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": directory.name}}
            self.apply_resource(volume | {"spec": spec}).raise_for_status()

    def _is_schedulable(self) -> bool:
        self.assert_running()
        nodes = self.http.get("/api/v1/nodes").json()["items"]
        has_service_account = self.http.get("/api/v1/namespaces/default/serviceaccounts/default").is_success
        return has_service_account and any(not node["spec"].get("taints") for node in nodes)
