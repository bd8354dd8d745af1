"""exp(x) = exp(x / 2)^2, which overflows to Inf where a runtime's Exp stops at its largest value."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("exp-as-square", "it is the square of exp(x / 2), which overflows where the original does", "Exp")
def exp_as_square(node: NodeView, g: Builder) -> str:
    require(node.x.range.high > 0 or node.x.range.plus_inf, "its input is never positive")
    root = g.Exp(g.Mul(node.x, 0.5))
    return g.Mul(root, root)
