"""One tensor on both sides: metrics, the worst elements, histograms and a heat map."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bisect_tool.compare.difference import UNBOUNDED, Difference, compare, element_errors
from bisect_tool.compare.patterns import error_pattern
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.runs.stored import TensorPair

WORST = 8
VALUE_BINS = 32
MAP_ROWS, MAP_COLUMNS = 10, 32
DECADES = range(-3, 3)  # Around the tolerance, so that it is always the edge of a bin.
MOST_PATTERN_ELEMENTS = 2**21


@dataclass(frozen=True)
class Summary:
    """The range and mean of one side's finite values."""

    least: float | None
    mean: float | None
    most: float | None
    nonfinite: int


@dataclass(frozen=True)
class Metrics:
    """How far apart the finite values of the two sides are."""

    max_abs: float | None
    mean_abs: float | None
    cosine: float | None


@dataclass(frozen=True)
class ErrorBin:
    """One bar of the histogram of errors."""

    up_to: float
    """It counts the errors above the bin before, up to and including this."""
    count: int


@dataclass(frozen=True)
class ValueHistogram:
    """Both sides' counts of values, in equal bins from `low` to `high`."""

    low: float
    high: float
    reference: tuple[int, ...]
    target: tuple[int, ...]


@dataclass(frozen=True)
class MapRow:
    """One row of a heat map, for the channels or elements from `first` to `last`."""

    first: int
    last: int
    cells: tuple[float, ...]
    """The largest error in each."""


@dataclass(frozen=True)
class HeatMap:
    """Where in a tensor its errors are."""

    axis: int | None
    """The axis that the rows divide. None for a vector, which is wrapped over the rows."""
    rows: tuple[MapRow, ...]
    channels: int
    wrong_channels: int
    worst_channel: int


@dataclass(frozen=True)
class TensorFacts:
    """One tensor of a node. Without its values, it has only what the report says."""

    role: str
    """`output` or `input`, of the node."""
    source: str
    """Which experiment the target's values are from."""
    difference: Difference
    limit: float
    """The largest error that counts as agreeing."""
    disturbed: bool = False
    """Looking changed the model's outputs, so these are the values of a slightly different program."""
    pattern: str | None = None
    reference: Summary | None = None
    target: Summary | None = None
    metrics: Metrics | None = None
    errors: tuple[ErrorBin, ...] = ()
    values: ValueHistogram | None = None
    heat_map: HeatMap | None = None


def tensor_facts(name: str, role: str, source: str, pair: TensorPair, tolerance: Tolerance) -> TensorFacts:
    reference, target = pair.reference, pair.target
    limit = min(tolerance.relative, UNBOUNDED / 2) if reference.dtype.kind == "f" else 0.0
    with np.errstate(all="ignore"):
        difference = compare(name, reference, target, tolerance)
        small = reference.size <= MOST_PATTERN_ELEMENTS
        facts = TensorFacts(
            role,
            source,
            difference,
            limit,
            pattern=error_pattern(reference, target, tolerance) if difference.differs and small else None,
            reference=_summary(reference),
            target=_summary(target),
            values=_value_histogram(reference, target),
        )
        if reference.shape != target.shape or not reference.size:
            return facts
        errors = np.asarray(element_errors(reference, target, tolerance))
        return replace(
            facts,
            # Also those below the tolerance, which is where drift is.
            difference=replace(difference, worst=compare(name, reference, target, tolerance.at(0), WORST).worst),
            metrics=_metrics(reference, target),
            errors=_error_bins(errors, limit),
            heat_map=_heat_map(errors, limit),
        )


def _finite(value: float | np.floating) -> float | None:
    return float(value) if math.isfinite(value) else None


def _summary(tensor: np.ndarray) -> Summary:
    values = tensor[np.isfinite(tensor)]
    if not values.size:
        return Summary(None, None, None, tensor.size)
    mean = _finite(values.mean(dtype=np.float64))
    return Summary(float(values.min()), mean, float(values.max()), tensor.size - values.size)


def _metrics(reference: np.ndarray, target: np.ndarray) -> Metrics:
    both = np.isfinite(reference) & np.isfinite(target)
    first, second = reference[both].astype(np.float64), target[both].astype(np.float64)
    if not first.size:
        return Metrics(None, None, None)
    gaps = np.abs(first - second)
    cosine = np.dot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second))
    return Metrics(_finite(gaps.max()), _finite(gaps.mean()), _finite(cosine))


def _error_bins(errors: np.ndarray, limit: float) -> tuple[ErrorBin, ...]:
    steps = [edge for power in DECADES if limit and (edge := limit * 10.0**power) < UNBOUNDED]
    edges = [0.0, *steps, UNBOUNDED]
    above = [errors.size, *(int(np.count_nonzero(errors > edge)) for edge in edges[:-1]), 0]
    return tuple(ErrorBin(edge, above[i] - above[i + 1]) for i, edge in enumerate(edges))


def _value_histogram(reference: np.ndarray, target: np.ndarray) -> ValueHistogram | None:
    sides = [side[np.isfinite(side)].astype(np.float64) for side in (reference, target)]
    if not any(side.size for side in sides):
        return None
    low = min(float(side.min()) for side in sides if side.size)
    high = max(float(side.max()) for side in sides if side.size)
    half_span = (high / 2 - low / 2) or 1.0  # The whole span can overflow.
    places = (np.clip((side / 2 - low / 2) / half_span * VALUE_BINS, 0, VALUE_BINS - 1) for side in sides)
    first, second = (tuple(np.bincount(each.astype(np.intp), minlength=VALUE_BINS).tolist()) for each in places)
    return ValueHistogram(low, high, first, second)


def _heat_map(errors: np.ndarray, limit: float) -> HeatMap:
    if errors.size == max(errors.shape, default=1):
        return _wrapped(errors.ravel(), limit)
    axis = next(axis for axis in range(1, errors.ndim) if errors.shape[axis] > 1)
    grid = np.moveaxis(errors, axis, 0).reshape(errors.shape[axis], -1)
    starts = _starts(len(grid), MAP_ROWS)
    by_column = np.maximum.reduceat(grid, _starts(grid.shape[1], MAP_COLUMNS), axis=1)
    cells = np.maximum.reduceat(by_column, starts, axis=0)
    ends = [*starts[1:], len(grid)]
    rows = tuple(MapRow(a, b - 1, tuple(row.tolist())) for a, b, row in zip(starts, ends, cells, strict=True))
    peaks = by_column.max(axis=1)
    return HeatMap(axis, rows, len(grid), int((peaks > limit).sum()), int(peaks.argmax()))


def _wrapped(errors: np.ndarray, limit: float) -> HeatMap:
    per_cell = math.ceil(errors.size / (MAP_ROWS * MAP_COLUMNS))
    cells = np.maximum.reduceat(errors, np.arange(0, errors.size, per_cell)).tolist()
    rows = tuple(
        MapRow(at * per_cell, min((at + MAP_COLUMNS) * per_cell, errors.size) - 1, tuple(cells[at : at + MAP_COLUMNS]))
        for at in range(0, len(cells), MAP_COLUMNS)
    )
    return HeatMap(None, rows, errors.size, int((errors > limit).sum()), int(errors.argmax()))


def _starts(size: int, most: int) -> list[int]:
    parts = min(size, most)
    return [size * part // parts for part in range(parts)]
