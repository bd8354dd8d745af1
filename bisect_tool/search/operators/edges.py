"""Legal inputs of a node that differ in kind from the sample's, within the ranges that its graph allows."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from enum import IntEnum, auto

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.inputs.sizes import packed
from bisect_tool.reference.runtime import ReferenceFailure, Session, load_reference
from bisect_tool.search.operators import roles
from bisect_tool.search.operators.alone import Alone, with_legal_indices
from bisect_tool.search.operators.roles import Role
from bisect_tool.search.operators.sites import FreeSize
from bisect_tool.thresholds import (
    AS_GOOD_AS_INF,
    HUGE_EDGE,
    LANES,
    LARGEST_EDGE,
    MOST_BRIEF_ELEMENTS,
    MOST_DRAWS,
    MOST_SETTINGS,
    SMALLEST_EDGE,
)

INT32 = Range.of_type(np.dtype(np.int32))
IN_FLOAT32 = Range(-(2**24), 2**24)


class Family(IntEnum):
    """Edges whose faults have one kind of cure. A node's fault is in the first family that has one."""

    ORDINARY = auto()
    VALUES = auto()
    HUGE_FLOATS = auto()
    """Around 2^24 and 2^31, which kernels use in place of infinity or pass through an integer."""
    BEYOND_FLOAT32 = auto()
    BEYOND_INT32 = auto()
    ANY_SIZE = auto()
    """Another size that is like the sample's in all that matters to the operator."""
    SIZES = auto()
    EMPTY = auto()
    ANY_BATCH = auto()

    @property
    def resizes(self) -> bool:
        return self >= Family.ANY_SIZE


@dataclass(frozen=True, eq=False)
class Edge:
    """Inputs of a small model, and what the reference makes of them."""

    words: str
    family: Family
    feeds: Tensors
    expected: Tensors
    needs: Limits | None = None
    """Ranges of the small model's inputs and outputs that rule out all inputs of this kind."""


Draft = tuple[str, Family, Tensors | None, Limits | None]
Draw = Callable[[str, Range], np.ndarray | None]

# Each with the interval that it is drawn from, and the range that rules it out.
SIGNS: tuple[tuple[str, float, float, Range], ...] = (
    ("positive values", 0, 4, Range(high=0)),
    ("negative values", -4, 0, Range(low=0)),
    ("values of both signs", -4, 4, Range(low=0)),
)
# Exp overflows at 88, and at half that where Tanh is made of it.
MAGNITUDES: tuple[tuple[float, float], ...] = ((4, 20), (20, 80), (80, LARGEST_EDGE))
HUGE_MAGNITUDES: tuple[tuple[float, float], ...] = ((LARGEST_EDGE, 2**23), (2**23, 2**30), (2**30, HUGE_EDGE))


def session_of(alone: Alone) -> Session:
    is_brief = not alone.has_body and sum(each.size for each in alone.part.feeds.values()) <= MOST_BRIEF_ELEMENTS
    return load_reference(alone.part.model, alone.site.body.graph.data_folder, 1, packs=False, is_brief=is_brief)


def edges_of(alone: Alone, resizes: bool) -> list[Edge]:
    """The ordinary feeds, then every edge that the reference accepts."""
    session, edges = session_of(alone), []
    for words, family, feeds, needs in _Drafts(alone, session).all(resizes):
        with suppress(ReferenceFailure):
            if feeds is None:
                continue
            expected = session(feeds)
            if not family.resizes or family is Family.EMPTY or all(each.size for each in expected.values()):
                edges.append(Edge(words, family, feeds, expected, needs))
    return edges


class _Drafts:
    def __init__(self, alone: Alone, session: Session) -> None:
        self.alone, self.session, self.own = alone, session, alone.part.feeds
        self.random = np.random.default_rng(0)
        self.allowed = {name: self._allowed(name) for name in self.own if alone.role(name) is Role.DATA}
        self.floats, self.integers, self.flags = (
            [name for name in self.allowed if self.own[name].dtype.kind in kinds] for kinds in ("f", "iu", "b")
        )
        self.only_moves = all(node.op_type in roles.MOVING for node in alone.nodes)
        self.grows = any(node.op_type in roles.ARITHMETIC for node in alone.nodes)
        # One draw of a few values misses much.
        self.draws = 3 if all(self.own[name].size < 4 for name in self.allowed) else 1

    def all(self, resizes: bool) -> Iterator[Draft]:
        yield "" if self.alone.is_own else "ordinary values", Family.ORDINARY, self.own, None
        if self.alone.has_body:  # Its nodes have edges of their own.
            yield from self._control_flow()
            return
        values = [*self._values(), *self._indices(), *self._detections()]
        yield from values
        yield from self._not_finite()
        yield from self._huge_floats()
        yield from self._large_integers()
        if resizes:
            yield from self._sizes(next((feeds for _, _, feeds, _ in values if feeds), self.own))

    def _allowed(self, name: str) -> Range:
        allowed = self.alone.ranges[name]
        for node in self.alone.readers(name):
            allowed &= roles.domain_of(node, name, self.own[name].dtype)
        if (dtype := self.own[name].dtype).kind != "f":
            return allowed
        with np.errstate(over="ignore"):
            low, high = dtype.type(allowed.low), dtype.type(allowed.high)
        # An end that the type cannot hold moves inwards.
        low = np.nextafter(low, high) if float(low) < allowed.low else low
        high = np.nextafter(high, low) if float(high) > allowed.high else high
        return replace(allowed, low=float(low), high=float(high))

    def _feeds(self, names: list[str], draw: Draw) -> Tensors | None:
        """None if no input can take such values. One that cannot keeps the sample's."""
        drawn = {name: value for name in names if (value := draw(name, self.allowed[name])) is not None}
        for name, value in drawn.items():
            if name in self.integers and any(roles.is_divisor(node, name) for node in self.alone.readers(name)):
                drawn[name] = np.where(value == 0, self.own[name], value)
        mixed = {name: self.random.random(self.own[name].shape) < 0.5 for name in self.flags if self._varies(name)}
        typed = {name: np.asarray(value).astype(self.own[name].dtype) for name, value in (mixed | drawn).items()}
        return {**self.own, **typed} if drawn else None

    def _varies(self, name: str) -> bool:
        return self.allowed[name].low < self.allowed[name].high

    def _between(self, low: float, high: float) -> Draw:
        def draw(name: str, allowed: Range) -> np.ndarray | None:
            start, end = max(low, allowed.low), min(high, allowed.high)
            if start >= end or (low < 0 < high and not start < 0 < end):
                return None
            if allowed.fractions:
                return self.random.uniform(start, end, self.own[name].shape)
            start, end = math.ceil(start) + (start == 0), math.floor(end) - (end == 0)
            return self.random.integers(start, end, self.own[name].shape, endpoint=True) if start <= end else None

        return draw

    def _among(self, values: np.ndarray, turn: int = 0, with_ends: bool = False) -> Draw:
        def draw(name: str, allowed: Range) -> np.ndarray | None:
            ends = [end for end in (allowed.low, allowed.high) if abs(end) <= MAGNITUDES[0][1] and with_ends]
            pool = np.append(values, ends)
            pool = pool[(allowed.low <= pool) & (pool <= allowed.high) & (allowed.fractions | (pool % 1 == 0))]
            # In turns, each of a few elements gets other values, and all values are met.
            order = np.random.default_rng(list(self.own).index(name)).permutation(pool)
            like = self.own[name]
            return np.resize(np.roll(order, -turn * like.size), like.shape) if pool.size else None

        return draw

    def _values(self) -> Iterator[Draft]:
        numbers = [*self.integers, *self.floats]

        def draft(words: str, names: list[str], draw: Draw, rule: Range | None) -> Draft:
            return words, Family.VALUES, self._feeds(names, draw), dict.fromkeys(names, rule) if rule else None

        for words, low, high, rule in SIGNS:
            if not self.floats and rule.high == 0:  # A mask of integers holds no more than this.
                yield draft("zeros and ones", numbers, self._among(np.array([0.0, 1.0])), None)
                words, low, rule = "values above 1", 1, Range(high=1)
            for _ in range(self.draws):
                yield draft(words, numbers, self._between(low, high), rule)
        for flag in (True, False):
            yield draft(f"all {flag}".lower(), self.flags, self._among(np.array([float(flag)])), None)
        if self.flags and not numbers:
            yield draft("true and false", self.flags, self._among(np.array([0.0, 1.0])), None)
        if self.only_moves:
            return
        yield from self._zeros_and_knees()
        for low, high in ((0, SMALLEST_EDGE), (-SMALLEST_EDGE, 0)):
            yield draft("values near zero", self.floats, self._between(low, high), None)
        numbers = self.floats if self.grows else numbers  # For integers, the size of the results counts too.
        for low, high in MAGNITUDES:
            yield draft(f"values above {low:g}", numbers, self._between(low, high), Range(high=low))
            yield draft(f"values below {-low:g}", numbers, self._between(-high, -low), Range(low=-low))
            yield draft("large values of both signs", numbers, self._between(-high, high), Range(-low, low))

    def _zeros_and_knees(self) -> Iterator[Draft]:
        numbers = [*self.integers, *self.floats]
        # In each input by itself too: 0 / 0 is NaN anyway, and hides what becomes of 1 / 0.
        for names in [numbers, *([name] for name in numbers if numbers[1:])]:
            feeds = self._feeds(names, self._among(np.zeros(1)))
            others = self._feeds([name for name in numbers if name not in names], self._between(0, 4))
            feeds = {**others, **{name: feeds[name] for name in names}} if feeds and others else feeds
            yield "zeros", Family.VALUES, feeds, dict.fromkeys(names, Range(low=1 / AS_GOOD_AS_INF))
        knees = self._knees()
        smallest = min((self.own[name].size for name in numbers), default=1)
        for turn in range(min(math.ceil(knees.size / max(smallest, 1)), MOST_DRAWS)):
            feeds = self._feeds(numbers, self._among(knees, turn, with_ends=True))
            yield "whole numbers and halves", Family.VALUES, feeds, None

    def _in_last_lanes(self, small: Tensors | None) -> Iterator[Draft]:
        """The values that do not fill a SIMD register go through other kernels, which may divide less exactly."""
        if small:
            drafts = copy(self)
            drafts.own = dict(small)
            for words, _, feeds, needs in drafts._zeros_and_knees():
                yield f"{words}, at an odd size", Family.SIZES, feeds, needs

    def _huge_floats(self) -> Iterator[Draft]:
        is_periodic = any(node.op_type in roles.PERIODIC for node in self.alone.nodes)
        for low, high in () if self.only_moves or is_periodic else HUGE_MAGNITUDES:
            for words, draw, rule in (
                (f"values above {low:,.0f}", self._between(low, high), Range(high=low)),
                (f"values below {-low:,.0f}", self._between(-high, -low), Range(low=-low)),
            ):
                yield words, Family.HUGE_FLOATS, self._feeds(self.floats, draw), dict.fromkeys(self.floats, rule)

    def _knees(self) -> np.ndarray:
        """Where activations bend and roundings step, and where this node's own constants say that it may."""
        small = [value.ravel() for value in self.alone.constants.values() if value.size <= MOST_SETTINGS]
        stated = [[attribute.f, -attribute.f] for node in self.alone.nodes for attribute in node.proto.attribute]
        points = np.concatenate([[0.0], *small, *stated]).astype(np.float64)
        points = points[np.abs(points) <= LARGEST_EDGE]
        return np.unique(np.concatenate([np.arange(-6.5, 7, 0.5), points, points - 1, points + 1]))

    def _not_finite(self) -> Iterator[Draft]:
        kinds = (("-Inf", -np.inf, "minus_inf"), ("Inf", np.inf, "plus_inf"), ("NaN", np.nan, "nan"))
        for words, special, flag in kinds:
            names = [name for name in self.floats if getattr(self.allowed[name], flag)]
            rule = replace(Range(), **{flag: False})
            for name in names:
                order = np.arange(self.own[name].size).reshape(self.own[name].shape)
                # A sum of several Infs is mostly NaN, which shows nothing.
                is_summed = flag != "nan" and self.alone.node.op_type in roles.SUMMING
                for places in [order == order.size // 2] if is_summed else [order % 3 == 0, np.True_]:
                    value = np.where(places, special, self.own[name]).astype(self.own[name].dtype)
                    yield words, Family.VALUES, {**self.own, name: value}, {name: rule}

    def _large_integers(self) -> Iterator[Draft]:
        """Runtimes compute integers in float32 or in int32. Each edge is as large as the results leave room for."""
        tiers = [
            ("large integers", Family.VALUES, 0, IN_FLOAT32.high, Range(-LARGEST_EDGE, LARGEST_EDGE)),
            ("integers beyond 2^24", Family.BEYOND_FLOAT32, IN_FLOAT32.high, INT32.high, IN_FLOAT32),
            ("integers beyond int32", Family.BEYOND_INT32, INT32.high, 2**40, INT32),
        ]
        outputs = [output.name for output in self.alone.part.model.graph.output]
        for words, family, least, most, rule in tiers if self.integers else ():
            for sign in (1, -1):
                found = None
                for size in [2**n for n in range(2, 41) if 2**n <= most] if self.grows else [most]:
                    feeds = self._feeds(self.integers, self._near(sign * size))
                    try:
                        results = self.session(feeds) if feeds else {}
                    except ReferenceFailure:
                        break
                    whole = {n: v for n, v in {**(feeds or {}), **results}.items() if v.dtype.kind in "iu" and v.size}
                    peak = max((max(-int(v.min()), int(v.max())) for v in whole.values()), default=0)
                    if not feeds or peak > most:
                        break
                    needs = dict.fromkeys([*self.integers, *(name for name in outputs if name in whole)], rule)
                    found = (words, family, feeds, needs) if peak > least else None
                    if self.grows and any(4 * peak > np.iinfo(v.dtype).max for v in whole.values()):
                        break  # The next size could wrap round.
                yield from [found] if found else ()

    def _near(self, size: float) -> Draw:
        def draw(name: str, allowed: Range) -> np.ndarray | None:
            end = int(min(size, allowed.high) if size > 0 else max(size, allowed.low))
            if end * size <= 0:
                return None
            low, high = sorted((end - end // 4, end))
            return self.random.integers(max(low, math.ceil(allowed.low)), high, self.own[name].shape, endpoint=True)

        return lambda name, allowed: (
            draw(name, allowed) if allowed.low <= abs(size) and -abs(size) <= allowed.high else None
        )

    def _indices(self) -> Iterator[Draft]:
        node, inputs = self.alone.node, {**self.own, **self.alone.constants}
        if not inputs.keys() >= set(node.reads):
            return
        varied = self._feeds([*self.floats, *self.integers], self._between(0, 4)) or self.own
        for name in (each for each in self.own if each in node.reads):
            role, own, allowed = self.alone.role(name), self.own[name], self.alone.ranges[name]
            if role not in (Role.INDEX, Role.LENGTH) or name in self.alone.site.body.graph.static:
                continue
            bound = np.maximum(roles.bound_of(node, inputs), 1)
            drawn = own % bound if roles.must_differ(node) else self.random.integers(0, bound, own.shape)
            kinds = [("other indices", drawn, None), ("negative indices", drawn - bound, Range(low=0))]
            if role is Role.LENGTH:
                kinds = [("shorter sequences", drawn + 1, None), ("sequences of length 1", np.ones(own.shape), None)]
            elif not roles.must_differ(node):
                ends = (("the first index", 0, None), ("the last index", bound - 1, None))
                negative = (("negative indices", end, Range(low=0)) for end in (-1, -bound))
                kinds += [(words, np.broadcast_to(end, own.shape), rule) for words, end, rule in (*ends, *negative)]
            if node.op_type == "OneHot":
                kinds.append(("indices past the depth", drawn + bound, Range(high=int(bound) - 1)))
            for words, value, rule in kinds:
                value = value if roles.must_differ(node) else np.clip(value, allowed.low, allowed.high)
                if allowed.holds(value := np.asarray(value).astype(own.dtype)) and not (rule and rule.holds(value)):
                    yield words, Family.VALUES, {**varied, name: value}, {name: rule} if rule else None

    def _detections(self) -> Iterator[Draft]:
        """Well-formed boxes that overlap, with scores of which none are equal."""
        node = self.alone.node
        if node.op_type != "NonMaxSuppression":
            return
        boxes, scores = node.proto.input[:2]
        for words, side, top in (("crowded boxes", 0.5, 1), ("scattered boxes", 0.1, 1), ("low scores", 0.5, 0.01)):
            feeds = dict(self.own)
            if boxes in feeds:
                shape, allowed = (*feeds[boxes].shape[:-1], 2), self.alone.ranges[boxes]
                corner, size = self.random.uniform(0, 1 - side, shape), self.random.uniform(side / 2, side, shape)
                parts = [corner + size / 2, size] if node.attribute("center_point_box") else [corner, corner + size]
                low = max(allowed.low, 0)
                feeds[boxes] = low + np.concatenate(parts, -1) * (min(allowed.high, low + 100) - low)
            if scores in feeds:
                shape, allowed = feeds[scores].shape, self.alone.ranges[scores]
                low, high = max(allowed.low, 0), min(allowed.high, 1)
                ranks = self.random.permutation(feeds[scores].size).reshape(shape) + 0.37
                feeds[scores] = low + ranks / max(ranks.size, 1) * (high - low) * top
            yield (
                words,
                Family.VALUES,
                {name: value.astype(self.own[name].dtype) for name, value in feeds.items()},
                None,
            )

    def _control_flow(self) -> Iterator[Draft]:
        node = self.alone.node
        name = node.proto.input[0] if node.op_type in ("If", "Loop") else ""
        if name not in self.allowed:
            return
        own = self.own[name]
        kinds = [("its other branch", ~own)] if node.op_type == "If" else [("no iteration", 0), ("one iteration", 1)]
        for words, given in kinds:
            if self.allowed[name].holds(value := np.full(own.shape, given, own.dtype)):
                yield (
                    words,
                    Family.VALUES,
                    {**self.own, name: value},
                    None if node.op_type == "If" else {name: Range(int(given) + 1)},
                )

    def _sizes(self, values: Tensors) -> Iterator[Draft]:
        alone, node = self.alone, self.alone.node
        sizes = {
            dim: size
            for name, free in alone.free.items()
            for dim, size in zip(free, self.own[name].shape, strict=True)
            if dim
        }
        if any(map(roles.must_differ, alone.nodes)):  # Repeating the values would repeat indices.
            return
        batch, others = ([dim for dim in sizes if dim.is_batch is flag] for flag in (True, False))
        stride = max(node.attribute("strides", [1]))

        def resized(new: dict[FreeSize, int]) -> Tensors | None:
            feeds = dict(values)
            for name, free in alone.free.items():
                for axis, dim in enumerate(free):
                    if dim in new:
                        feeds[name] = np.take(feeds[name], np.arange(new[dim]), axis, mode="wrap")
            fitted = with_legal_indices(alone.nodes, {**feeds, **alone.constants})
            return {name: fitted[name] for name in feeds} if any(new[dim] != sizes[dim] for dim in new) else None

        yield "other sizes", Family.ANY_SIZE, resized({dim: sizes[dim] + 2 * stride for dim in others}), None
        yield "other batch sizes", Family.ANY_BATCH, resized({dim: sizes[dim] + 1 for dim in batch}), None
        for more in range(1, min(max(stride, 2), MOST_DRAWS)):
            words = "sizes that its stride does not divide" if stride > 1 else "odd and even sizes"
            yield words, Family.SIZES, resized({dim: sizes[dim] + more for dim in others}), None
        for lanes in LANES:
            new = {dim: packed(sizes[dim], lanes) for dim in others}
            yield f"sizes that {lanes} divides", Family.SIZES, resized(new), None
        if self.floats and any(each.op_type in roles.DIVIDING for each in alone.nodes):
            yield from self._in_last_lanes(resized({dim: 3 if dim is others[-1] else 1 for dim in others}))
        # ONNX does not define a window that is larger than its input.
        kernel = node.attribute("kernel_shape", [1])
        least = (max(kernel) - 1) * max(node.attribute("dilations", [1])) + 1 - min(node.attribute("pads", [0])) * 2
        words = "a size of 1" if least <= 1 else "the smallest size"
        yield words, Family.SIZES, resized(dict.fromkeys(others, max(least, 1))), None
        yield "a batch of 1", Family.ANY_BATCH, resized(dict.fromkeys(batch, 1)), None
        # Before opset 18, ONNX does not say what the largest of no values is.
        is_open = node.op_type in ("ReduceMax", "ReduceMin") and alone.site.body.scope.opset < 18
        for dim in () if is_open else others:
            names = [name for name, free in alone.free.items() if dim in free]
            if dim.can_be_zero and all(alone.ranges[name].empty for name in names):
                yield "empty tensors", Family.EMPTY, resized({dim: 0}), dict.fromkeys(names, Range(empty=False))
