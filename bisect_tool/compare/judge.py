"""The one judge of whether an output agrees with the reference's. Nothing passes above the limit that it states."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bisect_tool.compare.difference import UNBOUNDED, error_of
from bisect_tool.compare.metrics import METRICS, Criterion
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.text import percent
from bisect_tool.thresholds import LEAST_MASK, MOST_AXES_OF_SCORES

LARGEST_ERROR = "largest error"
LOST_LEAD = "lead of a winner that changed"
UNEQUAL = "share of unequal values"
CHANGED_WINNERS = "share of winners that changed"
NOISE = "root mean square error over the spread"
NOT_FINITE = "share of values with a NaN or Inf out of place"
OTHER_SHAPE = "share of values out of place, since the shape differs"


@dataclass(frozen=True)
class Judgement:
    """An error and its limit, in one measure. Lower is always closer."""

    agrees: bool
    error: float
    limit: float
    measure: str = LARGEST_ERROR

    @property
    def excess(self) -> float:
        """The error in limits, by which judgements in different measures are ranked."""
        return (
            min(self.error / self.limit, UNBOUNDED) if self.limit else UNBOUNDED * (1 + self.error) * (not self.agrees)
        )

    def __str__(self) -> str:
        if self.measure == OTHER_SHAPE:
            return "another shape"
        is_share = self.measure in (LARGEST_ERROR, LOST_LEAD, UNEQUAL, NOT_FINITE, CHANGED_WINNERS, NOISE)
        error, limit = (percent(each) if is_share else f"{each:.3g}" for each in (self.error, self.limit))
        return f"{self.measure} {error}, limit {limit}"


def worst_of(judgements: Iterable[Judgement]) -> Judgement:
    """It agrees only if all do."""
    exact = Judgement(True, 0.0, 0.0, UNEQUAL)
    return max(judgements, key=lambda each: (not each.agrees, each.excess, each.limit), default=exact)


@dataclass(frozen=True)
class Judge:
    """The default measures at a tolerance, unless the user chose another criterion."""

    tolerance: Tolerance
    criterion: Criterion | None = None
    skips_nan: bool = False
    """For inputs of our own making, on which an element that the reference gives as NaN may be anything."""

    def __call__(self, expected: np.ndarray, actual: np.ndarray) -> Judgement:
        if expected.shape != actual.shape:
            return Judgement(False, 1.0, 0.0, OTHER_SHAPE)
        if expected.dtype.kind != "f":
            unequal = int(np.count_nonzero(expected != actual))
            return Judgement(not unequal, unequal / max(expected.size, 1), 0.0, UNEQUAL)
        if self.skips_nan and (undefined := np.isnan(expected)).any():
            actual = np.where(undefined, expected, actual)
        error, tolerance = error_of(expected, actual, self.tolerance), self.tolerance
        if error >= UNBOUNDED and (misplaced := _misplaced(expected, actual)):
            return Judgement(False, misplaced, 0.0, NOT_FINITE)
        if criterion := self.criterion:
            metric = METRICS[criterion.name]
            error, limit = (metric.as_error(each) for each in (metric.measure(expected, actual), criterion.threshold))
            return Judgement(criterion.accepts(expected, actual), error, limit, metric.error_name or criterion.name)
        values = Judgement(error <= tolerance.relative and error < UNBOUNDED, error, tolerance.relative)
        if values.agrees and tolerance.lead and (lead := _lost_lead(expected, actual, tolerance)) > tolerance.lead:
            return Judgement(False, lead, tolerance.lead, LOST_LEAD)
        return values

    def each(self, expected: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> dict[str, Judgement]:
        """By name. A tensor that `actual` lacks has another shape."""
        missing = Judgement(False, 1.0, 0.0, OTHER_SHAPE)
        return {name: self(value, actual[name]) if name in actual else missing for name, value in expected.items()}

    def worst(self, expected: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> Judgement:
        return worst_of(self.each(expected, actual).values())


def _misplaced(expected: np.ndarray, actual: np.ndarray) -> float:
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    return float(np.mean(~same & ~(np.isfinite(expected) & np.isfinite(actual))))


def _lost_lead(expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance) -> float:
    """The most by which a row's winner led the one that the target puts first, over how far winners stand out.

    Logits can share an offset far larger than their spread, so values within the tolerance can still change a token.
    """
    if not (1 <= expected.ndim <= MOST_AXES_OF_SCORES and expected.size):
        return 0.0
    ours, theirs = (each.reshape(-1, expected.shape[-1]) for each in (expected, actual))
    chosen = theirs.argmax(1)
    if np.array_equal(ours.argmax(1), chosen):
        return 0.0
    scores = np.ma.masked_where(~np.isfinite(ours) | (ours <= -LEAST_MASK), ours.astype(np.float64))
    best = scores.max(1)
    lead = np.ma.filled(best - scores[np.arange(len(chosen)), chosen], 0).max()
    spread = np.ma.filled(best - np.ma.median(scores, 1), 0).max()
    # Rows that are level throughout have no winner.
    return float(lead / max(spread, tolerance.relative * np.ma.filled(abs(best), 0).max(), tolerance.floor))
