"""Where(IsNaN(p), 0, p) after p = softmax(x), which torch exports around attention for rows that are all -inf.

It is p where x cannot be infinite. Otherwise it is e / max(sum(e), 1), with e = exp(x - max(max(x), lowest)).
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import Declined, NodeView, Value, require, rewrite

# Their outputs are finite unless their inputs are far out of range.
FINITE = frozenset({"Conv", "Einsum", "Gemm", "LayerNormalization", "MatMul", "Sigmoid", "Softmax", "Tanh"})
MAKE_INFINITY = frozenset({"Atanh", "Exp", "If", "Log", "LogSoftmax", "Loop", "Pow", "Reciprocal", "Tan"})


@rewrite("drop-nan-guard", "its Softmax cannot give NaN, so the guard is left out", "IsNaN", changes_readers=True)
def drop_nan_guard(node: NodeView, g: Builder) -> dict[str, str]:
    softmax, guard = _pattern(node)
    require(not may_be_infinite(softmax.x), "its scores can be infinite")
    return {guard.y.name: node.x.name}


@rewrite("guarded-softmax", "its Softmax is written out so that a masked row gives zeros", "IsNaN", True)
def guarded_softmax(node: NodeView, g: Builder) -> dict[str, str]:
    softmax, guard = _pattern(node)
    x, axes = softmax.x, [softmax.axis] if node.opset >= 13 else list(range(softmax.axis, node.x.rank))
    powers = g.Exp(g.Sub(x, g.Max(g.ReduceMax(x, axes=axes, keepdims=1), np.finfo(x.dtype).min)))
    return {guard.y.name: g.Div(powers, g.Max(g.ReduceSum(powers, axes=axes, keepdims=1), 1))}


def _pattern(node: NodeView) -> tuple[NodeView, NodeView]:
    softmax, guard = node.x.writer, node.y.only_reader
    if not (softmax and guard and (softmax.op_type, guard.op_type) == ("Softmax", "Where")):
        raise Declined("it does not guard a Softmax")
    _, fill, kept = guard.inputs
    require(kept == node.x and not fill.array.any() and fill.rank <= kept.rank, "it does not put zeros for NaN")
    require(fill.array.size == 1 or fill.shape == kept.shape, "its zeros are broadcast")
    return softmax, guard


def may_be_infinite(value: Value) -> bool:
    """Whether an infinity can reach this tensor by design: from a constant, an input, or two masks that add up."""
    pending, seen, extremes = [value], set(), 0
    while pending:
        each = pending.pop()
        if each in seen or each.dtype.kind != "f":
            continue
        seen.add(each)
        if each.is_constant:
            peak = np.abs(each.array).max(initial=0)
            extremes += int(peak > np.finfo(each.dtype).max / 2)
            if not np.isfinite(peak) or extremes > 1:
                return True
            continue
        source = each.writer
        if source is None or source.op_type in MAKE_INFINITY:
            return True
        if source.op_type == "Div" and not source.inputs[1].is_constant:
            return True
        if source.op_type not in FINITE:
            pending += source.inputs
    return False
