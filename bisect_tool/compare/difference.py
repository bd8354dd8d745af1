"""The difference between a reference tensor and the target's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bisect_tool.compare.blockwise import blockwise_error
from bisect_tool.compare.tolerance import Tolerance, scale_of
from bisect_tool.text import percent, shape_text

# The error of a wrong shape, or of a NaN or Inf out of place. It is finite so that JSON can hold it.
UNBOUNDED = 1e9


@dataclass(frozen=True)
class Element:
    """Values are text because they may be NaN, or integers too large for a JSON reader."""

    index: tuple[int, ...]
    reference: str
    target: str


@dataclass(frozen=True)
class Difference:
    """How one tensor of the target's differs from the reference's."""

    tensor: str
    dtype: str
    shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    differs: bool
    error: float
    """The largest error over its scale; 1 for unequal integers; `UNBOUNDED` at most."""
    elements: int
    differing: int
    misplaced_nonfinite: int = 0
    max_abs: float = 0.0
    worst: tuple[Element, ...] = ()
    metrics: dict[str, float] = field(default_factory=dict, hash=False)
    """For a model's outputs, every measure that `--metric` offers."""

    def __str__(self) -> str:
        if self.shape != self.target_shape:
            return f"shape {shape_text(self.target_shape)} instead of {shape_text(self.shape)}"
        if not (self.differs and self.differing):
            word = "differs" if self.differs else "agrees"
            return f"{word} (largest error {percent(self.error)})" if self.error else "identical"
        count = f"{self.differing:,} of {self.elements:,} values differ"
        if self.misplaced_nonfinite:
            return f"{count}, {self.misplaced_nonfinite:,} by a NaN or Inf"
        return f"{count}, by up to {self.max_abs:.3g}"


def element_errors(reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Each element's error over its scale. The two have the same, non-empty shape."""
    gaps, scale = _gaps_and_scale(reference, target, tolerance)
    with np.errstate(over="ignore"):
        return np.minimum(gaps / scale, UNBOUNDED)


def error_of(reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> float:
    if reference.shape != target.shape:
        return UNBOUNDED
    if reference.size == 0:
        return 0.0
    if (error := blockwise_error(reference, target, tolerance)) is not None:
        return min(error, UNBOUNDED)
    gaps, scale = _gaps_and_scale(reference, target, tolerance)
    if isinstance(scale, float):
        return min(float(gaps.max()) / scale, UNBOUNDED)
    with np.errstate(over="ignore"):
        return min(float(np.divide(gaps, scale, out=gaps).max()), UNBOUNDED)


def exceeds(error: float, reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> bool:
    """No tolerance, however wide, allows another shape, integer or NaN."""
    exact = reference.dtype.kind != "f" or reference.shape != target.shape or error >= UNBOUNDED
    return error > (0 if exact else tolerance.relative)


def differs(reference: np.ndarray, target: np.ndarray, tolerance: Tolerance) -> bool:
    return exceeds(error_of(reference, target, tolerance), reference, target, tolerance)


def compare(name: str, reference: np.ndarray, target: np.ndarray, tolerance: Tolerance, worst: int = 5) -> Difference:
    head = (name, str(reference.dtype), reference.shape, target.shape)
    if reference.shape != target.shape:
        return Difference(*head, True, UNBOUNDED, reference.size, reference.size)
    if reference.size == 0:
        return Difference(*head, False, 0.0, 0, 0)
    errors = np.ravel(element_errors(reference, target, tolerance))
    limit = min(tolerance.relative, UNBOUNDED / 2) if reference.dtype.kind == "f" else 0
    wrong = np.flatnonzero(errors > limit)
    expected, actual = reference.ravel()[wrong], target.ravel()[wrong]
    finite = np.isfinite(expected) & np.isfinite(actual)
    with np.errstate(over="ignore"):
        gaps = np.abs(expected[finite].astype(np.float64) - actual[finite])
    top = np.argpartition(-errors[wrong], worst)[:worst] if wrong.size > worst else np.arange(wrong.size)
    elements = tuple(
        Element(tuple(map(int, np.unravel_index(wrong[i], reference.shape))), str(expected[i]), str(actual[i]))
        for i in sorted(top, key=lambda i: (-errors[wrong[i]], i))
    )
    max_abs = float(np.nan_to_num(gaps.max(initial=0)))
    return Difference(
        *head, wrong.size > 0, float(errors.max()), errors.size, wrong.size, int((~finite).sum()), max_abs, elements
    )


def distance(
    names: Iterable[str], first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray], tolerance: Tolerance
) -> float:
    """One smooth number for how far two sets of tensors are apart, to say how much of a difference is explained."""
    total = 0.0
    for name in names:
        a, b = first[name], second[name]
        if a.shape != b.shape:
            total += 1
        elif a.size:
            total += float(np.square(np.minimum(element_errors(a, b, tolerance), 1), dtype=np.float64).mean())
    return total**0.5


def _gaps_and_scale(
    reference: np.ndarray, target: np.ndarray, tolerance: Tolerance
) -> tuple[np.ndarray, np.ndarray | float]:
    if reference.dtype.kind != "f":
        return np.asarray(reference != target, np.float32), 1.0
    wide = np.result_type(reference.dtype, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.asarray(np.subtract(target, reference, dtype=wide))
    np.abs(gaps, out=gaps)
    magnitude = np.asarray(np.abs(reference, dtype=wide))
    if not np.isfinite(gaps.max()):
        same = (reference == target) | (np.isnan(reference) & np.isnan(target))
        gaps = np.where(same, 0, np.where(np.isfinite(gaps), gaps, np.inf)).astype(wide)
        magnitude = np.where(np.isfinite(magnitude), magnitude, 0).astype(wide)
    return gaps, scale_of(reference, magnitude, tolerance)
