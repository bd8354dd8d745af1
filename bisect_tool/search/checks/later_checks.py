"""The checks that follow the first call, as probers that spare workers can start on early."""

from collections.abc import Iterable
from functools import partial

from bisect_tool.search.probes.prober import Prober
from bisect_tool.spec import RunSpec
from bisect_tool.targets.background import Deferred


class LaterChecks:
    """Each prober is made once, so that whoever asks for its baseline gets the one that was started."""

    def __init__(self, first: Prober, spec: RunSpec) -> None:
        self._target, stock = first.target, first.target.stock
        self.second_call = first.second_call
        self.stock = first.on(stock) if stock and not (spec.precision or spec.options) else None
        self._started: dict[Prober, Deferred[object]] = {}

    def start(self, probers: Iterable[Prober | None]) -> bool:
        """If there is a spare worker. Says whether any is at work now."""
        for prober in filter(None, probers) if self._target.spare_workers else ():
            task = self._started.setdefault(prober, Deferred(partial(prober.baseline, work_ahead=False)))
            self._target.background.start(task)
        return bool(self._started)

    def cancel(self) -> None:
        while self._started:
            self._target.background.cancel(self._started.popitem()[1])
