"""Folding constants, taking the branches that are decided, and dropping what changes nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import onnx
import onnx.inliner

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import all_nodes
from bisect_tool.inputs.limits import Limits
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.editing import apply_rewrite, keep_only, rename
from bisect_tool.rewrite.invariants import Invariants, constant_of, key_of
from bisect_tool.rewrite.rule import NodeView, Replacement, Rewrite, require, rewrite
from bisect_tool.rewrite.rules import BY_NAME


@dataclass(frozen=True)
class Rewritten:
    """A model after a pass. It equals the old one within `limits`, and is the old one if `count` is 0."""

    model: onnx.ModelProto
    limits: Limits
    count: int
    """Of the nodes that changed."""


def tidied(invariants: Invariants, invariants_of: Callable[[onnx.ModelProto], Invariants]) -> Rewritten:
    model, limits = invariants.graph.model, invariants.limits
    total = len(model.functions)
    if model.functions:
        invariants = invariants_of(model := _inlined(model))
    while True:
        graph = invariants.graph
        decided = any(node.op_type == "If" and node.reads[0] in invariants.fixed_values for node in graph.nodes)
        # Folded, a quantised weight would be stored as floats.
        quantised = [node for node in graph.nodes if node.op_type.endswith("uantizeLinear") and graph.is_static(node)]
        kept = {*quantised, *graph.downstream((node.writes[0] for node in quantised), set(graph.nodes))}
        nodes = [node for node in graph.operators if node not in kept or not graph.is_static(node)]
        done = everywhere(invariants, _simplest, (node for node in nodes if _is_needed(invariants, node)))
        model, total = done.model if done.count else model, total + done.count
        if not (decided and done.count):
            return Rewritten(model, limits, total)
        invariants = invariants_of(model)


def everywhere(invariants: Invariants, rule: Rewrite, nodes: Iterable[Node]) -> Rewritten:
    """The model with the rewrite at each of `nodes` that takes it."""
    done = apply_rewrite(invariants, rule, [((), key_of(node.proto)) for node in nodes if rule.matches(node.op_type)])
    if done.made:
        sweep(done.model)
    return Rewritten(done.model, done.limits, len(done.made))


def _is_needed(invariants: Invariants, node: Node) -> bool:
    """Of a chain of constants, only the end is worth folding."""
    fixed, graph = invariants.fixed_values, invariants.graph
    readers = [reader for reader in graph.consumers_of(node) if not fixed.issuperset(reader.writes)]
    return not fixed.issuperset(node.writes) or bool(readers) or not set(node.writes).isdisjoint(graph.outputs)


@rewrite("tidy", "it is folded or left out")
def _simplest(node: NodeView, g: Builder) -> Replacement:
    if node.y.name and node.y.is_constant:
        return BY_NAME["fold-constant"].apply(node, g)
    require(node.schema and node.inputs, "it has no input")
    if node.op_type == "If":
        require(node.x.is_constant, "its condition can vary")
        return BY_NAME["if-as-where"].apply(node, g)
    if node.op_type == "Identity" and node.scope.is_output(node.y.name):
        # An output needs a node and a name of its own.
        is_own = node.x.writer and not node.scope.is_output(node.x.name)
        require(is_own, "its output is an input or another output")
    require(BY_NAME["drop-no-op"].matches(node.op_type), "it changes its input")
    return BY_NAME["drop-no-op"].apply(node, g)


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    inlined = onnx.inliner.inline_local_functions(model)
    for opset in (each for function in model.functions for each in function.opset_import):
        if all(opset.domain != each.domain for each in inlined.opset_import):
            inlined.opset_import.append(opset)
    return inlined


def sweep(model: onnx.ModelProto) -> None:
    """Remove, in place, what rewrites leave behind: Identity, a Reshape before a Reshape, and all that is unused."""
    graph, same = Graph(model), dict[str, str]()
    for node in graph.nodes:
        rename(node.proto, same)
        if node.proto.domain:
            continue
        if node.op_type == "Identity" and node.writes[0] not in graph.outputs:
            same[node.writes[0]] = node.proto.input[0]
        elif node.op_type == "Reshape" and _has_own_shape(graph, node):
            before = graph.producer.get(node.proto.input[0])
            if before and before.op_type in ("Flatten", "Reshape", "Squeeze", "Unsqueeze"):
                node.proto.input[0] = before.proto.input[0]
    _name_outputs_at_their_source(graph)
    nodes = [node.proto for node in graph.nodes]
    for node in graph.nodes if model.ir_version >= 4 else ():
        if node.op_type == "Constant" and node.attribute("value") and node.writes[0] not in graph.outputs:
            weight = model.graph.initializer.add()
            weight.CopyFrom(node.attribute("value"))
            weight.name = node.writes[0]
            nodes[node.index] = onnx.NodeProto()
    keep_only(model.graph, [each for each in nodes if each.op_type], {*graph.producer, *graph.weights})
    used = {"", "ai.onnx", *(node.domain for node in all_nodes(model))}
    opsets = [onnx.helper.make_opsetid(each.domain, each.version) for each in model.opset_import if each.domain in used]
    del model.opset_import[:]
    model.opset_import.extend(opsets)


def _name_outputs_at_their_source(graph: Graph) -> None:
    """An output keeps its name, so the node before its Identity takes that name."""
    moved: dict[str, str] = {}
    for node in filter(None, map(graph.producer.get, graph.outputs)):
        source = node.proto.input[0] if node.op_type == "Identity" else ""
        before = graph.producer.get(source)
        if before and before.op_type != "Constant" and source not in (*graph.outputs, *moved):
            moved[source] = node.writes[0]
            before.proto.output[:] = [moved.get(name, name) for name in before.proto.output]
            node.proto.Clear()
    for node in graph.nodes if moved else ():
        rename(node.proto, moved)


def _has_own_shape(graph: Graph, reshape: Node) -> bool:
    """A 0 in the shape copies a size of the input."""
    name = reshape.proto.input[1] if reshape.proto.input[1:] else ""
    if weight := graph.initializers.get(name):
        return not weight.external_data and bool(onnx.numpy_helper.to_array(weight).all())
    source = graph.producer.get(name)
    shape = constant_of(source.proto.attribute[0]) if source and source.op_type == "Constant" else None
    return shape is not None and bool(shape.all())
