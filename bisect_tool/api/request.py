"""The arguments of one run, checked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bisect_tool.errors import UsageError
from bisect_tool.text import quoted

if TYPE_CHECKING:
    import numpy as np

    from bisect_tool.search.result import Result, Step

PRECISIONS = ("fp32", "fp16", "int8")
STRATEGIES = ("auto", "bisect")
LEAST_MEMORY = 10**7


class Progress:
    """Override any of these to follow a run."""

    def status(self, text: str) -> None:
        """What is being done now."""

    def step(self, step: "Step") -> None:
        """A step of the search has ended."""

    def verdict(self, result: "Result") -> None:
        """The search has ended. Reproducers and reports are still to be written."""


@dataclass(frozen=True)
class Request:
    model: Path
    inputs: "Path | Mapping[str, np.ndarray] | None"
    out: Path | None
    precision: str
    tolerance: float | None
    find_all: bool
    strategy: str
    options: Mapping[str, str]
    device: str | None
    shapes: Mapping[str, Sequence[int]]
    ranges: Mapping[str, tuple[float, float]]
    seed: int
    timeout: float | None
    probe_timeout: float | None
    memory: int | None
    cache: bool
    progress: Progress
    started: float

    def __post_init__(self) -> None:
        for flag, value, choices in (
            ("precision", self.precision, PRECISIONS),
            ("strategy", self.strategy, STRATEGIES),
        ):
            if value not in choices:
                raise UsageError(f"--{flag} {quoted(value)} is not available. Expected {' or '.join(choices)}.")
        limits = {"tolerance": self.tolerance, "timeout": self.timeout, "probe-timeout": self.probe_timeout}
        for flag, number in limits.items():
            if number is not None and not 0 < number < math.inf:
                raise UsageError(f"--{flag} is {number:g}. Expected a number above 0.")
        if self.seed < 0:
            raise UsageError(f"--seed is {self.seed}. Expected 0 or more.")
        if self.memory is not None and self.memory < LEAST_MEMORY:
            raise UsageError(f"--memory is {self.memory:,} bytes. Expected at least 10MB, such as 4GB.")
        if self.inputs is not None and (self.shapes or self.ranges):
            raise UsageError("--shape and --range describe generated inputs, so they cannot go with --input.")
