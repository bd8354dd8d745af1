"""The run spec: every setting of a run, checked. Each command starts from one, and `runs.opening` opens it."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from bisect_tool.errors import UsageError
from bisect_tool.text import quoted

CHOICES = {
    "precision": ("fp32", "fp16", "int8"),
    "strategy": ("auto", "bisect"),
    "metric": ("default", "abs", "rel", "cosine", "sqnr", "diff1", "diff2", "diff3", "diff3_2", "diff4"),
}
LEAST_MEMORY = 10**7
MOST_STEPS = 100_000
PathLike = str | os.PathLike[str]


def program_path(given: PathLike) -> Path:
    """`Path` drops the `./` by which a program here differs from one on the PATH."""
    path = Path(given)
    return path.absolute() if len(path.parts) == 1 and os.fspath(given) != path.name else path


@dataclass(frozen=True)
class RunSpec:
    """What is judged, on which inputs, and how. The fields are the keywords of `bisect_tool.bisect`."""

    model: Path
    target: str | None = None
    inputs: Sequence[str] | Mapping[str, Any] | None = None
    """What `--input` takes, or arrays by name. None generates them."""
    data: Path | None = None
    """In place of `inputs`, samples that may have labels. It is for `convert`, as `labels` and `max_drop` are."""
    labels: Path | None = None
    max_drop: float | None = None
    """In points of top-1 accuracy."""
    image: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    seed: int = 0
    feed: Mapping[str, str] = field(default_factory=dict)
    """For each output that the next call takes, the input that it goes to."""
    steps: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    python: Path | None = None
    device: str | None = None
    converted: Path | None = None
    against: Path | None = None
    dumps: Path | None = None
    observed: Sequence[str] = ()
    precision: str | None = None
    calibration: str | None = None
    calibrate_on: Path | None = None
    keep_float: Sequence[str] = ()
    metric: str | None = None
    tolerance: float | None = None
    find_all: bool = False
    strategy: str = "auto"
    timeout: float | None = None
    probe_timeout: float | None = None
    memory: int | None = None
    cache: bool = True

    @classmethod
    def of(cls, **keywords: Any) -> "RunSpec":
        """From keywords as a caller gives them: None for a default, any letter case, text for a path."""
        given = {key: value for key, value in keywords.items() if value is not None}
        if unknown := given.keys() - {each.name for each in fields(cls)}:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        for key, value in given.items():
            if key == "python":
                given[key] = program_path(value)
            elif key in ("model", "converted", "against", "dumps", "calibrate_on", "data", "labels"):
                given[key] = Path(value)
            elif key in (*CHOICES, "calibration"):
                given[key] = value.lower()
            elif key in ("inputs", "observed") and not isinstance(value, Mapping):
                given[key] = tuple(map(os.fspath, [value] if isinstance(value, str | os.PathLike) else value))
            elif key == "options":
                given[key] = {name: str(text) for name, text in value.items()}
        return cls(**given)

    @property
    def given(self) -> Path | None:
        """What the user has converted, if that is what is judged."""
        return self.converted or self.against or self.dumps

    def __post_init__(self) -> None:
        for flag, choices in CHOICES.items():
            if (value := getattr(self, flag)) is not None and value not in choices:
                expected = f"{', '.join(choices[:-1])} or {choices[-1]}"
                raise UsageError(f"--{flag} {quoted(value)} is not available. Expected {expected}.")
        limits = {"tolerance": self.tolerance, "timeout": self.timeout, "probe-timeout": self.probe_timeout}
        for flag, number in limits.items():
            if number is not None and not 0 < number < math.inf:
                raise UsageError(f"--{flag} is {number:g}. Expected a number above 0.")
        if self.steps is not None and not 0 < self.steps <= MOST_STEPS:
            raise UsageError(f"--steps is {self.steps:,}. Expected 1 to {MOST_STEPS:,}.")
        if self.max_drop is not None and not 0 <= self.max_drop < 100:
            raise UsageError(f"--max-drop is {self.max_drop:g}. Expected points of accuracy, from 0 to under 100.")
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
            (self.data and (self.inputs or self.ranges), "--data gives the samples, so leave --input and --range out."),
            (not self.data and (self.labels or self.max_drop is not None), "--labels and --max-drop need --data."),
            (
                sum(map(bool, (self.converted, self.against, self.dumps))) > 1,
                "--converted, --against and --dumps each name what is judged. Give one of them.",
            ),
            (
                (self.calibration or self.calibrate_on or self.keep_float) and not quantises,
                "--calibration, --calibrate-on and --keep-float need --precision int8, and no converted model.",
            ),
            (self.steps and not self.feed, "--steps needs --feed OUT=IN, which says what each step hands to the next."),
            (self.feed and self.dumps, "--dumps runs nothing, so it takes no --feed."),
            (self.observed and not self.inputs, "--observed needs the --input that the application was given."),
            (
                self.dumps and (self.target or self.observed or self.device),
                "--dumps runs nothing, so it takes no --target, --observed or --device.",
            ),
            (self.metric == "cosine" and (self.tolerance or 0) > 1, "With --metric cosine, --tolerance is at most 1."),
        ]
