"""All stored data expires, so disk and memory usage are bounded under a constant load."""

import socket
from concurrent.futures import ThreadPoolExecutor

from reliability_helpers import MIB, count_rows, execute_sql, get_rss_bytes, list_object_keys, start_upload

from harness import EXACT_MEMORY_SETTINGS, assert_success, build_message, find_free_port, make_unique_name, wait_until

SHORT_RETENTION_SETTINGS = {"A2A_RETENTION": 1, "A2A_SWEEP_INTERVAL": 0.2}
# The quota usage of a small file, excluding its name and media type.
MINIMUM_FILE_BYTES = 128
NO_HISTORY = {"historyLength": 0}
TASK_TABLES = ["task", "event", "inbox", "idempotency", "webhook", "task_file"]


def count_router_rows(hub):
    return {table: count_rows(hub, f"router.{table}") for table in TASK_TABLES}


def test_retention_deletes_the_rows_and_objects_of_terminal_tasks_only(make_hub, s3):
    hub = make_hub(**SHORT_RETENTION_SETTINGS)
    caller, executor = hub.register_pair()

    def create_task():
        unreachable_webhook = {"taskPushNotificationConfig": {"url": f"http://127.0.0.1:{find_free_port()}/hook"}}
        params = {"message": build_message(), "configuration": {"returnImmediately": True, **unreachable_webhook}}
        task = assert_success(
            caller.call_a2a_method(
                executor, "SendMessage", params, headers={"Idempotency-Key": make_unique_name("key")}
            )
        )["task"]
        return task, executor.upload(task, b"four")

    open_task, retained_file = create_task()
    rows_per_task = count_router_rows(hub)
    usage_of_one_file = [(MINIMUM_FILE_BYTES + len("file.bin") + len("application/octet-stream"),)]
    assert all(row_count > 0 for table, row_count in rows_per_task.items() if table != "idempotency")
    completed_task, _ = create_task()
    executor.update_task(completed_task, "completed")

    wait_until(
        lambda: count_router_rows(hub) == rows_per_task | {"idempotency": 0},
        description="the completed task's rows to be deleted",
    )
    wait_until(
        lambda: len(list_object_keys(s3, hub)) == 1 == count_rows(hub, "artifacts.file"),
        description="the completed task's file to be deleted",
    )
    assert caller.get(retained_file["url"]).content == b"four"
    assert execute_sql(hub, "SELECT sum(bytes) FROM artifacts.usage") == usage_of_one_file

    executor.update_task(open_task, "completed")
    wait_until(
        lambda: not any(count_router_rows(hub).values()) and not list_object_keys(s3, hub),
        description="all rows and objects to be deleted",
    )
    assert count_rows(hub, "router.task_count") == 0


def test_an_idempotency_key_expires_after_a_day(make_hub):
    hub = make_hub(A2A_SWEEP_INTERVAL=0.2)
    caller, executor = hub.register_pair()

    def send_with_key(key):
        return caller.send(executor, messageId=key, headers={"Idempotency-Key": key})["id"]

    def backdate_idempotency_keys(hours):
        execute_sql(hub, "UPDATE router.idempotency SET created_at = created_at - %s", hours * 3_600_000)

    old_task_id = send_with_key("old")
    executor.update_task(old_task_id, "completed")
    backdate_idempotency_keys(2)
    recent_task_id = send_with_key("recent")
    executor.update_task(recent_task_id, "completed")
    backdate_idempotency_keys(23)
    wait_until(lambda: count_rows(hub, "router.idempotency") == 1, description="the old key to be deleted")
    assert send_with_key("recent") == recent_task_id
    assert send_with_key("old") != old_task_id


def test_audit_entries_are_deleted_after_their_own_retention(make_hub):
    hub = make_hub(A2A_AUDIT_RETENTION=3600)
    old_agent = hub.register()
    execute_sql(hub, "UPDATE identity.audit SET time = time - 3600 * 1000")
    recent_agent = hub.register()
    # Audit entries are swept at start-up, and then once a minute.
    hub.restart()

    def list_subjects():
        return [entry["subject"] for entry in assert_success(hub.get("/relay/admin/audit", hub.admin_token))]

    wait_until(lambda: old_agent.id not in list_subjects(), description="the old entry to be deleted")
    assert list_subjects() == [recent_agent.id]


def test_an_upload_that_no_message_references_is_deleted_after_a_day(make_hub, s3):
    hub = make_hub(**SHORT_RETENTION_SETTINGS)
    agent = hub.register()
    old_file = agent.upload(None, b"old")
    backdate_statement = """UPDATE artifacts.file
        SET uploader_access_until = uploader_access_until - %s, next_check_at = next_check_at - %s"""
    execute_sql(hub, backdate_statement, *[25 * 3_600_000] * 2)
    recent_file = agent.upload(None, b"recent")
    wait_until(lambda: count_rows(hub, "artifacts.file") == 1, description="the old upload to be deleted")
    assert len(list_object_keys(s3, hub)) == 1
    assert (agent.get(old_file["url"]).status_code, agent.get(recent_file["url"]).content) == (404, b"recent")


def test_the_parts_of_an_upload_whose_replica_crashed_are_deleted_after_an_hour(make_hub, s3, auto_close):
    hub = make_hub(**SHORT_RETENTION_SETTINGS)
    agent = hub.register()

    def list_incomplete_uploads():
        return s3.list_multipart_uploads(Bucket=hub.settings["A2A_S3_BUCKET"]).get("Uploads", [])

    auto_close(start_upload(agent, 20 * MIB)).send(bytes(10 * MIB))
    wait_until(
        lambda: execute_sql(hub, "SELECT FROM artifacts.file WHERE multipart_upload IS NOT NULL"),
        description="the first part",
    )
    hub.kill()
    hub.start()
    assert len(list_incomplete_uploads()) == 1

    execute_sql(hub, "UPDATE artifacts.file SET next_check_at = next_check_at - 3600 * 1000")
    wait_until(lambda: count_rows(hub, "artifacts.file") == 0, description="the upload to be aborted")
    assert (list_incomplete_uploads(), list_object_keys(s3, hub)) == ([], [])
    assert execute_sql(hub, "SELECT sum(bytes) FROM artifacts.usage") == [(0,)]


def run_redis_script(stores, hub, script):
    """Returns the result of the Lua `script`, which must be an integer."""
    database_index = hub.settings["A2A_REDIS_URL"].rsplit("/", 1)[1]
    with socket.create_connection(("127.0.0.1", stores.redis_port)) as connection, connection.makefile("rb") as replies:
        connection.sendall(f'AUTH {stores.password}\r\nSELECT {database_index}\r\nEVAL "{script}" 0\r\n'.encode())
        return int([replies.readline() for _ in range(3)][-1].removeprefix(b":"))


def test_a_redis_stream_is_trimmed_to_approximately_1000_entries(make_hub, stores):
    hub = make_hub()
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    find_stream_script = "local key = redis.call('KEYS', '*:{tasks}')[1]"

    def get_stream_length():
        return run_redis_script(stores, hub, f"{find_stream_script} return key and redis.call('XLEN', key) or 0")

    wait_until(get_stream_length, description="the task's stream entry")
    add_entries_script = "for _ = 1, 1200 do redis.call('XADD', key, '*', 'other-replica', '') end"
    assert (
        run_redis_script(stores, hub, f"{find_stream_script} {add_entries_script} return redis.call('XLEN', key)")
        > 1200
    )

    executor.update_task(task, "working")

    wait_until(lambda: get_stream_length() <= 1100, description="the stream to be trimmed")
    assert get_stream_length() >= 1000


def test_disk_and_memory_are_bounded_under_a_constant_load(make_hub, s3):
    hub = make_hub(A2A_RETENTION=0.2, A2A_SWEEP_INTERVAL=0.1, **EXACT_MEMORY_SETTINGS)
    caller, executor = hub.register_pair()
    text, tasks_per_iteration = "x" * 100_000, 20

    def run_iteration():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: caller.send(executor, text, configuration=NO_HISTORY), range(tasks_per_iteration)))
        claims = []
        while len(claims) < tasks_per_iteration:
            claims += executor.claim_tasks(max=10, leaseSeconds=300)
        executor.upload(claims[0]["task"], text, lease=claims[0]["lease"])
        updates = [
            {"taskId": claim["task"]["id"], "lease": claim["lease"], "state": "TASK_STATE_COMPLETED"}
            for claim in claims
        ]
        executor.claim_tasks(max=0, updates=updates)
        wait_until(lambda: count_rows(hub, "router.task") == 0, description="the iteration's tasks to expire")
        # Replaces autovacuum, which runs once a minute. `TRUNCATE false` prevents the files from shrinking.
        execute_sql(hub, "VACUUM (TRUNCATE false)")
        return execute_sql(hub, "SELECT pg_database_size(current_database())")[0][0], get_rss_bytes(hub)

    *_, (baseline_disk_bytes, baseline_rss_bytes) = (run_iteration() for _ in range(3))
    *_, (disk_bytes, rss_bytes) = (run_iteration() for _ in range(10))
    written_bytes = 10 * tasks_per_iteration * len(text)
    assert disk_bytes - baseline_disk_bytes < written_bytes / 4
    assert rss_bytes - baseline_rss_bytes < written_bytes / 2
    wait_until(lambda: not list_object_keys(s3, hub), description="the bucket to be empty")
