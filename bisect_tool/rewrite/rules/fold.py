"""op(constants) = its value, as the reference computes it."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


@rewrite("fold-constant", "its value is stored as a weight")
def fold_constant(node: NodeView, g: Builder) -> list[str]:
    outputs = [Value(name, node.scope) for name in node.proto.output]
    require(all(each.is_constant for each in outputs), "its output is not a constant")
    return [g.name_of(each.array) for each in outputs]
