"""Uploads and inline parts, which use the hub's buffers and storage."""

import asyncio
import base64
import random
import time
from contextlib import closing

from harness import Agent

from ..files import FORM_END, FORM_START
from .connection import Connection, Request
from .result import Outcome
from .traffic import RETRYABLE_STATUSES, Backoff, build_send_request, poll_until, run_in_background
from .trial import Trial, pause_process

# Exceeds the total capacity of the hub's buffers and the socket buffers.
UPLOAD_BYTES = 256 << 20
BLOCK_BYTES = 256 << 10
# Exceeds one S3 part, after which the hub starts a multipart upload. Only such an upload can fill all of its buffers.
INITIAL_UPLOAD_BYTES = 6 << 20
MULTIPART_UPLOADS_QUERY = "SELECT count(*) FROM artifacts.file WHERE multipart_upload IS NOT NULL"
QUOTA_BYTES = 10_000_000
INLINE_PART_BYTES = 1_000_000
INLINE_SENDER_COUNT = 4
STORED_BYTES_QUERY = """
    SELECT coalesce(sum(octet_length(payload)), 0) FROM router.event JOIN router.task ON task.id = event.task
    WHERE sender_name = %s"""


def build_upload_request(agent: Agent, file_bytes: int) -> Request:
    """The body has only the start of the form."""
    content_length = len(FORM_START) + file_bytes + len(FORM_END)
    content_type = "multipart/form-data; boundary=boundary"
    return Request("POST", "/relay/artifacts", agent.token, FORM_START, content_type, content_length)


async def upload_to_paused_store(trial: Trial) -> Outcome:
    """Two tenants upload, because one may have only half of the 128 uploads that a gateway admits."""
    upload_count, agents = trial.scale_size(128), trial.hub.register_pair()
    block, written_bytes_by_upload = random.randbytes(BLOCK_BYTES), {}
    store_paused = asyncio.Event()

    async def upload_file(index: int) -> None:
        request, backoff = build_upload_request(agents[index % len(agents)], UPLOAD_BYTES), Backoff()
        while True:
            with closing(Connection()) as connection:
                await connection.start_request(trial.hub.port, request)
                written_bytes_by_upload[index] = 0
                while written_bytes_by_upload[index] < UPLOAD_BYTES and await connection.write_body(block):
                    written_bytes_by_upload[index] += len(block)
                    if written_bytes_by_upload[index] >= INITIAL_UPLOAD_BYTES:
                        await store_paused.wait()
                await connection.head_received.wait()
            del written_bytes_by_upload[index]
            trial.traffic.record_response(request, connection.response)
            await backoff.wait_for_retry(connection.response)

    await trial.measure_idle()
    async with run_in_background(map(upload_file, range(upload_count))):
        with trial.connect_to_database() as database:
            await poll_until(lambda: database.execute(MULTIPART_UPLOADS_QUERY).fetchone()[0] >= upload_count, 20)
        with pause_process(trial.environment.stores.get_process("minio")):
            store_paused.set()
            async with trial.measure_load():
                await asyncio.sleep(trial.load_seconds)
            written_mib = sum(written_bytes_by_upload.values()) >> 20
            result = f"{len(written_bytes_by_upload)} in progress, with {written_mib:,} MiB written to their sockets"
    return Outcome(f"{upload_count} uploads of two tenants while S3 is paused", result)


async def send_inline_parts(trial: Trial) -> Outcome:
    """The sends are spread evenly over the load's duration."""
    part_count, (caller, executor) = trial.scale_size(234), trial.hub.register_pair()
    encoded_part = base64.b64encode(random.randbytes(INLINE_PART_BYTES))
    pending_indexes = iter(range(part_count))

    async def send_parts(start_time: float) -> None:
        for index in pending_indexes:
            await asyncio.sleep(start_time + trial.load_seconds * index / part_count - time.monotonic())
            request, backoff = build_send_request(caller, executor, parts=[{"raw": "@"}]), Backoff()
            request.body = request.body.replace(b"@", encoded_part)
            while True:
                with closing(Connection()) as connection:
                    response = await trial.traffic.send_request(connection, request)
                if response.status not in RETRYABLE_STATUSES or not trial.hub.running:
                    break
                await backoff.wait_for_retry(response)

    await trial.measure_idle(A2A_MAX_STORAGE_BYTES_PER_OWNER=QUOTA_BYTES)
    async with trial.measure_load():
        await asyncio.gather(*(send_parts(time.monotonic()) for _ in range(INLINE_SENDER_COUNT)))
    with trial.connect_to_database() as database:
        (stored_bytes,) = database.execute(STORED_BYTES_QUERY, [caller.id]).fetchone()
    return Outcome(
        f"{part_count * INLINE_PART_BYTES / 1e6:g} MB of inline parts under a {QUOTA_BYTES / 1e6:g} MB quota",
        f"{stored_bytes / 1e6:,.1f} MB stored; {trial.traffic.status_counts[413]} sends got 413",
    )
