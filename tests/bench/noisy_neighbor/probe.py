"""The other tenant: sends a task and gets it every 20 ms. Runs as a script, so that the load cannot block its timers.

The first line of stdin is its configuration, as JSON. The following lines alternately start and stop a measurement,
and each stop prints the samples as one line of JSON.
"""

import json
import re
import secrets
import select
import socket
import sys
import time
from collections import Counter
from dataclasses import dataclass

INTERVAL_SECONDS = 0.02
TIMEOUT_SECONDS = 5


@dataclass
class Probe:
    port: int
    token: str
    recipient_id: str
    # The task id for GET requests. Each successful send replaces it.
    task_id: str
    reuses_connection: bool
    connection: socket.socket | None = None

    def measure_until_input(self) -> dict:
        latencies_ms, failures = {"send": [], "get": []}, Counter()

        def time_request(operation: str, request_line: str, body: str = "") -> bytes | None:
            """A failed request is also a sample, so that a timeout raises the percentiles."""
            start_time = time.perf_counter()
            try:
                status, response_body = self._send_request(request_line, body)
            except OSError as error:
                status, response_body = type(error).__name__, b""
                self._close_connection()
            latencies_ms[operation].append(1000 * (time.perf_counter() - start_time))
            if status == 200 and b"TASK_STATE_SUBMITTED" in response_body:
                return response_body
            failures[str(status)] += 1
            return None

        while True:
            next_time = time.monotonic() + INTERVAL_SECONDS
            if response_body := time_request("send", "POST /rpc", self._build_send_body()):
                self.task_id = json.loads(response_body)["result"]["id"]
            time_request("get", f"GET /relay/tasks/{self.task_id}")
            if not self.reuses_connection:
                self._close_connection()
            if select.select([sys.stdin], [], [], max(0, next_time - time.monotonic()))[0]:
                self._close_connection()
                return {"latencies_ms": latencies_ms, "failures": failures}

    def _build_send_body(self) -> str:
        message = {"messageId": secrets.token_hex(12), "role": "ROLE_USER", "parts": [{"text": secrets.token_hex(128)}]}
        params = {"message": message, "metadata": {"to": self.recipient_id}}
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": params})

    def _send_request(self, request_line: str, body: str) -> tuple[int, bytes]:
        self.connection = self.connection or socket.create_connection(("127.0.0.1", self.port), TIMEOUT_SECONDS)
        headers = f"Host: hub\r\nAuthorization: Bearer {self.token}\r\nContent-Type: application/json\r\n"
        self.connection.sendall(
            f"{request_line} HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        response = b""
        while data := self.connection.recv(1 << 16):
            response += data
            head, separator, response_body = response.partition(b"\r\n\r\n")
            length_match = re.search(rb"(?i)content-length: (\d+)", head)
            if separator and (
                len(response_body) >= int(length_match[1]) if length_match else response_body.endswith(b"0\r\n\r\n")
            ):
                return int(head[9:12]), response_body
        raise ConnectionResetError("the hub closed the connection before the end of the response")

    def _close_connection(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None


def main() -> None:
    # Unbuffered, because `select` does not report a line that is already in a buffer.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as commands:
        probe = Probe(**json.loads(commands.readline()))
        while commands.readline():
            samples = probe.measure_until_input()
            if commands.readline():
                print(json.dumps(samples), flush=True)


if __name__ == "__main__":
    main()
