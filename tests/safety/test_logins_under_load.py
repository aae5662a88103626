"""Password hashing is CPU- and memory-intensive by design, and must not starve tasks or exhaust memory."""

from concurrent.futures import ThreadPoolExecutor

import psutil
from safety_helpers import assert_error, create_active_account, try_login

from harness import assert_success, get_state, make_unique_name

CONCURRENCY, LOGIN_COUNT = 100, 120
# One Argon2id hash uses 19 MiB, so 100 concurrent hashes would use 1.9 GiB.
MAX_MEMORY_GROWTH_BYTES = 300 * 2**20


def test_tasks_complete_and_memory_is_bounded_during_concurrent_logins(make_hub):
    hub = make_hub()
    caller, executor = hub.register_pair()
    user = create_active_account(hub)
    process = psutil.Process(hub.process.pid)
    initial_rss = peak_rss = process.memory_info().rss

    round_trip_count = 0
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        # Each login has a unique name, so that the lockout does not skip the hash.
        login_futures = [pool.submit(try_login, hub, make_unique_name("nobody")) for _ in range(LOGIN_COUNT)]
        while not all(future.done() for future in login_futures):
            task = caller.send(executor)
            executor.update_task(task, "completed", "done")
            assert get_state(caller.get_task(task)) == "COMPLETED"
            round_trip_count += not all(future.done() for future in login_futures)
            peak_rss = max(peak_rss, process.memory_info().rss)

    responses = [future.result() for future in login_futures]
    for response in responses:
        assert_error(response, 403 if response.status_code == 403 else 503)
    print(f"{round_trip_count} tasks completed during the logins; RSS grew by {(peak_rss - initial_rss) >> 20} MiB")
    assert any(response.status_code == 403 for response in responses)
    assert round_trip_count >= 3
    assert peak_rss - initial_rss < MAX_MEMORY_GROWTH_BYTES
    assert_success(try_login(hub, user))
