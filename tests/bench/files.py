"""Upload and download throughput of a large file through the hub, relative to direct access to the same MinIO."""

import hashlib
import itertools
import json
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from statistics import median
from urllib.parse import urlsplit

import psutil

from . import usage
from .environment import Environment
from .report import Row, compute_ratio, format_size

BLOCK_BYTES = 1 << 20
# A prime, so that parts of any usual size differ and reordered parts are detected.
DISTINCT_BLOCK_COUNT = 61
FORM_START = b'--boundary\r\nContent-Disposition: form-data; name="file"; filename="large.bin"\r\n\r\n'
FORM_END = b"\r\n--boundary--\r\n"


@contextmanager
def _send_request(method: str, url: str, headers: dict[str, str], body: list[bytes]) -> Iterator[HTTPResponse]:
    """http.client transfers large blocks with less CPU time than httpx."""
    url_parts = urlsplit(url)
    with closing(HTTPConnection(url_parts.netloc, timeout=120)) as connection:
        length_header = {"Content-Length": str(sum(map(len, body)))}
        connection.request(method, url_parts._replace(scheme="", netloc="").geturl(), body, headers | length_header)
        response = connection.getresponse()
        assert response.status == 200, f"{method} {url_parts.path}: {response.status} {response.read(400)!r}"
        yield response


def _verify_download(url: str, headers: dict[str, str], blocks: list[bytes]) -> bool:
    buffer = bytearray(BLOCK_BYTES)
    with _send_request("GET", url, headers, []) as response:
        return (
            all(response.readinto(buffer) == BLOCK_BYTES and buffer == block for block in blocks)
            and not response.read()
        )


@contextmanager
def _sample_memory(processes: Iterable[psutil.Process]) -> Iterator[list[int]]:
    samples, stop_event = [usage.get_rss_bytes(processes)], threading.Event()

    def collect_samples() -> None:
        while not stop_event.wait(0.05):
            samples.append(usage.get_rss_bytes(processes))

    sampler_thread = threading.Thread(target=collect_samples)
    sampler_thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        sampler_thread.join()


def run_benchmark(environment: Environment) -> Iterator[Row]:
    block_count = environment.options.select_size(1024, 24)
    distinct_blocks = [random.randbytes(BLOCK_BYTES) for _ in range(DISTINCT_BLOCK_COUNT)]
    blocks = list(itertools.islice(itertools.cycle(distinct_blocks), block_count))
    sha256, md5 = hashlib.sha256(), hashlib.md5()
    for block in blocks:
        sha256.update(block)
        md5.update(block)
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    failure_counts: dict[str, int] = defaultdict(int)

    def time_transfer(direction: str, server: str, transfer: Callable[[], bool]) -> None:
        start_time = time.monotonic()
        has_failed = not transfer()
        rates[direction, server].append(block_count / (time.monotonic() - start_time))
        failure_counts[direction] += has_failed
        environment.record_results(
            1 - has_failed, has_failed, f"{server} {direction}: the content differs from the uploaded bytes"
        )

    with environment.start_hub() as hub, _sample_memory(usage.find_services(hub).values()) as samples:
        s3, bucket, uploaded_file = environment.stores.create_s3_client(), hub.settings["A2A_S3_BUCKET"], {}
        authorization_header = {"Authorization": f"Bearer {hub.register().token}"}

        def presign_url(operation: str) -> str:
            return s3.generate_presigned_url(operation, {"Bucket": bucket, "Key": "direct"})

        def upload_through_hub() -> bool:
            headers = authorization_header | {"Content-Type": "multipart/form-data; boundary=boundary"}
            with _send_request(
                "POST", f"{hub.url}/relay/artifacts", headers, [FORM_START, *blocks, FORM_END]
            ) as response:
                uploaded_file.update(json.load(response))
            return uploaded_file["sha256"] == sha256.hexdigest()

        def upload_directly() -> bool:
            with _send_request("PUT", presign_url("put_object"), {}, blocks) as response:
                return response.headers["ETag"].strip('"') == md5.hexdigest()

        for _ in range(environment.options.round_count):
            time_transfer("upload", "hub", upload_through_hub)
            time_transfer("upload", "MinIO", upload_directly)
            time_transfer(
                "download",
                "hub",
                lambda: _verify_download(hub.url + uploaded_file["url"], authorization_header, blocks),
            )
            time_transfer("download", "MinIO", lambda: _verify_download(presign_url("get_object"), {}, blocks))
            for entry in s3.list_objects_v2(Bucket=bucket)["Contents"]:
                s3.delete_object(Bucket=bucket, Key=entry["Key"])

    name = f"A {format_size(block_count * BLOCK_BYTES)} file"
    for direction in ("upload", "download"):
        hub_rate, direct_rate = median(rates[direction, "hub"]), median(rates[direction, "MinIO"])
        ratio = compute_ratio(hub_rate, direct_rate)
        result = f"{ratio:.0%}: {hub_rate:,.0f} against {direct_rate:,.0f} MiB/s"
        metrics = {"hub": rates[direction, "hub"], "minio": rates[direction, "MinIO"]}
        yield Row(
            f"{name} {direction}, against MinIO directly",
            result,
            "at least 70%",
            ratio >= 0.7,
            failure_counts[direction],
            metrics,
        )
    added_mb = (max(samples) - samples[0]) / 1e6
    yield Row(
        "Memory added at the peak, in all services",
        f"{added_mb:.0f} MB",
        "under 64 MB",
        added_mb < 64,
        0,
        {"mb": added_mb},
    )
