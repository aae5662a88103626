"""An upload that is repeated with its `Idempotency-Key` adds its file once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_success, build_message, build_rpc_body, make_unique_name, wait_until

MAX_STORAGE_BYTES, MAX_KEY_BYTES = 10_000, 512
MULTIPART_FILE_BYTES = (5 << 20) + 1


def try_upload_file(uploader, task, key, content=b"report", name="report.txt", media_type="text/plain", **params):
    """With `task=None`, uses the route that needs no task."""
    path = f"/relay/tasks/{task['id']}/artifacts" if task else "/relay/artifacts"
    files = {"file": (name, content, media_type)}
    return uploader.post(path, files=files, params=params, headers={"Idempotency-Key": key})


def upload_with_retries(uploader, task, content):
    """Repeats the upload after a 503, as a client does."""

    def get_final_response():
        response = try_upload_file(uploader, task, "key", content)
        return response.status_code != 503 and response

    return assert_success(wait_until(get_final_response, description="a status other than 503"))


def get_artifact_ids(reader, task):
    return [artifact["artifactId"] for artifact in reader.get_task(task).get("artifacts", [])]


@pytest.fixture(params=["task route", "route without a task"])
def has_task(request):
    return request.param == "task route"


@pytest.fixture(scope="module")
def quota_hub(make_module_hub):
    return make_module_hub(A2A_MAX_STORAGE_BYTES_PER_OWNER=MAX_STORAGE_BYTES, A2A_MAX_OUTPUT_BYTES=2000)


@pytest.mark.parametrize("size", [0, 100, MULTIPART_FILE_BYTES])
def test_a_retry_on_another_replica_gets_the_first_response(hub, caller, executor, has_task, size):
    task, content = caller.send(executor) if has_task else None, b"x" * size
    first_upload = assert_success(try_upload_file(executor, task, "key", content))
    assert assert_success(try_upload_file(executor.with_hub(hub), task, "key", content)) == first_upload
    assert executor.get(first_upload["url"]).content == content
    if task:
        assert get_artifact_ids(caller, task) == [first_upload["artifactId"]]


def test_a_retry_adds_no_event(hub, caller, executor):
    task = caller.send(executor)
    with hub.stream(f"/agents/{executor.id}/tasks/{task['id']}:subscribe", caller.token) as stream:
        stream.read_event()
        for _ in range(3):
            assert_success(try_upload_file(executor, task, "key"))
        executor.update_task(task, "completed")
        assert [list(event.json) for event in stream.read_remaining_events()] == [["artifactUpdate"], ["statusUpdate"]]


def test_concurrent_retries_on_two_replicas_add_one_file(replicas, caller, executor, has_task):
    task = caller.send(executor) if has_task else None
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(lambda hub: upload_with_retries(executor.with_hub(hub), task, b"report"), replicas * 4)
        )
    assert responses == [responses[0]] * 8
    assert executor.get(responses[0]["url"]).content == b"report"
    if task:
        assert get_artifact_ids(caller, task) == [responses[0]["artifactId"]]


@pytest.mark.parametrize(
    "changed_fields",
    [{"content": b"REPORT"}, {"content": b"report, longer"}, {"name": "other.txt"}, {"media_type": "text/csv"}],
    ids=["bytes", "size", "name", "media type"],
)
def test_a_key_reused_for_other_content_is_a_conflict(caller, executor, has_task, changed_fields):
    task = caller.send(executor) if has_task else None
    first_upload = assert_success(try_upload_file(executor, task, "key"))

    response = try_upload_file(executor, task, "key", **changed_fields)
    assert (response.status_code, response.json().get("code")) == (409, "CONFLICT")
    assert executor.get(first_upload["url"]).content == b"report"
    assert assert_success(try_upload_file(executor, task, "key")) == first_upload


def test_a_key_is_scoped_to_its_caller_and_task(caller, executor):
    first_task, second_task = caller.send(executor), caller.send(executor)
    guests = [executor.with_token(executor.create_guest_token(subject)) for subject in ("one", "two")]
    scopes = [(executor, first_task), (executor, second_task), (caller, first_task)]
    scopes += [(uploader, None) for uploader in (executor, executor.register_sibling(), caller, *guests)]

    def upload_in_each_scope():
        return [assert_success(try_upload_file(uploader, task, "key"))["artifactId"] for uploader, task in scopes]

    file_ids = upload_in_each_scope()
    assert len(set(file_ids)) == len(scopes)
    assert upload_in_each_scope() == file_ids


def test_the_same_content_with_another_key_or_none_is_another_file(caller, executor):
    task = caller.send(executor)
    for key in ("one", "two"):
        assert_success(try_upload_file(executor, task, key))
        executor.upload(task, b"report", "report.txt", media_type="text/plain")
    assert len(set(get_artifact_ids(caller, task))) == 4


def test_a_retry_succeeds_after_the_lease_has_ended(caller, executor):
    task = caller.send(executor)
    [claim] = executor.claim_tasks(leaseSeconds=300)
    first_upload = assert_success(try_upload_file(executor, task, "key", lease=claim["lease"]))
    executor.update_task(task, "input_required", "Which one?", lease=claim["lease"])
    caller.send(executor, taskId=task["id"])
    assert len(executor.claim_tasks(leaseSeconds=300)) == 1

    assert try_upload_file(executor, task, "other key", lease=claim["lease"]).status_code == 409
    assert assert_success(try_upload_file(executor, task, "key", lease=claim["lease"])) == first_upload
    assert get_artifact_ids(caller, task) == [first_upload["artifactId"]]


def test_a_rejected_upload_does_not_consume_its_key(caller, executor):
    task = caller.send(executor)
    [claim] = executor.claim_tasks(leaseSeconds=300)
    assert try_upload_file(executor, task, "key").status_code == 409
    uploaded_file = assert_success(try_upload_file(executor, task, "key", lease=claim["lease"]))
    assert get_artifact_ids(caller, task) == [uploaded_file["artifactId"]]


def test_retries_use_no_storage_and_succeed_at_a_full_quota(quota_hub, stores, has_task):
    caller, executor = quota_hub.register_pair()
    task = caller.send(executor) if has_task else None
    # Two files fit in the quota, together with the artifacts that reference them.
    content = bytes(MAX_STORAGE_BYTES * 2 // 5)
    s3_client, bucket = stores.create_s3_client(), quota_hub.settings["A2A_S3_BUCKET"]
    caller.upload(None, b"creates the bucket")
    initial_object_count = s3_client.list_objects_v2(Bucket=bucket)["KeyCount"]

    urls = [
        assert_success(try_upload_file(executor, task, key, content))["url"]
        for key in ("one", "one", "two", "two", "one")
    ]
    assert urls == [urls[0], urls[0], urls[2], urls[2], urls[0]]
    assert executor.try_upload_file(task, content).status_code == 413
    assert s3_client.list_objects_v2(Bucket=bucket)["KeyCount"] == initial_object_count + 2


def test_concurrent_retries_of_a_file_that_fills_the_quota_all_succeed(quota_hub, has_task):
    caller, executor = quota_hub.register_pair()
    task = caller.send(executor) if has_task else None

    with ThreadPoolExecutor(4) as pool:
        urls = set(pool.map(lambda _: upload_with_retries(executor, task, bytes(MAX_STORAGE_BYTES))["url"], range(4)))
    assert len(urls) == 1
    assert executor.get(urls.pop()).content == bytes(MAX_STORAGE_BYTES)


def test_a_retry_succeeds_at_the_output_limit(quota_hub):
    caller, executor = quota_hub.register_pair()
    task = caller.send(executor)
    first_upload = assert_success(try_upload_file(executor, task, "key"))
    assert [executor.try_upload_file(task, b"x").status_code for _ in range(10)][-1] == 413
    assert assert_success(try_upload_file(executor, task, "key")) == first_upload


def test_a_key_has_at_most_512_bytes_on_every_route(hub, caller, executor):
    task = caller.send(executor)
    send_params = {
        "message": build_message(),
        "metadata": {"to": executor.id},
        "configuration": {"returnImmediately": True},
    }
    upload_options = {"files": {"file": ("report.txt", b"report")}}
    registration = {
        "agentId": make_unique_name("agent"),
        "ownerUserId": make_unique_name("owner"),
        "card": {"name": "New"},
    }
    requests = [
        (executor, "/relay/artifacts", upload_options),
        (executor, f"/relay/tasks/{task['id']}/artifacts", upload_options),
        (executor, f"/relay/tasks/{task['id']}/update", {"json": {"state": "working"}}),
        (executor, "/relay/tasks/claim", {"json": {"max": 0, "updates": [{"taskId": task["id"], "state": "working"}]}}),
        (caller, f"/agents/{executor.id}/message:send", {"json": send_params}),
        (caller, f"/agents/{executor.id}/a2a/tasks", {"json": {"prompt": "go"}}),
        (caller.with_token(None), "/relay/register", {"json": registration}),
    ]
    for sender, path, options in requests:
        key = make_unique_name("key").ljust(MAX_KEY_BYTES, "k")
        response = sender.post(path, headers={"Idempotency-Key": key + "k"}, **options)
        assert (response.status_code, "Idempotency-Key" in response.text) == (400, True), path
        assert sender.post(path, headers={"Idempotency-Key": key}, **options).is_success, path

    response = caller.post("/rpc", build_rpc_body("message/send", send_params), headers={"Idempotency-Key": "k" * 513})
    assert response.json()["error"]["code"] == -32602
