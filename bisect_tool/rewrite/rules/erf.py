"""f(x) = -f(-x) for Erf and Tanh. Converters swap the Gelu that they recognise around these for a cruder one."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("odd-erf", "it is negated on both sides, so that a converter does not take it for part of a Gelu", "Erf Tanh")
def odd_erf(node: NodeView, g: Builder) -> str:
    before = node.x.writer
    require(not before or before.op_type != "Neg", "its input is negated already")
    return g.Neg(g.op(node.op_type, g.Neg(node.x)))
