"""Where(IsNaN(p), 0, p) after p = softmax(x), which torch exports around attention for rows that are all -inf.

It is p where x is finite. Where x may be -inf, it is e / max(sum(e), 1), with e = exp(x - max(max(x), lowest)).
"""

import numpy as np

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import Declined, NodeView, require, rewrite


@rewrite("drop-nan-guard", "its Softmax cannot give NaN, so the guard is left out", "IsNaN", changes_readers=True)
def drop_nan_guard(node: NodeView, g: Builder) -> dict[str, str]:
    softmax, guard = _pattern(node)
    require(not softmax.x.range.minus_inf or softmax.x.range.nan, "its scores can be infinite")  # By design, as a mask.
    g.require_finite(softmax.x)
    return {guard.y.name: node.x.name}


@rewrite("guarded-softmax", "its Softmax is written out so that a masked row gives zeros", "IsNaN", True)
def guarded_softmax(node: NodeView, g: Builder) -> dict[str, str]:
    softmax, guard = _pattern(node)
    x, axes = softmax.x, [softmax.axis] if node.opset >= 13 else list(range(softmax.axis, node.x.rank))
    g.require_within(x, Range(nan=False, plus_inf=False), "may hold NaN or +Inf")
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
