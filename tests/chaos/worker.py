"""A tenant's workers, which claim tasks in batches and execute each task's scenario."""

import asyncio
import hashlib
import random

from .delegation import DELEGATING_SCENARIOS, Delegator
from .lease_client import LeaseClient, Step
from .record import Claim, Upload
from .run_context import RunContext

LEASE_SECONDS = 3
CLAIM_BATCH_SIZE = 50
# Exceeds the size of one S3 part.
LARGE_FILE_BYTES = 9 << 20


class Workers:
    def __init__(self, context: RunContext, agent: str, delegator: Delegator, seed: int) -> None:
        self.context, self.agent = context, agent
        self.client, self.record = context.clients[agent], context.record
        self.lease_client, self.delegator = LeaseClient(context, agent, LEASE_SECONDS), delegator
        self.upload_tasks: set[asyncio.Task[None]] = set()
        self.rng = random.Random(f"workers of {agent} {seed}")
        self.abandoned_claims: dict[str, Claim] = {}

    async def run_claim_loop(self, gateway_index: int) -> None:
        steps: list[Step] = []
        while True:
            # `wait` is 0 if the request has updates, so that their outcomes return immediately.
            claims = await self.lease_client.submit_steps(
                gateway_index, steps, max=CLAIM_BATCH_SIZE, wait=0 if steps else 5
            )
            steps = [step for claim, text in claims for step in self._execute_scenario(gateway_index, claim, text)]

    def _execute_scenario(self, gateway_index: int, claim: Claim, text: str) -> list[Step]:
        scenario = text.split()[0]
        if scenario == "abandon" and claim.term == (1, 1):
            self.abandoned_claims[claim.task] = claim
            return []
        if stale_claim := self.abandoned_claims.pop(claim.task, None):
            # The update under the expired lease precedes the update under the current lease.
            return [(stale_claim, 1, "COMPLETED"), (claim, 1, "COMPLETED")]
        if scenario == "question" and claim.term[0] == 1:
            return [(claim, 1, "INPUT_REQUIRED")]
        if scenario == "retry" and claim.term == (1, 1):
            return [(claim, 1, "SUBMITTED")]
        if scenario == "blocked":
            # No caller responds to AUTH_REQUIRED, so only the end of an ancestor can end this task.
            return [(claim, 1, "AUTH_REQUIRED")]
        if scenario in DELEGATING_SCENARIOS:
            self.context.spawn_task(self._delegate_task(gateway_index, claim, text))
        elif scenario == "watch":
            self.context.spawn_task(self._send_delayed_updates(claim))
        elif scenario == "file" or self._should_upload():
            upload_task = self.context.spawn_task(self._upload_file(gateway_index, claim))
            self.upload_tasks.add(upload_task)
            upload_task.add_done_callback(self.upload_tasks.remove)
        else:
            return [(claim, 1, None), (claim, 2, "COMPLETED")]
        return []

    async def _delegate_task(self, gateway_index: int, claim: Claim, text: str) -> None:
        state = await self.delegator.delegate_once(claim.task, text)
        await self.lease_client.submit_steps(gateway_index, [(claim, 1, state)], max=0)

    def _should_upload(self) -> bool:
        """Uploads are infrequent, so additional ones run while the upload probe is pending.

        At most one runs at a time. An unbounded number would queue beyond their lease expiry and delay the probe.
        """
        return self.context.recovery_timer.is_pending("upload") and not self.upload_tasks

    async def _send_delayed_updates(self, claim: Claim) -> None:
        for step_number, state in enumerate([None, "WORKING", None, "WORKING", "COMPLETED"], 1):
            await asyncio.sleep(0.1)
            await self.lease_client.submit_steps(step_number % 2, [(claim, step_number, state)], max=0)

    async def _upload_file(self, gateway_index: int, claim: Claim) -> None:
        content = self.rng.randbytes(LARGE_FILE_BYTES if self.rng.random() < 0.005 else self.rng.randrange(20_000))
        part_header = (
            b'--boundary-of-chaos\r\nContent-Disposition: form-data; name="file"; filename="result.bin"\r\n\r\n'
        )
        body = part_header + content + b"\r\n--boundary-of-chaos--\r\n"
        # Each lease uploads one file, so the lease is the idempotency key.
        headers = {"Content-Type": "multipart/form-data; boundary=boundary-of-chaos", "Idempotency-Key": claim.lease}
        path = f"/relay/tasks/{claim.task}/artifacts?lease={claim.lease}"
        response = await self.client.send_request(gateway_index, "POST", path, body, headers)
        if response.status != 409 and (artifact := self.client.parse_success(response, f"uploading to {claim.task}")):
            digest = hashlib.sha256(content).hexdigest()
            self.record.uploads.append(Upload(claim.task, self.agent, artifact["artifactId"], digest))
            self.context.recovery_timer.record_success("upload", response.started_at)
            await self.lease_client.submit_steps(gateway_index, [(claim, 1, "COMPLETED")], max=0)
