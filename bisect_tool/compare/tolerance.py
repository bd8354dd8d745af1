"""How far apart two floats may be, and what that distance is measured against."""

from dataclasses import dataclass, replace

import numpy as np

from bisect_tool.thresholds import (
    COLUMN_GAP,
    COLUMN_GAP_IN_FEW_ROWS,
    COLUMN_HEADROOM,
    DEFAULT_TOLERANCE,
    ENOUGH_ROWS,
    LEAST_COLUMN_SCALE,
    LEAST_OUTPUT_SCALE,
    SHORT_ROW,
)


@dataclass(frozen=True)
class Tolerance:
    """The largest error that counts as agreeing, and how its scale is chosen."""

    relative: float
    floor: float = LEAST_OUTPUT_SCALE
    """The least scale of any tensor."""
    coarse: bool = False
    """In a narrow type, any value that happens to lie near zero is lost, so it takes many rows to make a column."""

    @classmethod
    def of(cls, precision: str, relative: float | None = None) -> "Tolerance":
        return cls(relative or DEFAULT_TOLERANCE[precision], coarse=precision != "fp32")

    def inside(self) -> "Tolerance":
        """For inner tensors, whose tiny values a later node may well scale up."""
        return replace(self, floor=1e-30)

    def at(self, relative: float | None) -> "Tolerance":
        return self if relative is None else replace(self, relative=relative)


def scale_of(magnitude: np.ndarray, tolerance: Tolerance) -> np.ndarray | float:
    """What each element's error is divided by, given the reference's finite absolute values."""
    floor, short_row = tolerance.floor, 0 if tolerance.coarse else SHORT_ROW
    if magnitude.ndim == 0:
        return max(float(magnitude), floor)
    columns = magnitude.reshape(-1, magnitude.shape[-1]).max(axis=0)
    largest = float(columns.max())
    if largest <= floor:
        return floor
    least = max(largest * LEAST_COLUMN_SCALE, floor)
    scale = _own_scales(columns, magnitude.size // columns.size, largest, least, short_row)
    if magnitude.ndim >= 3:
        channels = magnitude.reshape(*magnitude.shape[:2], -1).max(axis=2).max(axis=0)
        by_channel = _own_scales(channels, magnitude.size // channels.size, largest, least, short_row)
        if isinstance(by_channel, np.ndarray):
            scale = np.minimum(scale, by_channel.reshape(-1, *[1] * (magnitude.ndim - 2)))
    return scale


def _own_scales(peaks: np.ndarray, rows: int, largest: float, least: float, short_row: int) -> np.ndarray | float:
    few = rows < ENOUGH_ROWS
    if float(peaks.min()) * COLUMN_GAP > largest or (few and peaks.size > short_row):
        return largest
    ranked = np.sort(peaks).astype(np.float64)
    below_a_gap = ranked[:-1] < ranked[1:] / (COLUMN_GAP_IN_FEW_ROWS if few else COLUMN_GAP)
    tops = ranked[np.append(below_a_gap, True)]
    scales = tops[np.searchsorted(tops, peaks)]
    if not few:
        scales = np.minimum(scales / COLUMN_HEADROOM, peaks) * COLUMN_HEADROOM
    return np.clip(scales, least, largest).astype(peaks.dtype)
