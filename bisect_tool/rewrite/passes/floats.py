"""Integers and booleans computed as float32, for targets that have nothing else. Whole numbers up to 2^24 are exact.

Each such tensor gets a float twin. A node reads its inputs' twins, so the Casts back to the old types go unused.
Gather(x, i) = one_hot(i) @ x. Comparisons and Where are in `booleans.py`.
"""

import math
from contextlib import suppress
from functools import partial, reduce

import numpy as np

from bisect_tool.graph.model import Node
from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.booleans import COMPARISONS, compared, is_beyond, selected
from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.passes.tidy import Rewritten, everywhere
from bisect_tool.rewrite.rule import Declined, NodeView, Replacement, Rewrite, Value, require
from bisect_tool.rewrite.rules.nan_guard import drop_nan_guard, guarded_softmax
from bisect_tool.rewrite.rules.quantise import QUANTISED, quantised_in_floats
from bisect_tool.thresholds import MOST_ONE_HOT_ROWS, MOST_PRODUCTS

EXACT = Range(-(2**24), 2**24)
ONE, HALF, FLOAT = np.float32(1), np.float32(0.5), np.dtype(np.float32)
RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
# The same operator serves, on the twins of all its inputs, or of the first alone.
ON_ALL = ("Abs", "Add", "Clip", "Concat", "Max", "Min", "Mul", "Neg", "Relu", "Sign", "Sub")
MOVES = (*RESHAPES, "Expand", "Gather", "GatherElements", "GatherND", "Slice", "Split", "Tile", "Transpose", "Trilu")
ON_FIRST = (*MOVES, "CumSum", "ReduceMax", "ReduceMin", "ReduceSum")


def in_floats(invariants: Invariants) -> Rewritten:
    """The model keeps its inputs and outputs."""
    nodes = [node for node in invariants.graph.operators if has_integers(invariants, node)]
    return everywhere(invariants, Rewrite("floats", "", frozenset(), partial(_rewritten, {})), nodes)


def has_integers(invariants: Invariants, node: Node) -> bool:
    """Among its data, that is. Sizes and constant indices do not count."""
    names = [
        name
        for name in (*node.reads, *node.writes)
        if name not in invariants.graph.static and name in invariants.values
    ]
    return any(invariants.values[name].dtype.kind in "biu" for name in names)


def _rewritten(twins: dict[str, str], node: NodeView, g: Builder) -> Replacement:
    def twin(value: Value | None) -> Operand:
        if value is None or value.dtype == np.float32:
            return value
        require(value.dtype.kind in "biu", "it has floats of another width")
        # Beyond that a twin is the nearest float, which is enough to bound a value by, or to cast to a float or a bool.
        is_bound = value.is_constant and kind in ("Clip", "Max", "Min")
        if not (is_bound or kind in QUANTISED or (kind.startswith("Cast") and node.y.dtype.kind in "bf")):
            g.require_within(value, EXACT, "may not fit a float")
        return twins.get(value.name) or g.as_float(value)

    require(node.schema, "it is not a standard operator")
    kind, outputs = node.op_type, [Value(name, node.scope) for name in node.proto.output]
    if kind == "IsNaN":
        with suppress(Declined):
            return (guarded_softmax if node.x.range.nan else drop_nan_guard).apply(node, g)
    if kind not in (*MOVES, *QUANTISED) and node.y.dtype.kind in "iu":
        _require_fits(node, g)
    if kind in QUANTISED:
        results = quantised_in_floats(node, g, twin)
    elif kind == "Gather" and not node.inputs[1].is_constant:
        results = [_picked(node, g, twin(node.x), twins.get(node.inputs[1].name))]
    elif kind == "GatherElements" and not node.inputs[1].is_constant:
        results = [_picked_elements(node, g, twin(node.x), twin(node.inputs[1]))]
    elif kind in ON_ALL:
        results = g.again(node, *(twin(node.optional(at)) for at in range(len(node.proto.input))))
    elif kind in (*ON_FIRST, "ArgMax", "ArgMin"):
        require(node.x.dtype.kind != "f", "its data are floats already")
        results = g.again(node, twin(node.x), *node.proto.input[1:])
        if kind.startswith("Arg"):
            return results
    else:
        results = [g.name_of(_formula(node, g, [twin(each) for each in node.inputs]))]
    if node.y.dtype.kind == "f":
        return results if node.y.dtype == np.float32 else [g.cast(results[0], node.y.dtype)]
    pairs = list(zip(outputs, results, strict=True))
    twins.update((output.name, result) for output, result in pairs)
    return [result if output.dtype == np.float32 else g.cast(result, output.dtype) for output, result in pairs]


def _require_fits(node: NodeView, g: Builder) -> None:
    """Integers wrap, and floats do not."""
    full = Range.of_type(node.y.dtype)
    if node.op_type.startswith("Cast"):
        g.require_within(node.x, EXACT.finite & Range(full.low, full.high), "may not fit the type or a float")
    elif node.op_type in ("Abs", "Add", "CumSum", "Div", "Mul", "Neg", "ReduceSum", "Sub"):
        # A result that may have wrapped has the whole range of its type.
        g.require_within(node.y, EXACT & Range(high=full.high - 1), "may wrap, or not fit a float")
    else:
        g.require_within(node.y, EXACT, "may not fit a float")


def _formula(node: NodeView, g: Builder, inputs: list[Operand]) -> Operand:
    kind, (a, b) = node.op_type, [*inputs, None][:2]
    if kind in COMPARISONS:
        return compared(node, g, a, b, FLOAT)
    if kind == "Where":
        return selected(node, g, g.name_of(a), b, inputs[2], FLOAT)
    if kind in ("And", "Or"):
        return g.op("Mul" if kind == "And" else "Max", a, b)
    if kind in ("Not", "Xor"):
        return g.Sub(ONE, a) if kind == "Not" else g.Abs(g.Sub(a, b))
    if kind in ("Div", "Mod"):
        return _divided(node, g, a, b)
    if kind in ("Cast", "CastLike") and node.y.dtype.kind == "f":
        require(node.y.dtype == np.float32, "it has floats of another width")
        return a
    require(kind in ("Cast", "CastLike", "IsInf", "IsNaN"), "it cannot be computed in floats")
    g.require_not_nan(node.x)
    if kind == "IsNaN":
        return g.Mul(g.Sign(a), np.float32(0))
    if kind == "IsInf":
        sides = [side for side, key in ((ONE, "detect_positive"), (-ONE, "detect_negative")) if node.setting(key)]
        require(sides, "it detects nothing")
        return reduce(g.Add, (is_beyond(g, a, side) for side in sides))
    if node.y.dtype.kind == "b" and node.x.dtype.kind != "b":
        return g.Abs(g.Sign(a))
    return g.Mul(g.Floor(g.Abs(a)), g.Sign(a)) if node.x.dtype.kind == "f" and node.x.range.fractions else a


def _divided(node: NodeView, g: Builder, a: Operand, b: Operand) -> str:
    """The remainder of a first quotient corrects it, in case the target multiplies by a reciprocal."""
    for each, most in zip(node.inputs, (2**23, 2**21), strict=True):
        g.require_within(each, Range(-most, most), "may not fit a float")
    floors = node.op_type == "Mod" and not node.setting("fmod")
    x, y = (a, b) if floors else (g.Abs(a), g.Abs(b))
    half = HALF if node.inputs[1].range.low >= 0 or not floors else g.Mul(g.Sign(b), HALF)
    count = g.Floor(g.Div(x, y))
    count = g.Add(count, g.Floor(g.Div(g.Add(g.Sub(x, g.Mul(count, y)), half), y)))
    if node.op_type == "Div":
        return g.Mul(count, g.Mul(g.Sign(a), g.Sign(b)))
    rest = g.Sub(x, g.Mul(count, y))
    return rest if floors else g.Mul(rest, g.Sign(a))


def _picked(node: NodeView, g: Builder, data: Operand, places: str | None) -> str:
    """A Gather at indices that vary. Runtimes do look up the rows of a table for an input, as it comes."""
    indices = source = node.inputs[1]
    while (before := source.writer) and before.op_type in (*RESHAPES, "Cast") and before.x.dtype.kind == "i":
        source = before.x
    if (
        not source.writer
        and node.x.is_constant
        and node.x.dtype.kind == "f"
        and node.x.size(node.axis) > MOST_ONE_HOT_ROWS
    ):
        require(source != indices or node.attributes.get("axis") == 0, "it reads an input")
        rows = g.Gather(data, source, axis=node.axis or None)  # pnnx knows a lookup by its lack of an axis.
        return rows if source == indices else _as_output(node, g, rows)
    sizes, size = node.x.sizes, node.x.sizes[node.axis]
    outer, inner = (math.prod(map(node.x.size, axes)) for axes in (range(node.axis), range(node.axis + 1, len(sizes))))
    column = g.Reshape(places or g.cast(indices, np.float32), [1, -1, 1])
    if indices.range.low < 0:
        column = _from_front(g, column, np.float32(size) if size else g.cast(g.size(node.x, node.axis), np.float32))
    return _rows_at(node, g, data, [outer, size or -1, inner], column)


def _picked_elements(node: NodeView, g: Builder, data: Operand, places: Operand) -> str:
    """The same, at each element's place in the flattened data."""
    shape, starts = node.x.shape, np.indices(node.y.shape)
    starts[node.axis] = 0
    column = _from_front(g, g.Reshape(places, [1, -1, 1]), np.float32(shape[node.axis]))
    column = g.Mul(column, np.float32(math.prod(shape[node.axis + 1 :])))
    column = g.Add(column, np.ravel_multi_index(tuple(starts), shape).astype(np.float32).reshape(1, -1, 1))
    return _rows_at(node, g, data, [1, math.prod(shape), 1], column)


def _from_front(g: Builder, places: str, size: Operand) -> str:
    return g.Add(places, g.Mul(g.Relu(g.Neg(g.Sign(places))), size))


def _rows_at(node: NodeView, g: Builder, data: Operand, shape: list[int], column: str) -> str:
    size, count = shape[1], math.prod(filter(None, node.inputs[1].sizes))
    require(size * count <= MOST_PRODUCTS, "its one-hot rows would take too much memory")
    g.require_finite(node.x)
    every: Operand = np.arange(size, dtype=np.float32)[None, None]
    if size < 0:
        every = g.Reshape(g.positions(node.x, node.axis), [1, 1, -1])
    hits = g.Relu(g.Sub(ONE, g.Abs(g.Sub(column, every))))
    table = node.x.array.astype(np.float32).reshape(shape) if node.x.is_constant else g.Reshape(data, shape)
    y, held = g.MatMul(hits, table), node.x.range
    if node.x.dtype.kind != "f":  # The ranges cannot tell that only one row is taken.
        y = g.Min(g.Max(y, np.float32(held.low)), np.float32(held.high))
    return _as_output(node, g, y)


def _as_output(node: NodeView, g: Builder, y: str) -> str:
    indices, axis = node.inputs[1], node.axis
    sizes = [g.size(indices, at) for at in range(indices.rank)]
    if node.op_type == "Gather":
        sizes = [*map(node.x.size, range(axis)), *sizes, *map(node.x.size, range(axis + 1, node.x.rank))]
    return g.resized(y, g.shape(sizes), indices)
