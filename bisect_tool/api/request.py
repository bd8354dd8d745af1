"""The arguments of one run, checked."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bisect_tool.errors import UsageError
from bisect_tool.text import quoted

if TYPE_CHECKING:
    import numpy as np

    from bisect_tool.search.result import Result, Step

PRECISIONS = ("fp32", "fp16", "int8")
STRATEGIES = ("auto", "bisect")
METRICS = ("default", "abs", "rel", "cosine", "sqnr", "diff1", "diff2", "diff3", "diff3_2", "diff4")
LEAST_MEMORY = 10**7
PathLike = str | os.PathLike[str]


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
    inputs: "Path | Sequence[PathLike] | Mapping[str, np.ndarray] | None"
    out: Path | None
    precision: str | None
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
    image: Mapping[str, Any] = field(default_factory=dict)
    metric: str | None = None
    converted: Path | None = None
    against: Path | None = None
    dumps: Path | None = None
    observed: Sequence[PathLike] = ()
    calibration: str | None = None
    calibrate_on: Path | None = None
    keep_float: Sequence[str] = ()

    @property
    def given(self) -> Path | None:
        """What the user has converted, if that is what is judged."""
        return self.converted or self.against or self.dumps

    def __post_init__(self) -> None:
        for flag, value, choices in (
            ("precision", self.precision, PRECISIONS),
            ("strategy", self.strategy, STRATEGIES),
            ("metric", self.metric, METRICS),
        ):
            if value is not None and value not in choices:
                expected = f"{', '.join(choices[:-1])} or {choices[-1]}"
                raise UsageError(f"--{flag} {quoted(value)} is not available. Expected {expected}.")
        limits = {"tolerance": self.tolerance, "timeout": self.timeout, "probe-timeout": self.probe_timeout}
        for flag, number in limits.items():
            if number is not None and not 0 < number < math.inf:
                raise UsageError(f"--{flag} is {number:g}. Expected a number above 0.")
        if self.seed < 0:
            raise UsageError(f"--seed is {self.seed}. Expected 0 or more.")
        if self.memory is not None and self.memory < LEAST_MEMORY:
            raise UsageError(f"--memory is {self.memory:,} bytes. Expected at least 10MB, such as 4GB.")
        if clash := next((text for clashes, text in self._clashes() if clashes), None):
            raise UsageError(clash)

    def _clashes(self) -> list[tuple[object, str]]:
        quantises = self.precision == "int8" and not self.given
        return [
            (self.inputs and self.ranges, "--range describes generated inputs, so it cannot go with --input."),
            (
                sum(map(bool, (self.converted, self.against, self.dumps))) > 1,
                "--converted, --against and --dumps each name what is judged. Give one of them.",
            ),
            (
                (self.calibration or self.calibrate_on or self.keep_float) and not quantises,
                "--calibration, --calibrate-on and --keep-float need --precision int8, and no converted model.",
            ),
            (self.observed and not self.inputs, "--observed needs the --input that the application was given."),
            (
                self.dumps and (self.observed or self.device),
                "--dumps runs nothing, so it takes no --observed or --device.",
            ),
            (self.metric == "cosine" and (self.tolerance or 0) > 1, "With --metric cosine, --tolerance is at most 1."),
        ]
