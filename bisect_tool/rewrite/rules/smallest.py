"""The k smallest of x = -(the k largest of -x), at the same indices."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("smallest-as-largest", "it takes the largest of the negated values", "TopK")
def smallest_as_largest(node: NodeView, g: Builder) -> list[str]:
    require(not node.setting("largest", 1), "it takes the largest already")
    require(node.x.dtype.kind == "f", "not every integer can be negated")
    g.require_not_nan(node.x)
    values, indices = g.again(node, g.Neg(node.x), node.inputs[1], largest=1)
    return [g.Neg(values), indices]
