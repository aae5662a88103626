"""Measures the time from the end of a fault until every kind of operation succeeds."""

import asyncio
import time
from contextlib import suppress


class RecoveryTimer:
    """Waits for one success of each probe. Only operations that started after the fault ended count."""

    def __init__(self, probes: list[str]) -> None:
        self._probes = probes
        self._start_time = float("inf")
        self._delays: dict[str, float] = {}
        self._all_succeeded = asyncio.Event()

    def is_pending(self, probe: str) -> bool:
        return self._start_time != float("inf") and probe not in self._delays

    def record_success(self, probe: str, started_at: float) -> None:
        if started_at >= self._start_time and probe not in self._delays:
            self._delays[probe] = time.monotonic() - self._start_time
            if len(self._delays) == len(self._probes):
                self._all_succeeded.set()

    async def measure_delays(self, start_time: float, timeout: float) -> dict[str, float | None]:
        self._start_time, self._delays = start_time, {}
        self._all_succeeded.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._all_succeeded.wait(), timeout)
        self._start_time = float("inf")
        return {probe: self._delays.get(probe) for probe in self._probes}
