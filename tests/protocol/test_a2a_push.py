"""Push notifications. Every webhook here is the test's own loopback listener."""

import psycopg
import pytest
from psycopg import sql

from harness import assert_success, get_text, make_unique_name, wait_until
from protocol import v03
from protocol.assertions import expect_a2a_error, expect_invalid_params, summarize_events
from protocol.bindings import V03, JsonRpc, assert_matches_schema, get_response_type
from protocol.worker import build_artifact

WEBHOOK_SECRETS = {
    "token": "token-for-the-hook",
    "authentication": {"scheme": "Bearer", "credentials": "key-for-the-hook"},
}
EXPECTED_EVENTS = ["WORKING", "artifact a", "artifact b", "COMPLETED"]


def create_config(client, task, url, **fields):
    return client.call_method("CreateTaskPushNotificationConfig", {"taskId": task["id"], "url": url, **fields})


def list_configs(client, task):
    return client.call_method("ListTaskPushNotificationConfigs", {"taskId": task["id"]}).get("configs", [])


def submit_with_webhooks(client, *webhooks, **fields):
    task = client.submit_task()
    for webhook in webhooks:
        create_config(client, task, webhook.url, **fields)
    return task


def run_task(executor, task):
    executor.update_task(task, "working")
    executor.update_task(task, artifacts=[build_artifact("a")])
    executor.update_task(task, "completed", artifacts=[build_artifact("b", append=True)])


def test_configurations_are_created_read_listed_and_deleted(client, make_webhook):
    task, url = client.submit_task(), make_webhook().url
    named_config, unnamed_config = (
        create_config(client, task, url, id="mine", **WEBHOOK_SECRETS),
        create_config(client, task, url),
    )
    assert named_config == {"id": "mine", "taskId": task["id"], "url": url, **WEBHOOK_SECRETS}
    assert unnamed_config["id"]
    config_key = {"taskId": task["id"], "id": "mine"}
    assert client.call_method("GetTaskPushNotificationConfig", config_key) == named_config
    assert sorted(config["id"] for config in list_configs(client, task)) == sorted(["mine", unnamed_config["id"]])
    for _ in range(2):
        assert client.call_method("DeleteTaskPushNotificationConfig", config_key) == {}
    with expect_a2a_error(client, "TASK_NOT_FOUND"):
        client.call_method("GetTaskPushNotificationConfig", config_key)
    assert list_configs(client, task) == [unnamed_config]


@pytest.mark.parametrize("url", ["", "not a url"])
def test_a_configuration_requires_a_valid_url(client, url):
    with expect_invalid_params(client, "url"):
        create_config(client, client.submit_task(), url)


def test_every_event_arrives_once_in_order_with_the_credentials(v1_binding, pair, replicas, make_webhook):
    webhook = make_webhook()
    task = submit_with_webhooks(v1_binding(*pair), webhook, **WEBHOOK_SECRETS)
    run_task(pair[1].with_hub(replicas[1]), task)
    assert summarize_events(webhook.wait_for_completion()) == EXPECTED_EVENTS
    for delivery in webhook.attempts:
        assert_matches_schema(delivery.body, get_response_type("SubscribeToTask"))
        assert delivery.headers["Content-Type"] == "application/a2a+json"
        assert delivery.headers["Authorization"] == "Bearer key-for-the-hook"
        assert delivery.headers["X-A2A-Notification-Token"] == "token-for-the-hook"


def test_a_configuration_sent_with_the_message_receives_every_event(v1_binding, scripted_pair, make_webhook):
    webhook = make_webhook()
    v1_binding(*scripted_pair).submit_task("count", {"taskPushNotificationConfig": {"url": webhook.url}})
    assert summarize_events(webhook.wait_for_completion())[-4:] == [
        "artifact one ",
        "artifact two ",
        "artifact three",
        "COMPLETED",
    ]


def test_a_v03_webhook_gets_v03_tasks(scripted_pair, make_webhook):
    webhook = make_webhook()
    task = V03(*scripted_pair).submit_task("count", {"taskPushNotificationConfig": {"url": webhook.url}})
    bodies = webhook.wait_for_completion()
    assert {(body["kind"], body["id"]) for body in bodies} == {("task", task["id"])}
    assert get_text(v03.read_event(bodies[-1])["task"]["artifacts"][0]) == "one two three"


def test_a_failed_delivery_is_retried_before_any_later_event(pair, make_webhook):
    webhook = make_webhook(status=503)
    run_task(pair[1], submit_with_webhooks(JsonRpc(*pair), webhook))
    webhook.wait_for_attempts(2)
    webhook.status = 200
    assert summarize_events(webhook.wait_for_completion()) == EXPECTED_EVENTS
    assert set(summarize_events(attempt.body for attempt in webhook.attempts if attempt.status == 503)) == {"WORKING"}


def test_nothing_is_sent_after_deletion(pair, make_webhook):
    client, deleted_webhook, retained_webhook = JsonRpc(*pair), make_webhook(), make_webhook()
    task = submit_with_webhooks(client, retained_webhook)
    create_config(client, task, deleted_webhook.url, id="gone")
    client.call_method("DeleteTaskPushNotificationConfig", {"taskId": task["id"], "id": "gone"})
    run_task(pair[1], task)
    retained_webhook.wait_for_completion()
    assert deleted_webhook.attempts == []


def test_an_unresponsive_webhook_does_not_delay_others(pair, make_webhook):
    client, unresponsive_webhook, responsive_webhook = JsonRpc(*pair), make_webhook(status=None), make_webhook()
    for _ in range(40):
        pair[1].update_task(submit_with_webhooks(client, unresponsive_webhook), "completed")
    unresponsive_webhook.wait_for_attempts(1)
    run_task(pair[1], submit_with_webhooks(client, unresponsive_webhook, responsive_webhook))
    # Less than the hub's 10 s timeout for one request to the unresponsive webhook.
    assert summarize_events(responsive_webhook.wait_for_completion(timeout=8)) == EXPECTED_EVENTS


def test_undelivered_notifications_survive_a_crash(make_hub, make_webhook):
    hub, webhook = make_hub(), make_webhook(status=500)
    pair = hub.register_pair()
    run_task(pair[1], submit_with_webhooks(JsonRpc(*pair), webhook, **WEBHOOK_SECRETS))
    webhook.wait_for_attempts(1)
    hub.kill()
    webhook.status = 200
    hub.restart()
    assert summarize_events(webhook.wait_for_completion()) == EXPECTED_EVENTS
    assert webhook.attempts[-1].headers["Authorization"] == "Bearer key-for-the-hook"


def test_redirects_are_not_followed(pair, make_webhook):
    redirect_target = make_webhook()
    redirecting_webhook = make_webhook(status=307, location=redirect_target.url)
    run_task(pair[1], submit_with_webhooks(JsonRpc(*pair), redirecting_webhook))
    redirecting_webhook.wait_for_attempts(2)
    assert redirect_target.attempts == []


def test_loopback_is_rejected_unless_allowed_both_when_configured_and_when_connecting(make_hub, make_webhook):
    hub, webhook = make_hub(), make_webhook()
    pair = hub.register_pair()
    client = JsonRpc(*pair)
    task = submit_with_webhooks(client, webhook)
    hub.restart(A2A_PUSH_ALLOW=None)
    for host in ("127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"):
        with expect_invalid_params(client, "url"):
            create_config(client, task, f"http://{host}:{webhook.server_port}/hook")
    run_task(pair[1], task)
    wait_until(
        lambda: webhook.attempts or "a push notification failed" in hub.read_log(), description="a delivery attempt"
    )
    assert webhook.attempts == []


def test_secrets_are_returned_only_to_their_creator(pair, make_webhook):
    caller, executor = pair
    task = submit_with_webhooks(JsonRpc(caller, executor), make_webhook(), **WEBHOOK_SECRETS)
    assert "for-the-hook" in str(list_configs(JsonRpc(caller, executor), task))
    for reader in (executor, caller.register_sibling()):
        response = reader.call_a2a_method(executor, "ListTaskPushNotificationConfigs", {"taskId": task["id"]})
        assert "for-the-hook" not in response.text
        assert "for-the-hook" not in str(reader.get_task(task))


def test_secrets_are_not_stored_or_logged_in_plaintext(hub, pair, make_webhook):
    secret, marker, webhook = make_unique_name("secret"), make_unique_name("marker"), make_webhook()
    config = {"url": webhook.url, "token": secret, "authentication": {"scheme": "Bearer", "credentials": secret}}
    JsonRpc(*pair).submit_task(marker, {"taskPushNotificationConfig": config})
    database_dump = dump_database(hub)
    assert marker in database_dump or marker.encode().hex() in database_dump
    assert secret not in database_dump + hub.read_log()
    assert secret.encode().hex() not in database_dump


def dump_database(hub):
    list_tables_query = (
        "SELECT schemaname, tablename FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
    )
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as database:
        select_rows_query = sql.SQL("SELECT table_row::text FROM {} table_row")
        cursors = [
            database.execute(select_rows_query.format(sql.Identifier(*name)))
            for name in database.execute(list_tables_query).fetchall()
        ]
        return "\n".join(row for cursor in cursors for (row,) in cursor)


def test_a_revoked_guests_webhook_receives_no_further_notifications(hub, make_webhook):
    executor = hub.register()
    guest_token = assert_success(
        executor.post(f"/relay/agents/{executor.id}/tokens", {"subject": "ci", "scopes": ["*"]})
    )
    revoked_webhook, control_webhook = make_webhook(), make_webhook()
    task = executor.with_token(guest_token["token"]).send(
        executor, configuration={"pushNotificationConfig": {"url": revoked_webhook.url}}
    )
    assert_success(
        executor.post(f"/agents/{executor.id}/tasks/{task['id']}/pushNotificationConfigs", {"url": control_webhook.url})
    )
    executor.update_task(task, "working", "before")
    revoked_webhook.wait_for_attempts(1)

    assert_success(executor.request("DELETE", f"/relay/agents/{executor.id}/tokens/{guest_token['id']}"))
    for index in range(5):
        executor.update_task(task, "working", f"after {index}")
    executor.update_task(task, "completed", "secret")

    control_webhook.wait_for_completion()
    assert len(revoked_webhook.attempts) == 1
