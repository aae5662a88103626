"""Fixtures for every test directory. Share a hub where possible, and register new tenants in each test."""

import gc
import os
import shutil
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil
import pytest

from harness import Hubctl, HubFactory, Proxy, Stores, make_unique_name

pytest.register_assert_rewrite("protocol.bindings", "protocol.assertions", "protocol.v03")

# `make test-cluster` runs that directory.
collect_ignore = ["cluster"]

ACTIVE_FACTORIES: list[HubFactory] = []
TMPFS_DIRECTORY = Path("/dev/shm")
MIN_FREE_BYTES_PER_WORKER = 2 << 30
# At the default of 700 allocations, garbage collection takes a fifth of a pytest process's CPU time.
GC_THRESHOLD = 100_000


def pytest_configure():
    gc.set_threshold(GC_THRESHOLD)


def pytest_collection_finish():
    """Excludes the imported modules and the collected tests from garbage collection."""
    gc.freeze()


def find_tmpfs_directory():
    """Returns `TMPFS_DIRECTORY`, where fsync and deletion need no disk I/O, or None if it is unsuitable."""
    # Some tests execute a copy of a binary from a hub's directory.
    if not os.access(TMPFS_DIRECTORY, os.W_OK) or os.statvfs(TMPFS_DIRECTORY).f_flag & os.ST_NOEXEC:
        return None
    required_bytes = MIN_FREE_BYTES_PER_WORKER * int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    free_bytes = min(shutil.disk_usage(TMPFS_DIRECTORY).free, psutil.virtual_memory().available)
    return TMPFS_DIRECTORY if free_bytes >= required_bytes else None


@contextmanager
def open_hub_factory(stores):
    with closing(HubFactory(stores)) as factory:
        ACTIVE_FACTORIES.append(factory)
        yield factory
        ACTIVE_FACTORIES.remove(factory)


@pytest.fixture(scope="session")
def stores():
    # Under root, Postgres runs as `nobody`, which cannot access pytest's temporary directory.
    with tempfile.TemporaryDirectory(
        prefix="hub-tests-", dir=find_tmpfs_directory(), ignore_cleanup_errors=True
    ) as directory:
        Path(directory).chmod(0o711)
        with closing(Stores(Path(directory))) as session_stores:
            session_stores.start()
            yield session_stores


@pytest.fixture
def make_hub(stores):
    """`make_hub(A2A_RETENTION=2, split=True, replica_of=hub)`: a hub scoped to this test. See `HubFactory`."""
    with open_hub_factory(stores) as factory:
        yield factory


@pytest.fixture(scope="module")
def make_module_hub(stores):
    with open_hub_factory(stores) as factory:
        yield factory


@pytest.fixture(scope="session")
def hub(stores):
    """The shared hub. Never stop it. Other hubs have module scope at most, because an idle debug build uses CPU."""
    with open_hub_factory(stores) as factory:
        yield factory()


@pytest.fixture(scope="module")
def replicas(hub, make_module_hub):
    """The shared hub and a second replica of it. Never stop either."""
    return hub, make_module_hub(replica_of=hub)


@pytest.fixture
def make_proxy():
    """`make_proxy(port)`: a proxy to that loopback port."""
    with ExitStack() as stack:
        yield lambda port: stack.enter_context(Proxy(port))


@pytest.fixture
def make_hubctl(tmp_path):
    """`make_hubctl(hub)` or `make_hubctl(url)`: a `Hubctl` with its own credential store."""
    with ExitStack() as stack:
        yield lambda hub: stack.enter_context(
            closing(Hubctl(getattr(hub, "url", hub), tmp_path / make_unique_name("user")))
        )


@pytest.fixture
def hubctl(hub, make_hubctl):
    return make_hubctl(hub)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Adds the last 15 lines of each hub's log to a failure report."""
    report = yield
    if report.failed:
        for hub in (hub for factory in ACTIVE_FACTORIES for hub in factory.hubs):
            report.sections.append((f"log of the hub at {hub.url}", "\n".join(hub.read_log().splitlines()[-15:])))
    return report
