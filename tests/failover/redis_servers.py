"""Redis servers: standalone, replicated under Sentinel, and sharded as a cluster."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from harness import find_free_port, wait_until
from harness.system import find_program

from .server import Server

MASTER_NAME = "hub"
SLOT_COUNT = 16_384
# Longer than any injected outage, so that only `SentinelGroup.wait_for_promotion` causes an automatic failover.
IDLE_DOWN_AFTER_MILLISECONDS = 600_000
FAILOVER_DOWN_AFTER_MILLISECONDS = 500


class RedisError(OSError):
    """An error reply."""


def _read_reply(replies: BinaryIO) -> Any:
    line = replies.readline().decode().removesuffix("\r\n")
    match line[:1], line[1:]:
        case "+", text:
            return text
        case ":", number:
            return int(number)
        case "$" | "*", "-1":
            return None
        case "$", length:
            return replies.read(int(length) + 2)[:-2].decode(errors="replace")
        case "*", length:
            return [_read_reply(replies) for _ in range(int(length))]
    raise RedisError(line) if line else ConnectionResetError("the server closed the connection")


class RedisServer(Server):
    def __init__(self, parent_directory: Path, password: str) -> None:
        super().__init__(parent_directory, "redis")
        self.password = password
        self.url = f"redis://:{password}@{self.address}"

    def start(self, *directives: str, is_sentinel: bool = False) -> None:
        """Starts an empty server. `directives` are additional lines of its configuration file."""
        lines = ["bind 127.0.0.1", f"port {self.port}", f"requirepass {self.password}", *directives]
        if not is_sentinel:
            lines += ['save ""', f"masterauth {self.password}", "repl-diskless-sync-delay 0"]
        (self.directory / "dump.rdb").unlink(missing_ok=True)
        config_path = self.directory / "redis.conf"
        config_path.write_text("\n".join([*lines, ""]))
        self.spawn([find_program("redis-server", "valkey-server"), config_path, *["--sentinel"] * is_sentinel])
        self.wait_for_probe(lambda: self.run_command("PING"), OSError)

    def run_command(self, *arguments: Any) -> Any:
        """Returns the reply. `arguments` are joined with spaces, as an inline command."""
        try:
            return self._send_command(arguments)
        except (ConnectionResetError, BrokenPipeError):
            # A sentinel closes all of a server's client connections when it changes the server's role.
            return self._send_command(arguments)

    def _send_command(self, arguments: tuple[Any, ...]) -> Any:
        with socket.create_connection(("127.0.0.1", self.port), timeout=20) as connection:
            connection.sendall(f"AUTH {self.password}\r\n{' '.join(map(str, arguments))}\r\n".encode())
            with connection.makefile("rb") as replies:
                _read_reply(replies)
                return _read_reply(replies)

    def read_info(self, section: str) -> dict[str, str]:
        return dict(line.split(":", 1) for line in self.run_command("INFO", section).splitlines() if ":" in line)

    def count_stream_entries(self) -> int:
        """Returns the number of entries that were ever added to the streams of database 0."""
        replies = [self.run_command("XINFO", "STREAM", key) for key in self.run_command("KEYS", "a2a:*")]
        return sum(reply[reply.index("entries-added") + 1] for reply in replies)


class SentinelGroup:
    """A master, a replica and three sentinels, which have their own password."""

    def __init__(self, parent_directory: Path, password: str) -> None:
        self.master, self.replica = (RedisServer(parent_directory, password) for _ in range(2))
        sentinel_password = secrets.token_hex(16)
        self.sentinels = [RedisServer(parent_directory, sentinel_password) for _ in range(3)]
        self._responsive_sentinels = self.sentinels

    def build_url(self, database: int = 0) -> str:
        addresses = ",".join(sentinel.address for sentinel in self.sentinels)
        query = f"sentinel_password={self.sentinels[0].password}"
        return f"redis+sentinel://:{self.master.password}@{addresses}/{MASTER_NAME}/{database}?{query}"

    def start(self) -> None:
        self.master.start()
        self.replica.start(f"replicaof 127.0.0.1 {self.master.port}")
        for sentinel in self.sentinels:
            sentinel.start(
                f"sentinel monitor {MASTER_NAME} 127.0.0.1 {self.master.port} 2",
                f"sentinel auth-pass {MASTER_NAME} {self.master.password}",
                f"sentinel down-after-milliseconds {MASTER_NAME} {IDLE_DOWN_AFTER_MILLISECONDS}",
                # An election without a majority is repeated after twice this timeout.
                f"sentinel failover-timeout {MASTER_NAME} 1500",
                is_sentinel=True,
            )
            # Shortens discovery from 10 s. By default, a scheduling delay of 2 s also disables failover for 30 s.
            sentinel.run_command("SENTINEL DEBUG info-period 300 publish-period 200 tilt-trigger 60000")
        self.restore_replication()

    def close(self) -> None:
        for server in (*self.sentinels, self.replica, self.master):
            server.crash()

    def restore_replication(self) -> None:
        """Starts the replica if it is not running, and waits until the sentinels can promote it."""
        if not self.replica.running:
            self.replica.start(f"replicaof 127.0.0.1 {self.master.port}")

        def is_ready(sentinel: RedisServer) -> bool:
            replicas = [_parse_fields(reply) for reply in sentinel.run_command("SENTINEL REPLICAS", MASTER_NAME)]
            states = [(int(fields["port"]), fields["flags"], fields["master-link-status"]) for fields in replicas]
            master = _parse_fields(sentinel.run_command("SENTINEL MASTER", MASTER_NAME))
            return states == [(self.replica.port, "slave", "ok")] and master["num-other-sentinels"] == "2"

        wait_until(lambda: self.replica.read_info("replication").get("master_link_status") == "up", 60, "replication")
        wait_until(lambda: all(map(is_ready, self.sentinels)), 60, "the sentinels to find the replica")

    def wait_for_promotion(self) -> None:
        """Lets the sentinels detect that the master is down, and returns when they have promoted the replica."""
        self._set_down_after(FAILOVER_DOWN_AFTER_MILLISECONDS)
        self._exchange_roles()
        self._set_down_after(IDLE_DOWN_AFTER_MILLISECONDS)

    def switch_master(self) -> None:
        """Promotes the replica while the master is running. The sentinels demote the old master afterwards."""
        self._responsive_sentinels[0].run_command("SENTINEL FAILOVER", MASTER_NAME)
        self._exchange_roles()

    @contextmanager
    def suspend_first_sentinel(self) -> Iterator[None]:
        first_sentinel, *self._responsive_sentinels = self.sentinels
        [process] = first_sentinel.suspend()
        try:
            yield
        finally:
            process.resume()
            self._responsive_sentinels = self.sentinels

    def _exchange_roles(self) -> None:
        wait_until(lambda: self.replica.run_command("ROLE")[0] == "master", 60, "the promotion", interval=0.05)
        self.master, self.replica = self.replica, self.master

    def _set_down_after(self, milliseconds: int) -> None:
        for sentinel in self._responsive_sentinels:
            sentinel.run_command("SENTINEL SET", MASTER_NAME, "down-after-milliseconds", milliseconds)


def _parse_fields(reply: list[str]) -> dict[str, str]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


class RedisCluster:
    """Three masters with equal shares of the slots."""

    def __init__(self, parent_directory: Path, password: str) -> None:
        self.nodes = [RedisServer(parent_directory, password) for _ in range(3)]
        self.url = f"redis+cluster://:{password}@{','.join(node.address for node in self.nodes)}"

    def start(self) -> None:
        bus_ports = [find_free_port() for _ in self.nodes]
        for index, (node, bus_port) in enumerate(zip(self.nodes, bus_ports, strict=True)):
            node.start("cluster-enabled yes", f"cluster-port {bus_port}")
            first_slot, end_slot = (SLOT_COUNT * bound // len(self.nodes) for bound in (index, index + 1))
            node.run_command("CLUSTER ADDSLOTSRANGE", first_slot, end_slot - 1)
            node.run_command("CLUSTER SET-CONFIG-EPOCH", index + 1)
            for earlier_node, earlier_bus_port in zip(self.nodes[:index], bus_ports, strict=False):
                node.run_command("CLUSTER MEET 127.0.0.1", earlier_node.port, earlier_bus_port)
        wait_until(
            lambda: all("cluster_state:ok" in node.run_command("CLUSTER INFO") for node in self.nodes),
            60,
            "the cluster to form",
        )

    def close(self) -> None:
        for node in self.nodes:
            node.crash()

    def move_slots(self, source: RedisServer, target: RedisServer) -> None:
        """Migrates each slot that has keys in `source`, as `redis-cli --cluster reshard` does."""
        source_id, target_id = (node.run_command("CLUSTER MYID") for node in (source, target))
        for slot in {source.run_command("CLUSTER KEYSLOT", key) for key in source.run_command("KEYS *")}:
            target.run_command("CLUSTER SETSLOT", slot, "IMPORTING", source_id)
            source.run_command("CLUSTER SETSLOT", slot, "MIGRATING", target_id)
            keys = source.run_command("CLUSTER GETKEYSINSLOT", slot, 100)
            source.run_command("MIGRATE 127.0.0.1", target.port, '"" 0 20000 AUTH', target.password, "KEYS", *keys)
            for node in (target, source):
                node.run_command("CLUSTER SETSLOT", slot, "NODE", target_id)
