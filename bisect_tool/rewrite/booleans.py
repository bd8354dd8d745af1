"""Comparisons and Where on floats that are 0 or 1, for targets with no booleans.

a > b = relu(sign(a - b))    Where(m, p, q) = kept(p, m) + kept(q, 1 - m), where kept(x, m) is x or 0

kept(x, m) is m x if x is finite. Since 0 Inf is NaN, it is otherwise x clipped to -L..L, with L = m Inf. CPUs clip a
NaN differently, so an x that may hold one is only moved: a GridSample reads it in place, or the zeros outside it.
"""

import math
from functools import reduce

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand, require_small
from bisect_tool.rewrite.views import NodeView, Value
from bisect_tool.thresholds import MOST_SAMPLED_ELEMENTS

COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def compared(node: NodeView, g: Builder, a: Operand, b: Operand, dtype: np.dtype) -> str:
    """`a` and `b` are the node's inputs, as floats of this type."""
    (left, right), one = node.inputs, dtype.type(1)
    g.require_not_nan(left, right)
    if right.is_constant and right.array.size == 1 and right.rank <= left.rank and np.isinf(right.array).all():
        side = dtype.type(np.sign(right.array.item()))
        sign = g.Mul(g.Sub(is_beyond(g, a, side), one), side)
    else:
        g.require_finite(left if left.range.is_finite else right)
        sign = g.Sign(g.Sub(a, b))
    if node.op_type == "Equal":
        return g.Sub(one, g.Abs(sign))
    step = g.Relu(g.Neg(sign) if node.op_type in ("Less", "GreaterOrEqual") else sign)
    return g.Sub(one, step) if node.op_type.endswith("Equal") else step


def is_beyond(g: Builder, x: Operand, side: np.floating) -> str:
    """1 where x is infinite, with the sign of `side`."""
    return g.Relu(g.Sign(g.Sub(g.Mul(x, side), np.finfo(side.dtype).max)))


def selected(node: NodeView, g: Builder, mask: str, p: Operand, q: Operand, dtype: np.dtype) -> str:
    """`p` and `q` are the sides of this Where, as floats of this type."""
    sides = list(zip(node.inputs[1:], (p, q), (mask, g.Sub(dtype.type(1), mask)), strict=True))
    needed = [each for each in sides if not (each[0].is_constant and each[0].rank == 0 and each[0].array == 0)]
    return reduce(g.Add, (_kept(node, g, *each, dtype) for each in needed or sides))


def _kept(node: NodeView, g: Builder, side: Value, x: Operand, mask: str, dtype: np.dtype) -> str:
    largest = np.finfo(dtype).max  # Infinities come from overflow, since pnnx crashes on a constant one.
    if side.range.is_finite:
        return g.Mul(mask, x)
    if side.is_constant and np.isinf(side.array).all():
        return g.Mul(g.Mul(mask, np.asarray(np.sign(side.array) * largest)), largest)
    sizes = node.scope.type_of(node.y.name)[1]
    is_small = sizes is not None and all(sizes) and math.prod(node.y.shape) <= MOST_SAMPLED_ELEMENTS
    if side.range.nan and is_small and node.opset >= 16 and dtype == np.float32:
        return _sampled(g, side, mask, node.y.shape)
    g.require_not_nan(side)
    limit = g.Mul(g.Mul(mask, largest), largest)
    return g.Max(g.Min(limit, x), g.Neg(limit))


def _sampled(g: Builder, side: Value, mask: str, shape: tuple[int, ...]) -> str:
    count = math.prod(side.shape)
    require_small(math.prod(shape))
    centres = (2 * np.arange(count).reshape(side.shape) + 1) / count - 1
    centres = np.broadcast_to(centres, shape).astype(np.float32)
    across = g.Reshape(g.Add(g.Mul(g.Sub(np.float32(1), mask), np.float32(4)), centres), [1, 1, -1, 1])
    grid = g.Concat(across, g.Mul(across, np.float32(0.25)), axis=3)  # Anywhere in the one row will do.
    return g.Reshape(g.GridSample(g.Reshape(side, [1, 1, 1, -1]), grid, mode="nearest"), list(shape))
