"""Tests of the chart in real pods. `make test-cluster` runs them under isolate.sh."""

import os
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

pytest.register_assert_rewrite("chart.apiserver", "cluster.release")

from cluster.images import build_hub_archive  # noqa: E402
from cluster.kubernetes import Cluster  # noqa: E402
from cluster.release import RunningRelease  # noqa: E402
from harness import BIN_DIR  # noqa: E402

ACTIVE_RELEASES: list[RunningRelease] = []
MEASUREMENTS: list[str] = []


@pytest.fixture(scope="session")
def cluster():
    # Outside those namespaces, the kubelet would change the host's sysctls and firewall.
    assert "NODE_DIRECTORY" in os.environ and os.getppid() == 1, "run these tests with `make test-cluster`"
    with closing(Cluster(Path(os.environ["NODE_DIRECTORY"]))) as new_cluster:
        new_cluster.start()
        new_cluster.import_image(build_hub_archive(BIN_DIR, "v1", "v2", "v3", "v4"))
        yield new_cluster


@pytest.fixture(scope="session")
def open_release(cluster):
    """`with open_release(*helm_flags) as release`: a release that is not installed yet, in a new namespace."""

    @contextmanager
    def open_new_release(*flags):
        with closing(RunningRelease(cluster, *flags)) as release:
            ACTIVE_RELEASES.append(release)
            yield release
            ACTIVE_RELEASES.remove(release)

    return open_new_release


@pytest.fixture
def report_measurement(request):
    """`report_measurement(text)` adds a line to the summary of the run."""
    return lambda text: MEASUREMENTS.append(f"{request.node.name}: {text}")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("measurements")
    for line in MEASUREMENTS:
        terminalreporter.line(line)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Adds the CPU load, pods, warning events and logs to a failure report."""
    report = yield
    for release in ACTIVE_RELEASES if report.failed else []:
        logs = release.monitor.read_logs()
        report.sections += [
            ("load average", f"{os.getloadavg()} on {os.cpu_count()} cores"),
            ("pods", release.run_kubectl("get", "pods", "--output=wide")),
            ("warning events", release.run_kubectl("events", "--types=Warning")),
            *((f"log of {name}", "\n".join(lines[-5:])) for name, lines in logs.items() if lines),
        ]
    return report
