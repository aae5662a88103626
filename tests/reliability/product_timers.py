"""Runs a scenario that needs a short hub timer (a lease, a token's TTL) on a machine of any speed."""

import time
from contextlib import contextmanager

TIMER_DURATIONS = (3, 6, 12, 24)


class Stopwatch:
    """An upper bound on the seconds that have counted against the product's timer."""

    def __init__(self):
        self.reset()

    def reset(self):
        self._started_at = time.monotonic()
        self._stopped_at = None

    def stop(self):
        """Stops counting. Call it after the last step that requires the timer to be unexpired."""
        self._stopped_at = time.monotonic()

    def get_elapsed_seconds(self):
        return (self._stopped_at or time.monotonic()) - self._started_at

    @contextmanager
    def pause(self):
        paused_at = time.monotonic()
        yield
        self._started_at += time.monotonic() - paused_at


def run_with_timer(scenario, margin=0.0):
    """Calls `scenario(duration, stopwatch)`, which sets a product timer to `duration` seconds.

    A failed assertion is final unless the stopwatch shows that the timer may have expired before the scenario's steps
    ended. Only then is the scenario repeated, with twice the duration. `margin` is the timer's imprecision in seconds.
    """
    for duration in TIMER_DURATIONS:
        stopwatch = Stopwatch()
        try:
            return scenario(duration, stopwatch)
        except AssertionError:
            if stopwatch.get_elapsed_seconds() + margin < duration or duration == TIMER_DURATIONS[-1]:
                raise


def sleep_until(epoch_seconds):
    time.sleep(max(0, epoch_seconds - time.time()))
