from contextlib import closing

import pytest

pytest.register_assert_rewrite("chart.apiserver", "chart.helm", "chart.node")

from chart.apiserver import ApiServer, Release  # noqa: E402


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(ApiServer(tmp_path_factory.mktemp("kubernetes"))) as api_server:
        api_server.start()
        yield api_server


@pytest.fixture
def release(server):
    return Release(server)
