"""The forms of a model's nodes, as far as they decide what a target takes, and one node of each as a model."""

import math
from collections import defaultdict

import numpy as np
import onnx
import onnx.compose

from bisect_tool.graph.model import Node
from bisect_tool.graph.protos import declare
from bisect_tool.graph.slicing import Slice, assemble
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.rule import Value

MOST_WEIGHTS = 2**23  # With more, as in an embedding, one node takes about as long to convert as its model.
MOST_SETTINGS = 10  # A constant up to this long can be axes, steps, pads or an exponent, and part of the form.
LARGE_SETTING = 5  # No axis reaches it. From here on a number is a size, and sizes seldom decide what a target has.
MOST_SIMPLE_ELEMENTS = 2**20  # A dozen such nodes still convert and run about as fast as one.

Form = tuple[object, ...]


def forms_in(invariants: Invariants) -> dict[Form, list[Node]]:
    """The nodes that can be tried alone. Sizes that are computed at run time tie a node to those around it."""
    graph, forms = invariants.graph, defaultdict(list)
    for node in graph.operators:
        sizes = [name for name in node.reads if name in graph.static and name not in invariants.fixed_values]
        names = [name for name in (*node.reads, *node.writes) if name not in graph.initializers]
        if not (sizes or graph.is_static(node) or graph.is_random(node)) and all(n in invariants.values for n in names):
            forms[_form(invariants, node)].append(node)
    return {form: kept for form, nodes in forms.items() if (kept := [n for n in nodes if not _is_no_op(invariants, n)])}


def _is_no_op(invariants: Invariants, node: Node) -> bool:
    """Alone it would be an empty model, which converters refuse."""
    if node.op_type not in ("Cast", "Expand", "Identity", "Reshape", "Slice") or node.reads[0] not in invariants.values:
        return False
    x, y = invariants.values[node.reads[0]], invariants.values[node.writes[0]]
    return x.dtype == y.dtype and x.shape == y.shape and (node.op_type != "Slice" or np.array_equal(x, y))


def _form(invariants: Invariants, node: Node) -> Form:
    def tensor(name: str) -> object:
        dtype, sizes = invariants.scope().type_of(name)
        kinds = tuple(size and min(size, 2) for size in sizes or ())
        if name not in invariants.fixed_values or math.prod(size or 1 for size in sizes or ()) > MOST_SETTINGS:
            return dtype, kinds, name in invariants.fixed_values
        array = Value(name, invariants.scope()).array
        if array.dtype.kind == "f" and node.op_type not in ("Pow", "Resize"):
            return dtype, kinds, str(np.isfinite(array).all())
        return dtype, kinds, str(np.clip(array.astype(float), -LARGE_SETTING, LARGE_SETTING))

    attributes = (
        node.label if invariants.graph.has_body(node) else [a.SerializeToString() for a in node.proto.attribute]
    )
    tensors = (*node.proto.input, *invariants.graph.used_outputs(node))
    return node.proto.domain, node.op_type, str(attributes), *(name and tensor(name) for name in tensors)


def elements_of(invariants: Invariants, node: Node) -> int:
    return sum(math.prod(size or 1 for size in invariants.scope().type_of(name)[1] or ()) for name in node.reads)


def alone_model(invariants: Invariants, node: Node) -> Slice | None:
    """With the free dims and the constants that it has in the model."""
    graph, scope, feeds = invariants.graph, invariants.scope(), {}
    if sum(math.prod(graph.initializers[n].dims) for n in node.reads if n in graph.initializers) > MOST_WEIGHTS:
        return _short_lookup(invariants, node)
    model = assemble(graph, [node.proto], node.reads)

    def declared(name: str) -> onnx.ValueInfoProto:
        value = invariants.values[name]
        sizes = zip(scope.type_of(name)[1] or (), value.shape, strict=True)
        return declare(name, value, [f"free_{now}" if size is None else size for size, now in sizes])

    for name in (each for each in node.reads if each not in graph.weights):
        if name in invariants.fixed_values:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(invariants.values[name]), name))
        else:
            feeds[name] = invariants.values[name]
            model.graph.input.append(declared(name))
    model.graph.output.extend(map(declared, graph.used_outputs(node)))
    return Slice(model, feeds)


def is_simple(invariants: Invariants, node: Node, alone: Slice) -> bool:
    """Small, and of floats alone, which targets seldom refuse."""
    tensors = [*alone.feeds.values(), *(invariants.values[name] for name in node.writes)]
    is_small = sum(each.size for each in tensors) <= MOST_SIMPLE_ELEMENTS
    return is_small and not invariants.graph.has_body(node) and all(each.dtype == np.float32 for each in tensors)


def side_by_side(parts: list[Slice]) -> Slice:
    model = onnx.ModelProto(ir_version=parts[0].model.ir_version, opset_import=parts[0].model.opset_import)
    feeds: dict[str, np.ndarray] = {}
    for place, part in enumerate(parts):
        graph = onnx.compose.add_prefix_graph(part.model.graph, f"n{place}_")
        model.graph.MergeFrom(graph)
        feeds |= {f"n{place}_{name}": value for name, value in part.feeds.items()}
    return Slice(model, feeds)


def _short_lookup(invariants: Invariants, node: Node) -> Slice | None:
    """An embedding with only the rows that the run reads."""
    if node.op_type != "Gather" or node.attribute("axis", 0) or node.reads[-1] not in invariants.values:
        return None
    (table, indices), model = node.reads, assemble(invariants.graph, [node.proto], ())
    given = invariants.values[indices]
    rows, places = np.unique(given, return_inverse=True)
    model.graph.initializer.append(onnx.numpy_helper.from_array(Value(table, invariants.scope()).array[rows], table))
    model.graph.input.append(declare(indices, given))
    model.graph.output.append(declare(node.writes[0], invariants.values[node.writes[0]]))
    return Slice(model, {indices: places.reshape(given.shape).astype(given.dtype)})
