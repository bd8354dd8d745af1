"""If(c, then, else) = the branch that a constant c takes, or else Where(c, then, else) with both branches computed."""

from collections.abc import Mapping

import onnx

from bisect_tool.graph.protos import subgraphs_of
from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.editing import rename
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.rules.low_rank import ELEMENTWISE


@rewrite("if-as-where", "its branches are part of the graph around it", "If")
def if_as_where(node: NodeView, g: Builder) -> list[str]:
    branches = dict(subgraphs_of(node.proto))
    if node.x.is_constant:
        return inlined(g, branches["then_branch" if node.x.array.item() else "else_branch"])
    for name in node.proto.output:
        # Inference only gives an If's output a size that both branches agree on.
        sizes = node.scope.type_of(name)[1]
        require(sizes is not None and None not in sizes, "its branches may give different shapes")
    for name in branches:
        inner = node.scope.body(node.proto, name)
        for each in inner.nodes.values():
            _require_runs(NodeView(each, inner), g)
    condition = g.Reshape(node.x, []) if node.x.rank else node.x
    pairs = zip(inlined(g, branches["then_branch"]), inlined(g, branches["else_branch"]), strict=True)
    return [g.Where(condition, *pair) for pair in pairs]


def _require_runs(node: NodeView, g: Builder) -> None:
    """The condition may be there to keep a branch from values or sizes on which it would fail."""
    require(node.schema and not any(subgraphs_of(node.proto)), "a branch has a body")
    require(all(None not in each.sizes for each in (*node.inputs, node.y)), "a branch has sizes that can vary")
    if node.op_type in ("Gather", "GatherElements", "ScatterElements"):
        size = node.x.size(node.axis)
        g.require_within(node.inputs[1], Range(-size, size - 1), "may be out of range in the branch not taken")
    elif node.op_type in ("Div", "Mod") and node.x.dtype.kind != "f":
        g.require_within(node.inputs[1], Range(low=1), "may be zero in the branch not taken")
    elif node.op_type not in ELEMENTWISE | {"Concat"}:
        settings = [each for each in node.inputs[1:] if each.dtype.kind != "f"]
        require(all(each.is_constant for each in settings), "a branch may fail on the values of the other")


def inlined(g: Builder, body: onnx.GraphProto, given: Mapping[str, str] | None = None) -> list[str]:
    """Its outputs. `given` has the tensor for each of its inputs."""
    require(not body.sparse_initializer, "a branch has sparse weights")
    require(not any(each.external_data for each in body.initializer), "a branch has external weights")
    names = {each.name: g.name_of(onnx.numpy_helper.to_array(each)) for each in body.initializer}
    names |= given or {}
    for inner in body.node:
        twin = onnx.NodeProto()
        twin.CopyFrom(inner)
        rename(twin, names)
        made = g.add(twin, len(inner.output))
        names.update((old, new) for old, new in zip(inner.output, made, strict=True) if old)
    return [names.get(value.name, value.name) for value in body.output]
