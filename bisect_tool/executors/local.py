"""Where tasks run: in processes of this machine, or on a Dask cluster. A task cannot tell which."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from bisect_tool.errors import UsageError
from bisect_tool.progress import Progress
from bisect_tool.search.result import Step
from bisect_tool.text import quoted

T = TypeVar("T")
R = TypeVar("R")
MOST_JOBS = 256
TRIES = 2
LOST = "Every process that tried it died. The reference may crash on it, or memory may have run out."


class Executor(Protocol):
    """Runs tasks side by side. Unless it `shares_files`, a task must carry the files that it needs."""

    shares_files: bool

    def map(self, function: Callable[[Any, T], R], common: object, tasks: Iterable[T]) -> Iterator[tuple[T, R | None]]:
        """Each task with `function(common, task)`, as they end. Only a few tasks are drawn ahead.

        The result is None for a task that took down every process that tried it.
        """


def announce(progress: Progress, text: str) -> None:
    progress.step(Step("prepare", text, None, 0))


@contextmanager
def executor_for(jobs: int | None, cluster: str | None, progress: Progress) -> Iterator[Executor]:
    if jobs is not None and not 0 < jobs <= MOST_JOBS:
        raise UsageError(f"--jobs is {jobs}. Expected 1 to {MOST_JOBS}.")
    if cluster is None:
        with Processes(jobs or 1) as processes:
            yield processes
        return
    if jobs is not None:
        raise UsageError("--jobs cannot go with --cluster, where each thread of each worker is a job.")
    try:
        from bisect_tool.executors.cluster import connected
    except ModuleNotFoundError:
        raise UsageError(f"--cluster {quoted(cluster)} needs Dask: pip install distributed") from None
    with connected(cluster.strip(), partial(announce, progress)) as remote:
        yield remote


class Processes:
    """The executor for this machine. Each job has its own pool, so that a segfault takes only its own task down."""

    shares_files = True

    def __init__(self, jobs: int) -> None:
        self._context = multiprocessing.get_context("spawn")
        self._lifeline, self._our_end = self._context.Pipe(duplex=False)
        self._pools = [self._pool() for _ in range(jobs)]

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error:
            self._our_end.close()
        for pool in self._pools:
            pool.shutdown()
        self._our_end.close()

    def map(self, function: Callable[[Any, T], R], common: object, tasks: Iterable[T]) -> Iterator[tuple[T, R | None]]:
        running: dict[Future[R], tuple[int, T, int]] = {}

        def start(job: int, task: T, tries: int = 1) -> None:
            try:
                future = self._pools[job].submit(function, common, task)
            except BrokenProcessPool:
                self._pools[job] = self._pool()
                future = self._pools[job].submit(function, common, task)
            running[future] = job, task, tries

        def finished() -> Iterator[tuple[T, R | None]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, task, tries = running.pop(future)
                lost = isinstance(future.exception(), BrokenProcessPool)
                if lost and tries < TRIES:
                    start(job, task, tries + 1)
                else:
                    yield task, None if lost else future.result()

        for task in tasks:
            while len(running) == len(self._pools):
                yield from finished()
            start(min(set(range(len(self._pools))) - {job for job, _, _ in running.values()}), task)
        while running:
            yield from finished()

    def _pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, self._context, _follow_parent, (self._lifeline,))


def _follow_parent(lifeline: Any) -> None:
    """Ctrl-C is the parent's to handle. This process ends when the parent lets go of the line, or is killed."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)  # A target's worker sees that it is orphaned, and clears up.

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
