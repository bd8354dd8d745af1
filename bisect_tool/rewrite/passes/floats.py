"""Integers and booleans computed as float32, for targets that have nothing else. Whole numbers up to 2^24 are exact.

Each such tensor gets a float twin. A node reads its inputs' twins, so the Casts back to the old types go unused.
a > b = relu(sign(a - b))    a and b = a b    Where(m, p, q) = m p + (1 - m) q    Gather(x, i) = one_hot(i) @ x
"""

import math
from functools import partial

import numpy as np

from bisect_tool.graph.model import Node
from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.passes.tidy import Rewritten, everywhere
from bisect_tool.rewrite.rule import Declined, NodeView, Rewrite, Value, require
from bisect_tool.rewrite.rules.masks import OPERATORS as COMPARISONS
from bisect_tool.rewrite.rules.masks import may_be_nan
from bisect_tool.rewrite.rules.matmul import MOST_PRODUCTS
from bisect_tool.rewrite.rules.nan_guard import may_be_infinite

MOST_EXACT = 2**24  # Float32 holds every whole number up to here.
ONE, HALF, LARGEST = np.float32(1), np.float32(0.5), np.finfo(np.float32).max
RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
# The same operator serves, on the twins of all its inputs, or of the first alone.
ON_ALL = ("Abs", "Add", "Clip", "Concat", "Max", "Min", "Mul", "Neg", "Relu", "Sign", "Sub")
ON_FIRST = (
    *RESHAPES,
    "CumSum",
    "Expand",
    "Gather",
    "GatherElements",
    "GatherND",
    "ReduceMax",
    "ReduceMin",
    "ReduceSum",
    "Slice",
    "Split",
    "Tile",
    "Transpose",
    "Trilu",
)


def in_floats(invariants: Invariants) -> Rewritten:
    """The model keeps its inputs and outputs."""
    nodes = [
        node for node in invariants.graph.operators if has_integers(invariants, node) and _is_exact(invariants, node)
    ]
    return everywhere(invariants, Rewrite("floats", "", frozenset(), partial(_rewritten, {})), nodes)


def has_integers(invariants: Invariants, node: Node) -> bool:
    """Among its data, that is. Sizes and constant indices do not count."""
    names = [
        name
        for name in (*node.reads, *node.writes)
        if name not in invariants.graph.static and name in invariants.values
    ]
    return any(invariants.values[name].dtype.kind in "biu" for name in names)


def _is_exact(invariants: Invariants, node: Node) -> bool:
    values = [invariants.values[name] for name in node.writes if name in invariants.values]
    return all(each.dtype.kind == "f" or np.abs(each, dtype=float).max(initial=0) < MOST_EXACT for each in values)


def _rewritten(twins: dict[str, str], node: NodeView, g: Builder) -> list[str]:
    def twin(value: Value | None) -> Operand:
        if value is None or value.dtype == np.float32:
            return value
        require(value.dtype.kind in "biu", "it has floats of another width")
        return twins.get(value.name) or (
            value.array.astype(np.float32) if value.is_constant else g.cast(value, np.float32)
        )

    require(node.schema, "it is not a standard operator")
    kind, outputs = node.op_type, [Value(name, node.scope) for name in node.proto.output]
    is_narrow = node.y.dtype.kind in "iu" and node.y.dtype.itemsize < 4
    require(not is_narrow or kind in ON_FIRST, "its integers may be meant to wrap")
    if kind == "Gather" and not node.inputs[1].is_constant:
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
    twins.update((output.name, result) for output, result in zip(outputs, results, strict=True))
    return [g.cast(result, output.dtype) for output, result in zip(outputs, results, strict=True)]


def _formula(node: NodeView, g: Builder, inputs: list[Operand]) -> Operand:
    kind, (a, b) = node.op_type, [*inputs, None][:2]
    if kind in COMPARISONS.split():
        extreme = any(each.is_constant and not np.isfinite(each.array).all() for each in node.inputs)
        require(not extreme and len(set(node.proto.input)) == 2, "it tests for NaN or Inf")
        sign = g.Sign(g.Sub(b, a) if kind in ("Less", "GreaterOrEqual") else g.Sub(a, b))
        step = g.Abs(sign) if kind == "Equal" else g.Relu(sign)
        return g.Sub(ONE, step) if kind.endswith("Equal") else step
    if kind in ("Cast", "CastLike"):
        source, wanted = node.x.dtype.kind, node.y.dtype.kind
        if wanted == "b" and source != "b":
            return g.Abs(g.Sign(a))
        return _truncated(g, a) if source == "f" and wanted in "iu" else a
    if kind == "Div":
        return g.Mul(g.Floor(g.Div(g.Add(g.Abs(a), HALF), g.Abs(b))), g.Mul(g.Sign(a), g.Sign(b)))
    if kind == "Mod" and not node.setting("fmod"):
        return g.Sub(a, g.Mul(g.Floor(g.Div(g.Add(a, g.Mul(g.Sign(b), HALF)), b)), b))
    if kind == "Where":
        return _selected(node, g, *inputs)
    if kind in ("And", "Or"):
        return g.op("Mul" if kind == "And" else "Max", a, b)
    if kind in ("Not", "Xor"):
        return g.Sub(ONE, a) if kind == "Not" else g.Abs(g.Sub(a, b))
    raise Declined("it has no form in floats")


def _truncated(g: Builder, x: Operand) -> str:
    return g.Mul(g.Floor(g.Abs(x)), g.Sign(x))


def _selected(node: NodeView, g: Builder, mask: Operand, p: Operand, q: Operand) -> str:
    sides = node.inputs[1:]
    require(not may_be_nan(node.scope, [each.name for each in sides]), "it may guard against a NaN")
    if not any(map(may_be_infinite, sides)):
        return g.Add(g.Mul(mask, p), g.Mul(g.Sub(ONE, mask), q))
    limit = g.Mul(g.Mul(g.Sub(mask, HALF), LARGEST), LARGEST)  # Infinite on purpose: pnnx crashes on a constant Inf.
    terms = [
        g.Min(bound, operand)
        for side, operand, bound in zip(sides, (p, q), (limit, g.Neg(limit)), strict=True)
        if not (side.is_constant and side.array.size == 1 and side.rank <= node.x.rank and side.array == -np.inf)
    ]
    require(terms, "both its sides are -inf")
    return g.Max(*terms) if terms[1:] else terms[0]


def _picked(node: NodeView, g: Builder, data: Operand, places: str | None) -> str:
    """A Gather at indices that vary. Runtimes do look up the rows of a table for an input, as it comes."""
    indices = source = node.inputs[1]
    while (before := source.writer) and before.op_type in (*RESHAPES, "Cast") and before.x.dtype.kind == "i":
        source = before.x
    if not source.writer and node.x.is_constant and node.x.dtype.kind == "f":
        require(source != indices, "it reads an input")
        return g.Reshape(g.Gather(data, source, axis=node.axis), list(node.y.shape))
    shape, size = node.x.shape, node.x.size(node.axis)
    column = _from_front(g, g.Reshape(places or g.cast(indices, np.float32), [1, -1, 1]), size)
    return _rows_at(node, g, data, [math.prod(shape[: node.axis]), size, -1], column)


def _picked_elements(node: NodeView, g: Builder, data: Operand, places: Operand) -> str:
    """The same, at each element's place in the flattened data."""
    shape, starts = node.x.shape, np.indices(node.y.shape)
    starts[node.axis] = 0
    column = _from_front(g, g.Reshape(places, [1, -1, 1]), shape[node.axis])
    column = g.Mul(column, np.float32(math.prod(shape[node.axis + 1 :])))
    column = g.Add(column, np.ravel_multi_index(tuple(starts), shape).astype(np.float32).reshape(1, -1, 1))
    return _rows_at(node, g, data, [1, math.prod(shape), 1], column)


def _from_front(g: Builder, places: str, size: int) -> str:
    return g.Add(places, g.Mul(g.Relu(g.Neg(g.Sign(places))), np.float32(size)))


def _rows_at(node: NodeView, g: Builder, data: Operand, shape: list[int], column: str) -> str:
    size = shape[1]
    require(size * math.prod(node.inputs[1].shape) <= MOST_PRODUCTS, "its one-hot rows would take too much memory")
    hits = g.Relu(g.Sub(ONE, g.Abs(g.Sub(column, np.arange(size, dtype=np.float32).reshape(1, 1, size)))))
    table = node.x.array.astype(np.float32).reshape(shape) if node.x.is_constant else g.Reshape(data, shape)
    return g.Reshape(g.MatMul(hits, table), list(node.y.shape))
