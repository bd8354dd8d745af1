"""A target's workers. More than one is started only when requests overlap."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bisect_tool.reference.interrupt import POLL_SECONDS, check_limits
from bisect_tool.targets.background import Background, Deferred
from bisect_tool.targets.worker.process import Worker, WorkerProcess

MOST_WORKERS = 4  # The search seldom knows more of its next probes than this.
WORKER_BYTES = 500 * 10**6  # With its converter loaded, and
WORKER_BYTES_A_WEIGHT = 32  # with eight copies of float32 weights.
LONG_MODEL = 100  # Nodes. From here on, a spare worker can start while the first converts.
SLOW_START_SECONDS = 3  # What a converter in Python takes to import. Until as much is spent, a second one is a loss.


class WorkerPool:
    """Lends each worker to one request at a time. `make_spare` gets the new one's number."""

    def __init__(self, first: Worker, make_spare: Callable[[int], WorkerProcess] | None, starts_slowly: bool) -> None:
        self.first, self._make_spare = first, make_spare
        self._starts_slowly, self._most_spare, self._busy_seconds = starts_slowly, 0, 0.0
        self.background, self._starting = Background(), Background()
        self._spares: list[WorkerProcess] = []
        self._idle, self._loads = [first], dict[Worker, str]()
        self._lock = threading.Condition()
        self.keeps_loaded = False
        """Whether there is memory for a worker to keep a model loaded."""

    def allow_spares(self, memory: int, weights: int) -> None:
        """As many as there are cores for, and `memory` for with a model of this many `weights`."""
        if self._make_spare:
            fitting = memory // (WORKER_BYTES + WORKER_BYTES_A_WEIGHT * weights)
            self._most_spare = min(os.cpu_count() or 1, MOST_WORKERS, fitting + 1) - 1
            self.keeps_loaded = fitting > 0

    @property
    def can_have_spares(self) -> bool:
        """True of a light converter on this machine."""
        return self._make_spare is not None

    @property
    def spare_workers(self) -> int:
        is_too_early = self._starts_slowly and not self._spares and self._busy_seconds < SLOW_START_SECONDS
        return 0 if is_too_early else self._most_spare

    def expect(self, nodes: int) -> None:
        """A model of this many `nodes` is about to be converted."""
        if nodes >= LONG_MODEL and self._most_spare and not self._spares:
            if self._idle:  # Its start comes first.
                with self.borrow() as worker:
                    worker.wait_until_ready()
            self._add_spare()

    @contextmanager
    def borrow(self, load: str = "", goes_on: bool = False) -> Iterator[Worker]:
        """The first that is ready: one that is busy now may be so before a new one has started.

        With a `load`, the worker will keep that model loaded. It `goes_on` with one that has it already.
        """
        with self._lock:
            if not self._idle:
                self._add_spare()
            while not self._idle:
                check_limits()
                self._lock.wait(POLL_SECONDS)
            check_limits()
            holders = (each for each in self._idle if goes_on and self._loads.get(each) == load)
            worker = next(holders, None) or (min(self._idle, key=self._load_order) if load else self._idle[-1])
            self._idle.remove(worker)
            if load:
                self._loads = {each: its for each, its in self._loads.items() if each is not worker} | {worker: load}
        began, is_stopped = time.monotonic(), True
        try:
            yield worker
            is_stopped = False
        finally:
            self._busy_seconds += time.monotonic() - began
            self._put_back(worker, is_stopped)

    def _load_order(self, worker: Worker) -> int:
        """The latest load is the likeliest to be needed again."""
        return list(self._loads).index(worker) if worker in self._loads else -1

    def _put_back(self, worker: Worker, is_stopped: bool = False) -> None:
        with self._lock:
            self._idle.insert(0 if is_stopped else len(self._idle), worker)
            self._lock.notify()

    def _add_spare(self) -> None:
        with self._lock:
            if not self._make_spare or len(self._spares) >= self._most_spare:
                return
            self._spares.append(spare := self._make_spare(len(self._spares) + 1))

        def enlist() -> None:
            spare.wait_until_ready()
            self._put_back(spare)

        self._starting.start(Deferred(enlist))

    def close(self) -> None:
        """Abandons whatever runs ahead. The first worker is its owner's to stop."""
        self.background.close()
        self._starting.close()
        for spare in self._spares:
            spare.stop()
