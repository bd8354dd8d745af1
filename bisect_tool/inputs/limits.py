"""The values that a tensor can hold, and so the limits on a model's inputs."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from bisect_tool.graph.model import SHAPE_OPS, Graph, Node
from bisect_tool.graph.protos import declared_shape
from bisect_tool.graph.slicing import Tensors
from bisect_tool.thresholds import ORDINARY_MAGNITUDE

RESHAPES = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
MOVES = RESHAPES | {"Concat", "Expand", "Gather", "Slice", "Split", "Tile"}


@dataclass(frozen=True)
class Range:
    """A set of tensors. The default holds them all."""

    low: float = -math.inf
    """Of the finite values, as is `high`. If it is above `high`, there are none."""
    high: float = math.inf
    nan: bool = True
    minus_inf: bool = True
    plus_inf: bool = True
    fractions: bool = True
    empty: bool = True
    """Whether the tensor can have no element."""

    @classmethod
    def of(cls, value: np.ndarray) -> "Range":
        """The least that holds `value`."""
        if value.dtype.kind != "f":
            low, high = (int(value.min()), int(value.max())) if value.size else (math.inf, -math.inf)
            return cls(low, high, False, False, False, False, not value.size)
        finite = value[np.isfinite(value)]
        special = (bool(test(value).any()) for test in (np.isnan, np.isneginf, np.isposinf))
        low, high = float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))
        return cls(low, high, *special, fractions=bool((finite != np.round(finite)).any()), empty=not value.size)  # type: ignore[misc]

    @classmethod
    def of_type(cls, dtype: np.dtype) -> "Range":
        if dtype.kind == "f":
            return cls()
        low, high = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
        return cls(low, high, False, False, False, False)

    @property
    def is_finite(self) -> bool:
        return not (self.nan or self.minus_inf or self.plus_inf)

    @property
    def finite(self) -> "Range":
        return replace(self, nan=False, minus_inf=False, plus_inf=False)

    @property
    def peak(self) -> float:
        """The largest magnitude of a finite value."""
        return max(-self.low, self.high, 0)

    def described(self, dtype: np.dtype | type = np.float32) -> str:
        """What it rules out of this type, in words: "finite, not empty" or "0 to 30,521". Blank if nothing."""
        full = Range.of_type(np.dtype(dtype))
        low, high = (f"{int(x):,}" if x % 1 == 0 and abs(x) < 2**64 else f"{x:.7g}" for x in (self.low, self.high))
        bounds = {(True, True): f"{low} to {high}", (True, False): f"at least {low}", (False, True): f"at most {high}"}
        words = [bounds.get((self.low > full.low, self.high < full.high), "")]
        if full.nan:
            absent = [name for name, flag in zip(("NaN", "-Inf", "+Inf"), self._flags, strict=False) if not flag]
            words.append("finite" if self.is_finite else "no " + " or ".join(absent) if absent else "")
            words.append("" if self.fractions else "whole")
        return ", ".join(filter(None, [*words, "" if self.empty else "not empty"]))

    def __str__(self) -> str:
        return self.described() or "anything"

    def holds(self, value: np.ndarray) -> bool:
        return Range.of(value) <= self

    def __le__(self, other: "Range") -> bool:
        is_inside = self.low > self.high or (other.low <= self.low and self.high <= other.high)
        return is_inside and all(ours <= theirs for ours, theirs in zip(self._flags, other._flags, strict=True))

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high), *map(max, self._flags, other._flags))

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high), *map(min, self._flags, other._flags))

    @property
    def _flags(self) -> tuple[bool, ...]:
        return self.nan, self.minus_inf, self.plus_inf, self.fractions, self.empty


Limits = Mapping[str, Range]
"""By input. One that is left out can hold all that its type can."""

FINITE = Range().finite
NOT_NAN = Range(nan=False)
NOT_EMPTY = Range(empty=False)


def sample_ranges(samples: Sequence[Tensors]) -> Limits:
    """The least limits that hold all the samples."""
    ranges: dict[str, Range] = {}
    for name, value in (pair for sample in samples for pair in sample.items() if pair[1].dtype.kind in "biuf"):
        seen = Range.of(value)
        ranges[name] = ranges.get(name, seen) | seen
    return ranges


def usual_limits(graph: Graph, samples: Sequence[Tensors]) -> Limits:
    """What a model is promised to take by default: finite values, and no empty tensor.

    More is allowed where a sample shows it or the model plainly provides for it, and less where the model refuses it.
    """
    limits, seen = {}, sample_ranges(samples)
    for value in (each for each in graph.model.graph.input if each.name in seen):
        name, shown = value.name, seen[value.name]
        dtype = next(sample[name].dtype for sample in samples if name in sample)
        usual = replace(Range.of_type(dtype), empty=shown.empty or _may_be_empty(graph, value))
        if dtype.kind == "f":
            tests = {_test_of(node) for node, _ in _readers(graph, name, MOVES | {"Abs"})}
            is_mask = shown.low < -ORDINARY_MAGNITUDE or _is_additive_mask(graph, name)
            usual = replace(
                usual,
                nan=shown.nan or "IsNaN" in tests,
                minus_inf=shown.minus_inf or "IsInf" in tests or is_mask,
                plus_inf=shown.plus_inf or "IsInf" in tests or shown.high > ORDINARY_MAGNITUDE,
            )
        elif rows := min(_rows_indexed(graph, name), default=0):
            usual &= Range(-rows, rows - 1) | shown
        limits[name] = usual
    return limits


def _readers(graph: Graph, name: str, through: Collection[str]) -> Iterator[tuple[Node, str]]:
    """The nodes that get this tensor's values, directly or by way of these operators, and the name that each reads."""
    pending, seen = [name], set()
    while pending:
        for node in graph.consumers.get(tensor := pending.pop(), ()):
            yield node, tensor
            is_data = node.op_type in ("Add", "Concat", "Mul") or tensor in node.proto.input[:1]
            if node.op_type in through and is_data and node not in seen:
                seen.add(node)
                pending += node.writes


def _test_of(node: Node) -> str:
    return "IsNaN" if node.op_type == "Equal" and len(node.reads) == 1 else node.op_type


def _is_additive_mask(graph: Graph, name: str) -> bool:
    moves = MOVES - {"Concat"}
    readers = [node for node, _ in _readers(graph, name, moves) if node.op_type not in moves | SHAPE_OPS]
    if not readers or not all(node.op_type == "Add" or node.op_type.endswith("Attention") for node in readers):
        return False
    after = {node.op_type for node, _ in _readers(graph, name, MOVES | {"Add"})}
    return "mask" in name.lower() or "Softmax" in after


def _may_be_empty(graph: Graph, value: onnx.ValueInfoProto) -> bool:
    """A cache is only appended to, and a list of boxes can have none."""
    shape = declared_shape(value) or ()
    free = {axis for at, size in enumerate(shape) if not isinstance(size, int) for axis in (at, at - len(shape))}
    readers = [node for node in graph.consumers.get(value.name, ()) if node.op_type not in SHAPE_OPS]
    if readers and all(node.op_type == "Concat" and node.attribute("axis") in free for node in readers):
        return True
    return bool(free) and any(
        node.op_type == "NonMaxSuppression" or (node.op_type == "RoiAlign" and read != node.proto.input[0])
        for node, read in _readers(graph, value.name, MOVES | {"Add", "Div", "Mul", "Sub"})
    )


def _rows_indexed(graph: Graph, name: str) -> Iterator[int]:
    for node, read in _readers(graph, name, RESHAPES - {"Cast"}):
        if node.op_type == "Cast" and node.attribute("to") in (onnx.TensorProto.INT32, onnx.TensorProto.INT64):
            yield from _rows_indexed(graph, node.writes[0])
        elif node.op_type == "Gather" and node.proto.input[1:] == [read]:
            source = graph.producer.get(node.proto.input[0])
            table = source.attribute("value") if source and source.op_type == "Constant" else None
            if (table := table or graph.initializers.get(node.proto.input[0])) and table.dims:
                yield table.dims[node.attribute("axis", 0) % len(table.dims)]
