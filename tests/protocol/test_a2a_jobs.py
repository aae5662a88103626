"""The job API, for plain HTTP clients such as curl."""

import json

import pytest

from harness import assert_success, get_state, get_text, make_unique_name
from protocol.assertions import get_relay_metadata
from protocol.bindings import JsonRpc
from protocol.worker import build_artifact


@pytest.fixture(scope="module")
def pair(hub):
    return hub.register_pair(
        {"name": "Coder", "skills": [{"id": "review", "name": "Review"}, {"id": "fix", "name": "Fix"}]}
    )


@pytest.fixture
def jobs_url(executor):
    return f"{executor.url}a2a/tasks"


@pytest.fixture
def guest(executor):
    return executor.with_token(executor.create_guest_token(make_unique_name("guest")))


def start_job(caller, jobs_url, **body):
    response = caller.post(jobs_url, {"prompt": "tidy up", **body})
    assert response.status_code == 202, response.text
    return response.json()


def test_a_job_is_an_ordinary_task_with_its_options_as_metadata(guest, jobs_url, executor):
    options = {"mode": "plan", "worktree": True, "model": "small", "maxTurns": 3}
    job = start_job(guest, jobs_url, skill="fix", **options)
    task = executor.get_task(job)
    assert get_text(task["history"][0]) == "tidy up"
    assert options.items() <= task["metadata"].items()
    assert get_relay_metadata(task)["skill"] == "fix"
    assert (job["contextId"], job["state"]) == (task["contextId"], "TASK_STATE_SUBMITTED")
    assert JsonRpc(guest, executor).get_task(job)["id"] == job["id"]


def test_plain_curl_starts_a_job_at_the_root(guest, executor):
    form_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = guest.post("/a2a/tasks", content=json.dumps({"prompt": "a=b&c"}), headers=form_headers)
    assert response.status_code == 202
    assert get_text(executor.get_task(response.json())["history"][0]) == "a=b&c"


def test_jobs_are_listed_and_read_by_their_caller_only(guest, jobs_url, executor):
    job = start_job(guest, jobs_url)
    executor.update_task(job, "working")
    assert assert_success(guest.get(f"{jobs_url}/{job['id']}"))["state"] == "TASK_STATE_WORKING"
    assert [entry["id"] for entry in assert_success(guest.get(jobs_url))] == [job["id"]]
    other_guest = executor.with_token(executor.create_guest_token(make_unique_name("guest")))
    assert assert_success(other_guest.get(jobs_url)) == []
    for method, path in (("GET", ""), ("GET", "/output"), ("POST", "/cancel"), ("DELETE", "")):
        assert other_guest.request(method, f"{jobs_url}/{job['id']}{path}").status_code == 404


def test_the_output_contains_text_progress_and_files(guest, jobs_url, executor):
    job = start_job(guest, jobs_url)
    executor.update_task(job, "working", "reading", artifacts=[build_artifact("All ", "response")])
    executor.update_task(job, "working", "writing", artifacts=[build_artifact("tidy", "response", append=True)])
    executor.upload(job, b"diff", "change.patch", media_type="text/x-diff")
    executor.update_task(job, "completed")
    output = assert_success(guest.get(f"{jobs_url}/{job['id']}/output"))
    assert (output["state"], output["text"], output["truncated"]) == ("TASK_STATE_COMPLETED", "All tidy", False)
    assert output["progress"] == ["reading", "writing"]
    [file] = output["files"]
    assert (file["name"], file["mediaType"], file["size"]) == ("change.patch", "text/x-diff", 4)
    assert guest.get(file["url"]).content == b"diff"


def test_a_result_given_only_as_a_status_message_is_the_output(guest, jobs_url, executor):
    job = start_job(guest, jobs_url)
    executor.update_task(job, "completed", "Nothing to do")
    assert assert_success(guest.get(f"{jobs_url}/{job['id']}/output"))["text"] == "Nothing to do"


def test_the_output_is_bounded(guest, jobs_url, executor):
    job = start_job(guest, jobs_url)
    executor.update_task(job, "completed", artifacts=[build_artifact("€" * 1_500_000)])
    output = assert_success(guest.get(f"{jobs_url}/{job['id']}/output"))
    assert output["truncated"]
    assert set(output["text"]) == {"€"} and len(output["text"]) < 1_500_000


@pytest.mark.parametrize(("method", "path"), [("POST", "/cancel"), ("DELETE", "")])
def test_a_job_is_canceled_by_post_or_delete(guest, jobs_url, executor, method, path):
    job = start_job(guest, jobs_url)
    assert assert_success(guest.request(method, f"{jobs_url}/{job['id']}{path}"))["state"] == "TASK_STATE_CANCELED"
    assert get_state(executor.get_task(job)) == "CANCELED"


def test_skipping_permissions_requires_the_scope_or_the_owner_token(guest, jobs_url, pair):
    caller, executor = pair
    for unauthorized_caller in (guest, caller, caller.with_token(caller.user_token)):
        assert unauthorized_caller.post(jobs_url, {"prompt": "go", "skipPermissions": True}).status_code == 403
    for token in (executor.create_guest_token("trusted", ["*", "permissions:bypass"]), executor.user_token):
        job = start_job(executor.with_token(token), jobs_url, skipPermissions=True)
        assert executor.get_task(job)["metadata"]["skipPermissions"] is True


@pytest.mark.parametrize(
    ("body", "field"),
    [({}, "prompt"), ({"prompt": ""}, "prompt"), ({"prompt": "go", "skill": "juggle"}, "skill")],
)
def test_an_invalid_job_is_rejected_with_its_field(guest, jobs_url, body, field):
    response = guest.post(jobs_url, body)
    assert response.status_code == 400
    assert field in response.text
    assert assert_success(guest.get(jobs_url)) == []
