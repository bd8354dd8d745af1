"""CumSum(x) = x @ T along its axis, where T is a triangle of ones."""

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, rewrite


@rewrite("cumsum-as-matmul", "it is a MatMul with a triangle of ones", "CumSum")
def cumsum_as_matmul(node: NodeView, g: Builder) -> str:
    axis = int(node.inputs[1].array.item()) % node.x.rank
    size = node.x.size(axis)
    require_small(size * size)
    g.require_finite(node.x)
    triangle = np.triu(np.ones((size, size)), node.setting("exclusive"))
    return g.mix(node.x, node.x.rank, axis, triangle.T if node.setting("reverse") else triangle)
