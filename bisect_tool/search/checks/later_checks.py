"""The checks that follow the first call, as probers that spare workers can start on early."""

from collections.abc import Iterable
from dataclasses import replace

from bisect_tool.inputs.values import rolled
from bisect_tool.search.probes.prober import Prober
from bisect_tool.spec import RunSpec
from bisect_tool.targets.background import Deferred


class LaterChecks:
    """Each prober is made once, so that whoever asks for its baseline gets the one that was started."""

    def __init__(self, first: Prober, spec: RunSpec) -> None:
        self._first, stock = first, first.target.stock
        self.second_call = replace(first, earlier=first.reference.on(rolled(first.graph, first.reference.feeds)))
        self.stock = first.on(stock) if stock and not (spec.precision or spec.options) else None
        self._started: Deferred[object] | None = None

    def start(self, probers: Iterable[Prober | None]) -> bool:
        """One after another on a spare worker, if there is one that is not at such work already."""
        target = self._first.target
        if not target.spare_workers or self._started in target.background.running:
            return False
        if not (waiting := list(filter(None, probers))):
            return False
        self._started = Deferred(lambda: [each.baseline(work_ahead=False) for each in waiting])
        target.background.start(self._started)
        return True

    def cancel(self) -> None:
        if self._started:
            self._first.target.background.cancel(self._started)
            self._started = None
