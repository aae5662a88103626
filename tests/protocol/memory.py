"""Samples a hub's resident memory."""

import threading

import psutil

MB = 1_000_000


class MemoryGrowth:
    """After the `with` block, `peak_bytes` is the maximum increase of the hub's RSS over its initial value."""

    def __init__(self, hub):
        self._process = psutil.Process(hub.process.pid)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._sample_memory, daemon=True)
        self.peak_bytes = 0

    def __enter__(self):
        self._initial_rss = self._process.memory_info().rss
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._thread.join()

    def _sample_memory(self):
        while not self._stop_event.wait(0.02):
            self.peak_bytes = max(self.peak_bytes, self._process.memory_info().rss - self._initial_rss)
