"""All that the search knows of a target."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from enum import Enum, Flag, StrEnum, auto
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import onnx

from bisect_tool.graph.serialised import Serialised
from bisect_tool.targets.backends.base import Fallback, Shapes, Switch, TensorSpec
from bisect_tool.targets.background import Background
from bisect_tool.targets.processor import Processor
from bisect_tool.thresholds import LEAST_TIMEOUT, NODES_A_SECOND, WEIGHTS_A_SECOND

__all__ = [
    "LEAST_TIMEOUT",
    "Capability",
    "Failure",
    "FailureMode",
    "Job",
    "Latency",
    "Loading",
    "Outcome",
    "Switch",
    "Target",
    "TensorSpec",
    "spec_of",
]


class Loading(Enum):
    """Which loaded model a job runs on. Loading a large one takes longer than ten calls of it."""

    OWN = auto()
    KEPT = auto()
    """A fresh one, which may stay loaded afterwards."""
    SHARED = auto()
    """One that was kept after inputs of the same shapes, if there is one. The calls before must not matter."""


@dataclass(frozen=True)
class Job:
    """A model for a target to convert and run, and the tensors to bring back."""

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
    converted_at: Mapping[str, np.ndarray] | None = None
    """Inputs of other sizes than `feeds`, which are all that the converter sees."""
    earlier: Sequence[Mapping[str, np.ndarray]] | None = None
    """Calls of the same loaded model before the one that counts."""
    loading: Loading = Loading.OWN
    caches_many: bool = False
    """Whether `run_many` may use the cache, which a data set would fill."""
    serialised: Serialised | None = None
    """Used if it is of this very `model`."""

    @cached_property
    def content(self) -> Serialised:
        return self.serialised if self.serialised and self.serialised.model is self.model else Serialised(self.model)


class FailureMode(StrEnum):
    """How a converter or runtime failed."""

    REFUSED = "refused"
    CRASHED = "crashed"
    HUNG = "hung"


@dataclass(frozen=True)
class Failure:
    """Why a job gave no values, in the converter's or runtime's own `words`."""

    how: FailureMode
    stage: str
    """`convert`, `run`, or `unavailable` for an experiment that could not be put to the target."""
    words: str
    raised_in: tuple[str, ...] = ()
    """The functions in which a converter in Python gave up. Their names often hold the operator's."""
    suspects: tuple[str, ...] = field(default=(), compare=False)
    """The outputs that need what the runtime lacks, if the target can tell."""

    @property
    def is_unavailable(self) -> bool:
        return self.stage == "unavailable"

    def __str__(self) -> str:
        if self.is_unavailable:
            return "the target cannot be given it"
        who = {"convert": "the converter", "run": "the runtime"}.get(self.stage, "the target")
        return f"{who} { {'refused': 'refuses it', 'crashed': 'crashes', 'hung': 'hangs'}[self.how] }"


UNAVAILABLE = Failure(FailureMode.REFUSED, "unavailable", "The target cannot be given this experiment.")


@dataclass(frozen=True)
class Outcome:
    """The values that a job gave, or its failure."""

    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    failure: Failure | None = None
    alternatives: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For optional tensors whose layout is not known: the other reading."""
    notes: tuple[str, ...] = ()
    conversions: int = 0
    cached: bool = False
    fallback: Fallback | None = None
    computed_in: str = ""
    """A narrower type than was asked for, which the runtime chose by itself."""


@dataclass(frozen=True)
class Latency:
    """Seconds in the runtime, with the copying of inputs and outputs."""

    load: float
    runs: tuple[float, ...]
    """In order, from the very first."""
    conversions: int = 0


class Capability(Flag):
    """What a target can do beyond giving the whole model's outputs once. Each experiment needs some of these."""

    SLICES = auto()
    """Run any part of the model on given inputs."""
    CONVERTS = auto()
    """Convert an edited model too, and with other options or in another precision."""
    READS_INNER = auto()
    """Give `Job.inner` with no new conversion."""
    RUNS_AGAIN = auto()
    RESIZES = auto()
    """Run one converted model at other sizes than `Job.converted_at`."""
    KEEPS_FLOAT = auto()
    """Quantise again with `Job.keep_float`."""


class Target(ABC):
    """Whatever is judged against the reference."""

    capabilities: Capability
    name = "the target"
    title = "the model as it is"
    precision = widest = "fp32"
    options: Mapping[str, str] = MappingProxyType({})
    switches: Sequence[Switch] = ()
    fresh: "Target | None" = None
    """A float conversion of our own, where this is the user's file or is quantised."""
    stock: "Target | None" = None
    """The same with the stock tools' own settings, where those are not exact."""
    reset = "Load the model anew before each call."
    """How an application clears what the runtime keeps between calls."""
    reload_option = ""
    """The option that loads the model anew for inputs of other sizes, if there is one."""
    reset_option = ""
    """The option that does so, if there is one."""
    shapes = Shapes.FOLLOWED
    free_dims_option = ""
    """The option without which the converter fixes every free dim, if there is one."""
    cure = ""
    """Of a stock target: the flags that make it exact."""

    processor: Processor | None = None
    """Where it runs, if that is known."""
    has_gpu_rules = False
    on_host = False
    """For an emulated processor, whether to run on this machine's own in its place."""
    computes_in_float16 = False
    float32_arithmetic: Mapping[str, str] = MappingProxyType({})
    """The options that end that."""
    hides_float16 = False
    """Whether its settings have float16 activations on a phone or board, and not in our runs."""

    patience = 1.0
    """Times the usual wait before a job is a hang."""
    converts_quickly = False
    """Whether dozens of conversions of small models take only seconds."""

    works_beside = False
    """Whether it may be asked from another thread while the main one goes on."""
    background = Background()
    """For jobs that start before they are needed."""

    @property
    def spare_workers(self) -> int:
        """How many jobs are worth running beside another one. If any are, `run` may be called from several threads."""
        return 0

    @property
    def is_stock(self) -> bool:
        return bool(self.cure)

    def changed(self, **settings: object) -> Self:
        """It shares its workers and its converted files."""
        other = copy(self)
        vars(other).update(settings)
        return other

    def convert_ahead(self, job: Job) -> bool:
        """A hint that this job is coming, though its outputs are not known yet. Says whether it is converted now."""
        return False

    @abstractmethod
    def run(self, job: Job) -> Outcome:
        """Convert and run. Whatever the converter does to itself is an outcome, not an exception."""

    def run_many(self, job: Job, samples: Sequence[Mapping[str, np.ndarray]]) -> list[Outcome]:
        """The job on each of `samples`, which have the shapes of its feeds."""
        return [self.run(replace(job, feeds=sample)) for sample in samples]

    def remember(self, question: str, answer: list[Any]) -> None:
        """Keep for later runs what holds of this target and its settings, whatever the model."""
        return

    def recall(self, question: str) -> list[Any] | None:
        return None

    def left_to_cpu(self, job: Job) -> int:
        """How many of the converted model's operators a phone's GPU would not take, if it `has_gpu_rules`."""
        return 0

    def time(self, job: Job, runs: int, seconds: float | None = None) -> Latency | Failure:
        """With `seconds`, the runs end once they have taken as long, but not before the model is warm."""
        return UNAVAILABLE


def allowance_for(model: onnx.ModelProto) -> float:
    """The seconds that a conversion or a run gets beyond `LEAST_TIMEOUT`, for the model's size."""
    return len(model.graph.node) / NODES_A_SECOND + weight_count(model) / WEIGHTS_A_SECOND


def weight_count(model: onnx.ModelProto) -> int:
    return sum(math.prod(tensor.dims) for tensor in model.graph.initializer)


def spec_of(name: str, like: np.ndarray, optional: bool = False) -> TensorSpec:
    return TensorSpec(name, like.shape, like.dtype.name, optional)
