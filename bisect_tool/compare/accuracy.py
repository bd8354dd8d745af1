"""The judge over many samples of a quantised model. Every value is a little off, so what counts is an output's use."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from bisect_tool.compare.difference import UNBOUNDED, error_of
from bisect_tool.compare.judge import (
    CHANGED_WINNERS,
    LARGEST_ERROR,
    NOISE,
    NOT_FINITE,
    OTHER_SHAPE,
    UNEQUAL,
    Judge,
    Judgement,
    worst_of,
)
from bisect_tool.compare.tolerance import Tolerance, scale_of
from bisect_tool.thresholds import (
    LEAST_CLASSES,
    LEAST_MASK,
    LEAST_OUTPUT_SCALE,
    LEAST_SIDE,
    MOST_AXES_OF_SCORES,
    MOST_CHANGED_WINNERS,
    MOST_COSINE_DISTANCE,
    MOST_NOISE_IN_PICTURES,
    MOST_NOISE_IN_SCORES,
    MOST_STRAY_ERROR,
    MOST_VALUE_ERROR,
)

COSINE_DISTANCE = "1 - cosine of the worst row"
Z_95 = 1.959964
DROP = "points of top-1 accuracy lost"
LIKELY_DROP = f"{DROP}, with one standard error added,"
SCORE_NAMES = re.compile("logit|prob|class", re.I)
EMBEDDING_NAMES = re.compile("embed|feat|hidden|pool", re.I)


class Use(StrEnum):
    """What an output is taken to be for."""

    CLASSES = "scores of classes or tokens"
    EMBEDDINGS = "embeddings"
    PICTURE = "a picture"
    LABELS = "labels"
    VALUES = "values, each quantity by its own scale"


def use_of(name: str, examples: Sequence[np.ndarray]) -> Use:
    """From the reference's values. Whatever is in doubt is plain values, which have the tightest limit."""
    first = examples[0]
    is_picture = first.ndim == 4 and min(first.shape[1], first.shape[3]) in (1, 3) and first.shape[2] >= LEAST_SIDE
    if is_picture and (first.dtype.kind == "f" or (first.dtype == np.uint8 and first.max(initial=0) > 127)):
        return Use.PICTURE
    if first.dtype.kind != "f":
        return Use.LABELS
    tables = [_rows(each) for each in examples if each.size]
    if len({each.shape[1] for each in tables}) != 1 or tables[0].shape[1] < 2:
        return Use.VALUES
    if np.count_nonzero(np.array(first.shape[1:]) > 1) >= MOST_AXES_OF_SCORES:
        return Use.VALUES
    rows = np.concatenate(tables)
    if rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-3):
        return Use.CLASSES
    if EMBEDDING_NAMES.search(name) or np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3):
        return Use.EMBEDDINGS
    if np.ndim(scale_of(first, np.abs(np.nan_to_num(first, posinf=0, neginf=0)), Tolerance.of("int8"))):
        return Use.VALUES  # Scores beside boxes.
    has_both_signs = np.mean((rows.min(axis=1) < 0) & (rows.max(axis=1) > 0)) > 0.5
    are_logits = SCORE_NAMES.search(name) or (has_both_signs and rows.shape[1] >= LEAST_CLASSES)
    return Use.CLASSES if are_logits else Use.VALUES


@dataclass
class Tally:
    """One output's errors over the samples that are added. With no `use`, each sample must satisfy `judge` itself."""

    judge: Judge
    use: Use | None
    max_drop: float | None = None
    """In points. Where samples have labels, it takes the place of the limits of the `use`."""
    right: Counter[tuple[bool, bool]] = field(default_factory=Counter, init=False)
    """How many samples with a label the reference and the target get right, or not."""
    _single: Judgement | None = field(default=None, init=False)
    """The worst of those that hold for each sample alone."""
    _extremes: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, init=False)
    """By shape, each element's largest value and largest error."""
    _rows: int = field(default=0, init=False)
    _changed: int = field(default=0, init=False)
    _noise: float = field(default=0, init=False)
    _signal: float = field(default=0, init=False)
    _count: int = field(default=0, init=False)
    _cosine_distance: float = field(default=0, init=False)

    def add(self, expected: np.ndarray, actual: np.ndarray, label: int | None = None) -> None:
        single = self.judge(expected, actual)
        if label is not None:
            is_right = expected.shape == actual.shape and winner_of(actual) == label
            self.right[winner_of(expected) == label, is_right] += 1
        if self.use is None or single.measure in (OTHER_SHAPE, NOT_FINITE):
            self._single = worst_of(filter(None, [self._single, single]))
        elif self.use is Use.LABELS:
            self._rows += expected.size
            self._changed += int(np.count_nonzero(expected != actual))
        elif expected.size:
            self._add_values(*(np.where(np.isfinite(expected), each, 0).astype(float) for each in (expected, actual)))
            if self.use is Use.CLASSES:
                self._add_scores(_rows(expected), _rows(actual))

    def _add_values(self, expected: np.ndarray, actual: np.ndarray) -> None:
        gaps = np.abs(actual - expected)
        peaks, largest = self._extremes.get(expected.shape, (expected, gaps))
        peaks = np.where(np.abs(expected) > np.abs(peaks), expected, peaks)
        self._extremes[expected.shape] = peaks, np.maximum(largest, gaps)
        if self.use is Use.PICTURE:
            self._noise, self._count = self._noise + float(np.square(gaps).sum()), self._count + gaps.size
            self._signal = max(self._signal, float(np.ptp(expected)) ** 2)
        elif self.use is Use.EMBEDDINGS:
            ours, theirs = _rows(expected), _rows(actual)
            lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
            cosines = np.divide((ours * theirs).sum(1), lengths, (ours == theirs).all(1) * 1.0, where=lengths > 0)
            self._cosine_distance = max(self._cosine_distance, 1 - float(cosines.min()))

    def _add_scores(self, ours: np.ndarray, theirs: np.ndarray) -> None:
        chosen = np.take_along_axis(ours, theirs.argmax(1)[:, None], 1)[:, 0]
        self._rows += len(ours)
        self._changed += int(np.count_nonzero(chosen < ours.max(1)))
        # Neither a mask nor an offset that a whole row shares is signal.
        masked = ~np.isfinite(ours) | (ours <= -LEAST_MASK)
        signal, noisy = (np.ma.masked_array(each, masked).anom(axis=1).filled(0) for each in (ours, theirs))
        self._noise += float(np.square(noisy - signal).sum())
        self._signal += float(np.square(signal).sum())

    def judgements(self, share: float = 1) -> list[Judgement]:
        """Against this `share` of our own limits. The user's are never changed."""
        found = [Judgement(error <= limit, error, limit, measure) for measure, error, limit in self._errors(share)]
        if drop := self.drop(with_margin=share < 1):
            found = [drop]
        return [self._single, *found] if self._single else found

    def drop(self, with_margin: bool = False) -> Judgement | None:
        """The margin is for the samples that are tuned on, where many changed answers can cancel by luck."""
        if self.max_drop is None or not self.right:
            return None
        lost, gained = self.right[True, False], self.right[False, True]
        points = 100 * max(lost - gained + with_margin * math.sqrt(lost + gained), 0) / self.right.total()
        return Judgement(points <= self.max_drop, points, self.max_drop, LIKELY_DROP if with_margin else DROP)

    def _errors(self, share: float) -> Iterator[tuple[str, float, float]]:
        if self._rows:  # A single near tie can always flip, however few rows there are.
            limit = max(MOST_CHANGED_WINNERS * share, 1 / self._rows if self.use is Use.CLASSES else 0)
            yield CHANGED_WINNERS if self.use is Use.CLASSES else UNEQUAL, self._changed / self._rows, limit
        if not self._extremes:
            return
        if self.use in (Use.CLASSES, Use.PICTURE):
            noise = (self._noise / max(self._count, 1) / max(self._signal, LEAST_OUTPUT_SCALE**2)) ** 0.5
            limit = MOST_NOISE_IN_SCORES if self.use is Use.CLASSES else MOST_NOISE_IN_PICTURES
            yield NOISE, min(noise, UNBOUNDED), limit * share
        if self.use is Use.EMBEDDINGS:
            yield COSINE_DISTANCE, self._cosine_distance, MOST_COSINE_DISTANCE * share
        tolerance = replace(self.judge.tolerance, lead=None)
        error = max(error_of(peaks, peaks + gaps, tolerance) for peaks, gaps in self._extremes.values())
        yield LARGEST_ERROR, error, (MOST_VALUE_ERROR if self.use is Use.VALUES else MOST_STRAY_ERROR) * share


def paired_interval(samples: int, lost: int, gained: int) -> tuple[float, float]:
    """The 95% interval of Bonett and Price for a change in accuracy, which holds up when few samples differ."""
    size = samples + 2
    centre, reach = (gained - lost) / size, Z_95 * math.sqrt(gained + lost + 2 - (gained - lost) ** 2 / size) / size
    return max(centre - reach, -1), min(centre + reach, 1)


def classes_in(value: np.ndarray) -> int:
    """How many scores it has for each row of its batch, if it has just one axis of them."""
    sizes = [size for size in value.shape[value.ndim > 1 :] if size != 1]
    return sizes[0] if len(sizes) == 1 and value.dtype.kind == "f" and value.size else 0


def winner_of(scores: np.ndarray) -> int | None:
    """Of the first row. A NaN predicts nothing."""
    row = _rows(scores)[0]
    return None if np.isnan(row).any() else int(row.argmax())


def _rows(value: np.ndarray) -> np.ndarray:
    """Along the last axis that is longer than 1, other than the batch."""
    length = next((size for size in reversed(value.shape[value.ndim > 1 :]) if size > 1), 1)
    return value.reshape(-1, length).astype(np.float64)
