"""Carrying ranges from a model's inputs and constants to any tensor, through each node once."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from operator import or_
from typing import Protocol

import numpy as np
import onnx

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import subgraphs_of
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.rewrite.ranges.emptiness import may_be_empty
from bisect_tool.rewrite.ranges.operators import EXACT, FORMULAS, GROWS_FAST, UNBOUNDED
from bisect_tool.rewrite.views import Declined, NodeView, Scope
from bisect_tool.thresholds import LONGEST_AXIS, ORDINARY_MAGNITUDE, RANGE_MARGIN

# The first output of the others is the only one that their formula speaks of.
SAME_OUTPUTS = {"DynamicQuantizeLinear", "GRU", "LSTM", "RNN", "Split"}
KEEP_THE_LARGEST = {"Identity", "ReduceMax", "Squeeze", "Unsqueeze"}
WIDE_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


class Body(Scope, Protocol):
    """What the analysis needs to know of one graph."""

    graph: Graph

    @property
    def path(self) -> tuple[object, ...]: ...

    def body(self, node: onnx.NodeProto, attribute: str) -> "Body": ...

    def holder(self) -> "tuple[Body, onnx.NodeProto]": ...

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
                elif node is None and body.path and tensor in body.graph.inputs:
                    self._enter(body)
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
        (dtype, sizes), limit = body.type_of(name), Range() if body.path else self._limits.get(name, Range())
        low = -ORDINARY_MAGNITUDE if limit.low == -math.inf and not limit.minus_inf else limit.low
        high = ORDINARY_MAGNITUDE if limit.high == math.inf and not limit.plus_inf else limit.high
        return _sized(replace(limit, low=low, high=high) & _all_of(dtype), sizes)

    def _enter(self, body: Body) -> None:
        """What a Loop or a Scan hands to its body is finite, if it starts so and each iteration keeps it so."""
        outer, node = body.holder()
        names, outputs = list(body.graph.inputs), [each.name for each in body.graph.model.graph.output]
        certain = {name: self._given(body, name) for name in names}
        carried, guesses = _carried(node, body), dict(certain)
        for name, given in zip(names, node.input, strict=True) if carried is not None else ():
            start = self._found(outer, given) if given else Range()
            if node.op_type == "Loop" and name == names[0]:
                guesses[name] = certain[name] = certain[name] & Range(0, max(start.high, 0))
            elif start.is_finite and (body.type_of(name)[0] or np.dtype(bool)).kind == "f":
                guesses[name] &= replace(UNBOUNDED | start, empty=start.empty)
        self._known.update(((body, name), guess) for name, guess in guesses.items())
        if not all(self._found(body, outputs[back]) <= guesses[names[at]] for at, back in (carried or {}).items()):
            for key in [key for key in self._known if key[0].path[: len(body.path)] == body.path]:
                del self._known[key]
            self._known.update(((body, name), each) for name, each in certain.items())

    def _computed(self, body: Body, node: Node, name: str) -> Range:
        (dtype, sizes), view = body.type_of(name), NodeView(node.proto, body)
        at, found = list(node.proto.output).index(name), Range()
        inputs = [self._found(body, each) for each in node.proto.input if each]
        if node.op_type == "If":
            branches = ((body.body(node.proto, key), inner) for key, inner in subgraphs_of(node.proto))
            with suppress(KeyError):  # Nested too deeply to have been opened.
                found = reduce(or_, (self._found(scope, inner.output[at].name) for scope, inner in branches))
        elif node.op_type in ("Loop", "Scan") and not node.proto.domain:
            with suppress(KeyError):
                inner, first = body.body(node.proto, "body"), int(node.op_type == "Loop")
                found = self._found(inner, inner.graph.model.graph.output[first + at].name)
                is_state = first + at in (_carried(node.proto, inner) or {}).values()
                # With no iteration, a state stays as it started, and any other output is empty.
                found = (
                    found | self._found(body, node.proto.input[2 * first + at])
                    if is_state
                    else replace(found, empty=True)
                )
        elif node.op_type in FORMULAS and node.proto.domain in ("", "ai.onnx", "com.microsoft"):
            with suppress(Declined, OverflowError):
                if not at or node.op_type in SAME_OUTPUTS:
                    found = _rounded(FORMULAS[node.op_type](view, inputs), node.op_type, inputs, dtype)
                elif node.op_type == "TopK":
                    found = FORMULAS["ArgMax"](view, inputs)
            found = replace(found, empty=True)
            with suppress(Declined):
                found = replace(found, empty=may_be_empty(view, inputs))
        elif dtype == np.bool_ and not node.proto.domain and not body.graph.has_body(node):
            found = replace(found, empty=any(each.empty for each in inputs) or not inputs)
        found &= Range(-LONGEST_AXIS, LONGEST_AXIS) if _bounds_a_length(body, name) else Range()
        return _sized(found & _all_of(dtype), sizes)


def _bounds_a_length(body: Body, name: str) -> bool:
    """Whether some axis is at least as long as any of its values, as where predicted durations become positions."""
    for node in body.graph.consumers.get(name, ()):
        if node.op_type == "Range" and node.proto.input[1] == name:
            start, _, step = (body.constant(each) for each in node.proto.input)
            if start == 0 and step == 1:
                return True
        is_first = node.proto.input[0] == name
        keeps = node.op_type in KEEP_THE_LARGEST or (node.op_type == "Cast" and node.attribute("to") in WIDE_TYPES)
        if is_first and keeps and _bounds_a_length(body, node.writes[0]):
            return True
    return False


def _carried(node: onnx.NodeProto, body: Body) -> dict[int, int] | None:
    """Each state's position among the body's inputs and among its outputs. None for an unknown operator."""
    count = len(body.graph.inputs)
    if node.domain or count != len(node.input) or node.op_type not in ("Loop", "Scan"):
        return None
    if node.op_type == "Loop":
        return {at: at - 1 for at in range(2, count)}
    return {at: at for at in range(count - NodeView(node, body).attributes["num_scan_inputs"])}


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
    is_exact = op_type in EXACT - {"Cast", "CastLike"} | {"ReduceMax", "ReduceMin"}
    most = ORDINARY_MAGNITUDE if is_ordinary and math.isfinite(exact.peak) and not is_exact else math.inf
    overflows = max(low, -most) <= -edge, min(high, most) >= edge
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
