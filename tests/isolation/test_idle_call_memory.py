"""A call that is waiting for the next event retains no copy of a large task. Each role is a separate process."""

import pytest
from isolation_helpers import MIB, build_artifact, start_request

from harness import EXACT_MEMORY_SETTINGS, build_message, wait_until
from reliability.reliability_helpers import create_services, get_rss_bytes, start_service

TASK_BYTES, CALL_COUNT = 2 * MIB, 16


@pytest.fixture(scope="module")
def services(make_module_hub):
    services = create_services(make_module_hub)
    for service in services.values():
        service.settings |= EXACT_MEMORY_SETTINGS
        start_service(service)
    services["gateway"].wait_until_ready()
    return services


@pytest.fixture(scope="module")
def large_task(services):
    """An agent and its task, which has been read once so that the processes have allocated their buffers."""
    agent = services["gateway"].register()
    task = agent.send(agent)
    agent.update_task(task, "working", artifacts=[build_artifact("x" * TASK_BYTES)])
    return agent, agent.get_task(task)


@pytest.fixture(scope="module")
def initial_bytes(services, large_task):
    """Each role's memory before the first test, because a test's calls may still be ending when the next starts."""
    return {role: get_rss_bytes(services[role]) for role in ("gateway", "router")}


def wait_for_memory_release(service, initial_bytes):
    """Waits until `service` has grown by less than half a copy of the task for each call."""
    wait_until(
        lambda: get_rss_bytes(service) - initial_bytes < CALL_COUNT * TASK_BYTES // 2,
        description=f"the memory of {CALL_COUNT} calls to be released",
        interval=0.25,
    )


def test_an_idle_stream_retains_no_item_that_it_has_sent(services, large_task, initial_bytes, auto_close):
    agent, task = large_task
    for _ in range(CALL_COUNT):
        stream = auto_close(agent.hub.stream(f"/agents/{agent.id}/tasks/{task['id']}:subscribe", agent.token))
        assert len(stream.read_event().data) > TASK_BYTES
    for role, byte_count in initial_bytes.items():
        wait_for_memory_release(services[role], byte_count)


def test_a_blocking_follow_up_retains_no_task_in_the_router(services, large_task, initial_bytes, auto_close):
    agent, task = large_task
    for _ in range(CALL_COUNT):
        body = {"message": build_message(taskId=task["id"])}
        auto_close(start_request(agent, f"POST /agents/{agent.id}/message:send", body))
    wait_until(lambda: len(agent.get_task(task)["history"]) > CALL_COUNT, description="every follow-up", interval=0.5)
    # A tenant's large reads are served in order, so the follow-ups' reads are complete after this one.
    agent.get_task(task)
    wait_for_memory_release(services["router"], initial_bytes["router"])
