"""Advances a task's timers in the database, so that a test can use timeouts longer than any request."""

from datetime import UTC, datetime, timedelta

import psycopg

from .hub import Hub

_AGE_TASKS = """
    UPDATE router.task SET
        last_activity_at = last_activity_at - %(milliseconds)s,
        lease_until = lease_until - %(milliseconds)s,
        due_at = due_at - %(milliseconds)s
    WHERE id = ANY(%(ids)s::uuid[])"""


def advance_task_timers(hub: Hub, seconds: int, *tasks: dict) -> None:
    """Subtracts `seconds` from the lease and timeout timestamps of `tasks`, in one transaction."""
    parameters = {"milliseconds": seconds * 1000, "ids": [task["id"].removeprefix("t-") for task in tasks]}
    with psycopg.connect(hub.settings["A2A_DATABASE_URL"]) as database:
        assert database.execute(_AGE_TASKS, parameters).rowcount == len(tasks)


def format_future_time(seconds: float) -> str:
    """Returns the time that is `seconds` from now, in RFC 3339."""
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")
