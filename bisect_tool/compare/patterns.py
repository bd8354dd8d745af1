"""The shape of an error, in words. Each pattern is only named when it accounts for every wrong element."""

import itertools
from collections.abc import Callable

import numpy as np

from bisect_tool.compare.difference import differs, element_errors
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.text import listed, shape_text
from bisect_tool.thresholds import ENOUGH_ELEMENTS, MOST_PERMUTED_AXES, PATTERN_MISFIT


def error_pattern(reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> str | None:
    if reference.size == 0 or target.size == 0:
        return None
    if reference.size == target.size >= ENOUGH_ELEMENTS and (found := _transposition(reference, target, tolerance)):
        return found
    if reference.shape != target.shape:
        return None
    wrong = element_errors(reference, target, tolerance) > tolerance.relative
    if not wrong.any():
        return None
    checks: list[Callable[[], str | None]] = [
        lambda: _out_of_range(reference, target, wrong),
        lambda: _whole_tensor(reference, target, wrong, tolerance),
        lambda: _border(wrong),
        lambda: _few_positions(wrong),
        lambda: _one_sign(reference, wrong),
    ]
    with np.errstate(all="ignore"):
        return next(filter(None, (check() for check in checks)), None)


def _transposition(reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> str | None:
    if reference.ndim > MOST_PERMUTED_AXES or not differs(reference, target, tolerance):
        return None
    if not differs(reference, target.reshape(reference.shape), tolerance):
        return "The values are right, and only the shape is wrong."
    for order in itertools.permutations(range(reference.ndim)):
        moved = reference.transpose(order)
        if not differs(moved, target.reshape(moved.shape), tolerance):
            return f"The values are right, but transposed: the axes come in the order {shape_text(order)}."
    return None


def _out_of_range(reference: np.ndarray, target: np.ndarray, wrong: np.ndarray) -> str | None:
    expected, actual = reference[wrong], target[wrong]
    if reference.dtype.kind == "f" and np.isfinite(expected).all() and not np.isfinite(actual).any():
        return "Every wrong value is Inf or NaN where the reference is finite, as after an overflow."
    if reference.dtype == np.int64 and (expected.astype(np.int32) == actual).all():
        return "Every wrong value is the right one wrapped to 32 bits."
    if actual.size >= ENOUGH_ELEMENTS and (actual == actual[0]).all() and reference.dtype.kind != "b":
        return f"Every wrong value is {actual[0]}."
    return None


def _whole_tensor(reference: np.ndarray, target: np.ndarray, wrong: np.ndarray, tolerance: Tolerance) -> str | None:
    if reference.dtype.kind != "f" or wrong.sum() < ENOUGH_ELEMENTS:
        return None
    expected, actual = reference[wrong].astype(np.float64), target[wrong].astype(np.float64)
    if not np.ptp(expected) > 0:
        return None
    # Faint errors would fit any factor near one, so the fit must be much closer than the error.
    slack = np.abs(actual - expected).max() * PATTERN_MISFIT
    factor = float(actual @ expected / (expected @ expected))
    if np.abs(actual - factor * expected).max() <= slack:
        where = "the negative values" if (expected < 0).all() and (reference > 0).any() else "the wrong values"
        everywhere = not differs(reference * factor, target, tolerance)
        return f"{'All values' if everywhere else where.capitalize()} are off by a constant factor of {factor:.4g}."
    offset = float(np.median(actual - expected))
    if np.abs(actual - expected - offset).max() <= slack:
        return f"The wrong values are off by a constant {offset:+.4g}."
    for axis, step in itertools.product(range(reference.ndim), (1, -1)):
        expected, actual = np.moveaxis(reference, axis, 0)[::step], np.moveaxis(target, axis, 0)[::step]
        if len(expected) > 2 and not differs(expected[:-1], actual[1:], tolerance):
            return f"The values are right, but shifted by {step:+} along axis {axis}."
    return None


def _border(wrong: np.ndarray) -> str | None:
    if wrong.ndim < 3 or wrong.sum() < ENOUGH_ELEMENTS:
        return None
    for width in (1, 2, 3):
        inner = wrong[(slice(None),) * 2 + (slice(width, -width),) * (wrong.ndim - 2)]
        if inner.size >= ENOUGH_ELEMENTS and not inner.any() and wrong.mean() * inner.size >= ENOUGH_ELEMENTS:
            return f"Only the border is wrong, {width} deep."
    return None


def _few_positions(wrong: np.ndarray) -> str | None:
    for axis, size in enumerate(wrong.shape):
        hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(size, -1).any(axis=1))
        if len(hit) * 2 <= size and len(hit) <= 3 and wrong.sum() >= ENOUGH_ELEMENTS * len(hit):
            what = "channel" if axis == 1 and wrong.ndim >= 3 else f"axis {axis}, position"
            return f"Only {what} {listed(map(str, hit))} of {size} is wrong."
    return None


def _one_sign(reference: np.ndarray, wrong: np.ndarray) -> str | None:
    for word, side in (("negative", reference < 0), ("positive", reference > 0)):
        if wrong.sum() >= 4 * ENOUGH_ELEMENTS and side[wrong].all() and side.mean() < 0.75:
            return f"Only values that should be {word} are wrong."
    return None
