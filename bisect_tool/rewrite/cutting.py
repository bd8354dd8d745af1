"""A model in two parts: its head, and its last steps, which the application then does itself."""

from collections.abc import Collection

import onnx

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import declare, walk
from bisect_tool.graph.slicing import assemble, boundary_of
from bisect_tool.rewrite.editing import keep_only
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.rule import Value, require
from bisect_tool.text import quoted, shape_text

LAYERS = ("Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul", "RNN")


def split_before(
    invariants: Invariants, nodes: Collection[Node]
) -> tuple[onnx.ModelProto, onnx.ModelProto, tuple[str, ...]]:
    """The head, the tail from `nodes` on, and the head's new outputs in words. Raises `Declined`."""
    graph, scope = invariants.graph, invariants.scope()
    after = _from(graph, nodes)
    constants = {node for node in graph.nodes if graph.is_static(node)}
    kept = graph.upstream(after, constants)  # The tail works out its own sizes, from the tensors that have them.
    made = {name for node in after for name in node.writes}
    read = [name for name in boundary_of(kept) if name not in graph.weights]
    handed = [name for name in read if name in graph.producer and name not in graph.outputs]
    require(handed or not made.issuperset(graph.outputs), "nothing of the model comes before it")
    require(all(name in invariants.values for name in read), "a value before it is no tensor of numbers")
    declared = {name: declare(name, invariants.values[name], Value(name, scope).sizes) for name in read}

    tail = assemble(graph, [node.proto for node in kept], boundary_of(kept))
    tail.graph.input.extend(declared.values())
    tail.graph.output.extend(value for value in graph.model.graph.output if value.name in made)
    head = onnx.ModelProto()
    head.CopyFrom(graph.model)
    del head.graph.output[:]
    head.graph.output.extend(value for value in graph.model.graph.output if value.name not in made)
    head.graph.output.extend(declared[name] for name in handed)
    keep_only(head.graph, [node.proto for node in graph.nodes if node not in after], {*graph.producer, *graph.weights})
    outputs = (Value(name, scope) for name in handed)
    return head, tail, tuple(f"{quoted(each.name)} {each.dtype}{shape_text(each.sizes)}" for each in outputs)


def is_tail(graph: Graph, nodes: Collection[Node]) -> bool:
    """Whether no layer comes from these nodes on, and what comes before is worth shipping: a layer, or most nodes."""
    after = _from(graph, nodes)
    before = [node for node in graph.operators if node not in after and not graph.is_static(node)]
    return not _has_layer(after) and (_has_layer(before) or len(before) > len(after))


def _from(graph: Graph, nodes: Collection[Node]) -> set[Node]:
    return {*nodes, *graph.downstream((name for node in nodes for name in node.writes), set(graph.nodes))}


def _has_layer(nodes: Collection[Node]) -> bool:
    return any(inner.op_type in LAYERS for inner in walk(node.proto for node in nodes))
