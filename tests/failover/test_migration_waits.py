"""`a2a-hub migrate` waits for its database and for table locks, but not after an error that would recur."""

import psycopg
import pytest

from harness import find_binary, wait_until
from upgrade.format1_fixture import load_database

from .hubs import list_log_fields, list_warning_causes, run_migrate

WAITING_MESSAGE = "waiting for the database"


def spawn_migrate(hub):
    hub.command = [find_binary("a2a-hub"), "migrate"]
    return hub.spawn()


@pytest.mark.parametrize("command", ["migrate", "up"])
def test_an_unreachable_database_is_awaited_with_one_warning_for_each_cause(make_hub, make_proxy, stores, command):
    hub, proxy = make_hub(start=False), make_proxy(stores.postgres_port)
    direct_url = hub.settings["A2A_DATABASE_URL"]
    database_name = direct_url.rpartition("/")[2]
    hub.settings["A2A_DATABASE_URL"] = proxy.rewrite_url(direct_url)
    proxy.drop_connections()
    process = spawn_migrate(hub) if command == "migrate" else hub.spawn()
    wait_until(lambda: list_warning_causes(hub, WAITING_MESSAGE), description="a warning")

    def count_sessions():
        return admin.execute("SELECT sessions FROM pg_stat_database WHERE datname = %s", [database_name]).fetchone()[0]

    with psycopg.connect(stores.build_database_url("postgres"), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {database_name} SET default_transaction_read_only = on")
        proxy.restore_traffic()
        wait_until(lambda: count_sessions() >= 3, description="three attempts on the read-only database")
        admin.execute(f"ALTER DATABASE {database_name} RESET default_transaction_read_only")

    if command == "migrate":
        assert process.wait(60) == 0
    else:
        hub.wait_until_ready()
        hub.kill()
    assert sum("write" in cause for cause in list_warning_causes(hub, WAITING_MESSAGE)) == 1
    assert list_log_fields(hub, "ERROR") == []


def test_the_wait_ends_after_the_migration_timeout(make_proxy, stores):
    proxy = make_proxy(stores.postgres_port)
    proxy.drop_connections()
    result = run_migrate(proxy.rewrite_url(stores.build_database_url("postgres")), A2A_MIGRATION_TIMEOUT=0.5)
    assert result.returncode == 1
    assert "A2A_DATABASE_URL" in result.stderr and stores.password not in result.stderr


def test_a_wrong_password_or_a_missing_database_is_not_retried(stores):
    for url, expected_text in [
        (stores.build_database_url("postgres").replace(stores.password, "wrong"), "password authentication failed"),
        (stores.build_database_url("missing"), "does not exist"),
    ]:
        result = run_migrate(url, A2A_MIGRATION_TIMEOUT=0)
        assert result.returncode == 1
        assert expected_text in result.stderr and WAITING_MESSAGE not in result.stderr


def test_a_migration_behind_a_long_transaction_lets_other_statements_run_and_completes_later(make_hub):
    hub = make_hub(start=False)
    url = hub.settings["A2A_DATABASE_URL"]
    load_database(url)
    blocked_locks_query = "SELECT count(*) FROM pg_locks WHERE relation = 'router.task'::regclass AND NOT granted"

    with psycopg.connect(url) as long_transaction, psycopg.connect(url, autocommit=True) as other_session:
        task_count = long_transaction.execute("SELECT count(*) FROM router.task").fetchone()
        process = spawn_migrate(hub)
        wait_until(lambda: other_session.execute(blocked_locks_query).fetchone()[0], 60, "the migration to block")
        # This statement queues behind the migration's lock request, until that request times out.
        other_session.execute("SET statement_timeout = '30s'")
        assert other_session.execute("SELECT count(*) FROM router.task").fetchone() == task_count
        assert process.poll() is None

    assert process.wait(60) == 0
    assert any("lock timeout" in cause for cause in list_warning_causes(hub, WAITING_MESSAGE))
