"""erf(x) = -erf(-x). Converters swap the Gelu that they recognise around an Erf for its cruder form with Tanh."""

from bisect_tool.fix.builder import Builder
from bisect_tool.fix.rule import NodeView, require, rewrite


@rewrite("odd-erf", "it is -erf(-x), which a converter does not take for part of a Gelu", "Erf")
def odd_erf(node: NodeView, g: Builder) -> str:
    before = node.x.writer
    require(not before or before.op_type != "Neg", "its input is negated already")
    return g.Neg(g.Erf(g.Neg(node.x)))
