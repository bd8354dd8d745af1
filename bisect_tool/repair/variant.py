"""The model at one point on its way to a cure, with the target's settings at that point."""

import math
from copy import copy
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.samples import Sample
from bisect_tool.repair.result import Change, Cut, FaultFix
from bisect_tool.rewrite.interface import Interface
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.checks.check import Check
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.targets.contract import Failure, Target

IMPROVED_BELOW = 1 / 2  # Of the error before. Another order of rounding changes it by less.


class Reach(IntEnum):
    """How far a model gets through the checks of a match, which go on to other sizes after the second call."""

    NOTHING = auto()
    FIRST_CALL = auto()
    SECOND_CALL = auto()
    ALL = auto()


@dataclass(frozen=True, eq=False)
class Variant:
    """Whatever is asked of it is worked out once."""

    run: OpenRun
    graph: Graph
    target: Target
    sample: Tensors
    """The inputs that it is searched on, as the user's model takes them."""
    interface: Interface = field(default_factory=Interface)
    changes: tuple[Change, ...] = ()
    fixes: tuple[FaultFix, ...] = ()
    cuts: tuple[Cut, ...] = ()

    def changed(self, model: onnx.ModelProto | None = None, *changes: Change, **others: Any) -> "Variant":
        graph = self.graph if model is None else Graph(model, self.graph.data_folder)
        return replace(self, graph=graph, changes=(*self.changes, *changes), **others)

    def noting(self, fix: FaultFix) -> "Variant":
        """A copy keeps all that was worked out."""
        noted = copy(self)
        object.__setattr__(noted, "fixes", (*self.fixes, fix))
        return noted

    def invariants_of(self, model: onnx.ModelProto) -> Invariants:
        return self.changed(model).invariants

    @cached_property
    def prober(self) -> Prober:
        reference = self.run.reference(self.interface.feeds(self.graph, self.sample), self.graph)
        return self.run.prober(reference).on(self.target)

    @cached_property
    def invariants(self) -> Invariants:
        self.run.journal.doing("Running every node in the reference")
        return Invariants(self.graph, self.prober.values)

    @cached_property
    def _unsearched(self) -> Diagnosis:
        run, feeds = self.run, self.prober.reference.feeds
        others = [Sample(each.name, partial(self._taken, each)) for each in run.samples[1:]]
        feed = {
            output: name for output, name in run.spec.feed.items() if output in self.graph.outputs and name in feeds
        }
        spec = replace(run.spec, find_all=False, feed=feed, steps=run.spec.steps if feed else None)
        return Diagnosis(self.prober, spec, [Sample(run.samples[0].name, lambda: dict(feeds)), *others], run.criterion)

    def _taken(self, sample: Sample) -> dict[str, np.ndarray]:
        return self.interface.feeds(self.graph, sample.load())

    @cached_property
    def disagreeing(self) -> Check | None:
        """The first of a match's checks that it fails. No culprit has been looked for."""
        return self._unsearched.next_disagreeing()

    @property
    def mismatch(self) -> Probe | None:
        return self.disagreeing.baseline if self.disagreeing else None

    @property
    def failure(self) -> Failure | None:
        return self.mismatch.failure if self.mismatch else None

    @property
    def error(self) -> float:
        """0 for a match, and infinite for a failure."""
        return 0 if self.mismatch is None else math.inf if self.failure else self.mismatch.error

    @property
    def reach(self) -> Reach:
        if (check := self.disagreeing) is None:
            return Reach.ALL
        return (
            Reach.SECOND_CALL
            if check.prober.converted_at
            else Reach.FIRST_CALL
            if check.prober.earlier
            else Reach.NOTHING
        )

    def is_better_than(self, other: "Variant") -> bool:
        return self.error < other.error * IMPROVED_BELOW if self.reach is other.reach else self.reach > other.reach

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """It has no culprit if the mismatch was rounding that nobody would notice."""
        self.disagreeing  # noqa: B018  # The search uses the checks up.
        return self._unsearched.run()
