"""softmax(x) = e / sum(e) and logsoftmax(x) = d - log(sum(e)), where d = x - max(x) and e = exp(d).

Before opset 13, the maximum and the sum run over every axis from `axis` on.
"""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("stable-softmax", "it is written out as exp(x - max) over its sum", "LogSoftmax Softmax")
def stable_softmax(node: NodeView, g: Builder) -> str:
    require(node.x.rank, "its input is a scalar")
    axes = [node.axis] if node.opset >= 13 else list(range(node.axis, node.x.rank))
    shifted = g.Sub(node.x, g.ReduceMax(node.x, axes=axes, keepdims=1))
    powers = g.Exp(shifted)
    total = g.ReduceSum(powers, axes=axes, keepdims=1)
    return g.Div(powers, total) if node.op_type == "Softmax" else g.Sub(shifted, g.Log(total))
