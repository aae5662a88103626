"""The Rust client waits for `Retry-After`. Delays have only lower bounds, which a slow machine cannot violate."""

import json
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import httpx
import pytest

from harness import Hubctl, wait_until

ACCOUNTS_PATH, CLAIM_PATH = "/relay/admin/accounts", "/relay/tasks/claim"
MAX_SINGLE_CALL_DELAY_SECONDS = 10


class ErrorProxy(ThreadingHTTPServer):
    """Forwards requests to a hub, after it has returned each `(status, retry_after)` in `errors[path]` once."""

    def __init__(self, hub, errors):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.hub, self.errors = f"http://127.0.0.1:{self.server_port}", hub, errors
        self.request_times = defaultdict(list)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def list_delays(self, path):
        return [end_time - start_time for start_time, end_time in pairwise(self.request_times[path])]

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        path, body = self.path.partition("?")[0], self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.request_times[path].append(time.monotonic())
        if self.server.errors.get(path):
            status, retry_after = self.server.errors[path].pop(0)
            content = json.dumps({"ok": False, "error": "refused by the proxy"}).encode()
            self.write_response(status, {} if retry_after is None else {"Retry-After": retry_after}, [content])
            return
        options = {"headers": {"Authorization": self.headers["Authorization"]}, "content": body}
        with (
            suppress(httpx.TransportError, OSError),
            self.server.hub.http.stream(self.command, self.path, **options) as response,
        ):
            self.write_response(
                response.status_code, {"Content-Type": response.headers["Content-Type"]}, response.iter_raw()
            )

    def write_response(self, status, headers, chunks):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass

    do_GET = do_POST = do_PUT = handle_request


@pytest.fixture(scope="module", autouse=True)
def workers(hub, tmp_path_factory):
    """The agent and the proxy of two workers, by scenario. Their delays elapse while the other tests run."""
    with ExitStack() as stack:

        def start_worker(errors):
            agent = hub.register()
            errors_by_path = {path: list(errors) for path in (CLAIM_PATH, f"/relay/stream/{agent.id}")}
            proxy = stack.enter_context(closing(ErrorProxy(hub, errors_by_path)))
            hubctl = stack.enter_context(closing(Hubctl(proxy.url, tmp_path_factory.mktemp("worker"))))
            hubctl.spawn("agent", "--id", agent.id, "--exec", "cat", env={"A2A_TOKEN": agent.token})
            return agent, proxy

        yield {
            "throttled": start_worker([(429, MAX_SINGLE_CALL_DELAY_SECONDS + 1)]),
            "disconnected": start_worker([(502, None)] * 6),
        }


@pytest.fixture
def run_single_call(hub, make_hubctl, auto_close):
    """`run_single_call(errors, status)` returns the command's stderr and the delays between its attempts."""

    def run_command(errors, status):
        proxy = auto_close(ErrorProxy(hub, {ACCOUNTS_PATH: errors}))
        env = {"A2A_ADMIN_TOKEN": hub.admin_token}
        result = make_hubctl(proxy.url).run_command("admin", "accounts", env=env, status=status)
        return result.stderr, proxy.list_delays(ACCOUNTS_PATH)

    return run_command


def test_a_single_call_waits_for_retry_after(run_single_call):
    _, delays = run_single_call([(503, 1), (429, 1)], status=0)
    assert len(delays) == 2 and min(delays) >= 1, delays


def test_a_single_call_fails_after_four_retries(run_single_call):
    stderr, delays = run_single_call([(429, 0)] * 6, status=1)
    assert len(delays) == 4 and "refused by the proxy" in stderr


@pytest.mark.parametrize(("http_status", "exit_status"), [(429, 1), (503, 4)])
def test_a_single_call_is_not_retried_if_retry_after_exceeds_10_seconds(run_single_call, http_status, exit_status):
    stderr, delays = run_single_call([(http_status, MAX_SINGLE_CALL_DELAY_SECONDS + 1)], exit_status)
    assert delays == [] and "refused by the proxy" in stderr


def test_a_malformed_retry_after_is_ignored(run_single_call):
    _, delays = run_single_call([(503, "soon"), (503, -1)], status=0)
    assert len(delays) == 2


def wait_for_delays(agent, proxy, delay_count):
    """Returns the first `delay_count` delays of the worker's claims and of its inbox stream, once it serves a task."""
    paths = (CLAIM_PATH, f"/relay/stream/{agent.id}")
    wait_until(lambda: all(len(proxy.list_delays(path)) >= delay_count for path in paths), 60, "the last retry")
    agent.wait_for_state(agent.send(agent), "completed")
    return [proxy.list_delays(path)[:delay_count] for path in paths]


def test_a_workers_backoff_grows_to_at_least_3_seconds(workers):
    for delays in wait_for_delays(*workers["disconnected"], 6):
        assert all(delay >= min(0.1 * 2**index, 3) for index, delay in enumerate(delays)), delays


def test_a_worker_waits_for_a_retry_after_that_a_single_call_would_not(workers):
    for [delay] in wait_for_delays(*workers["throttled"], 1):
        assert delay >= MAX_SINGLE_CALL_DELAY_SECONDS + 1
