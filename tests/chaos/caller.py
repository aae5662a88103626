"""A tenant's client: sends, cancels and subscribes to tasks, streams its inbox and attempts unauthorized reads."""

import asyncio
import json
import random
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from harness.agent import STAMP_URI

from .client import CONNECTION_ERRORS, RETRY_DELAY_SECONDS, Response
from .record import (
    TERMINAL_STATES,
    Delay,
    GapReport,
    InboxItem,
    RejectedChild,
    SentMessage,
    Subscription,
    UnauthorizedRead,
    strip_state_prefix,
)
from .run_context import RESUMING_AGENT, RunContext

# The percentage of root tasks with each scenario. The first word of a task's text selects the scenario in `worker`.
SCENARIO_WEIGHTS = {
    "plain": 76.5,
    "file": 3,
    "question": 4,
    "cancel": 4,
    "watch": 2,
    "abandon": 3,
    "delay": 1,
    "retry": 1,
    "resume": 2,
    "canceled-tree": 1,
    "failed-tree": 1,
    "deep-tree": 0.75,
    "wide-tree": 0.75,
}
SCENARIO_OPTIONS = {"deep-tree": {"maxDepth": 2}, "wide-tree": {"maxTasks": 4}}
# The number of tasks in each scenario's tree. The next send waits that many intervals, which preserves the task rate.
TREE_SIZES = {"canceled-tree": 5, "failed-tree": 5, "deep-tree": 3, "wide-tree": 4}
# The HTTP status of each error code with which the hub may reject a child.
CHILD_REJECTION_STATUSES = {"TREE_DEPTH_EXCEEDED": 403, "TREE_SIZE_EXCEEDED": 403, "CONFLICT": 409}
TASK_TERMINAL_ERROR_CODE = -32004


class Caller:
    def __init__(self, context: RunContext, agent: str, contacts: list[str], seed: int) -> None:
        self.context, self.agent, self.contacts = context, agent, contacts
        self.client, self.record = context.clients[agent], context.record
        self.rng = random.Random(f"{agent} {seed}")
        self.sent_count = 0

    async def send_tasks(self, gateway_index: int, interval: float) -> None:
        while self.context.is_sending:
            self.sent_count += 1
            [scenario] = self.rng.choices(list(SCENARIO_WEIGHTS), list(SCENARIO_WEIGHTS.values()))
            next_send_at = time.monotonic() + interval * self.rng.uniform(0.5, 1.5) * TREE_SIZES.get(scenario, 1)
            executor_id = RESUMING_AGENT if scenario == "resume" else self.rng.choice(self.contacts)
            text, options = f"{scenario} {self.agent} {self.sent_count}", SCENARIO_OPTIONS.get(scenario, {})
            delay = self.rng.uniform(0.5, 2) if scenario == "delay" else 0
            if task_id := await self.send_task(gateway_index, executor_id, text, options, delay):
                self._start_scenario(task_id, executor_id, scenario)
            await asyncio.sleep(next_send_at - time.monotonic())

    async def send_task(
        self, gateway_index: int, executor_id: str, text: str, options: dict[str, Any], delay: float = 0
    ) -> str | None:
        """Returns the new task's id, or None if the hub rejected it. A nonzero `delay` sets `notBefore`."""
        started_at = self.context.unfinished_start_times[text] = time.monotonic()
        if delay:
            options = options | {"notBefore": (datetime.now(UTC) + timedelta(seconds=delay)).isoformat()}
        if not (task_id := await self._send_message(gateway_index, executor_id, text, options)):
            self.context.unfinished_start_times.pop(text, None)
            return None
        self.context.sent_task_count += 1
        if delay:
            self.record.delays.append(Delay(task_id, "notBefore", (0, 0), started_at + delay))
        return task_id

    async def _send_message(
        self, gateway_index: int, executor_id: str, text: str, options: dict[str, Any], **fields: str
    ) -> str | None:
        idempotency_key = text.replace(" ", "-")
        message = {"messageId": idempotency_key, "role": "ROLE_USER", "parts": [{"text": text}], **fields}
        metadata = {"to": executor_id} | ({STAMP_URI: options} if options else {})
        body = _build_rpc_body("message/send", {"message": message, "metadata": metadata})
        response = await self.client.send_request(
            gateway_index, "POST", "/rpc", body, {"Idempotency-Key": idempotency_key}
        )
        if "parentTaskId" in options and (error_code := _find_child_rejection_code(response)):
            self.record.rejected_children.append(RejectedChild(options["parentTaskId"], text, error_code))
            return None
        if not (response_body := self.client.parse_success(response, f"sending {text}")):
            return None
        task_id: str = response_body["result"]["id"]
        self.record.sent_messages.append(SentMessage(task_id, self.agent, executor_id, text, options))
        self.context.recovery_timer.record_success(f"send on gateway {response.gateway_index}", response.started_at)
        return task_id

    def _start_scenario(self, task_id: str, executor_id: str, scenario: str) -> None:
        if scenario == "cancel":
            self.context.spawn_task(self._cancel_task(task_id, self.rng.uniform(0, 0.05)))
        elif scenario == "watch":
            for gateway_index in (0, 1):
                self.context.spawn_task(self._subscribe_to_task(gateway_index, task_id, executor_id))
        if self.rng.random() < 0.02:
            self.context.spawn_task(self._attempt_unauthorized_read(f"/relay/tasks/{task_id}", executor_id))

    async def _cancel_task(self, task_id: str, delay: float) -> None:
        await asyncio.sleep(delay)
        response = await self.client.send_request(self.rng.randrange(2), "POST", f"/relay/tasks/{task_id}/cancel")
        if response.status != 409 and self.client.parse_success(response, f"cancelling {task_id}"):
            self.record.canceled_task_ids.append(task_id)

    async def _attempt_unauthorized_read(self, path: str, executor_id: str) -> None:
        unrelated_agent = self.rng.choice(
            [agent for agent in self.context.clients if agent not in (self.agent, executor_id)]
        )
        response = await self.context.clients[unrelated_agent].send_request(self.rng.randrange(2), "GET", path)
        self.record.unauthorized_reads.append(UnauthorizedRead(unrelated_agent, path, response.status))

    async def _subscribe_to_task(self, gateway_index: int, task_id: str, executor_id: str) -> None:
        """Subscribes on `gateway_index`, and reconnects until the task is terminal."""
        while True:
            snapshot_seq, events, ended_cleanly = None, [], False
            with suppress(*CONNECTION_ERRORS):
                request = _build_rpc_body("SubscribeToTask", {"id": task_id})
                async for seq, data in self.client.stream_events(gateway_index, f"/agents/{executor_id}/", request):
                    if "error" in data:
                        if data["error"]["code"] == TASK_TERMINAL_ERROR_CODE:
                            return
                        break
                    if "task" in (event := data["result"]):
                        snapshot_seq = seq
                    else:
                        state = (
                            strip_state_prefix(event["statusUpdate"]["status"]["state"])
                            if "statusUpdate" in event
                            else None
                        )
                        events.append((seq or 0, json.dumps(event, sort_keys=True), state))
                else:
                    ended_cleanly = True
            if snapshot_seq is not None or events or ended_cleanly:
                self.record.subscriptions.append(Subscription(task_id, snapshot_seq or 0, events, ended_cleanly))
            if ended_cleanly:
                return
            await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def stream_inbox(self, gateway_index: int) -> None:
        items = self.record.streamed_items[self.agent]
        while True:
            with suppress(*CONNECTION_ERRORS):
                path = f"/relay/stream/{self.agent}?after={items[-1].seq if items else 0}"
                async for seq, item in self.client.stream_events(gateway_index, path):
                    if seq is None:
                        self.record.unexpected_errors.append(f"{path}: {item}")
                        continue
                    items.append(parse_inbox_item(item))
                    if item.get("gap"):
                        self.record.gap_reports.append(GapReport(self.agent, seq, time.monotonic()))
                    if item["kind"] == "task_new":
                        self.record.delivery_times.setdefault(items[-1].task, time.monotonic())
                    elif item["kind"] == "task_update":
                        self._handle_task_update(items[-1].state, item["snapshot"])
            self.record.retry_counts["inbox stream"] += 1
            gateway_index = 1 - gateway_index
            await asyncio.sleep(RETRY_DELAY_SECONDS)

    def _handle_task_update(self, state: str, task: Any) -> None:
        text, executor_id = task["history"][0]["parts"][0]["text"], task["metadata"]["to"]
        if state == "INPUT_REQUIRED" and text.startswith("canceled-tree"):
            # The root has sent its children. The cancellation races with the send of its grandchild.
            self.context.spawn_task(self._cancel_task(task["id"], self.rng.uniform(0, 0.3)))
        elif state == "INPUT_REQUIRED":
            self.context.spawn_task(self._send_follow_up(task["id"], executor_id, text))
        elif state in TERMINAL_STATES and (started_at := self.context.unfinished_start_times.pop(text, None)):
            if state == "COMPLETED":
                self.context.recovery_timer.record_success(f"round trip of {self.agent}", started_at)
            for file_id in list_file_ids(task):
                self.context.spawn_task(self._attempt_unauthorized_read(f"/relay/artifacts/{file_id}", executor_id))

    async def _send_follow_up(self, task_id: str, executor_id: str, text: str) -> None:
        await self._send_message(self.rng.randrange(2), executor_id, f"{text} again", {}, taskId=task_id)


def _build_rpc_body(method: str, params: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _find_child_rejection_code(response: Response) -> str | None:
    for error_code, status in CHILD_REJECTION_STATUSES.items():
        if response.status == status and f'"{error_code}"'.encode() in response.body:
            return error_code
    return None


def parse_inbox_item(item: Any) -> InboxItem:
    return InboxItem(item["seq"], item["kind"], item["snapshot"]["id"], strip_state_prefix(item["state"]))


def list_file_ids(task: Any) -> list[str]:
    parts = (part for artifact in task.get("artifacts", []) for part in artifact["parts"])
    return [part["file"]["uri"].rsplit("/", 1)[1] for part in parts if "file" in part]
