"""A reduction over one axis at a time with its dims kept, in terms of sum, max and product.

L1 = sum(|x|)    L2 = sqrt(sum(x x))    LogSum = log(sum(x))    Min = -max(-x)    over no axes, only those maps are left
"""

import math

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite

GLOBAL = {"GlobalAveragePool": "Mean", "GlobalLpPool": "L", "GlobalMaxPool": "Max"}
KINDS = ("L1", "L2", "LogSum", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
OPERATORS = " ".join([*GLOBAL, *(f"Reduce{kind}" for kind in KINDS)])


@rewrite("plain-reduce", "it reduces one axis at a time, with plain operators", OPERATORS)
def plain_reduce(node: NodeView, g: Builder) -> str:
    kind, axes, y = GLOBAL.get(node.op_type, node.op_type.removeprefix("Reduce")), node.reduced_axes, node.x.name
    kind += str(node.setting("p")) * (kind == "L")
    require(kind in KINDS, "its power is neither 1 nor 2")
    require(not axes or node.x.dtype.kind == "f" or kind in ("Max", "Prod", "Sum"), "integers would be rounded twice")
    if kind in ("Max", "Min"):
        g.require_not_nan(node.x)
    if kind in ("L2", "SumSquare"):
        y = g.Mul(y, y)
    elif first := {"L1": "Abs", "Min": "Neg"}.get(kind):
        y = g.op(first, y)
    for axis in axes:
        core = {"Max": "Max", "Mean": "Mean", "Min": "Max", "Prod": "Prod"}.get(kind, "Sum")
        y = g.op(f"Reduce{core}", y, axes=[axis], keepdims=1)
    if last := {"L2": "Sqrt", "LogSum": "Log", "Min": "Neg"}.get(kind):
        y = g.op(last, y)
    return g.Squeeze(y, axes=axes) if axes and not node.setting("keepdims", 1) else y


@rewrite("reduce-two-axes", "it also reduces an axis of 1", " ".join(f"Reduce{kind}" for kind in KINDS))
def reduce_two_axes(node: NodeView, g: Builder) -> str:
    """pnnx reads a single axis that is an input as no axis at all."""
    axes, rank = node.reduced_axes, node.x.rank
    require(len(axes) == 1 and node.optional(1), "it has several axes, or they are an attribute")
    g.require_not_nan(*[node.x] * (node.op_type in ("ReduceMax", "ReduceMin")))
    if ones := [axis for axis, size in enumerate(node.x.sizes) if size == 1 and axis not in axes]:
        y = g.op(node.op_type, node.x, axes=sorted([*axes, ones[-1]]), keepdims=1)
        return y if node.setting("keepdims") else g.Squeeze(y, axes=axes)
    y = g.op(node.op_type, g.Unsqueeze(node.x, axes=[rank]), axes=[*axes, rank], keepdims=1)
    return g.Squeeze(y, axes=[rank] if node.setting("keepdims") else [*axes, rank])


def _count(node: NodeView) -> int:
    count = math.prod(map(node.x.size, node.reduced_axes))
    require(count, "it reduces no values")
    return count


@rewrite("sum-as-mean", "it is the mean times the number of values", "ReduceSum")
def sum_as_mean(node: NodeView, g: Builder) -> str:
    axes = node.reduced_axes
    require(axes and node.x.dtype.kind == "f", "it sums no floats")
    count = _count(node)
    return g.Mul(g.ReduceMean(node.x, axes=axes, keepdims=node.setting("keepdims")), count)


@rewrite("mean-as-sum", "it is the sum over the number of values", "GlobalAveragePool ReduceMean")
def mean_as_sum(node: NodeView, g: Builder) -> str:
    axes = node.reduced_axes
    require(axes and node.x.dtype.kind == "f", "it averages no floats")
    count = _count(node)
    return g.Mul(g.ReduceSum(node.x, axes=axes, keepdims=node.setting("keepdims", 1)), 1 / count)


@rewrite("reduce-as-matmul", "it is a MatMul with a column of equal weights", "GlobalAveragePool ReduceMean ReduceSum")
def reduce_as_matmul(node: NodeView, g: Builder) -> str:
    x, axes = node.x, node.reduced_axes
    require(axes and x.dtype.kind == "f", "it reduces no floats")
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    count = _count(node)
    rows = g.Reshape(x if order == sorted(order) else g.Transpose(x, perm=order), [1, -1, count])
    y = g.MatMul(rows, np.full((count, 1), 1 if node.op_type == "ReduceSum" else 1 / count, x.dtype))
    kept = [axis for axis in range(x.rank) if axis not in axes or node.setting("keepdims", 1)]
    return g.resized(y, g.shape([1 if axis in axes else g.size(x, axis) for axis in kept]), x)
