"""Two replicas of each service, each its own process, on replicated stores."""

import secrets
import socket
import subprocess
from typing import Any

from harness import Hub, build_clean_env, find_binary, wait_until
from harness.hub import PERMISSIVE_SETTINGS, SECRET_SETTING_NAMES
from operations.ops_port import OpsPort

from .network import LoadBalancer
from .stores import ReplicatedStores

INTERNAL_SERVICES = ("identity", "directory", "router", "artifacts")
SERVICES = ("gateway", *INTERNAL_SERVICES)


class Cluster:
    """Every connection except those to Redis and S3 passes through one of `load_balancers`."""

    def __init__(self, stores: ReplicatedStores) -> None:
        self.stores = stores
        self.settings: dict[str, Any] = PERMISSIVE_SETTINGS | stores.allocate_storage()
        self.settings |= {name: secrets.token_hex(24) for name in SECRET_SETTING_NAMES}
        self.replicas = {service: [self._create_replica(service, index) for index in (0, 1)] for service in SERVICES}
        self.gateway_balancers = [LoadBalancer([gateway.port]) for gateway in self.replicas["gateway"]]
        internal_balancers = {
            service: LoadBalancer([replica.port for replica in self.replicas[service]]) for service in INTERNAL_SERVICES
        }
        postgres_balancers = {port: LoadBalancer([port]) for port in stores.postgres.ports}
        database_url = self.settings["A2A_DATABASE_URL"]
        for port, balancer in postgres_balancers.items():
            database_url = database_url.replace(f"127.0.0.1:{port}", f"127.0.0.1:{balancer.port}")
        self.load_balancers = {
            "clients": self.gateway_balancers,
            "services": list(internal_balancers.values()),
            "postgres": list(postgres_balancers.values()),
        }
        url_settings = {
            f"A2A_{service.upper()}_URL": balancer.url for service, balancer in internal_balancers.items()
        } | {
            "A2A_PUBLIC_URL": self.gateway_balancers[0].url,
            "A2A_DATABASE_URL": database_url,
        }
        for replica in self.list_replicas():
            replica.settings |= url_settings

    def _create_replica(self, service: str, index: int) -> Hub:
        directory = self.stores.directory / f"{self.settings['A2A_S3_BUCKET']}-{service}-{index}"
        directory.mkdir()
        replica = Hub(directory, dict(self.settings))
        replica.ops_port = OpsPort()
        replica.settings |= {"A2A_LISTEN": replica.address, "A2A_OPS_LISTEN": replica.ops_port.address}
        replica.command = [find_binary("a2a-hub"), "serve", service]
        return replica

    def list_replicas(self) -> list[Hub]:
        return [replica for service_replicas in self.replicas.values() for replica in service_replicas]

    def list_load_balancers(self) -> list[LoadBalancer]:
        return [balancer for load_balancers in self.load_balancers.values() for balancer in load_balancers]

    def is_redis_up(self) -> bool:
        """Returns whether each service that uses Redis reports that it can read and write."""
        replicas = [*self.replicas["directory"], *self.replicas["router"]]
        return all(replica.ops_port.sum_metric("a2a_redis_up") == 1 for replica in replicas)

    def start(self) -> None:
        subprocess.run(
            [find_binary("a2a-hub"), "migrate"], env=build_clean_env(**self.settings), capture_output=True, check=True
        )
        for replica in self.list_replicas():
            replica.spawn()
        for replica in self.list_replicas():
            wait_until_listening(replica)
        for gateway in self.replicas["gateway"]:
            gateway.wait_until_ready()

    def close(self) -> None:
        for replica in self.list_replicas():
            if replica.running:
                replica.kill()
            replica.close()


def wait_until_listening(replica: Hub) -> None:
    def is_listening() -> bool:
        assert replica.running, f"{replica.command[-1]} exited:\n{replica.read_log()[-2000:]}"
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", replica.port)) == 0

    wait_until(is_listening, 60, f"{replica.command[-1]} to listen", interval=0.01)
