"""The error of a large tensor, from the peaks of its columns and channels. It needs no copy of the tensor's size."""

import math

import numpy as np

from bisect_tool.compare.tolerance import Tolerance, channel_axis, own_scales
from bisect_tool.thresholds import LEAST_MASK

BLOCK = 2**16  # Elements, so that a block of each side stays in the processor's cache.


def blockwise_error(reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> float | None:
    """As `error_of`. None for a small tensor, and for one that may hold masks, infinities or NaN."""
    if reference.size <= BLOCK or reference.ndim < 2 or not reference.dtype == target.dtype == np.float32:
        return None
    axis = channel_axis(reference.ndim)
    width = math.prod(reference.shape[axis + 1 :])
    expected, actual = reference.reshape(-1, width), target.reshape(-1, width)
    step = max(BLOCK // width, 1)
    # The first of each pair is for the reference's magnitudes, and the second for the gaps.
    buffer = np.empty((2, step, width), np.float32)
    across, along = np.zeros((2, width), np.float32), np.empty((2, len(expected)), np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, len(expected), step):
            rows = slice(start, start + step)
            block = buffer[:, : len(expected[rows])]
            np.abs(expected[rows], out=block[0])
            np.abs(np.subtract(actual[rows], expected[rows], out=block[1]), out=block[1])
            np.maximum(across, block.max(axis=1) if step > 1 else block[:, 0], out=across)
            along[:, rows] = block.max(axis=2)
        largest, widest_gap = map(float, along.max(axis=1))
        if not (largest < LEAST_MASK and math.isfinite(widest_gap)):
            return None
        if largest <= tolerance.floor:
            return widest_gap / tolerance.floor
        columns = across.reshape(2, -1, reference.shape[-1]).max(axis=1)
        channels = along.reshape(2, -1, reference.shape[axis]).max(axis=1)
        # An element's scale is the lesser of its column's and its channel's.
        return max(
            float(np.max(gaps / own_scales(peaks, reference.size // peaks.size, largest, tolerance)))
            for peaks, gaps in (columns, channels)
        )
