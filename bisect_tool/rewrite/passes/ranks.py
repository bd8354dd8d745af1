"""Elementwise operators moved behind the axes of 1 that their results get later, where a dim is free.

f(a, b)[None] = f(a[None], b[None]). pnnx takes axis 0 for the batch, and cannot give further axes to a tensor with two
free dims.
"""

from functools import partial

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.passes.tidy import Rewritten, everywhere
from bisect_tool.rewrite.rule import NodeView, Rewrite, Value, require
from bisect_tool.rewrite.rules.low_rank import ELEMENTWISE
from bisect_tool.rewrite.sizes.inference import SymbolicSizes
from bisect_tool.thresholds import MOST_LIFTED_NODES

LIFTED = ELEMENTWISE | {"Abs", "Relu", "Sign"}


def with_full_ranks(invariants: Invariants) -> Rewritten:
    rule = Rewrite(
        "ranks", "", frozenset({*LIFTED, "Reshape", "Unsqueeze"}), partial(_rewritten, SymbolicSizes(invariants))
    )
    graph = invariants.graph
    return everywhere(invariants, rule, (node for node in graph.operators if not graph.is_static(node)))


def _rewritten(sizes: SymbolicSizes, node: NodeView, g: Builder) -> str | Value:
    def is_free(value: Value) -> bool:
        return not all(isinstance(size, int) for size in sizes.shape(value.name))

    def lifted(value: Value, rank: int) -> str | Value:
        shape, writer = sizes.shape(value.name), value.writer
        if value.rank == rank or not is_free(value):
            return value
        if writer and writer.op_type in LIFTED and shape[0] != 1 and len(g.nodes) < MOST_LIFTED_NODES:
            return again(writer, rank)
        wanted = [1] * (rank - value.rank) + [size if isinstance(size, int) else -1 for size in shape]
        if wanted.count(-1) > 1 or 0 in wanted:
            return g.Unsqueeze(value, axes=list(range(rank - value.rank)))
        return g.Reshape(value, wanted)

    def again(each: NodeView, rank: int) -> str:
        given = (each.optional(at) for at in range(len(each.proto.input)))
        return g.again(each, *(value and lifted(value, rank) for value in given))[0]

    if node.op_type in LIFTED:
        require(any(each.rank < node.y.rank and is_free(each) for each in node.inputs), "its inputs have its rank")
        return again(node, node.y.rank)
    own, wanted, writer = sizes.shape(node.x.name), sizes.shape(node.y.name), node.x.writer
    require(writer and writer.op_type in LIFTED and is_free(node.x) and own[0] != 1, "there is nothing to move")
    if wanted == (1,) * (len(wanted) - len(own)) + own and wanted != own:
        return lifted(node.x, len(wanted))
    require(node.op_type == "Reshape" and node.inputs[1].array.all(), "it needs its input's axes")
    return g.Reshape(lifted(node.x, len(own) + 1), node.inputs[1])
