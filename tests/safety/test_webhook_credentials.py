"""Invalidating a credential deletes the webhooks that it set. Each webhook here is a loopback listener."""

import json
import time
from contextlib import ExitStack

import pytest
from safety_helpers import (
    PASSWORD,
    create_active_account,
    log_in,
    mint_guest_token,
    post_as_admin,
    renew_token,
    replace_tenant,
    revoke_agent,
)

from harness import assert_success, wait_until
from protocol.webhook import Webhook
from reliability.product_timers import run_with_timer, sleep_until
from reliability.reliability_helpers import execute_sql

# Four polling intervals of the webhook dispatcher.
DISPATCH_WINDOW_SECONDS = 1


class WatchedTask:
    """A task of `creator` with its webhook, and a control webhook that the executor set."""

    def __init__(self, stack, creator, executor):
        self.executor = executor
        self.webhook, self.control_webhook = stack.enter_context(Webhook()), stack.enter_context(Webhook())
        push_config = {"id": "watched", "url": self.webhook.url}
        self.task = creator.send(executor, configuration={"pushNotificationConfig": push_config})
        self.path = f"/agents/{executor.id}/tasks/{self.task['id']}/pushNotificationConfigs"
        assert_success(executor.post(self.path, {"url": self.control_webhook.url}))
        executor.update_task(self.task, "working", "first note")
        wait_until(lambda: self.has_received("first note"), description="the first notification")

    def has_received(self, text):
        return text in json.dumps(self.webhook.list_accepted_bodies())

    def list_configs(self, reader):
        return assert_success(reader.get(self.path)).get("configs", [])

    def assert_webhook_deleted(self, reader=None):
        """`reader` is a valid credential of the party that set the webhook."""
        self.executor.update_task(self.task, "working", "confidential note")
        self.executor.update_task(self.task, "completed", "confidential answer")
        self.control_webhook.wait_for_completion()
        if reader:
            wait_until(
                lambda: self.has_received("confidential") or not self.list_configs(reader),
                description="the webhook to be deleted",
            )
        assert not self.has_received("confidential")

    def assert_webhook_active(self):
        self.executor.update_task(self.task, "completed", "the answer")
        wait_until(lambda: self.has_received("the answer"), description="the last notification")


@pytest.fixture
def watch_task():
    with ExitStack() as stack:
        yield lambda creator, executor: WatchedTask(stack, creator, executor)


@pytest.fixture
def caller(hub):
    return hub.register()


@pytest.fixture
def executor(hub, caller):
    executor = hub.register()
    executor.allow(caller.owner)
    caller.allow(executor)
    return executor


def log_in_as_owner(agent):
    create_active_account(agent.hub, agent.owner, agent.user_token)
    return agent.with_token(log_in(agent.hub, agent.owner))


def change_password(owner):
    assert_success(owner.post("/relay/accounts/password", {"password": PASSWORD, "newPassword": "a new secret"}))


@pytest.mark.parametrize("is_rotated", [False, True], ids=["current token", "rotated token"])
def test_restoring_a_revoked_agent_does_not_restart_its_webhook(watch_task, caller, executor, is_rotated):
    watched_task = watch_task(caller, executor)
    if is_rotated:
        renew_token(caller)
    revoke_agent(caller)
    watched_task.assert_webhook_deleted(caller.register_sibling(caller.id))


def test_a_restored_agent_can_set_the_same_webhook_again(watch_task, caller, executor):
    watched_task = watch_task(caller, executor)
    revoke_agent(caller)
    assert_success(
        caller.register_sibling(caller.id).post(watched_task.path, {"id": "watched", "url": watched_task.webhook.url})
    )
    watched_task.assert_webhook_active()


def test_revoking_a_guest_token_deletes_only_the_webhook_that_it_set(watch_task, executor):
    revoked_token, other_guest = mint_guest_token(executor), executor.with_token(executor.create_guest_token())
    invalidated_task, active_task = (
        watch_task(executor.with_token(revoked_token["token"]), executor),
        watch_task(other_guest, executor),
    )
    assert_success(executor.request("DELETE", f"/relay/agents/{executor.id}/tokens/{revoked_token['id']}"))
    invalidated_task.assert_webhook_deleted(other_guest)
    active_task.assert_webhook_active()


def test_restoring_a_revoked_agent_does_not_restart_its_guests_webhook(watch_task, executor):
    watched_task = watch_task(executor.with_token(executor.create_guest_token()), executor)
    revoke_agent(executor)
    restored_agent = watched_task.executor = executor.register_sibling(executor.id)
    assert_success(restored_agent.post(watched_task.path, {"url": watched_task.control_webhook.url}))
    watched_task.assert_webhook_deleted(restored_agent.with_token(restored_agent.create_guest_token()))


def test_replacing_the_user_token_deletes_only_the_webhook_that_it_set(watch_task, caller, executor):
    creators = [caller.with_token(caller.user_token), log_in_as_owner(caller), caller]
    invalidated_task, *active_tasks = [watch_task(creator, executor) for creator in creators]
    new_user_token = assert_success(creators[0].post("/relay/my/user-token"))["userToken"]
    invalidated_task.assert_webhook_deleted(caller.with_token(new_user_token))
    for watched_task in active_tasks:
        watched_task.assert_webhook_active()


@pytest.mark.parametrize("cause", ["password change", "rejection"])
def test_invalidating_owner_jwts_deletes_only_the_webhooks_that_they_set(hub, watch_task, caller, executor, cause):
    owner, user = log_in_as_owner(caller), caller.with_token(caller.user_token)
    invalidated_tasks = [
        watch_task(creator, executor) for creator in (owner, caller.with_token(hub.sign_owner_jwt(caller.owner)))
    ]
    active_tasks = [watch_task(creator, executor) for creator in (user, caller)]
    if cause == "password change":
        change_password(owner)
    else:
        post_as_admin(hub, f"accounts/{caller.owner}/reject")
        post_as_admin(hub, f"accounts/{caller.owner}/approve")
    for watched_task in invalidated_tasks:
        watched_task.assert_webhook_deleted(user)
    for watched_task in active_tasks:
        watched_task.assert_webhook_active()


def test_replacing_a_tenant_deletes_its_webhooks(hub, watch_task, caller, executor):
    watched_tasks = [watch_task(creator, executor) for creator in (caller, caller.with_token(caller.user_token))]
    replace_tenant(caller)
    hub.register(caller.id, caller.owner, ownerToken=log_in(hub, caller.owner))
    for watched_task in watched_tasks:
        watched_task.assert_webhook_deleted()


def test_rotating_the_agent_token_or_revoking_a_sibling_leaves_the_webhook_active(watch_task, caller, executor):
    watched_task = watch_task(caller, executor)
    renew_token(caller)
    revoke_agent(caller.register_sibling())
    watched_task.assert_webhook_active()


def test_expiry_leaves_a_webhook_active_until_the_agent_is_revoked(
    hub, get_replica_with_ttl, watch_task, caller, executor
):
    def set_webhooks(ttl, stopwatch):
        replica = get_replica_with_ttl(ttl)
        stopwatch.reset()
        agent = caller.with_hub(replica).register_sibling(caller.id, instance="expiring").with_hub(hub)
        guest = executor.with_token(executor.create_guest_token(ttl=ttl))
        owner = caller.with_token(hub.sign_owner_jwt(caller.owner, ttl))
        expiry = time.time() + ttl + 1
        return agent, expiry, [watch_task(creator, executor) for creator in (agent, agent, guest, owner)]

    create_active_account(hub, caller.owner, caller.user_token)
    agent, expiry, (invalidated_task, *active_tasks) = run_with_timer(set_webhooks, margin=1)
    sleep_until(expiry)
    assert agent.get("/relay/whoami").status_code == 403
    for watched_task in active_tasks:
        watched_task.assert_webhook_active()

    revoke_agent(caller)
    invalidated_task.assert_webhook_deleted(caller.register_sibling(caller.id))


def test_suspension_pauses_a_webhook_until_the_resume(hub, watch_task, caller, executor):
    watched_task = watch_task(caller, executor)
    post_as_admin(hub, f"tenants/{caller.owner}/suspend")
    executor.update_task(watched_task.task, "working", "note during the suspension")
    wait_until(
        lambda: "during the suspension" in json.dumps(watched_task.control_webhook.list_accepted_bodies()),
        description="the control notification",
    )
    assert not watched_task.has_received("during the suspension")

    post_as_admin(hub, f"tenants/{caller.owner}/resume")
    watched_task.assert_webhook_active()
    assert watched_task.has_received("during the suspension")


def test_a_suspension_does_not_count_as_a_webhook_failure(hub, watch_task, caller, executor):
    watched_task = watch_task(caller, executor)
    post_as_admin(hub, f"tenants/{caller.owner}/suspend")
    executor.update_task(watched_task.task, "completed", "result during the suspension")
    watched_task.control_webhook.wait_for_completion()
    # No API reports a skipped delivery, and the limit of 150 failures takes a day to reach, so this reads `failures`.
    time.sleep(DISPATCH_WINDOW_SECONDS)
    query = "SELECT failures FROM router.webhook WHERE task = %s AND head > delivered"
    assert execute_sql(hub, query, watched_task.task["id"].removeprefix("t-")) == [(0,)]

    post_as_admin(hub, f"tenants/{caller.owner}/resume")
    wait_until(
        lambda: watched_task.has_received("during the suspension"), description="the notification after the resume"
    )
