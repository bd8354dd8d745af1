"""What `fix` returns."""

from dataclasses import dataclass

import onnx

from bisect_tool.compare.rows import RowMatch
from bisect_tool.repair.result import Attempt, Change, Cut
from bisect_tool.search.result import Finding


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
    changes: tuple[Change, ...] = ()
    cuts: tuple[Cut, ...] = ()
    obstacle: str = ""
    """Why there is no model."""
    attempts: tuple[Attempt, ...] = ()
    """The rewrites that were tried on that obstacle."""
    tie: Finding | None = None
    """What still makes the outputs differ."""
    rows: tuple[RowMatch, ...] = ()
    unmatched: tuple[str, ...] = ()
    """The outputs that differ in whatever order."""
    limits: tuple[str, ...] = ()
    """The inputs within which the model equals the old one."""
    latent: tuple[str, ...] = ()
    """What the target still gets wrong on other inputs than the run's."""
    compared_on: int = 0
    """Sets of inputs on which the two models were compared in the reference."""
    nodes: tuple[int, int] = (0, 0)
    """Before and after. So are `timings`, where a model that does not run has none."""
    timings: tuple[Timing | None, Timing | None] = (None, None)
