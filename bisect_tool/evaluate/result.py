"""What an evaluation finds. `evaluation.json` is an `Evaluation`, and a line of `samples.jsonl` a `Judged`."""

import math
from dataclasses import dataclass

Z_95 = 1.959964


@dataclass(frozen=True)
class Guess:
    """A class, or a detection."""

    label: int
    score: float
    box: tuple[float, ...] | None = None
    matched: bool = True
    """Whether the other side has this box too."""


@dataclass(frozen=True)
class Judged:
    index: int
    agrees: bool
    """The same class or boxes, or where there are neither, values within the tolerance."""
    close: bool = False
    """Whether every output is within the tolerance."""
    gap: float = 0.0
    """How far apart the two are, for ranking."""
    reference: tuple[Guess, ...] = ()
    target: tuple[Guess, ...] = ()
    failure: str | None = None
    """What the target said, if it did not run."""
    name: str = ""
    label: int | None = None


@dataclass(frozen=True)
class TopK:
    k: int
    reference: int
    target: int
    """How many samples each has right."""
    difference: float
    """The target's share less the reference's."""
    interval: tuple[float, float]

    @classmethod
    def of(cls, k: int, samples: int, both: int, lost: int, gained: int) -> "TopK":
        """The 95% interval of Bonett and Price for paired shares, which holds up when few samples differ."""
        size = samples + 2
        centre, reach = (gained - lost) / size, Z_95 * math.sqrt(gained + lost + 2 - (gained - lost) ** 2 / size) / size
        interval = max(centre - reach, -1), min(centre + reach, 1)
        return cls(k, both + lost, both + gained, (gained - lost) / samples, interval)


@dataclass(frozen=True)
class BoxCounts:
    reference: int
    target: int
    missing: int
    extra: int


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    load: float
    first: float
    min: float
    median: float
    mean: float
    max: float


@dataclass(frozen=True)
class Unusable:
    name: str
    why: str


@dataclass(frozen=True)
class Evaluation:
    model: str
    target: str
    precision: str
    data: str
    read_as: str
    tolerance: float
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
    worst: tuple[Judged, ...] = ()
    unreadable: tuple[Unusable, ...] = ()
    notes: tuple[str, ...] = ()
