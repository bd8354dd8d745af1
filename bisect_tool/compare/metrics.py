"""Other tools' measures of how far two tensors are apart."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bisect_tool.compare.difference import UNBOUNDED

HIGHEST_SQNR = 300.0  # Stands for identical tensors, since JSON has no infinity.
# MLU-OPS's constants.
TINY_SUM = 1e-9
NEAR_ZERO, NEAR_ZERO_IN_HALF = 1e-6, 1e-4
ENOUGH_PAIRS = 100
MOST_PAIRS = 10**6


@dataclass(frozen=True)
class Pair:
    """The finite values of two tensors, as float64."""

    reference: np.ndarray
    target: np.ndarray
    gaps: np.ndarray
    near_zero: float


@dataclass(frozen=True)
class Metric:
    """A formula for the distance of two tensors, and which side of a threshold passes."""

    formula: Callable[[Pair], float]
    threshold: float
    """The default."""
    passes: Callable[[float, float], bool] = lambda value, threshold: value <= threshold
    worst: float = UNBOUNDED
    """For another shape, or a NaN or Inf out of place."""
    as_error: Callable[[float], float] = lambda value: value
    """For a measure in which lower is not closer, one in which it is. That is called `error_name`."""
    error_name: str = ""

    def measure(self, reference: np.ndarray, target: np.ndarray) -> float:
        return self.of(pair_of(reference, target))

    def of(self, pair: Pair | None) -> float:
        with np.errstate(all="ignore"):
            value = self.worst if pair is None else self.formula(pair)
        return float(np.clip(np.nan_to_num(value, nan=self.worst), -UNBOUNDED, UNBOUNDED))


def pair_of(reference: np.ndarray, target: np.ndarray) -> Pair | None:
    if reference.shape != target.shape:
        return None
    expected, actual = (each.astype(np.float64).ravel() for each in (reference, target))
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not finite.all():
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
            return None
        expected, actual = expected[finite], actual[finite]
    with np.errstate(over="ignore"):
        gaps = np.abs(actual - expected)
    return Pair(expected, actual, gaps, NEAR_ZERO_IN_HALF if reference.dtype == np.float16 else NEAR_ZERO)


def all_metrics(reference: np.ndarray, target: np.ndarray) -> dict[str, float]:
    pair = pair_of(reference, target)
    return {name: metric.of(pair) for name, metric in METRICS.items()}


def _largest(pair: Pair) -> float:
    return pair.gaps.max(initial=0)


def _relative(pair: Pair) -> float:
    magnitude = np.abs(pair.reference)
    return (pair.gaps / np.where(magnitude < pair.near_zero, 1, magnitude)).max(initial=0)


def _cosine(pair: Pair) -> float:
    lengths = np.linalg.norm(pair.reference) * np.linalg.norm(pair.target)
    return min(pair.reference @ pair.target / lengths, 1) if lengths else float(not pair.gaps.any())


def _sqnr(pair: Pair) -> float:
    noise = pair.gaps @ pair.gaps
    decibels = 10 * np.log10(pair.reference @ pair.reference / noise) if noise else HIGHEST_SQNR
    return float(np.clip(decibels, -HIGHEST_SQNR, HIGHEST_SQNR))


def _bias(pair: Pair) -> float:
    """The share of distinct unequal pairs in which the target is lower. Too few show no bias."""
    unequal = np.flatnonzero(pair.gaps)[:MOST_PAIRS]
    # With counts, numpy sorts. Without, it hashes, which takes several times as long.
    distinct, _ = np.unique(pair.target[unequal] + 1j * pair.reference[unequal], return_counts=True)
    return (distinct.real < distinct.imag).mean() if distinct.size >= ENOUGH_PAIRS else 0.5


def _at_least(value: float, threshold: float) -> bool:
    return value >= threshold


METRICS = {
    "abs": Metric(_largest, 1e-3),
    "rel": Metric(_relative, 1e-3),
    "cosine": Metric(_cosine, 0.999, _at_least, -1, lambda cosine: 1 - cosine, "1 - cosine"),
    "sqnr": Metric(_sqnr, 40, _at_least, -HIGHEST_SQNR, lambda level: 10 ** (-level / 20), "noise over signal"),
    "diff1": Metric(lambda pair: pair.gaps.sum() / (np.abs(pair.reference).sum() + TINY_SUM), 3e-3),
    "diff2": Metric(lambda pair: (pair.gaps @ pair.gaps / (pair.reference @ pair.reference + TINY_SUM)) ** 0.5, 3e-3),
    "diff3": Metric(_relative, 3e-3),
    "diff3_2": Metric(_largest, 3e-3),
    "diff4": Metric(_bias, 1, lambda value, _: 0 < value < 1, 1, lambda share: abs(2 * share - 1), "bias by diff4"),
}


@dataclass(frozen=True)
class Criterion:
    """A metric that decides the verdict in place of the default."""

    name: str
    threshold: float

    def accepts(self, reference: np.ndarray, target: np.ndarray) -> bool:
        if reference.dtype.kind != "f":
            return np.array_equal(reference, target)
        pair, metric = pair_of(reference, target), METRICS[self.name]
        return pair is not None and metric.passes(metric.of(pair), self.threshold)
