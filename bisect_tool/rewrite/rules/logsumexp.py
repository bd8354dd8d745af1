"""logsumexp(x) = m + log(sum(exp(x - m))), where m = max(x), held finite since Inf - Inf is NaN."""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("stable-logsumexp", "the maximum is taken out before Exp, so that it cannot overflow", "ReduceLogSumExp")
def stable_logsumexp(node: NodeView, g: Builder) -> str:
    axes = node.reduced_axes
    require(axes, "it reduces nothing")
    require(node.x.dtype.kind == "f", "its input is not a float")
    g.require_not_nan(node.x)
    limits = np.finfo(node.x.dtype)
    peak = g.Min(g.Max(g.ReduceMax(node.x, axes=axes, keepdims=1), limits.min), limits.max)
    y = g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(node.x, peak)), axes=axes, keepdims=1)), peak)
    return y if node.setting("keepdims") else g.Squeeze(y, axes=axes)
