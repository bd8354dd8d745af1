"""Inputs that no cure has seen, made from the user's so that they stay within what the model is meant for."""

from collections.abc import Iterator

import numpy as np

from bisect_tool.graph.slicing import Tensors

NOISE = 0.1  # Of an input's spread, or of the number of its integers: new values, yet within int8's calibrated ranges.
MOST_SETTINGS = 4  # A tensor of up to this many numbers is a size, a rate or a scale, and is left as it is.


def unseen_values(sample: Tensors, random: np.random.Generator, count: int) -> Iterator[Tensors]:
    """Each is rolled along its last axis, all inputs alike so that a mask stays with its tokens, and gets noise."""
    for share in random.uniform(0.1, 0.9, count):
        yield {name: _moved(value, share, random) for name, value in sample.items()}


def _moved(value: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    if value.size <= (MOST_SETTINGS if value.dtype.kind != "f" else 1):
        return value
    axis = max(at for at, size in enumerate(value.shape) if size > 1)
    moved = np.roll(value, max(int(share * value.shape[axis]), 1), axis)
    is_mask = value.any() and np.isin(value, (0, 1)).all()
    if is_mask or value.dtype.kind == "b" or not np.isfinite(value).all():
        return moved
    if value.dtype.kind != "f":  # Tokens, say. Those between the lowest and the highest are as valid.
        others = random.integers(value.min(), value.max(), value.shape, value.dtype, endpoint=True)
        return np.where(random.random(value.shape) < NOISE, others, moved)
    if not value.any():  # An empty state, which would leave all that reads it unchecked.
        return random.normal(0, NOISE, value.shape).astype(value.dtype)
    noisy = moved + random.normal(0, NOISE * value.std(dtype=np.float64), value.shape)
    return np.clip(noisy, value.min(), value.max()).astype(value.dtype)
