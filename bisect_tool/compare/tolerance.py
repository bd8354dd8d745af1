"""How far apart two floats may be, and what that distance is measured against."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bisect_tool.thresholds import (
    CLEAR_LEAD,
    COLUMN_GAP,
    COLUMN_GAP_IN_FEW_VALUES,
    COLUMN_HEADROOM,
    DEFAULT_TOLERANCE,
    ENOUGH_ROWS,
    ENOUGH_VALUES,
    LEAST_COLUMN_SCALE,
    LEAST_MASK,
    LEAST_OUTPUT_SCALE,
    LEAST_PIXELS,
    MASK_GAP,
    SHORT_ROW,
)


@dataclass(frozen=True)
class Tolerance:
    """The largest error that counts as agreeing, and how its scale is chosen."""

    relative: float
    floor: float = LEAST_OUTPUT_SCALE
    """The least scale of any tensor."""
    coarse: bool = False
    """A narrow type loses any value that happens to be small, so only plainly other quantities get their own scale."""
    lead: float | None = None
    """In a narrow type, a row's winner must stay if it leads by more than this."""

    @classmethod
    def of(cls, precision: str, relative: float | None = None) -> "Tolerance":
        if precision == "fp32":
            return cls(relative or DEFAULT_TOLERANCE[precision])
        return cls(relative or DEFAULT_TOLERANCE[precision], coarse=True, lead=relative or CLEAR_LEAD[precision])

    def inside(self) -> "Tolerance":
        """For inner tensors, whose tiny values a later node may well scale up."""
        return replace(self, floor=1e-30)

    def at(self, relative: float | None) -> "Tolerance":
        return self if relative is None else replace(self, relative=relative)


def scale_of(reference: np.ndarray, magnitude: np.ndarray, tolerance: Tolerance) -> np.ndarray | float:
    """What each element's error is divided by. `magnitude` has the reference's finite absolute values."""
    scale = _by_magnitude(magnitude, tolerance)
    for axis in {reference.ndim - 1, max(channel_axis(reference.ndim), 0)} if reference.ndim else ():
        if (scores := _scores_beside_boxes(reference, axis)) is not None:
            scale = np.where(scores, np.minimum(scale, 1), scale).astype(magnitude.dtype)
    return scale


def _scores_beside_boxes(reference: np.ndarray, axis: int) -> np.ndarray | None:
    """In a few records along `axis`, the places that hold 0 to 1 beside pixels. Logits have both signs instead."""
    length = reference.shape[axis]
    if not 4 < length <= SHORT_ROW or reference.size >= length * ENOUGH_ROWS:
        return None
    others = tuple(each for each in range(reference.ndim) if each != axis)
    low, high = reference.min(others, keepdims=True), reference.max(others, keepdims=True)
    has_boxes = np.count_nonzero(high >= LEAST_PIXELS) > 1 and float(low.min()) * COLUMN_GAP > -float(high.max())
    return (low >= 0) & (high <= 1) if has_boxes else None


def _by_magnitude(magnitude: np.ndarray, tolerance: Tolerance) -> np.ndarray | float:
    floor = tolerance.floor
    if magnitude.ndim == 0:
        return max(float(magnitude), floor)
    columns = magnitude.reshape(-1, magnitude.shape[-1]).max(axis=0)
    largest = float(columns.max())
    if largest <= floor:
        return floor
    if largest >= LEAST_MASK and (masks := _masks(magnitude, largest)) is not None:
        live = np.where(masks, 0, magnitude)
        return np.where(masks, largest, _by_magnitude(live, tolerance) if live.any() else 1).astype(magnitude.dtype)
    scale = own_scales(columns, magnitude.size // columns.size, largest, tolerance)
    if magnitude.ndim >= 2:
        axis = channel_axis(magnitude.ndim)
        channels = magnitude.reshape(-1, magnitude.shape[axis], math.prod(magnitude.shape[axis + 1 :])).max(axis=(0, 2))
        by_channel = own_scales(channels, magnitude.size // channels.size, largest, tolerance)
        if isinstance(by_channel, np.ndarray):
            scale = np.minimum(scale, by_channel.reshape(-1, *[1] * (magnitude.ndim - axis - 1)))
    return scale


def channel_axis(rank: int) -> int:
    """Besides the last axis, quantities may lie along the channels, or along the rows of a table."""
    return min(rank - 2, 1)


def _masks(magnitude: np.ndarray, largest: float) -> np.ndarray | None:
    """The largest values, if a wide gap parts them from all others. A sum of masks is a few times one."""
    masks = magnitude >= largest / COLUMN_GAP
    apart = not masks.all() and float(magnitude.max(where=~masks, initial=0)) * MASK_GAP < largest
    return masks if apart else None


def own_scales(peaks: np.ndarray, rows: int, largest: float, tolerance: Tolerance) -> np.ndarray | float:
    """For each column, the peak of the group that it belongs to. Groups are parted by gaps."""
    if float(peaks.min()) * COLUMN_GAP > largest or (tolerance.coarse and rows < ENOUGH_VALUES):
        return largest
    short = peaks.size <= SHORT_ROW
    ranked = np.sort(peaks).astype(np.float64)
    below = np.cumsum(ranked > 0)[:-1]  # How many columns that are in use lie below each gap.
    enough = below * rows >= ENOUGH_VALUES
    if tolerance.coarse or (rows < ENOUGH_ROWS and not short):  # Of many channels, a few are always nearly dead.
        enough &= below * SHORT_ROW >= np.count_nonzero(ranked)
    gaps = np.where(enough, COLUMN_GAP, COLUMN_GAP_IN_FEW_VALUES if short and not tolerance.coarse else np.inf)
    ends = ranked[:-1] < ranked[1:] / gaps
    if rows >= ENOUGH_ROWS and not tolerance.coarse:
        ends |= (ranked[:-1] == 0) & (ranked[1:] > 0)
    tops = ranked[np.append(ends, True)]
    groups = tops[np.searchsorted(tops, peaks)]
    # Scores are of the order of one, however large the values beside them.
    least = max(largest * LEAST_COLUMN_SCALE, tolerance.floor)
    floors = np.where((groups < largest) & (groups > 0), max(min(least, 1), tolerance.floor), least)
    if short and not tolerance.coarse:
        groups = np.minimum(groups / COLUMN_HEADROOM, peaks) * COLUMN_HEADROOM
    elif rows >= ENOUGH_ROWS and not tolerance.coarse:  # A nearly dead channel carries the noise of the live ones.
        is_rare = np.searchsorted(ranked, groups, "right") * SHORT_ROW < peaks.size
        floors = np.where(is_rare, np.maximum(floors, min(largest / COLUMN_GAP, 1)), floors)
        groups = np.clip(peaks.astype(np.float64) * COLUMN_HEADROOM, groups / COLUMN_GAP, groups)
    return np.clip(groups, floors, largest).astype(peaks.dtype)
