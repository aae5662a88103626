"""Above its limits a gateway rejects requests with a retryable status, and completes those it accepted."""

import json
from collections import Counter

import pytest
from reliability_helpers import RawRequest

from harness import assert_success, build_message, build_rpc_body, get_state, wait_until

MAX_SUBMISSIONS = 100


@pytest.fixture(scope="module")
def limited_hub(make_module_hub):
    return make_module_hub(A2A_MAX_CONCURRENT_SUBMISSIONS=MAX_SUBMISSIONS)


class SendBurst:
    """Blocking sends, each of which holds a submission slot on the gateway until `complete_tasks` is called."""

    def __init__(self, hub, send_count):
        self.caller, self.executor = hub.register_pair()
        self.requests = [self._start_send(hub) for _ in range(send_count)]
        wait_until(
            lambda: len(self._list_rejected_requests()) + len(self.executor.read_inbox(limit=1000)) == send_count,
            description="every send to be accepted or rejected",
        )
        rejected_requests = self._list_rejected_requests()
        self.rejections = [request.read_response() for request in rejected_requests]
        self.pending_requests = [request for request in self.requests if request not in rejected_requests]

    def _start_send(self, hub):
        params = {"message": build_message(), "metadata": {"to": self.executor.id}, "configuration": {"blocking": True}}
        body = json.dumps(build_rpc_body("message/send", params)).encode()
        return RawRequest(hub, "POST /rpc", self.caller.token, len(body)).send(body)

    def _list_rejected_requests(self):
        """A send that has waited for 15 s has status 200 and no result yet."""
        return [request for request in self.requests if request.is_rejected()]

    def count_rejections(self):
        assert all(rejection.getheader("Retry-After") for rejection in self.rejections)
        return Counter(rejection.status for rejection in self.rejections)

    def complete_tasks(self):
        """Completes the waiting sends, and returns the number of responses in each state."""
        for claim in self.executor.claim_tasks(max=1000):
            self.executor.update_task(claim["task"], "completed", lease=claim["lease"])
        return Counter(get_state(request.read_json_response()[1]["result"]) for request in self.pending_requests)

    def close(self):
        for request in self.requests:
            request.close()


def test_one_tenant_gets_half_of_the_submission_slots_and_others_are_served(limited_hub, auto_close):
    burst = auto_close(SendBurst(limited_hub, 3 * MAX_SUBMISSIONS))
    assert burst.count_rejections() == {429: 250}
    assert burst.caller.register_sibling().try_send_task(burst.caller).status_code == 429

    caller, executor = limited_hub.register_pair()
    task = caller.send(executor)
    executor.update_task(task, "completed")
    assert get_state(caller.get_task(task)) == "COMPLETED"
    assert burst.complete_tasks() == {"COMPLETED": 50}


def test_a_full_gateway_returns_503_completes_accepted_sends_and_recovers(limited_hub, auto_close):
    bursts = [auto_close(SendBurst(limited_hub, 40)) for _ in range(4)]
    assert [burst.count_rejections() for burst in bursts] == [{}, {}, {503: 20}, {503: 40}]
    assert limited_hub.get("/readyz").status_code == 200
    assert [burst.complete_tasks()["COMPLETED"] for burst in bursts] == [40, 40, 20, 0]
    assert bursts[3].executor.read_inbox() == []
    assert_success(bursts[3].caller.try_send_task(bursts[3].executor))


def test_callers_that_disconnect_release_their_slots(limited_hub):
    burst = SendBurst(limited_hub, MAX_SUBMISSIONS // 2)
    assert burst.caller.try_send_task(burst.executor).status_code == 429
    burst.close()
    wait_until(
        lambda: burst.caller.try_send_task(burst.executor).status_code == 200,
        description="a submission slot to be released",
    )


def test_one_agents_backlog_does_not_block_another_agents_task(limited_hub, auto_close):
    burst = auto_close(SendBurst(limited_hub, MAX_SUBMISSIONS // 2))
    caller, executor = limited_hub.register_pair()
    task = caller.send(executor)
    assert [claim["task"]["id"] for claim in executor.claim_tasks(max=1)] == [task["id"]]
    assert burst.complete_tasks() == {"COMPLETED": 50}
