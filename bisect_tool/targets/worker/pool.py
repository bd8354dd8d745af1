"""A target's workers. More than one is started only when requests overlap."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from bisect_tool.reference.interrupt import POLL_SECONDS, check_limits
from bisect_tool.targets.background import Background, Deferred
from bisect_tool.targets.worker.process import Worker, WorkerProcess

MOST_WORKERS = 4  # The search seldom knows more of its next probes than this.


class WorkerPool:
    """Lends each worker to one request at a time. `make_spare` gets the new one's number."""

    def __init__(self, first: Worker, make_spare: Callable[[int], WorkerProcess] | None = None) -> None:
        self.first, self._make_spare = first, make_spare
        self.most_spare = min(os.cpu_count() or 1, MOST_WORKERS) - 1 if make_spare else 0
        self.background, self._starting = Background(), Background()
        self.busy_seconds = 0.0
        self._spares: list[WorkerProcess] = []
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._idle.put(first)
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self) -> Iterator[Worker]:
        """The first that is ready: one that is busy now may be so before a new one has started."""
        if self._idle.empty():
            self.add_spare()
        while True:
            check_limits()
            with suppress(queue.Empty):
                worker = self._idle.get(timeout=POLL_SECONDS)
                break
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def add_spare(self) -> None:
        with self._lock:
            if not self._make_spare or len(self._spares) >= self.most_spare:
                return
            self._spares.append(spare := self._make_spare(len(self._spares) + 1))

        def enlist() -> None:
            spare.wait_until_ready()
            self._idle.put(spare)

        self._starting.start(Deferred(enlist))

    def close(self) -> None:
        """Abandons whatever runs ahead. The first worker is its owner's to stop."""
        self.background.close()
        self._starting.close()
        for spare in self._spares:
            spare.stop()
