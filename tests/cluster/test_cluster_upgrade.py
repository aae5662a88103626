"""The upgrade from format 1, with that release's own chart and binary."""

import os
from pathlib import Path

from cluster.images import TOOLS_DIRECTORY, build_hub_archive
from cluster.release import RELEASE_NAME
from cluster.stored_data import StoredData
from cluster.traffic import Traffic
from harness import wait_until

FORMAT1_DIRECTORY = TOOLS_DIRECTORY / "format1"
FORMAT1_BIN_DIR = Path(os.environ.get("HUB_FORMAT1_BIN_DIR") or FORMAT1_DIRECTORY / "target/debug")


def test_an_upgrade_from_format_1_keeps_its_data_and_secrets(cluster, open_release):
    cluster.import_image(build_hub_archive(FORMAT1_BIN_DIR, "format1"))
    with open_release() as release:
        release.install(
            "--set=image.tag=format1",
            "--set=services.gateway.drainSeconds=0",
            "--set=defaults.drainSeconds=0",
            chart=FORMAT1_DIRECTORY / "helm/a2a-hub",
        )
        wait_until(lambda: release.hub.get("/readyz").is_success, 120, "format 1 to resolve its services")
        agent = release.hub.register()
        wait_until(lambda: agent.try_upload_file(None, b"content").is_success, 60, "format 1 to resolve artifacts")
        data = StoredData(release.hub)

        # The steps of docs/kubernetes.md.
        selector = f"app.kubernetes.io/name=a2a-hub,app.kubernetes.io/instance={RELEASE_NAME}"
        release.run_kubectl("delete", "deployment", "--cascade=foreground", "--selector", selector)
        format1_errors = release.monitor.list_errors()
        release.upgrade()

        assert data.get_token_statuses() == [200, 200]
        data.assert_tasks_are_intact()
        with Traffic(release.hub) as traffic:
            traffic.wait_for_successes()
        assert traffic.failures == []
        assert release.monitor.list_errors() == format1_errors
