"""DequantizeLinear(q) = (float(q) - zero) scale, and QuantizeLinear(x) = int(clip(round(x / scale) + zero))."""

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


@rewrite("plain-quantisation", "it is written out in float arithmetic", "DequantizeLinear QuantizeLinear")
def plain_quantisation(node: NodeView, g: Builder) -> str:
    x, scale, zero = node.x, node.inputs[1], node.optional(2)
    stored = node.y.dtype if node.op_type == "QuantizeLinear" else x.dtype
    require(stored.kind in "iu" and scale.dtype == np.float32, "it is not between integers and float32")
    require(not node.setting("block_size"), "it has a scale for each block")

    def laid_out(value: Value) -> Operand:
        shape = [-1 if axis == node.axis else 1 for axis in range(x.rank)] if value.rank else []
        if value.is_constant:
            return value.array.astype(np.float32).reshape(shape)
        return g.cast(g.Reshape(value, shape) if shape else value, np.float32)

    if node.op_type == "DequantizeLinear":
        y = g.cast(x, np.float32)
        return g.Mul(g.Sub(y, laid_out(zero)) if zero else y, laid_out(scale))
    y, limits = g.Round(g.Div(x, laid_out(scale))), np.iinfo(stored)
    return g.cast(g.Min(g.Max(g.Add(y, laid_out(zero)) if zero else y, limits.min), limits.max), stored)
