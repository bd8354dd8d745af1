"""The model without its last steps, which the application then does itself."""

from collections.abc import Collection

import onnx

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import declare, walk
from bisect_tool.repair.result import Cut
from bisect_tool.rewrite.editing import keep_only
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.rule import Value, require
from bisect_tool.text import quoted, shape_text

LAYERS = ("Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul", "RNN")


def cut_before(
    invariants: Invariants, choosers: Collection[Node], labels: tuple[str, ...]
) -> tuple[onnx.ModelProto, Cut]:
    """All that the choosers and the nodes after them read becomes an output. Raises `Declined`."""
    graph = invariants.graph
    gone = {*choosers, *graph.downstream((name for node in choosers for name in node.writes), set(graph.nodes))}
    made = {name for node in gone for name in node.writes}
    handed = [
        name
        for name in dict.fromkeys(name for node in sorted(gone) for name in node.reads)
        if name in graph.producer and name not in made and name not in graph.static and name not in graph.outputs
    ]
    require(handed or not made.issuperset(graph.outputs), "nothing of the model comes before it")
    require(all(name in invariants.values for name in handed), "a value before it is no tensor of numbers")
    outputs = [Value(name, invariants.scope()) for name in handed]
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    del model.graph.output[:]
    model.graph.output.extend(value for value in graph.model.graph.output if value.name not in made)
    model.graph.output.extend(declare(each.name, invariants.values[each.name], each.sizes) for each in outputs)
    keep_only(model.graph, [node.proto for node in graph.nodes if node not in gone], {*graph.producer, *graph.weights})
    described = tuple(f"{quoted(each.name)} {each.dtype}{shape_text(each.sizes)}" for each in outputs)
    dropped = tuple(name for name in graph.outputs if name in made)
    return model, Cut(labels, described, dropped, len(graph.nodes) - len(model.graph.node))


def is_tail(graph: Graph, nodes: Collection[Node]) -> bool:
    """Whether no layer comes after these nodes, so that an application can well compute the rest."""
    after = graph.downstream((name for node in nodes for name in node.writes), set(graph.nodes))
    return not any(inner.op_type in LAYERS for inner in walk(node.proto for node in (*nodes, *after)))
