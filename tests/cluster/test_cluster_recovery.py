"""Failures of a release with one replica: a lost pod, a failed migration and lost stores."""

import subprocess
import time

import pytest

from chart.helm import CHART_DIRECTORY
from cluster.release import RELEASE_NAME, is_serving
from cluster.stored_data import StoredData
from cluster.traffic import Traffic
from harness import ROOT, assert_success, wait_until


@pytest.fixture(scope="module")
def release(open_release):
    with open_release("--set=backup.enabled=true") as new_release:
        new_release.install()
        yield new_release


def kill_pod(release, service):
    """Kills and deletes the only pod of `service`, so that its replacement has a new address."""
    (pod,) = release.list_pods(service)
    container_id = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    release.cluster.run_ctr("tasks", "kill", "--signal=SIGKILL", container_id)
    release.cluster.http.delete(
        release.cluster.build_path(pod | {"apiVersion": "v1", "kind": "Pod"}), params={"gracePeriodSeconds": 0}
    ).raise_for_status()


def wait_for_pod(release, service):
    wait_until(lambda: any(map(is_serving, release.list_pods(service))), 120, f"a ready pod of {service}", 0.1)


@pytest.mark.parametrize("service", ["router", "gateway"])
def test_sends_resume_after_the_loss_of_the_last_pod(release, report_measurement, service):
    with Traffic(release.hub) as traffic:
        traffic.wait_for_successes()
        kill_time = time.monotonic()
        kill_pod(release, service)
        wait_for_pod(release, service)
        ready_time = time.monotonic()
        recovery_time = traffic.wait_for_successes()
    report_measurement(
        f"ready after {ready_time - kill_time:.1f} s, sends succeed after {recovery_time - kill_time:.1f} s"
    )
    assert traffic.failures, "the loss of the pod failed no call"


def test_new_pods_are_reached_without_the_dns_records_of_their_headless_services(release):
    services = "identity", "directory", "router", "artifacts"
    release.run_kubectl("delete", "service", *(f"{RELEASE_NAME}-{service}" for service in services))
    for service in services:
        kill_pod(release, service)
    release.wait_for_rollout(1)
    wait_until(lambda: release.hub.get("/readyz").is_success, 60, "/readyz")
    agent = release.hub.register()
    wait_until(lambda: agent.try_upload_file(None, b"content").is_success, 60, "an upload")

    StoredData(release.hub).assert_tasks_are_intact()
    # Recreates the Services.
    release.upgrade()


def test_an_upgrade_fails_if_its_migration_fails(release):
    # Makes the migration report a changed checksum. No pod changes, so every Deployment stays ready.
    statement = "UPDATE router.refinery_schema_history SET checksum = (checksum::numeric + {})::text"
    release.run_sql(statement.format(1))
    try:
        result = release.try_upgrade()
    finally:
        release.run_sql(statement.format(-1))
    assert result.returncode == 1
    assert "await-migration" in result.stderr
    release.upgrade()


def test_a_backup_of_the_cronjob_is_restored_after_the_loss_of_the_stores(release, report_measurement):
    data = StoredData(release.hub)
    with Traffic(release.hub) as traffic:
        traffic.wait_for_successes(30)
        saved_tasks = traffic.list_completed_tasks()
        release.run_kubectl("create", "job", "backup", f"--from=cronjob/{RELEASE_NAME}-backup")
        release.run_kubectl("wait", "job/backup", "--for=condition=Complete", "--timeout=120s")
    assert not traffic.failures, "\n".join(traffic.failures)

    release.assert_helm_succeeds("uninstall", RELEASE_NAME, "--wait")
    release.run_kubectl("delete", "pvc", f"data-{RELEASE_NAME}-postgres-0", f"data-{RELEASE_NAME}-s3-0")
    release.cluster.create_volumes(2)

    start_time = time.monotonic()
    command = [ROOT / "helm/restore.sh", RELEASE_NAME, CHART_DIRECTORY, "--namespace", release.namespace]
    subprocess.run([*command, *release.flags, "--timeout=3m"], env=release.cluster.env, check=True)
    report_measurement(f"restore.sh took {time.monotonic() - start_time:.0f} s")

    release.connect_client()
    assert data.get_token_statuses() == [403, 403]
    for agent in data.caller, data.executor, traffic.caller:
        agent.token = agent.register_sibling(agent.id).token
    data.assert_tasks_are_intact()
    for task in saved_tasks:
        restored_task = assert_success(traffic.caller.call_a2a_method(traffic.executor, "GetTask", {"id": task["id"]}))
        assert restored_task["status"] == task["status"]
