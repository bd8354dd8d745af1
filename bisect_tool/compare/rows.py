"""Whether two tensors hold the same rows in another order."""

import math
from dataclasses import dataclass

import numpy as np

from bisect_tool.compare.tolerance import Tolerance, scale_of
from bisect_tool.thresholds import MOST_ROW_COMPARISONS


@dataclass(frozen=True)
class RowMatch:
    """How the rows of an output pair up with those of the reference."""

    tensor: str
    axis: int
    rows: int
    moved: int
    error: float
    """The largest between two matched rows, relative to scale."""


def only_reordered(reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> bool:
    return match_rows("", reference, target, tolerance) is not None


def match_rows(name: str, reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> RowMatch | None:
    """Pair each whole row with one of the other side, along the first axis where that works."""
    if reference.shape != target.shape or not reference.size:
        return None
    exact = reference.dtype.kind != "f"
    sides = [np.nan_to_num(np.atleast_1d(each).astype(np.float64), nan=1e300) for each in (reference, target)]
    magnitude = np.where(np.isfinite(reference), np.abs(sides[0]), 0)
    scale = np.broadcast_to(1.0 if exact else scale_of(np.atleast_1d(reference), magnitude, tolerance), magnitude.shape)
    shape = magnitude.shape
    # Matching single values proves little, so the last axis only counts where there is no other to reorder.
    axes = [axis for axis, size in enumerate(shape[:-1]) if size > 1]
    for axis in [*axes, len(shape) - 1] if exact or not axes else axes:
        groups = (each.reshape(math.prod(shape[:axis]), shape[axis], -1) for each in (*sides, scale))
        limit = 0 if exact else tolerance.relative
        found = [_pair(ours, theirs, scales, limit) for ours, theirs, scales in zip(*groups, strict=True)]
        if pairs := [each for each in found if each] if all(found) else None:
            moved, error = sum(each[0] for each in pairs), max(each[1] for each in pairs)
            return RowMatch(name, axis, len(pairs) * shape[axis], moved, error)
    return None


def _pair(ours: np.ndarray, theirs: np.ndarray, scale: np.ndarray, limit: float) -> tuple[int, float] | None:
    with np.errstate(over="ignore"):
        in_place = (np.abs(ours - theirs) / scale).max(axis=1)
        moved = np.flatnonzero(in_place > limit)
        if len(moved) ** 2 * ours.shape[1] > MOST_ROW_COMPARISONS:
            return None
        free, worst = list(moved), float(in_place[in_place <= limit].max(initial=0))
        for row in moved:
            errors = (np.abs(theirs[free] - ours[row]) / scale[row]).max(axis=1)
            if errors.min() > limit:
                return None
            worst = max(worst, float(errors.min()))
            del free[int(errors.argmin())]
    return len(moved), worst
