"""Files are uploaded to S3 through one replica and downloaded through the other."""

import hashlib
import random
import socket

import pytest

from harness import wait_until

MIB = 1 << 20


@pytest.mark.parametrize("size", [0, 1, 5 * MIB - 1, 5 * MIB, 10 * MIB, 31 * MIB + 1])
def test_a_download_is_identical_to_the_upload(caller, executor, size):
    content = random.Random(size).randbytes(size)
    upload = executor.upload(caller.send(executor), content)

    assert (upload["size"], upload["sha256"]) == (size, hashlib.sha256(content).hexdigest())
    assert upload["url"] == f"/relay/artifacts/{upload['artifactId']}"
    assert caller.get(upload["url"]).content == content


def test_only_the_executors_upload_becomes_an_artifact(hub, caller, executor):
    task = caller.send(executor)
    attachment = caller.upload(task, b"input")
    upload = executor.upload(task, b"a,b\n", "table.csv", media_type="text/csv")

    assert executor.get(attachment["url"]).content == b"input"
    [artifact] = caller.call_a2a_method(executor, "GetTask", {"id": task["id"]}).json()["result"]["artifacts"]
    expected_fields = {"url": hub.url + upload["url"], "filename": "table.csv", "mediaType": "text/csv"}
    assert artifact["parts"][0].items() >= expected_fields.items()
    assert artifact["parts"][0]["metadata"]["size"] == 4


def test_a_download_is_an_attachment_with_ranges_and_an_etag(caller, executor):
    url = executor.upload(caller.send(executor), b"0123456789", "page.html", media_type="text/html")["url"]

    head_response = caller.request("HEAD", url)
    assert (head_response.headers["Content-Length"], head_response.headers["X-Content-Type-Options"]) == (
        "10",
        "nosniff",
    )
    assert head_response.headers["Content-Disposition"].startswith("attachment")
    range_response = caller.get(url, headers={"Range": "bytes=2-4"})
    assert (range_response.status_code, range_response.content, range_response.headers["Content-Range"]) == (
        206,
        b"234",
        "bytes 2-4/10",
    )
    assert caller.get(url, headers={"Range": "bytes=10-"}).status_code == 416
    assert caller.get(url, headers={"If-None-Match": head_response.headers["ETag"]}).status_code == 304


def test_a_download_by_name_returns_the_newest_file(caller, executor):
    task = caller.send(executor)
    for content in (b"draft", b"final"):
        executor.upload(task, content, "notes.txt")
    assert caller.get(f"/v1/outputs/{task['id']}/files/notes.txt").content == b"final"
    assert caller.get(f"/v1/outputs/{task['id']}/files/other.txt").status_code == 404


def test_a_file_uploaded_without_a_task_is_shared_by_referencing_it(hub, caller, executor):
    url = caller.upload(None, b"brief")["url"]
    reference_parts = [{"url": hub.url + url}]
    assert executor.get(url).status_code == 404
    assert "error" in executor.try_send_task(caller, parts=reference_parts).json()

    task, unrelated_task = caller.send(executor, parts=reference_parts), caller.send(executor)

    assert executor.get(url, params={"task": task["id"]}).content == b"brief"
    assert executor.get(url, params={"task": unrelated_task["id"]}).status_code == 404


def test_only_a_party_to_the_task_can_upload(hub, caller, executor):
    task = caller.send(executor)
    assert hub.register().try_upload_file(task, b"x").status_code == 404
    assert caller.get_task(task) == task


def test_an_upload_without_a_file_field_is_a_client_error(caller):
    assert caller.post("/relay/artifacts", files={"other": b"x"}).status_code == 400
    assert caller.post("/relay/artifacts", {"file": "x"}).status_code == 400


def test_an_upload_streams_to_s3_and_an_aborted_upload_leaves_no_object(make_hub, stores):
    hub = make_hub()
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    s3_client, bucket = stores.create_s3_client(), hub.settings["A2A_S3_BUCKET"]
    request_head = (
        f"POST /relay/tasks/{task['id']}/artifacts HTTP/1.1\r\nHost: {hub.address}\r\n"
        f"Authorization: Bearer {executor.token}\r\nContent-Length: {100 * MIB}\r\n"
        "Content-Type: multipart/form-data; boundary=cut\r\n\r\n"
        '--cut\r\nContent-Disposition: form-data; name="file"; filename="big.bin"\r\n\r\n'
    )

    def list_incomplete_uploads():
        return s3_client.list_multipart_uploads(Bucket=bucket).get("Uploads")

    with socket.create_connection(("127.0.0.1", hub.port)) as connection:
        connection.sendall(request_head.encode() + bytes(24 * MIB))
        wait_until(list_incomplete_uploads, description="the first parts to reach S3")

    wait_until(lambda: not list_incomplete_uploads(), description="the upload to be aborted")
    assert s3_client.list_objects_v2(Bucket=bucket)["KeyCount"] == 0
    assert caller.get_task(task) == task
    assert caller.get(f"/v1/outputs/{task['id']}/files/big.bin").status_code == 404
