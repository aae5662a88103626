"""The CPU time and memory usage of running processes."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from harness import Hub

SERVICES = {"gateway", "identity", "directory", "router", "artifacts"}


def find_services(hub: Hub) -> dict[str, psutil.Process]:
    services = {child.cmdline()[-1]: child for child in hub.list_children() if child.name() == "a2a-hub"}
    assert services.keys() == SERVICES, f"the hub runs {sorted(services)}; expected {sorted(SERVICES)}"
    return services


def get_cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """Includes running and exited child processes, because Postgres forks one per connection."""
    total_seconds = 0.0
    for parent in processes:
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                cpu_times = process.cpu_times()
                total_seconds += cpu_times.user + cpu_times.system + cpu_times.children_user + cpu_times.children_system
    return total_seconds


def get_rss_bytes(processes: Iterable[psutil.Process]) -> int:
    return sum(process.memory_info().rss for process in processes)
