"""All that the search knows of a target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx

from bisect_tool.targets.backends.base import Switch, TensorSpec

__all__ = ["Failure", "FailureMode", "Job", "Latency", "Outcome", "Switch", "Target", "TensorSpec", "spec_of"]

LEAST_TIMEOUT = 60


@dataclass(frozen=True)
class Job:
    model: onnx.ModelProto
    feeds: Mapping[str, np.ndarray]
    outputs: Sequence[TensorSpec]
    """One for each of the model's outputs, in order."""
    inner: Sequence[TensorSpec] = ()
    data_folder: Path | None = None
    options: Mapping[str, str] | None = None
    """In place of the user's. So is `precision`."""
    precision: str | None = None
    warmups: int = 0
    """Runs before the one that counts, to see whether the answer changes."""
    timeout: float = math.inf
    """For the conversion, and again for the run."""
    converted: Path | None = None
    """The user's own conversion of the model, to run in place of a fresh one."""
    keep_float: Sequence[str] | None = None
    """In int8, the outputs of the nodes to leave in float, in place of the user's choice."""


class FailureMode(StrEnum):
    REFUSED = "refused"
    CRASHED = "crashed"
    HUNG = "hung"


@dataclass(frozen=True)
class Failure:
    how: FailureMode
    stage: str
    """`convert` or `run`."""
    words: str

    def __str__(self) -> str:
        who = "the converter" if self.stage == "convert" else "the runtime"
        return f"{who} { {'refused': 'refuses it', 'crashed': 'crashes', 'hung': 'hangs'}[self.how] }"


@dataclass(frozen=True)
class Outcome:
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    failure: Failure | None = None
    alternatives: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For optional tensors whose layout is not known: the other reading."""
    notes: tuple[str, ...] = ()
    conversions: int = 0
    cached: bool = False


@dataclass(frozen=True)
class Latency:
    """Seconds in the runtime, with the copying of inputs and outputs."""

    load: float
    runs: tuple[float, ...]
    """In order, from the very first."""


class Target(Protocol):
    @property
    def options(self) -> Mapping[str, str]: ...

    @property
    def precision(self) -> str: ...

    @property
    def switches(self) -> Sequence[Switch]: ...

    @property
    def reads_inner(self) -> bool:
        """Whether `Job.inner` works, so that inner tensors need no new conversion."""

    def convert_ahead(self, job: Job) -> None:
        """A hint that this job is coming, though its outputs are not known yet."""

    def run(self, job: Job) -> Outcome:
        """Convert and run. Whatever the converter does to itself is an outcome, not an exception."""

    def run_many(self, job: Job, samples: Sequence[Mapping[str, np.ndarray]]) -> list[Outcome]:
        """The job on each of `samples`, which have the shapes of its feeds."""

    def time(self, job: Job, runs: int) -> Latency | Failure: ...


def allowance_for(model: onnx.ModelProto) -> float:
    """The seconds that a conversion or a run gets beyond `LEAST_TIMEOUT`, for the model's size."""
    return len(model.graph.node) / 5 + sum(math.prod(tensor.dims) for tensor in model.graph.initializer) / 5e5


def spec_of(name: str, like: np.ndarray, optional: bool = False) -> TensorSpec:
    return TensorSpec(name, like.shape, like.dtype.name, optional)
