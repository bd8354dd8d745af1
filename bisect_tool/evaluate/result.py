"""What an evaluation finds. `evaluation.json` is an `Evaluation`, and a line of `samples.jsonl` a `SampleResult`."""

from dataclasses import dataclass
from pathlib import Path

from bisect_tool.compare.accuracy import paired_interval
from bisect_tool.search.result import Result


@dataclass(frozen=True)
class Prediction:
    """A class, or a detection."""

    label: int
    score: float
    box: tuple[float, ...] | None = None
    matched: bool = True
    """Whether the other side has this box too."""


@dataclass(frozen=True)
class SampleResult:
    """What the two sides made of one sample."""

    index: int
    agrees: bool
    """The same class or boxes, or where there are neither, values within the tolerance."""
    close: bool = False
    """Whether every output is within the tolerance."""
    gap: float = 0.0
    """How far apart the two are, for ranking."""
    reference: tuple[Prediction, ...] = ()
    target: tuple[Prediction, ...] = ()
    failure: str | None = None
    """What the target said, if it did not run."""
    name: str = ""
    label: int | None = None


@dataclass(frozen=True)
class TopK:
    """Top-k accuracy on both sides."""

    k: int
    reference: int
    target: int
    """How many samples each has right."""
    difference: float
    """The target's share less the reference's."""
    interval: tuple[float, float]

    @classmethod
    def of(cls, k: int, samples: int, both: int, lost: int, gained: int) -> "TopK":
        interval = paired_interval(samples, lost, gained)
        return cls(k, both + lost, both + gained, (gained - lost) / samples, interval)


@dataclass(frozen=True)
class BoxCounts:
    """Detections on each side, and those that only one side has."""

    reference: int
    target: int
    missing: int
    extra: int


@dataclass(frozen=True)
class Timing:
    """A runtime's latency, in seconds."""

    load: float
    first: float
    min: float
    median: float
    mean: float
    max: float


@dataclass(frozen=True)
class UnreadableSample:
    """A sample that was left out."""

    name: str
    why: str


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`."""

    model: str
    target: str
    precision: str
    data: str
    read_as: str
    tolerance: float
    converted: str | None = None
    metric: str = "default"
    failure: str | None = None
    """Why the target does not run the model at all."""
    complete: bool = True
    samples: int = 0
    """Those that were compared."""
    agreeing: int = 0
    close: int = 0
    failed: int = 0
    top_k: tuple[TopK, ...] = ()
    boxes: BoxCounts | None = None
    reference_time: Timing | None = None
    target_time: Timing | None = None
    worst: tuple[SampleResult, ...] = ()
    unreadable: tuple[UnreadableSample, ...] = ()
    notes: tuple[str, ...] = ()
    folder: Path | None = None
    bisected: Result | None = None
    """The run on the worst sample, if one was asked for. Neither it nor `folder` is stored."""
