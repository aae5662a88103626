"""Blocking sends at a fixed rate, and workers that complete them. Both reuse connections and never retry."""

import itertools
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from harness import Agent, Hub, assert_success, build_message, get_state, get_text, wait_until

SENDS_PER_SECOND = 10
WORKER_COUNT = 3
# A slow task outlasts an internal service's drain, but not the gateway's.
SLOW_TASK_SECONDS = 7
SLOW_TASK_TEXT = "slow"
SENDS_PER_SLOW_TASK = 20


@dataclass
class Send:
    start_time: float
    end_time: float
    # None if the call failed.
    task: dict | None


class Traffic:
    """A context manager. On exit, it waits for the calls in progress."""

    def __init__(self, hub: Hub) -> None:
        self.caller, self.executor = hub.register_pair()
        self.sends: list[Send] = []
        # The errors of sends, claims and updates.
        self.failures: list[str] = []
        self._stop_sending, self._stop_working = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(64)

    def __enter__(self) -> "Traffic":
        self._workers = [self._threads.submit(self._run_worker, self.executor, 2) for _ in range(WORKER_COUNT)]
        # The caller receives no tasks, so its claims outlast every drain.
        self._workers.append(self._threads.submit(self._run_worker, self.caller, 30))
        self._sender = self._threads.submit(self._run_sender)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_sending.set()
        try:
            self._sender.result()
        finally:
            self._stop_working.set()
        # Ends the caller's waiting claim.
        with self._record_failure("send"):
            self.executor.send(self.caller)
        for worker in self._workers:
            worker.result()
        self._threads.shutdown()

    def list_completed_tasks(self) -> list[dict]:
        return [send.task for send in self.sends if send.task]

    def wait_for_successes(self, success_count: int = SENDS_PER_SECOND) -> float:
        """Waits until that many sends that start from now on have succeeded. Returns the earliest end time."""
        start_time = time.monotonic()

        def list_end_times() -> list[float]:
            return [send.end_time for send in list(self.sends) if send.task and send.start_time > start_time]

        wait_until(lambda: len(list_end_times()) >= success_count, 120, f"{success_count} successful sends")
        return min(list_end_times())

    def format_summary(self) -> str:
        return f"{len(self.sends)} sends, {len(self.failures)} failed calls, load average {os.getloadavg()[0]:.1f}"

    @contextmanager
    def _record_failure(self, operation: str) -> Iterator[None]:
        try:
            yield
        except (AssertionError, httpx.TransportError) as error:
            self.failures.append(f"{time.strftime('%H:%M:%S', time.gmtime())} {operation}: {error!r}")
            # Limits the request rate of a worker during an outage.
            time.sleep(1 / SENDS_PER_SECOND)

    def _run_sender(self) -> None:
        start_time, futures = time.monotonic(), []
        with ThreadPoolExecutor(64 * SENDS_PER_SECOND) as threads:
            for index in itertools.count():
                if self._stop_sending.wait(start_time + index / SENDS_PER_SECOND - time.monotonic()):
                    break
                text = f"message {index}" if index % SENDS_PER_SLOW_TASK else SLOW_TASK_TEXT
                futures.append(threads.submit(self._send_message, text))
        for future in futures:
            future.result()

    def _send_message(self, text: str) -> None:
        start_time, completed_task = time.monotonic(), None
        with self._record_failure("send"):
            response = self.caller.call_a2a_method(self.executor, "SendMessage", {"message": build_message(text)})
            task = assert_success(response)["task"]
            assert (get_state(task), get_text(task)) == ("COMPLETED", text), task["status"]
            completed_task = task
        self.sends.append(Send(start_time, time.monotonic(), completed_task))

    def _run_worker(self, agent: Agent, wait_seconds: int) -> None:
        while not self._stop_working.is_set():
            with self._record_failure("claim"):
                # A short lease returns a task to the queue if its update fails.
                for claim in agent.claim_tasks(wait=wait_seconds, max=100, leaseSeconds=SLOW_TASK_SECONDS + 5):
                    self._threads.submit(self._complete_task, agent, claim)

    def _complete_task(self, agent: Agent, claim: dict) -> None:
        """Replies with the text of the task's message."""
        text = get_text(claim["task"]["history"][0])
        if text == SLOW_TASK_TEXT:
            time.sleep(SLOW_TASK_SECONDS)
        with self._record_failure("update"):
            agent.update_task(claim["task"], "completed", text, lease=claim["lease"])
