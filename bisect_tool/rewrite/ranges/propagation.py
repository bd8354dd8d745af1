"""Carrying ranges from a model's inputs and constants to any tensor, through each node once."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from operator import or_
from typing import Protocol

import numpy as np
import onnx

from bisect_tool.graph.model import SHAPE_OPS, Graph, Node
from bisect_tool.graph.protos import subgraphs_of
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.rewrite.ranges.operators import EXACT, FORMULAS, GROWS_FAST
from bisect_tool.rewrite.views import Declined, NodeView, Scope
from bisect_tool.thresholds import LONGEST_AXIS, ORDINARY_MAGNITUDE, RANGE_MARGIN

SIZED_BY = {"ConstantOfShape": 0, "Expand": 1, "Split": 1, "Tile": 1, "TopK": 1}
# The first output of the others is the only one that their formula speaks of.
SAME_OUTPUTS = {"DynamicQuantizeLinear", "GRU", "LSTM", "RNN", "Split"}


class Body(Scope, Protocol):
    """What the analysis needs to know of one graph."""

    graph: Graph

    @property
    def path(self) -> tuple[object, ...]: ...

    def body(self, node: onnx.NodeProto, attribute: str) -> "Body": ...

    def owner_of(self, name: str) -> "Body": ...

    def constant_range(self, name: str) -> Range | None: ...


def range_of_constant(value: np.ndarray) -> Range | None:
    if value.dtype.kind not in "biuf":
        return None
    if value.dtype.kind == "f" and value.size > 2**12:  # Two passes over a large weight are enough.
        low, high = float(value.min()), float(value.max())
        if math.isfinite(high - low) and (value.flat[: 2**12] % 1).any():
            return Range(low, high, nan=False, minus_inf=False, plus_inf=False, empty=False)
    return Range.of(value)


class Ranges:
    """The ranges of one model's tensors under these limits. Each is worked out when it is first needed."""

    def __init__(self, limits: Limits) -> None:
        self._limits = dict(limits)
        self._known: dict[tuple[Body, str], Range] = {}

    def of(self, scope: Body, name: str) -> Range:
        found = self._found(scope, name)
        low, high = found.low == -ORDINARY_MAGNITUDE, found.high == ORDINARY_MAGNITUDE
        return replace(found, low=-math.inf if low else found.low, high=math.inf if high else found.high)

    def _found(self, scope: Body, name: str) -> Range:
        """With `ORDINARY_MAGNITUDE` for a bound that is not known."""
        pending = [wanted := (scope.owner_of(name), name)]
        while pending:
            body, tensor = key = pending[-1]
            if key not in self._known:
                node = body.graph.producer.get(tensor)
                if (constant := body.constant_range(tensor)) is not None:
                    self._known[key] = constant
                elif node is None:
                    self._known[key] = self._given(body, tensor)
                elif missing := [
                    each for read in node.reads if (each := (body.owner_of(read), read)) not in self._known
                ]:
                    pending += missing
                    continue
                else:
                    self._known[key] = self._computed(body, node, tensor)
            pending.pop()
        return self._known[wanted]

    def _given(self, body: Body, name: str) -> Range:
        """An input of the model, or what a Loop or a Scan hands to its body."""
        (dtype, sizes), limit = body.type_of(name), Range() if body.path else self._limits.get(name, Range())
        low = -ORDINARY_MAGNITUDE if limit.low == -math.inf and not limit.minus_inf else limit.low
        high = ORDINARY_MAGNITUDE if limit.high == math.inf and not limit.plus_inf else limit.high
        return _sized(replace(limit, low=low, high=high) & _all_of(dtype), sizes)

    def _computed(self, body: Body, node: Node, name: str) -> Range:
        (dtype, sizes), view = body.type_of(name), NodeView(node.proto, body)
        at, found = list(node.proto.output).index(name), Range()
        inputs = [self._found(body, each) for each in node.proto.input if each]
        if node.op_type == "If":
            branches = ((body.body(node.proto, key), inner) for key, inner in subgraphs_of(node.proto))
            with suppress(KeyError):  # Nested too deeply to have been opened.
                found = reduce(or_, (self._found(scope, inner.output[at].name) for scope, inner in branches))
        elif node.op_type in FORMULAS and node.proto.domain in ("", "ai.onnx", "com.microsoft"):
            with suppress(Declined, OverflowError):
                if not at or node.op_type in SAME_OUTPUTS:
                    found = _rounded(FORMULAS[node.op_type](view, inputs), node.op_type, inputs, dtype)
                elif node.op_type == "TopK":
                    found = FORMULAS["ArgMax"](view, inputs)
            found = replace(found, empty=True)
            with suppress(Declined):
                found = replace(found, empty=_may_be_empty(view, inputs))
        elif dtype == np.bool_ and not node.proto.domain and not body.graph.has_body(node):
            found = replace(found, empty=any(each.empty for each in inputs) or not inputs)
        return _sized(found & _all_of(dtype), sizes)


@cache
def _all_of(dtype: np.dtype | None) -> Range:
    if dtype is None or dtype.kind not in "biuf":
        return Range()
    return Range(float(np.finfo(dtype).min), float(np.finfo(dtype).max)) if dtype.kind == "f" else Range.of_type(dtype)


def _sized(found: Range, sizes: tuple[int | None, ...] | None) -> Range:
    return found if sizes is None or None in sizes else replace(found, empty=0 in sizes)


def _rounded(exact: Range, op_type: str, inputs: list[Range], dtype: np.dtype | None) -> Range:
    """What the type makes of exact results: integers wrap, and floats round, underflow and overflow."""
    if dtype is None or dtype.kind not in "iuf":
        return exact if op_type == "IsNaN" or (dtype == np.bool_ and exact <= _all_of(dtype)) else Range()
    full, low, high = _all_of(dtype), exact.low, exact.high
    if dtype.kind != "f":
        fits = exact.is_finite and full.low <= low <= high <= full.high
        return replace(exact, low=int(low), high=int(high)) if fits else Range()
    if low > high:
        return exact
    info = np.finfo(dtype)
    edge = full.high * (1 + float(info.eps) / 4)
    is_ordinary = op_type not in GROWS_FAST and all(each.peak <= ORDINARY_MAGNITUDE for each in inputs)
    most = ORDINARY_MAGNITUDE if is_ordinary and exact.is_finite and op_type not in EXACT else math.inf
    overflows = max(low, -most) <= -edge, min(high, most) >= edge
    is_exact = (op_type in EXACT and not op_type.startswith("Cast")) or op_type in ("ReduceMax", "ReduceMin")
    if not is_exact and (exact.fractions or exact.peak > 2 / float(info.eps)):
        margin = max(RANGE_MARGIN, 4 * float(info.eps))
        low, high = (x * (1 + margin) if sign * x > 0 else x * (1 - margin) for sign, x in ((-1, low), (1, high)))
        tiny = float(info.tiny)
        low, high = 0 if 0 < low < tiny else low, 0 if -tiny < high < 0 else high
        low, high = -tiny if -tiny < low < 0 else low, tiny if 0 < high < tiny else high
    low, high = (min(max(each, -most, full.low), most, full.high) for each in (low, high))
    # Partial sums can overflow to both sides.
    nan = exact.nan or (all(overflows) and op_type not in EXACT | GROWS_FAST | {"Add", "Div", "Mul", "Sub"})
    return Range(low, high, nan, exact.minus_inf or overflows[0], exact.plus_inf or overflows[1], exact.fractions)


def _may_be_empty(node: NodeView, inputs: list[Range]) -> bool:
    kind = node.op_type
    if kind in SHAPE_OPS:
        return kind == "Shape" and not node.y.size(0)
    if kind == "Concat":
        return all(each.empty for each in inputs)
    if kind == "Range":
        return not (inputs[0].high < inputs[1].low and inputs[2].low > 0)
    if kind in SIZED_BY:
        sizes = inputs[SIZED_BY[kind] :]
        return not sizes or sizes[0].low < 1 or inputs[0].empty
    if kind == "Pad":
        return inputs[0].empty or min(node.setting("pads", [0])) < 0
    if kind == "Slice":
        return inputs[0].empty or not _takes_something(node, inputs)
    if kind in ("Resize", "Upsample"):
        return inputs[0].empty or len(inputs) < 2 or inputs[-1].low < 1
    return kind in DATA_DEPENDENT_OPS or any(each.empty for each in inputs)


def _takes_something(node: NodeView, inputs: list[Range]) -> bool:
    """Of a Slice whose input is not empty."""
    if inputs[1:] and (not node.optional(4) or inputs[-1].low > 0):
        starts, ends = inputs[1:3]
        if (starts.peak == 0 and ends.low > 0) or (starts.high <= 0 and ends.low >= LONGEST_AXIS):
            return True
    axes = node.setting("axes", range(node.inputs[1].size(0) if inputs[1:] else node.x.rank))
    return all(node.y.sizes[axis] for axis in axes)
