"""A sample with other values, each input varied as its role allows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.limits import FINITE, Limits, Range, sample_ranges
from bisect_tool.inputs.roles import ANY_DATA, MASKS, Role, Roles, roles_of
from bisect_tool.thresholds import (
    DARKER,
    FRESH_NOISE,
    LARGER,
    LARGEST_EDGE,
    LARGEST_MADE_UP_ID,
    LEAST_MASK,
    ORDINARY_MAGNITUDE,
    SPARE_GAINS,
)

Change = Callable[[str, np.ndarray], np.ndarray]
Titled = tuple[str, Tensors]


def varied(graph: Graph, sample: Tensors, random: np.random.Generator, limits: Limits) -> Iterator[Tensors]:
    """Endless new inputs near the sample, and within its range. Masks, settings and boxes stay as they are."""
    values = Values(sample, roles_of(graph, sample), sample_ranges([sample]), limits, random)
    while True:
        yield values.near()


def rolled(graph: Graph, sample: Tensors) -> Tensors:
    """The same floats in other places, which any model takes."""
    roles = roles_of(graph, sample)
    return {name: np.roll(x, 7) if roles[name] in ANY_DATA and x.dtype.kind == "f" else x for name, x in sample.items()}


@dataclass(frozen=True)
class Values:
    """Makes inputs of the sample's sizes. `seen` has the ranges of all the user's samples."""

    sample: Tensors
    roles: Roles
    seen: Limits
    limits: Limits
    random: np.random.Generator

    def near(self) -> Tensors:
        def change(name: str, x: np.ndarray) -> np.ndarray:
            (low, high), x = self._span(name), np.roll(x, self.random.integers(x.size))
            if self.roles[name] is Role.IDS:
                return np.where(self.random.random(x.shape) < FRESH_NOISE, self._uniform(x, low, high), x)
            if not (low or high):  # A state of zeros would leave all that reads it unchecked.
                return self.random.normal(0, FRESH_NOISE, x.shape)
            x = np.clip(np.nan_to_num(x), low, high)
            return np.clip(x + self.random.normal(0, FRESH_NOISE * x.std(), x.shape), low, high)

        return self._with((*ANY_DATA, Role.IDS), change)

    def kinds(self) -> Iterator[Titled]:
        """Inputs that differ in kind from the sample. One may equal it, if it has no input of that role."""
        yield "other values", self._with(ANY_DATA, lambda name, x: self._uniform(x, *self._span(name)))
        yield "darker values", self._with(ANY_DATA, lambda name, x: self._towards(name, x, self._span(name)[0]))
        if any(self._allowed(name).low < 0 for name, role in self.roles.items() if role is Role.DATA):
            yield "values of both signs", self._noise(1)
        yield "larger values", self._with([Role.DATA], lambda _, x: np.flip(x) * LARGER)
        yield "values at the limits", self._with(ANY_DATA, self._at_the_limits)
        yield "NaN or Inf", self._with([Role.DATA], self._not_finite)
        yield "other ids", self._with([Role.IDS], lambda name, x: self._uniform(x, *self._span(name)))
        yield "the whole range of ids", self._with([Role.IDS], lambda name, x: self._ids(name, x, is_negative=False))
        yield "negative ids", self._with([Role.IDS], lambda name, x: self._ids(name, x, is_negative=True))
        yield "padding on the right", self._masked(lambda places: places < 2 * len(places) // 3)
        yield "padding on the left", self._masked(lambda places: places >= -(-len(places) // 3))
        yield "all masked", self._masked(lambda places: places < 0)

    def spares(self) -> Iterator[Titled]:
        """Further tries at a branch or a detection, the mildest first."""
        for name in (name for name, role in self.roles.items() if role is Role.SETTING):
            x = self.sample[name]
            for other in [~x] if x.dtype.kind == "b" else [x == 0, x // 2, x + 1, -x]:
                yield "another setting", {**self.sample, name: self._fitted(name, other)}
        yield "nothing masked", self._masked(lambda places: places >= 0)
        yield "brighter values", self._with(ANY_DATA, lambda name, x: self._towards(name, x, self._span(name)[1]))
        yield "fainter values", self._with(ANY_DATA, lambda name, x: self._towards(name, x, sum(self._span(name)) / 2))
        for gain in SPARE_GAINS:
            yield f"noise {gain:g} times as strong", self._noise(gain)
            for sign, word in ((1, "raised"), (-1, "lowered")):
                yield f"values {word} by {gain:g} times their size", self._shifted(sign * gain)

    def _with(self, roles: Collection[Role], change: Change) -> Tensors:
        """A NaN or a mask among data stays where it is."""
        result = dict(self.sample)
        for name, x in self.sample.items():
            if self.roles[name] in roles and x.size:
                with np.errstate(all="ignore"):
                    other = self._fitted(name, change(name, np.where(_is_ordinary(x), x, 0).astype(np.float64)))
                result[name] = np.where(_is_ordinary(x), other, x)
        return result

    def _at_the_limits(self, name: str, x: np.ndarray) -> np.ndarray:
        most, peak = self._allowed(name).peak, np.abs(x).max()
        return x * (most / peak) if peak and most <= LARGEST_EDGE and self.sample[name].dtype.kind == "f" else x

    def _fitted(self, name: str, values: np.ndarray) -> np.ndarray:
        dtype = self.sample[name].dtype
        allowed, values = self._allowed(name), np.asarray(values, np.float64)
        largest = float(np.finfo(dtype).max) if dtype.kind == "f" else np.inf
        within = np.clip(values, max(allowed.low, -largest), min(allowed.high, largest))
        return np.where(np.isfinite(values), within if allowed.fractions else within.round(), values).astype(dtype)

    def _allowed(self, name: str) -> Range:
        return self.limits.get(name, FINITE) & Range.of_type(self.sample[name].dtype)

    def _span(self, name: str) -> tuple[float, float]:
        seen, x = self.seen[name], self.sample[name]
        if max(-seen.low, seen.high) >= ORDINARY_MAGNITUDE or seen.low > seen.high:
            seen = Range.of(np.where(_is_ordinary(x), x, 0))
        return seen.low, seen.high

    def _size(self, name: str) -> float:
        return max(map(abs, self._span(name))) or 1.0

    def _uniform(self, x: np.ndarray, low: float, high: float) -> np.ndarray:
        return self.random.uniform(low, high, x.shape)

    def _towards(self, name: str, x: np.ndarray, level: float) -> np.ndarray:
        return level + (np.clip(x, *self._span(name)) - level) * DARKER

    def _noise(self, gain: float) -> Tensors:
        return self._with([Role.DATA], lambda name, x: self.random.normal(0, gain * self._size(name) / 2, x.shape))

    def _shifted(self, gain: float) -> Tensors:
        return self._with([Role.DATA], lambda name, x: x + gain * self._size(name))

    def _not_finite(self, name: str, x: np.ndarray) -> np.ndarray:
        allowed = self._allowed(name)
        flags = ((np.nan, allowed.nan), (-np.inf, allowed.minus_inf), (np.inf, allowed.plus_inf))
        return self._scattered(x, [value for value, is_allowed in flags if is_allowed])

    def _ids(self, name: str, x: np.ndarray, is_negative: bool) -> np.ndarray:
        allowed = self._allowed(name)
        if is_negative and allowed.low >= 0:
            return x
        is_table = allowed.high < Range.of_type(self.sample[name].dtype).high
        if is_negative:
            low, high = allowed.low if is_table else max(allowed.low, -self._size(name)), min(allowed.high, -1)
        else:
            low, high = max(allowed.low, 0), allowed.high if is_table else LARGEST_MADE_UP_ID
        return self._scattered(self._uniform(x, low, high), [high, low])

    def _scattered(self, x: np.ndarray, values: Sequence[float]) -> np.ndarray:
        result, count = np.array(x), min(len(values), x.size)
        result.flat[self.random.choice(x.size, count, replace=False)] = values[:count]
        return result

    def _masked(self, is_kept: Callable[[np.ndarray], np.ndarray]) -> Tensors:
        """Along each mask's last axis that is longer than 1."""
        result = dict(self.sample)
        for name, x in ((name, x) for name, x in self.sample.items() if self.roles[name] in MASKS):
            axis = max((at for at, size in enumerate(x.shape) if size > 1), default=x.ndim - 1)
            kept = np.broadcast_to(is_kept(np.arange(x.shape[axis])).reshape(-1, *[1] * (x.ndim - axis - 1)), x.shape)
            if self.roles[name] is Role.ADDITIVE_MASK:
                kept = np.where(kept, 0, x.min() or (-np.inf if self._allowed(name).minus_inf else -10 * LEAST_MASK))
            result[name] = self._fitted(name, kept)
        return result


def _is_ordinary(x: np.ndarray) -> np.ndarray:
    return np.abs(x.astype(np.float64)) < ORDINARY_MAGNITUDE if x.dtype.kind == "f" else np.ones(x.shape, bool)
