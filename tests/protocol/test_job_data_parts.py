"""The job API shows a data part as its JSON, exactly as the agent wrote it."""

import pytest

from harness import assert_success

# Key order, spacing, a trailing zero and a 64-bit integer would all change in a parse and serialize round trip.
DATA_VALUES = ['{"z": 1.50, "a": [9007199254740993, "é"]}', "[1,2]", '"quoted"', "false"]


class Job:
    def __init__(self, caller, executor):
        self.caller, self.executor = caller, executor
        self.jobs_path = f"/agents/{executor.id}/a2a/tasks"
        self.id = caller.post(self.jobs_path, {"prompt": "go"}).json()["id"]

    def send_update(self, json_text):
        assert_success(self.executor.post(f"/relay/tasks/{self.id}/update", content=json_text.encode()))

    def send_status(self, state, parts_json):
        self.send_update(f'{{"state": "{state}", "message": {{"parts": [{parts_json}]}}}}')

    def get_output(self):
        return assert_success(self.caller.get(f"{self.jobs_path}/{self.id}/output"))


@pytest.fixture
def job(pair):
    return Job(*pair)


@pytest.mark.parametrize("data", DATA_VALUES)
def test_a_result_that_is_only_a_data_part_is_the_text_and_the_message(job, data):
    job.send_status("completed", f'{{"data": {data}}}')
    assert job.get_output()["text"] == data
    assert assert_success(job.caller.get(f"{job.jobs_path}/{job.id}"))["message"] == data
    assert [row["message"] for row in assert_success(job.caller.get(job.jobs_path)) if row["id"] == job.id] == [data]


@pytest.mark.parametrize("data", DATA_VALUES)
def test_an_artifact_that_is_only_a_data_part_is_the_text(job, data):
    job.send_update(f'{{"state": "completed", "artifacts": [{{"artifactId": "out", "parts": [{{"data": {data}}}]}}]}}')
    assert job.get_output()["text"] == data


def test_a_data_part_is_a_progress_message(job):
    for data in DATA_VALUES:
        job.send_status("working", f'{{"data": {data}}}')
    assert job.get_output()["progress"] == DATA_VALUES


def test_text_and_data_parts_keep_their_order(job):
    job.send_status("completed", '{"text": "Totals:"}, {"data": {"sum": 4}}, {"text": "End."}')
    assert job.get_output()["text"].splitlines() == ["Totals:", '{"sum": 4}', "End."]


def test_a_large_data_part_is_truncated_like_text(job):
    data = '["' + "x" * (2 << 20) + '"]'
    job.send_update(f'{{"state": "completed", "artifacts": [{{"artifactId": "out", "parts": [{{"data": {data}}}]}}]}}')
    output = job.get_output()
    assert (output["truncated"], len(output["text"])) == (True, 1 << 20)
    assert data.startswith(output["text"])
