"""A model whose random nodes give fixed draws, the same in the reference and on any target."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import default_opset
from bisect_tool.graph.slicing import Tensors, inferred_shapes

FIXABLE = frozenset({"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"})
TABLE_SIZE = 8191  # Draws that are repeated to fill a free shape. A prime, so that rows do not repeat.
LEAST_OPSET = 10  # Slice takes its ends as an input.


def fixable_nodes(graph: Graph) -> list[Node]:
    return (
        [node for node in graph.nodes if node.op_type in FIXABLE] if default_opset(graph.model) >= LEAST_OPSET else []
    )


def with_fixed_draws(graph: Graph, values: Tensors) -> Graph:
    """Every node keeps its label. `values` are from a run of the graph, and give each draw's type."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    del model.graph.node[:]
    shapes, fixable, labels = inferred_shapes(graph), set(fixable_nodes(graph)), []
    for node in graph.nodes:
        protos = [node.proto]
        if node in fixable:
            shape = node.attribute("shape") or shapes.get(node.reads[0])
            is_fixed = shape is not None and all(isinstance(size, int) for size in shape)
            protos = _replacement(node, values, is_fixed)
        model.graph.node.extend(protos)
        labels += [*(f"{node.label}/draws/{proto.op_type}#{at}" for at, proto in enumerate(protos[:-1])), node.label]
    return Graph(model, graph.data_folder, graph.labeller, labels)


def _replacement(node: Node, values: Tensors, is_fixed: bool) -> list[onnx.NodeProto]:
    [result], protos = node.writes, list[onnx.NodeProto]()

    def add(op_type: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [
            each if isinstance(each, str) else add("Constant", value=onnx.numpy_helper.from_array(each))
            for each in inputs
        ]
        protos.append(onnx.helper.make_node(op_type, names, [f"{result}_draws_{len(protos)}"], **attributes))
        return protos[-1].output[0]

    like = values[node.reads[0] if node.op_type == "Bernoulli" else result]
    table = np.asarray(_distribution(node)(size=like.shape if is_fixed else TABLE_SIZE), like.dtype)
    if is_fixed:
        draws = add("Constant", value=onnx.numpy_helper.from_array(table))
    else:
        shape, one = add("Shape", node.reads[0]), np.array([1], np.int64)
        size = add("ReduceProd", shape, keepdims=1)
        repeated = add("Tile", table, add("Add", add("Div", size, one * TABLE_SIZE), one))
        draws = add("Reshape", add("Slice", repeated, one * 0, size), shape)
    if node.op_type == "Bernoulli":
        add("Cast", add("Less", draws, node.reads[0]), to=onnx.helper.np_dtype_to_tensor_dtype(values[result].dtype))
    protos[-1].output[0], protos[-1].name = result, node.proto.name
    return protos


def _distribution(node: Node) -> Callable[..., Any]:
    random = np.random.default_rng(node.index)
    if "Normal" in node.op_type:
        return partial(random.normal, node.attribute("mean", 0.0), node.attribute("scale", 1.0))
    return partial(random.uniform, node.attribute("low", 0.0), node.attribute("high", 1.0))
