"""Probes on spare workers, before the search asks for them. It asks the same questions on any number of cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.targets.background import Deferred

T = TypeVar("T")
R = TypeVar("R")


def start_beside(prober: Prober, current: Probe, upcoming: Iterable[Probe]) -> list[Probe]:
    """Start `current`, and as many of `upcoming` as leave a worker free for whatever turns out to be next."""
    background, task = prober.target.background, current.result
    spare = 0 if prober.hurried else prober.target.spare_workers  # A busy machine would pass for a hang.
    if not spare or not isinstance(task, Deferred) or task.is_done:
        return []
    background.start(task)
    started, upcoming = [], iter(upcoming)
    for _ in range(spare - sum(each is not task for each in background.running)):
        if (probe := next(upcoming, None)) is None:
            break
        started.append(probe)
        if isinstance(probe.result, Deferred):
            background.start(probe.result)
    return started


def in_turn(prober: Prober, probes: Iterable[Probe]) -> Iterator[Probe]:
    """The same probes, while spare workers run those that come next."""
    upcoming, started = iter(probes), deque[Probe]()
    while current := started.popleft() if started else next(upcoming, None):
        started += start_beside(prober, current, upcoming)
        yield current


def each_in_turn(prober: Prober, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, for work that asks the target. The next items are at work meanwhile, so they must not share any state."""
    tasks, ahead = [Deferred(partial(work, each)) for each in items], prober.target.spare_workers
    for at, task in enumerate(tasks):
        for each in tasks[at : at + 1 + ahead] if ahead and tasks[1:] else ():
            prober.target.background.start(each)
        yield task.result()
