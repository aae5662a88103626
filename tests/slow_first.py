"""A pytest plugin that orders the test files to minimize the total run time.

Files that do not use the shared hub come first. A worker starts that hub on first use, and it uses CPU while idle.
In each of the two groups the slowest files come first, so that no worker starts one at the end of a run.

pytest-xdist orders files by test count, which puts a file with a few slow tests last. scripts/test.sh therefore passes
`-p slow_first --no-loadscope-reorder`.
"""

import warnings
from collections import Counter
from pathlib import Path

import pytest

# Relative to tests/, slowest first. Other files follow in descending order of test count.
SLOW_FILES = (
    "chaos/test_chaos.py",
    "reliability/test_slow_clients.py",
    "failover/test_redis_topologies.py",
    "isolation/test_stalled_dependencies.py",
    "backup/test_backup_under_load.py",
    "backup/test_backup_data_directory.py",
    "openapi/test_openapi.py",
    "chart/test_chart_install.py",
    "console/test_console_access.py",
    "safety/test_access_table.py",
    "agents/test_sdk_suspension.py",
    "safety/test_webhook_credentials.py",
    "agents/test_exec_lifetime.py",
    "agents/test_worker_suspension.py",
    "console/test_console_tasks.py",
    "console/test_console_pages.py",
    "console/test_console_lists.py",
    "reliability/test_undelivered_responses.py",
    "agents/test_worker_pool.py",
    "interop/test_official_clients.py",
    "agents/test_sdk_long_jobs.py",
    "agents/test_exec_long_jobs.py",
    "core/test_deadlines.py",
    "operations/test_sdk_traces.py",
    "agents/test_chain_example.py",
    "interop/test_forwarder_outages.py",
)


def uses_shared_hub(item: pytest.Function) -> bool:
    """Some modules override the session's `hub` fixture with their own."""
    return "hub" in item.fixturenames and not hasattr(item.module, "hub")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(SLOW_FILES)}
    for path in ranks:
        if not path.exists():
            warnings.warn(f"SLOW_FILES lists {path}, which does not exist", stacklevel=1)
    test_counts = Counter(item.path for item in items)
    shared_hub_paths = {item.path for item in items if uses_shared_hub(item)}

    def get_sort_key(item: pytest.Item) -> tuple:
        return item.path in shared_hub_paths, ranks.get(item.path, len(ranks)), -test_counts[item.path], item.path

    # The sort is stable, so the tests of a file retain their order.
    items.sort(key=get_sort_key)
