"""Layer and instance normalisation = d / sqrt(mean(d d) + epsilon) scale + bias, where d = x - mean(x).

LpNormalization = x / max(norm(x), the least float). LRN = x / (bias + alpha / size (x x @ band)) ^ beta.
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite

OPERATORS = "InstanceNormalization LRN LayerNormalization LpNormalization"


@rewrite("plain-normalisation", "it is written out in means and quotients", OPERATORS)
def plain_normalisation(node: NodeView, g: Builder) -> list[str]:
    x = node.x
    require(x.dtype.itemsize >= 4, "its statistics need more than float16")
    if node.op_type == "LRN":
        return [_local(node, g)]
    if node.op_type == "LpNormalization":
        squares = node.setting("p") == 2
        total = g.ReduceSum(g.Mul(x, x) if squares else g.Abs(x), axes=[node.axis], keepdims=1)
        g.may_lose_nan(x)
        return [g.Div(x, g.Max(g.Sqrt(total) if squares else total, np.finfo(x.dtype).tiny))]
    by_channel = node.op_type == "InstanceNormalization"
    axes = list(range(2 if by_channel else node.axis, x.rank))
    affine: list[Operand] = [
        g.reshaped(each, [1, -1, *[1] * len(axes)]) if by_channel else each for each in node.inputs[1:]
    ]
    centred = g.Sub(x, mean := g.ReduceMean(x, axes=axes, keepdims=1))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes=axes, keepdims=1), node.setting("epsilon")))
    y = g.Mul(g.Div(centred, spread), affine[0])
    if any(map(node.scope.is_used, node.proto.output[1:])):
        g.require_finite(x)
    statistics = [mean, g.Div(1, spread)] if node.proto.output[1:] and x.dtype == np.float32 else []
    return [g.Add(y, affine[1]) if affine[1:] else y, *statistics]


def _local(node: NodeView, g: Builder) -> str:
    x, size, channels = node.x, node.setting("size"), np.arange(node.x.size(1))
    require_small(len(channels) ** 2)
    g.require_finite(x)
    offsets = channels[:, None] - channels
    band = (-((size - 1) // 2) <= offsets) & (offsets <= size // 2)
    energy = g.mix(g.Mul(x, x), x.rank, 1, band * node.setting("alpha") / size)
    return g.Div(x, g.Pow(g.Add(energy, node.setting("bias")), node.setting("beta")))
