"""For kernels that make NaN of a zero, since they go through a logarithm. With z = 1 - |sign(x)|, which is 1 at zero:

x ^ p = (x + z) ^ p - z, for p > 0        log(x) = log(x + z) - z Inf, where that Inf comes from an overflow
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("zero-apart", "a zero goes round it", "Log Pow")
def zero_apart(node: NodeView, g: Builder) -> str:
    x = node.x
    require(x.dtype == np.float32 and x.range.low <= 0, "its input is no float32 that can be zero")
    g.may_lose_nan(x)
    is_zero = g.Sub(1, g.Abs(g.Sign(x)))
    if node.op_type == "Log":
        largest = np.finfo(np.float32).max
        return g.Sub(g.Log(g.Add(x, is_zero)), g.Mul(g.Mul(is_zero, largest), largest))
    require((node.inputs[1].array > 0).all(), "its exponent is not positive")
    return g.Sub(g.again(node, g.Add(x, is_zero), node.inputs[1])[0], is_zero)
