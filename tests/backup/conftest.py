from contextlib import closing

import pytest

from reliability.s3_proxy import S3Proxy

pytest.register_assert_rewrite("backup_helpers", "backup_load")


@pytest.fixture(scope="session")
def s3(stores):
    return stores.create_s3_client()


@pytest.fixture
def s3_proxy(stores):
    with closing(S3Proxy(stores.s3_port)) as proxy:
        yield proxy
