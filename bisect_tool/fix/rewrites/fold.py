"""op(constants) = its value, as the reference computes it."""

from bisect_tool.fix.builder import Builder
from bisect_tool.fix.rule import NodeView, require, rewrite


@rewrite("fold-constant", "its value is stored as a weight")
def fold_constant(node: NodeView, g: Builder) -> str:
    require(node.y.is_constant, "its output is not a constant")
    return g.name_of(node.y.array)
