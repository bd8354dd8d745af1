"""One experiment on a target, and how it came out."""

from dataclasses import dataclass
from functools import cached_property

import onnx

from bisect_tool.compare.difference import Difference, compare, error_of, exceeds
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.result import Answer
from bisect_tool.targets.background import Deferred
from bisect_tool.targets.contract import (
    Failure,
    FailureMode,
    Outcome,
)


@dataclass(frozen=True, eq=False)
class Probe:
    """A model that the target was given, what should have come out, and what did."""

    nodes: tuple[Node, ...]
    model: onnx.ModelProto
    feeds: Tensors
    expected: Tensors
    result: Outcome | Deferred[Outcome]
    """If deferred, the target is asked when the outcome is first looked at, unless the probe was started ahead."""
    tolerance: Tolerance
    converted_at: Tensors | None = None
    """For a model of the caller's making, the feeds that the converter saw."""

    @property
    def outcome(self) -> Outcome:
        return self.result.result() if isinstance(self.result, Deferred) else self.result

    @property
    def failure(self) -> Failure | None:
        return self.outcome.failure

    @property
    def actual(self) -> Tensors:
        return self.outcome.values

    @cached_property
    def errors(self) -> dict[str, float]:
        present = (name for name in self.expected if name in self.actual)
        return {name: error_of(self.expected[name], self.actual[name], self.tolerance) for name in present}

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)

    def wrong(self, threshold: float | None = None) -> Tensors:
        """The target's outputs that are further off than `threshold`, by default the tolerance."""
        limit = self.tolerance.at(threshold)
        names = [
            name
            for name, error in self.errors.items()
            if error and exceeds(error, self.expected[name], self.actual[name], limit)
        ]
        return LazyTensors(dict.fromkeys(names, self.actual))

    def answer(self, threshold: float | None = None) -> Answer:
        if self.failure or not self.errors:
            return Answer.UNTESTABLE
        return Answer.BAD if self.wrong(threshold) else Answer.GOOD

    def differences(self, threshold: float | None = None) -> tuple[Difference, ...]:
        limit = self.tolerance.at(threshold)
        return tuple(compare(name, self.expected[name], self.actual[name], limit) for name in self.errors)


def is_refused(probe: Probe) -> bool:
    """Whether it failed in a way that is quick to look into. A hang costs a whole timeout each time."""
    return probe.failure is not None and probe.failure.how is not FailureMode.HUNG
