"""Parts of a graph as models of their own."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import Shape, declare, declare_rank, declared_shape, walk

Tensors = Mapping[str, np.ndarray]

# The shapes of their outputs depend on the values of their inputs.
DATA_DEPENDENT_OPS = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})


@dataclass(frozen=True)
class Slice:
    """A part of a graph as a model of its own, with the inputs that it is fed."""

    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]


def cut(
    graph: Graph,
    nodes: Collection[Node],
    outputs: Sequence[str],
    values: Tensors,
    dynamic_shapes: Mapping[str, Shape] | None = None,
    sizes: Collection[str] = (),
) -> Slice:
    """`nodes` as a model, fed with `values` at its boundary.

    What was constant stays constant, because converters treat weights and inputs differently.
    Every dim is fixed, unless `dynamic_shapes` gives the tensor another shape. The `sizes` that follow from
    free dims stay computed, as they are in the model.
    """
    kept = with_needed_producers(graph, nodes, values.keys() - sizes if sizes else values)
    model = assemble(graph, [node.proto for node in kept], boundary_of(kept))
    shapes = dynamic_shapes or {}
    feeds = {}
    for name in boundary_of(kept):
        if name in graph.weights:
            continue
        value = values[name]
        if name in graph.static or (value.size == 0 and name not in graph.inputs):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        else:
            shape = shapes.get(name)
            model.graph.input.append(declare(name, value, shape if shape and len(shape) == value.ndim else None))
            feeds[name] = value
    _declare_outputs(model, outputs, values, fixed=dynamic_shapes is None)
    return Slice(model, feeds)


def expose(graph: Graph, outputs: Sequence[str], values: Tensors) -> onnx.ModelProto:
    """The whole model, as it is but for more outputs."""
    present = set(graph.outputs)
    extra = [name for name in outputs if name not in present]
    if not extra:
        return graph.model
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    _declare_outputs(model, extra, values, fixed=not graph.has_dynamic_inputs)
    return model


def without_large_weights(graph: Graph) -> onnx.ModelProto:
    """A copy that takes its `large_weights` as further inputs."""
    source, large = graph.model, graph.large_weights
    model = onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions)
    for part in ("node", "input", "output", "value_info", "sparse_initializer"):
        getattr(model.graph, part).extend(getattr(source.graph, part))
    model.graph.name = source.graph.name
    for weight in (each for each in source.graph.initializer if each.name not in large):
        model.graph.initializer.add().CopyFrom(weight)
    model.graph.input.extend(declare(name, value) for name, value in large.items())
    return model


def inferred_shapes(graph: Graph) -> dict[str, Shape]:
    """The shapes that the model's dynamic dims lead to, as far as ONNX can tell."""
    inferred = onnx.shape_inference.infer_shapes(graph.model, data_prop=True).graph
    shapes = {value.name: declared_shape(value) for value in (*inferred.value_info, *inferred.output, *inferred.input)}
    return {name: shape for name, shape in shapes.items() if shape is not None}


def with_needed_producers(graph: Graph, nodes: Iterable[Node], available: Container[str]) -> list[Node]:
    """Add Constant nodes, and the producers of what cannot be fed: sequences, and types that numpy lacks."""
    kept = set(nodes)
    pending = list(kept)
    while pending:
        for name in pending.pop().reads:
            source = graph.producer.get(name)
            if source and source not in kept and (source.op_type == "Constant" or name not in available):
                kept.add(source)
                pending.append(source)
    return sorted(kept)


def boundary_of(nodes: Sequence[Node]) -> list[str]:
    made = {name for node in nodes for name in node.writes}
    return list(dict.fromkeys(name for node in nodes for name in node.reads if name not in made))


def assemble(graph: Graph, protos: Sequence[onnx.NodeProto], reads: Iterable[str]) -> onnx.ModelProto:
    """A model of these nodes and the weights among `reads`, still without inputs and outputs."""
    source = graph.model
    # Before IR version 4, every weight had to be listed as an input too.
    model = onnx.ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
    model.graph.name = "slice"
    model.graph.node.extend(protos)
    for name in reads:
        if name in graph.initializers:
            model.graph.initializer.add().CopyFrom(graph.initializers[name])
        elif name in graph.sparse_initializers:
            model.graph.sparse_initializer.append(graph.sparse_initializers[name])
    if source.functions:
        _copy_called_functions(source, model)
    return model


def _copy_called_functions(source: onnx.ModelProto, model: onnx.ModelProto) -> None:
    uncopied = {(each.domain, each.name, each.overload): each for each in source.functions}
    pending = list(walk(model.graph.node))
    while pending:
        node = pending.pop()
        if function := uncopied.pop((node.domain, node.op_type, node.overload), None):
            model.functions.append(function)
            pending.extend(walk(function.node))


def _declare_outputs(model: onnx.ModelProto, names: Iterable[str], values: Tensors, fixed: bool) -> None:
    fixed = fixed and not any(node.op_type in DATA_DEPENDENT_OPS for node in walk(model.graph.node))
    model.graph.output.extend((declare if fixed else declare_rank)(name, values[name]) for name in names)
