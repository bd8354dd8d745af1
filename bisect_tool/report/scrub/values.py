"""Random tensors in place of real ones. They share a type, a shape, signs and a size to a power of two."""

import math
from enum import Enum, auto

import ml_dtypes
import numpy as np

LEVELS = 4


class Style(Enum):
    """How random values are drawn. A fault may show on only one kind."""

    NORMAL = auto()
    WIDE = auto()
    """Uniform up to the largest magnitude, for an overflow."""
    COARSE = auto()
    """A few levels only, for a tie."""


def random_like(value: np.ndarray, style: Style, random: np.random.Generator) -> np.ndarray:
    if value.size == 0:
        return value
    if value.dtype == np.bool_:
        return np.asarray(random.random(value.shape) < 0.5)
    drawn = _integers(value, random) if is_integral(value) else _floats(value, style, random)
    return np.asarray(drawn).astype(value.dtype)


def is_integral(value: np.ndarray) -> bool:
    return value.dtype == np.bool_ or "int" in value.dtype.name


def _integers(value: np.ndarray, random: np.random.Generator) -> np.ndarray:
    limits = ml_dtypes.iinfo(value.dtype)
    wide = value.astype(np.uint64 if limits.min == 0 else np.int64)
    least, most = int(wide.min()), int(wide.max())
    if limits.bits <= 8:  # Quantised values, which fill their type.
        low, high = int(limits.min), int(limits.max)
    else:  # Rounded towards zero, so that indices stay valid.
        low = -(1 << ((-least).bit_length() - 1)) if least < 0 else 0
        high = 1 << (most.bit_length() - 1) if most > 0 else 0
    drawn = random.integers(low, high, value.shape, wide.dtype, endpoint=True)
    # It may be a divisor, and dividing by zero would kill the reference, and us with it.
    return np.where(drawn == 0, wide.dtype.type(high or low), drawn) if wide.all() else drawn


def _floats(value: np.ndarray, style: Style, random: np.random.Generator) -> np.ndarray:
    finite = value.astype(np.float64)
    finite = finite[np.isfinite(finite)]
    largest = float(np.abs(finite).max(initial=0))
    if style is Style.NORMAL:
        typical = largest * math.sqrt(np.square(finite / largest).mean()) if largest else 1.0
        drawn = random.normal(size=value.shape) * 2.0 ** min(round(math.log2(typical)), 1020)
    else:
        levels = random.uniform(-1, 1, LEVELS)
        shares = random.choice(levels, value.shape) if style is Style.COARSE else random.uniform(-1, 1, value.shape)
        drawn = shares * 2.0 ** min(math.ceil(math.log2(largest or 1)), 1023)
    if largest and finite.min() >= 0:
        drawn = np.abs(drawn)
    elif largest and finite.max() <= 0:
        drawn = -np.abs(drawn)
    limit = float(ml_dtypes.finfo(value.dtype).max)
    return np.clip(drawn, -limit, limit)
