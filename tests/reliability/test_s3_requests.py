"""The requests that the hub sends to S3, and its reaction to faulty responses."""

import base64
import random
import zlib
from contextlib import closing

import httpx
import pytest
from reliability_helpers import MIB
from s3_proxy import Fault, S3Proxy

PART_BYTES = 5 * MIB
CONTENT = random.Random(0).randbytes(3 * PART_BYTES + 12_345)


@pytest.fixture(scope="module")
def module_proxy(stores):
    with closing(S3Proxy(stores.s3_port)) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def agent(make_module_hub, module_proxy):
    return make_module_hub(A2A_S3_ENDPOINT=module_proxy.url).register()


@pytest.fixture(scope="module")
def file_url(agent):
    return agent.upload(None, CONTENT[: 2 * MIB])["url"]


@pytest.fixture
def proxy(module_proxy):
    """The proxy of the hub of `agent`, without the requests and faults of other tests."""
    module_proxy.reset()
    yield module_proxy
    module_proxy.reset()


@pytest.fixture
def new_proxy(stores, auto_close):
    return auto_close(S3Proxy(stores.s3_port))


def list_part_sizes(proxy):
    parts = sorted(proxy.list_requests("UploadPart"), key=lambda part: int(part.query["partNumber"][0]))
    return [len(part.body) for part in parts]


def list_range_offsets(proxy):
    ranges = [request.headers["Range"] for request in proxy.list_requests("GetObject")]
    return [int(byte_range.removeprefix("bytes=").partition("-")[0]) for byte_range in ranges]


@pytest.mark.parametrize(
    ("size_bytes", "expected_sizes"),
    [
        (len(CONTENT), [PART_BYTES] * 3 + [12_345]),
        (2 * PART_BYTES, [PART_BYTES] * 2),
        (PART_BYTES + 1, [PART_BYTES, 1]),
    ],
)
def test_every_part_but_the_last_has_the_same_size(agent, proxy, size_bytes, expected_sizes):
    upload = agent.upload(None, CONTENT[:size_bytes])
    assert list_part_sizes(proxy) == expected_sizes
    assert agent.get(upload["url"]).content == CONTENT[:size_bytes]


@pytest.mark.parametrize(("operation", "size_bytes"), [("PutObject", 1000), ("UploadPart", PART_BYTES + MIB)])
def test_a_write_has_a_crc32_checksum(agent, proxy, operation, size_bytes):
    agent.upload(None, CONTENT[:size_bytes])
    requests = proxy.list_requests(operation)
    assert sum(len(request.body) for request in requests) == size_bytes
    for request in requests:
        assert base64.b64decode(request.headers["x-amz-checksum-crc32"] or "") == zlib.crc32(request.body).to_bytes(4)


def test_checksums_can_be_disabled(make_hub, new_proxy):
    agent = make_hub(A2A_S3_ENDPOINT=new_proxy.url, AWS_REQUEST_CHECKSUM_CALCULATION="when_required").register()
    for content in (b"small", CONTENT[: PART_BYTES + MIB]):
        assert agent.get(agent.upload(None, content)["url"]).content == content
    assert {"PutObject", "UploadPart"} <= {request.operation for request in new_proxy.requests}
    assert [name for request in new_proxy.requests for name in request.headers if "checksum" in name.lower()] == []


@pytest.mark.parametrize(("region", "has_constraint"), [("eu-west-1", True), ("us-east-1", False)])
def test_a_new_bucket_has_a_location_constraint_outside_us_east_1(make_hub, new_proxy, region, has_constraint):
    make_hub(A2A_S3_ENDPOINT=new_proxy.url, AWS_REGION=region).register().upload(None, b"content")
    [request] = new_proxy.list_requests("CreateBucket")
    assert (b"LocationConstraint" in request.body) == has_constraint
    assert (f"<LocationConstraint>{region}<".encode() in request.body) == has_constraint


def test_a_503_from_head_bucket_is_not_cached_as_an_existing_bucket(make_hub, new_proxy):
    new_proxy.intercept = lambda request: Fault(status=503) if request.operation == "HeadBucket" else None
    agent = make_hub(A2A_S3_ENDPOINT=new_proxy.url, AWS_MAX_ATTEMPTS=1).register()
    assert agent.try_upload_file(None, b"content").status_code == 503
    assert new_proxy.list_requests("HeadBucket")

    new_proxy.reset()
    assert agent.get(agent.upload(None, b"content")["url"]).content == b"content"
    assert len(new_proxy.list_requests("CreateBucket")) == 1


def test_a_403_from_head_bucket_is_cached_as_an_existing_bucket(make_hub, new_proxy, s3):
    new_proxy.intercept = lambda request: Fault(status=403) if request.operation == "HeadBucket" else None
    hub = make_hub(A2A_S3_ENDPOINT=new_proxy.url)
    s3.create_bucket(Bucket=hub.settings["A2A_S3_BUCKET"])
    agent = hub.register()
    for _ in range(2):
        agent.upload(None, b"content")
    assert [request.operation for request in new_proxy.requests] == ["HeadBucket", "PutObject", "PutObject"]


def test_a_download_is_resumed_after_each_truncated_response(agent, file_url, proxy):
    proxy.inject_faults("GetObject", Fault(body_bytes=300_001), Fault(body_bytes=MIB))
    assert agent.get(file_url).content == CONTENT[: 2 * MIB]
    # The S3 client may discard bytes that it had buffered when the connection closed.
    first_offset, second_offset, third_offset = list_range_offsets(proxy)
    assert 0 == first_offset < second_offset < third_offset <= 300_001 + MIB


def test_a_resumed_range_has_the_requested_bytes(agent, file_url, proxy):
    proxy.inject_faults("GetObject", Fault(body_bytes=300_001))
    response = agent.get(file_url, headers={"Range": "bytes=1000-999999"})
    assert (response.status_code, response.content) == (206, CONTENT[1000:1_000_000])
    assert len(proxy.list_requests("GetObject")) == 2


def test_a_download_fails_if_no_response_has_any_bytes(agent, file_url, proxy):
    proxy.intercept = lambda request: Fault(body_bytes=300_001 if len(proxy.requests) == 1 else 0)
    with pytest.raises(httpx.RemoteProtocolError):
        agent.get(file_url)
    proxy.reset()
    assert agent.get(file_url).content == CONTENT[: 2 * MIB]
