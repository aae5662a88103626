"""`GET /relay/agents/{id}/queue`, from which an autoscaler derives the number of workers."""

from isolation_helpers import assert_refused, create_guest, get_owner_client

from harness import advance_task_timers, assert_success, format_future_time, make_unique_name, wait_until
from reliability.reliability_helpers import execute_sql

EMPTY_QUEUE = {"waiting": 0, "working": 0, "delayed": 0, "active": 0, "oldestWaitingSeconds": 0}


def try_get_queue(client, agent_id):
    return client.get(f"/relay/agents/{agent_id}/queue")


def get_queue(agent):
    return assert_success(try_get_queue(agent, agent.id))


def get_counts(agent):
    queue = get_queue(agent)
    return queue["waiting"], queue["working"], queue["delayed"], queue["active"]


def test_the_queue_is_active_until_the_last_task_stops_working(hub):
    caller, executor = hub.register_pair()
    assert get_queue(executor) == EMPTY_QUEUE
    for _ in range(2):
        caller.send(executor)
    caller.send(executor, send_options={"notBefore": format_future_time(3600)})
    assert get_counts(executor) == (2, 0, 1, 2)
    assert get_queue(caller) == EMPTY_QUEUE

    [first_claim] = executor.claim_tasks(leaseSeconds=600)
    assert get_counts(executor) == (1, 1, 1, 2)
    [second_claim] = executor.claim_tasks(leaseSeconds=600)
    assert get_queue(executor) == EMPTY_QUEUE | {"working": 2, "delayed": 1, "active": 2}

    executor.update_task(first_claim["task"], "completed", lease=first_claim["lease"])
    executor.update_task(second_claim["task"], "input_required", "Which year?", lease=second_claim["lease"])
    assert get_queue(executor) == EMPTY_QUEUE | {"delayed": 1}


def test_a_task_whose_lease_has_expired_is_waiting_again(hub):
    agent = hub.register()
    task = agent.send(agent)
    agent.claim_tasks(leaseSeconds=60)
    advance_task_timers(hub, 61, task)
    wait_until(lambda: get_counts(agent) == (1, 0, 0, 1), description="the task to be requeued")


def test_oldest_waiting_seconds_is_that_of_the_task_that_has_waited_longest(hub):
    agent = hub.register()
    tasks = [agent.send(agent) for _ in range(3)]
    statement = """
        UPDATE router.task SET state_since = state_since - %s, status_at = status_at - %s WHERE id = %s::uuid"""
    for task, hours in zip(tasks, (2, 1), strict=False):
        execute_sql(hub, statement, hours * 3_600_000, hours * 3_600_000, task["id"].removeprefix("t-"))

    for task, expected_hours in zip(tasks, (2, 1, 0), strict=True):
        assert get_queue(agent)["oldestWaitingSeconds"] // 3600 == expected_hours
        agent.update_task(task, "working")


def test_the_delay_of_a_task_is_not_part_of_its_waiting_time(hub):
    agent = hub.register()
    task = agent.send(agent, send_options={"notBefore": format_future_time(7200)})
    columns = ("state_since", "status_at", "last_activity_at", "not_before", "due_at")
    assignments = ", ".join(f"{column} = {column} - 7200000" for column in columns)
    execute_sql(hub, f"UPDATE router.task SET {assignments} WHERE id = %s::uuid", task["id"].removeprefix("t-"))
    wait_until(lambda: get_counts(agent) == (1, 0, 0, 1), description="the delay to end")
    assert get_queue(agent)["oldestWaitingSeconds"] // 3600 == 0


def test_the_agents_tenant_reads_the_queue_and_it_is_hidden_from_a_contact(hub):
    caller, executor = hub.register_pair()
    caller.send(executor)
    for client in (executor.register_sibling(), get_owner_client(executor)):
        assert assert_success(try_get_queue(client, executor.id))["waiting"] == 1
    hidden_response, absent_response = (try_get_queue(caller, name) for name in (executor.id, make_unique_name("a")))
    assert_refused(hidden_response, 404)
    assert hidden_response.json() == absent_response.json()


def test_a_queue_read_token_reads_only_its_own_agents_queue(hub):
    agent = hub.register()
    task, scaler = agent.send(agent), create_guest(agent, "scaler", scopes=["queue:read"])
    assert get_counts(scaler) == (1, 0, 0, 1)
    assert_refused(try_get_queue(scaler, agent.register_sibling().id), 404)
    assert_refused(scaler.try_send_task(agent), 403)
    assert_refused(scaler.get(f"/relay/tasks/{task['id']}"), 404)
    assert_refused(try_get_queue(create_guest(agent), agent.id), 403)
