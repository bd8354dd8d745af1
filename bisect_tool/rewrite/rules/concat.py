"""Concat(a, b) = reshape(Concat(rows(a), rows(b))), where each row holds all that lies from the axis on."""

import math

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("flat-concat", "it joins matrices, which have no layout to get wrong", "Concat")
def flat_concat(node: NodeView, g: Builder) -> str:
    shape = node.y.shape
    require(len(shape) > 2 and all(shape), "its output is a matrix already, or empty")
    rows = math.prod(shape[: node.axis])
    parts = (g.reshaped(each, [rows, -1]) for each in node.inputs if all(each.shape))
    return g.Reshape(g.Concat(*parts, axis=1), list(shape))
