"""What `fix` returns."""

from dataclasses import dataclass
from enum import StrEnum

import onnx

from bisect_tool.compare.rows import RowMatch
from bisect_tool.rewrite.equivalence import Equivalence
from bisect_tool.search.result import Finding


class Outcome(StrEnum):
    """How an attempt ended."""

    CURED = "cured"
    DECLINED = "declined"
    NOT_EQUIVALENT = "not equivalent"
    STILL_WRONG = "still wrong"


@dataclass(frozen=True)
class Attempt:
    """One plan that was tried on a fault."""

    plan: str
    outcome: Outcome
    reason: str = ""


@dataclass(frozen=True)
class FaultFix:
    """One fault, what was tried on it, and what cured it."""

    finding: Finding
    """With the nodes named as in the user's model."""
    attempts: tuple[Attempt, ...] = ()
    cure: tuple[str, ...] = ()
    """What was done, a line for each rewrite. Empty if nothing worked."""
    sites: int = 0
    added_nodes: int = 0


@dataclass(frozen=True)
class Change:
    """Something that was done to all of a model, or to the target's settings, at once."""

    kind: str
    """`setting`, `rewrite` or `narrowing`, which makes the model take fewer inputs than it did."""
    text: str
    reason: str = ""


@dataclass(frozen=True)
class Cut:
    """The end of a model that was taken off, for the application to compute."""

    before: tuple[str, ...]
    outputs: tuple[str, ...]
    """The new outputs, each with its type and shape."""
    dropped: tuple[str, ...]
    """The outputs that the application now has to compute."""
    removed_nodes: int


@dataclass(frozen=True)
class Timing:
    """The time of one run of a loaded model."""

    seconds: float
    spread: float
    """Between the quickest and the slowest of its rounds."""


@dataclass(frozen=True)
class Repair:
    """The new model, and how it came about or why there is none."""

    model: onnx.ModelProto | None
    """None unless it was shown to be equivalent, and to agree on the target but for ties."""
    fixes: tuple[FaultFix, ...] = ()
    cuts: tuple[Cut, ...] = ()
    tie: Finding | None = None
    """What still makes the outputs differ."""
    rows: tuple[RowMatch, ...] = ()
    unmatched: tuple[str, ...] = ()
    """The outputs that differ in whatever order."""
    obstacle: str = ""
    """Why there is no model."""
    proof: Equivalence | None = None
    nodes: tuple[int, int] = (0, 0)
    """Before and after. So are `timings`, where a model that does not run has none."""
    timings: tuple[Timing | None, Timing | None] = (None, None)
    harmless: tuple[Finding, ...] = ()
    changes: tuple[Change, ...] = ()
    """Besides the cures of `fixes`."""
