"""Planned changes to a release with the default two replicas, under traffic. None may fail a call or log an error."""

from contextlib import contextmanager

import pytest

from chart.helm import SERVICES, get_container
from cluster.release import RELEASE_NAME
from cluster.traffic import Traffic

REPLICA_COUNT = 2


@pytest.fixture(scope="module")
def release(open_release):
    with open_release(f"--set=defaults.replicas={REPLICA_COUNT}") as new_release:
        new_release.install()
        yield new_release


@pytest.fixture
def run_traffic(release, report_measurement):
    @contextmanager
    def run_and_verify():
        with Traffic(release.hub) as traffic:
            yield
            traffic.wait_for_successes()
        report_measurement(traffic.format_summary())
        assert not traffic.failures, "\n".join(traffic.failures)
        errors = release.monitor.list_errors()
        assert not errors, "\n".join(errors)

    return run_and_verify


def get_image_tags(pods):
    return {get_container(pod)["image"].rpartition(":")[2] for pod in pods}


def test_a_release_serves_and_passes_helm_test_immediately_after_install(release, run_traffic):
    with run_traffic():
        release.assert_helm_succeeds("test", RELEASE_NAME)

    # curl prints each failed attempt before it retries.
    (test_log,) = (lines for name, lines in release.monitor.read_logs().items() if "-test." in name)
    assert not [line for line in test_log if "curl:" in line]
    assert [pod["status"]["phase"] for pod in release.list_pods("migrate")] == ["Succeeded"]


def test_three_upgrades_and_a_rollback_fail_no_call(release, run_traffic):
    with run_traffic():
        for tag in "v2", "v3", "v4":
            release.upgrade(f"--set=image.tag={tag}")
            assert get_image_tags(release.wait_for_rollout(REPLICA_COUNT)) == {tag}
        release.assert_helm_succeeds("rollback", RELEASE_NAME, "--wait")
        assert get_image_tags(release.wait_for_rollout(REPLICA_COUNT)) == {"v3"}


def test_deleting_one_replica_of_each_service_fails_no_call(release, run_traffic):
    with run_traffic():
        for service in SERVICES:
            release.run_kubectl("delete", "pod", release.list_pods(service)[0]["metadata"]["name"])
            release.wait_for_rollout(REPLICA_COUNT)
