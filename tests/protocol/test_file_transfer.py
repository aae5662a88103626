"""File uploads without a task, and downloads by byte range and by file name."""

import hashlib
import random

import httpx
import pytest

from harness import assert_success, make_unique_name, wait_until
from protocol.bindings import A2aError, JsonRpc
from protocol.memory import MB, MemoryGrowth

CONTENT = bytes(range(256)) * 4


def build_reference_parts(hub, file):
    return [{"text": "see attached"}, {"url": hub.url + file["url"], "filename": "brief.bin"}]


@pytest.fixture(scope="module")
def stored_file(pair):
    return pair[0].upload(None, CONTENT, "page.html", media_type="text/html")


@pytest.fixture
def task(pair):
    return JsonRpc(*pair).submit_task()


def test_an_upload_is_private_until_a_message_references_it(hub, client, pair):
    caller, executor = pair
    file = caller.upload(None, CONTENT)
    assert (file["size"], file["sha256"]) == (len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
    unauthorized_response, absent_response = executor.get(file["url"]), executor.get("/relay/artifacts/f-absent")
    assert (unauthorized_response.status_code, unauthorized_response.content) == (404, absent_response.content)
    task = client.submit_task(parts=build_reference_parts(hub, file))
    assert executor.get(file["url"], params={"task": task["id"]}).content == CONTENT


def test_a_follow_up_can_reference_a_file_too(hub, pair, task):
    caller, executor = pair
    executor.update_task(task, "input_required", "Send the file")
    file = caller.upload(None, CONTENT)
    JsonRpc(*pair).submit_task(parts=build_reference_parts(hub, file), taskId=task["id"])
    assert executor.get(file["url"], params={"task": task["id"]}).content == CONTENT


def test_referencing_a_file_the_sender_cannot_read_is_rejected(hub, client, pair):
    caller, executor = pair
    file, initial_item_count = executor.upload(None, CONTENT), len(executor.read_inbox(limit=1000))
    with pytest.raises(A2aError) as exception_info:
        client.submit_task(parts=build_reference_parts(hub, file))
    assert exception_info.value.code in (-32602, "INVALID_ARGUMENT")
    assert len(executor.read_inbox(limit=1000)) == initial_item_count
    assert caller.get(file["url"]).status_code == 404


def test_an_executor_cannot_gain_access_to_a_file_by_referencing_it(hub, pair, task):
    caller, executor = pair
    file = caller.upload(None, CONTENT)
    executor.try_update_task(
        task, "completed", artifacts=[{"artifactId": "reference", "parts": build_reference_parts(hub, file)}]
    )
    assert executor.get(file["url"]).status_code == 404


def test_naming_a_task_limits_a_download_to_that_tasks_files(pair, task):
    caller, executor = pair
    file, other_task = caller.upload(task, CONTENT), JsonRpc(*pair).submit_task()
    assert executor.get(file["url"], params={"task": task["id"]}).status_code == 200
    assert executor.get(file["url"], params={"task": other_task["id"]}).status_code == 404


def test_an_executors_file_becomes_an_artifact_with_an_absolute_url(hub, client, pair):
    caller, executor = pair
    with client.send_streaming_message() as events:
        task = events.read_event()["task"]
        executor.upload(task, CONTENT, "résumé 1.pdf", media_type="application/pdf")
        [part] = events.read_event()["artifactUpdate"]["artifact"]["parts"]
    assert (part["filename"], part["mediaType"], part["metadata"]["size"]) == ("résumé 1.pdf", "application/pdf", 1024)
    assert part["url"].startswith(f"{hub.url}/relay/artifacts/")
    assert caller.get(part["url"]).content == CONTENT
    assert client.get_task(task)["artifacts"][0]["parts"] == [part]


def test_guests_access_only_their_own_files(hub, executor):
    guest, other_guest = (executor.with_token(executor.create_guest_token(make_unique_name("guest"))) for _ in range(2))
    input_file = guest.upload(None, CONTENT)
    task = JsonRpc(guest, executor).submit_task(parts=build_reference_parts(hub, input_file))
    output_file = executor.upload(task, b"result", "result.txt")
    for url in (input_file["url"], output_file["url"], f"/v1/outputs/{task['id']}/files/result.txt"):
        assert (guest.get(url).status_code, other_guest.get(url).status_code) == (200, 404)
    assert other_guest.try_upload_file(task, b"unauthorized").status_code == 404


def test_a_download_is_an_attachment_that_browsers_do_not_sniff(pair, stored_file):
    for method, content in (("GET", CONTENT), ("HEAD", b"")):
        response = pair[0].request(method, stored_file["url"])
        assert (response.status_code, response.content, response.headers["Content-Length"]) == (200, content, "1024")
        assert response.headers["Content-Disposition"].startswith("attachment")
        assert "page.html" in response.headers["Content-Disposition"]
        assert (response.headers["X-Content-Type-Options"], response.headers["Accept-Ranges"]) == ("nosniff", "bytes")


@pytest.mark.parametrize(
    ("byte_range", "first_byte", "last_byte"),
    [("0-0", 0, 0), ("10-19", 10, 19), ("1000-", 1000, 1023), ("-4", 1020, 1023), ("5-9999", 5, 1023)],
)
def test_a_range_gets_exactly_its_bytes(pair, stored_file, byte_range, first_byte, last_byte):
    response = pair[0].get(stored_file["url"], headers={"Range": f"bytes={byte_range}"})
    assert (response.status_code, response.content) == (206, CONTENT[first_byte : last_byte + 1])
    assert response.headers["Content-Range"] == f"bytes {first_byte}-{last_byte}/1024"


def test_a_range_past_the_end_is_unsatisfiable(pair, stored_file):
    response = pair[0].get(stored_file["url"], headers={"Range": "bytes=1024-"})
    assert (response.status_code, response.headers["Content-Range"]) == (416, "bytes */1024")


def test_an_unchanged_file_is_not_sent_again(pair, stored_file):
    etag = pair[0].get(stored_file["url"]).headers["ETag"]
    assert pair[0].get(stored_file["url"], headers={"If-None-Match": etag}).status_code == 304
    assert pair[0].get(stored_file["url"], headers={"If-None-Match": '"another"'}).content == CONTENT


def test_an_empty_file_can_be_uploaded_and_downloaded(pair):
    response = pair[0].get(pair[0].upload(None, b"")["url"])
    assert (response.status_code, response.content) == (200, b"")


def test_the_outputs_route_serves_a_tasks_newest_file_of_that_name(hub, pair, task):
    caller, executor = pair
    for content, name in ((b"draft", "final report.md"), (b"finished", "final report.md"), (b"other", "notes.md")):
        executor.upload(task, content, name)
    files_path = f"/v1/outputs/{task['id']}/files"
    assert caller.get(f"{files_path}/final%20report.md").content == b"finished"
    assert caller.get(f"{files_path}/final%20report.md", headers={"Range": "bytes=0-2"}).content == b"fin"
    absent_response, unauthorized_response = (
        caller.get(f"{files_path}/missing.md"),
        hub.register().get(f"{files_path}/notes.md"),
    )
    assert (unauthorized_response.status_code, absent_response.status_code) == (404, 404)
    assert hub.get(f"{files_path}/notes.md").status_code == 403


def test_the_hub_never_fetches_a_url_part(scripted_client, make_webhook):
    listener = make_webhook()
    [echo_artifact] = scripted_client.send_message(parts=[{"url": listener.url}])["artifacts"]
    assert echo_artifact["parts"] == [{"url": listener.url}]
    assert listener.attempts == []


def test_a_referenced_file_is_retained_until_its_last_task_expires(make_hub):
    hub = make_hub(A2A_RETENTION=0.2, A2A_SWEEP_INTERVAL=0.2)
    caller, executor = hub.register_pair()
    file = caller.upload(None, CONTENT)
    first_task, second_task = (
        JsonRpc(caller, executor).submit_task(parts=build_reference_parts(hub, file)) for _ in range(2)
    )
    first_task_file = executor.upload(first_task, b"only in the first task")
    executor.update_task(first_task, "completed")
    wait_until(lambda: executor.get(first_task_file["url"]).status_code == 404, 60, "the first task's file to expire")
    assert executor.get(file["url"]).content == CONTENT
    executor.update_task(second_task, "completed")
    wait_until(lambda: caller.get(file["url"]).status_code == 404, 30, "the referenced file to expire")


def encode_multipart(chunks):
    yield b'--edge\r\nContent-Disposition: form-data; name="file"; filename="big.bin"\r\n\r\n'
    yield from chunks
    yield b"\r\n--edge--\r\n"


def test_a_200_mb_file_uploaded_without_a_task_is_transferred_in_bounded_memory(make_hub):
    hub = make_hub()
    caller, executor = hub.register_pair()
    block, sent_digest, received_digest = random.Random(4).randbytes(MB - 1), hashlib.sha256(), hashlib.sha256()

    def generate_chunks():
        for number in range(200):
            sent_digest.update(chunk := bytes([number]) + block)
            yield chunk

    multipart_headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    # A first transfer loads code and fills the allocator's pools, which is independent of the file size.
    assert_success(
        caller.post("/relay/artifacts", content=encode_multipart([block] * 50), headers=multipart_headers, timeout=150)
    )
    with MemoryGrowth(hub) as memory_growth:
        file = assert_success(
            caller.post(
                "/relay/artifacts", content=encode_multipart(generate_chunks()), headers=multipart_headers, timeout=150
            )
        )
        JsonRpc(caller, executor).submit_task(parts=build_reference_parts(hub, file))
        with httpx.stream("GET", hub.url + file["url"], headers={"Authorization": f"Bearer {executor.token}"}) as body:
            for chunk in body.iter_bytes():
                received_digest.update(chunk)
    assert (file["size"], file["sha256"], received_digest.hexdigest()) == (
        200 * MB,
        sent_digest.hexdigest(),
        sent_digest.hexdigest(),
    )
    assert memory_growth.peak_bytes < 100 * MB
