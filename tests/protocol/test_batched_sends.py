"""The gateway batches sends to the router, and transparently moves slow or long ones to separate calls."""

import time
from concurrent.futures import ThreadPoolExecutor

from harness import assert_success, build_message, build_rpc_body, get_state, get_text

# Longer than the 5 s for which the router keeps a send in its batch.
BATCH_TIMEOUT_WAIT_SECONDS = 5.5


def test_sends_that_exceed_the_batch_timeout_receive_every_event(hub):
    caller, executor = hub.register_pair()
    body = build_rpc_body("SendStreamingMessage", {"message": build_message("streamed")})
    with ThreadPoolExecutor() as pool, hub.stream(executor.url, caller.token, body) as stream:
        send_future = pool.submit(
            caller.call_a2a_method, executor, "SendMessage", {"message": build_message("awaited")}
        )
        tasks = [executor.wait_for_task(), executor.wait_for_task(after=1)]
        for task in tasks:
            executor.update_task(task, "working", artifacts=[{"artifactId": "early", "parts": [{"text": "1"}]}])
        time.sleep(BATCH_TIMEOUT_WAIT_SECONDS)
        for task in tasks:
            executor.update_task(task, "completed", artifacts=[{"artifactId": "late", "parts": [{"text": "2"}]}])

        completed_task = assert_success(send_future.result())["task"]
        assert get_state(completed_task) == "COMPLETED"
        assert [get_text(artifact) for artifact in completed_task["artifacts"]] == ["1", "2"]
        assert [event.id for event in stream.read_remaining_events()] == ["1", "2", "3", "4", "5"]


def test_each_concurrent_send_gets_its_own_response(hub):
    caller, executor = hub.register_pair()
    unrelated_agent = hub.register()

    def try_send_task(number):
        params = {"message": build_message(str(number)), "configuration": {"returnImmediately": True}}
        return (unrelated_agent if number % 3 == 0 else caller).call_a2a_method(executor, "SendMessage", params)

    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(try_send_task, range(96)))
    results = [
        get_text(assert_success(response)["task"]["history"][0]) if response.is_success else response.status_code
        for response in responses
    ]
    assert results == [403 if number % 3 == 0 else str(number) for number in range(96)]
