"""softplus(x) = relu(x) + log(1 + exp(-|x|)), in which nothing overflows."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("stable-softplus", "it is relu(x) + log(1 + exp(-|x|)), which cannot overflow", "Softplus")
def stable_softplus(node: NodeView, g: Builder) -> str:
    require(node.x.dtype.kind == "f", "its input is not a float that numpy has")
    return g.Add(g.Relu(node.x), g.Log(g.Add(g.Exp(g.Neg(g.Abs(node.x))), 1)))
