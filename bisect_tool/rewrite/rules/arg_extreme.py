"""argmax(x) = n - max(e [n, ..., 1]) for the first of equals, or max(e [0, ..., n-1]), where e = (x == max(x)).

hardmax(x) is 1 where that product is largest. argmin(x) = argmax(-x).
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("argmax-by-comparison", "the index is worked out by comparing with the maximum", "ArgMax ArgMin Hardmax")
def argmax_by_comparison(node: NodeView, g: Builder) -> str:
    x, hard = node.x, node.op_type == "Hardmax"
    axes = list(range(node.axis, x.rank)) if hard and node.opset < 13 else [node.axis]
    shape = [x.size(axis) if axis in axes else 1 for axis in range(x.rank)]
    count, last = int(np.prod(shape)), node.setting("select_last_index")
    require(count <= 2**22, "its indices do not fit a float")
    g.require_not_nan(x)
    peak = g.op("ReduceMin" if node.op_type == "ArgMin" else "ReduceMax", x, axes=axes, keepdims=1)
    beaten = g.cast(g.Greater(x, peak) if node.op_type == "ArgMin" else g.Greater(peak, x), np.float32)
    ramp = np.arange(count, dtype=np.float32).reshape(shape)
    ranked = g.Mul(g.Sub(np.float32(1), beaten), ramp if last else count - ramp)
    best = g.ReduceMax(ranked, axes=axes, keepdims=1 if hard else node.setting("keepdims"))
    if hard:
        return g.cast(g.Greater(ranked, g.Sub(best, np.float32(0.5))), x.dtype)
    return g.cast(best if last else g.Sub(np.float32(count), best), np.int64)
