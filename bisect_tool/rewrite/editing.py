"""Putting a rewrite into a copy of the model. All that it does not replace stays byte for byte as it was."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import all_nodes, reads_of, subgraphs_of
from bisect_tool.inputs.limits import Limits
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.invariants import Invariants, Path, Place, body_at, key_of
from bisect_tool.rewrite.rule import Declined, NodeView, Rewrite, Value, require


@dataclass(frozen=True)
class _Edit:
    """The nodes and weights that take over the `replaced` tensors."""

    nodes: list[onnx.NodeProto]
    weights: list[onnx.TensorProto]
    replaced: frozenset[str]


@dataclass(frozen=True)
class Edited:
    """A model after one rewrite, with the reason for each node that it declined."""

    model: onnx.ModelProto
    made: dict[Place, list[Place]]
    """For each node that was rewritten, the nodes that now stand for it."""
    declined: dict[Place, str]
    limits: Limits
    """Those on the inputs within which it equals the old model."""


def apply_rewrite(invariants: Invariants, rule: Rewrite, places: Iterable[Place]) -> Edited:
    source = invariants.graph.model
    taken, limits = names_in(source), invariants.limits
    edits: dict[Path, list[_Edit]] = defaultdict(list)
    made: dict[Place, list[Place]] = {}
    declined: dict[Place, str] = {}
    for path, key in places:
        scope = invariants.scope(path)
        builder = Builder(node_view := NodeView(scope.nodes[key], scope), taken, limits)
        try:
            edit = _edit_of(node_view, rule, builder, source.ir_version)
            require(all(edit.replaced.isdisjoint(each.replaced) for each in edits[path]), "it is rewritten already")
        except Declined as reason:
            declined[path, key] = str(reason)
            continue
        edits[path].append(edit)
        limits = builder.limits or limits
        made[path, key] = [(path, key_of(node)) for node in edit.nodes]
    if not made:
        return Edited(source, made, declined, limits)
    model = onnx.ModelProto()
    model.CopyFrom(source)
    for path in sorted(edits, key=len, reverse=True):
        _splice(body_at(model, path), edits[path])
    return Edited(model, made, declined, limits)


def names_in(model: onnx.ModelProto) -> set[str]:
    names = {name for node in all_nodes(model) for name in (node.name, *node.input, *node.output)}
    for body in (model.graph, *(body for node in all_nodes(model) for _, body in subgraphs_of(node))):
        names.update(each.name for group in (body.input, body.initializer, body.value_info) for each in group)
    return names


def _edit_of(node_view: NodeView, rule: Rewrite, builder: Builder, ir_version: int) -> _Edit:
    if rule.contrib:
        standard = not node_view.proto.domain and onnx.defs.has(node_view.op_type, node_view.opset)
        require(node_view.proto.domain in ("", "com.microsoft") and not standard, "it is not onnxruntime's operator")
    elif rule.operators:
        node_view.schema  # noqa: B018  # Another domain may use a standard name for something else.
    result = rule.apply(node_view, builder)
    if not isinstance(result, Mapping):
        results = [builder.name_of(result)] if isinstance(result, str | Value) else result
        outputs = node_view.proto.output
        result = {old: new for old, new in zip(outputs, results, strict=False) if old and new}
        require(not any(map(node_view.scope.is_used, set(outputs) - {"", *result})), "its further outputs are used")
    if any(each.op_type == "Reshape" for each in builder.nodes) and node_view.op_type != "If":
        ends = (node_view.y, *node_view.inputs[: node_view.op_type != "Concat"])
        require(not any(0 in (each.scope.type_of(each.name)[1] or ()) for each in ends), "it has an empty tensor")
    _take_names(builder, result)
    read = {name for node in builder.nodes for name in reads_of(node)}
    weights = [onnx.numpy_helper.from_array(value, name) for name, value in builder.constants.items() if name in read]
    if ir_version >= 4:
        return _Edit(builder.nodes, weights, frozenset(result))
    # Before that, a weight would have to be an input too.
    constants = [onnx.helper.make_node("Constant", [], [each.name], value=each) for each in weights]
    return _Edit(constants + builder.nodes, [], frozenset(result))


def _take_names(builder: Builder, results: Mapping[str, str]) -> None:
    """Give each result the name of the tensor that it replaces, so that no reader has to change."""
    renamed: dict[str, str] = {}
    for old, new in results.items():
        if new in builder.constants:
            new = builder.Constant(value=onnx.numpy_helper.from_array(builder.constants[new]))
        elif new in renamed or not any(new in node.output for node in builder.nodes):
            new = builder.Identity(new)
        renamed[new] = old
    for node in builder.nodes:
        rename(node, renamed)
        node.output[:] = [renamed.get(name, name) for name in node.output]


def rename(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """Change what a node reads, in its bodies too."""
    node.input[:] = [names.get(name, name) for name in node.input]
    for _, body in subgraphs_of(node):
        own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        own.update(name for inner in body.node for name in inner.output)
        outer = {old: new for old, new in names.items() if old not in own}
        for inner in body.node:
            rename(inner, outer)


def _splice(body: onnx.GraphProto, edits: Sequence[_Edit]) -> None:
    used_before = _used(body.node, body)
    pending = {name: edit for edit in edits for name in edit.replaced}
    nodes: list[onnx.NodeProto] = []
    spliced: set[int] = set()
    for node in body.node:
        edit = next((pending[name] for name in node.output if name in pending), None)
        if edit is None:
            nodes.append(node)
        elif id(edit) not in spliced:
            spliced.add(id(edit))
            nodes += edit.nodes
    fresh = {name for edit in edits for node in edit.nodes for name in node.output}
    body.initializer.extend(weight for edit in edits for weight in edit.weights)
    ordered = Graph(onnx.ModelProto(graph=onnx.GraphProto(node=nodes))).nodes
    keep_only(body, [node.proto for node in ordered], used_before | fresh)


def keep_only(body: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], droppable: set[str]) -> None:
    """Make these the body's nodes. Of the `droppable` tensors, those that nothing needs any more go."""
    needed = {value.name for value in (*body.output, *body.input)}
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output) or droppable.isdisjoint(node.output):
            kept.append(node)
            needed.update(reads_of(node), filter(None, node.output))
    copies = onnx.GraphProto(node=reversed(kept))
    del body.node[:]
    body.node.extend(copies.node)
    for described in (body.initializer, body.value_info):
        for position in reversed(range(len(described))):
            if described[position].name in droppable and described[position].name not in needed:
                del described[position]


def _used(nodes: Iterable[onnx.NodeProto], body: onnx.GraphProto) -> set[str]:
    return {name for node in nodes for name in reads_of(node)} | {value.name for value in body.output}
