"""Small questions about ONNX's protobuf messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

Shape = tuple[int | str | None, ...]


def subgraphs_of(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those in their bodies at any depth."""
    for node in nodes:
        yield node
        for _, body in subgraphs_of(node):
            yield from walk(body.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from walk(model.graph.node)
    for function in model.functions:
        yield from walk(function.node)


def all_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(body for node in all_nodes(model) for _, body in subgraphs_of(node))]


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in all_nodes(model) for attribute in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
    for graph in all_graphs(model):
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))


def external_locations(model: onnx.ModelProto) -> frozenset[str]:
    return frozenset(ExternalDataInfo(tensor).location for tensor in all_tensors(model) if uses_external_data(tensor))


def locate(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def captures_of(body: onnx.GraphProto) -> list[str]:
    """The values that a body takes from the graphs around it."""
    own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
    own.update(name for node in body.node for name in node.output)
    read = [name for node in body.node for name in reads_of(node)] + [value.name for value in body.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def reads_of(node: onnx.NodeProto) -> tuple[str, ...]:
    captured = [name for _, body in subgraphs_of(node) for name in captures_of(body)]
    return tuple(dict.fromkeys(filter(None, [*node.input, *captured])))


def declared_shape(value: onnx.ValueInfoProto) -> Shape | None:
    """None for an unknown rank. A dynamic dim is its name, or None; some exporters write it as -1."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in value.type.tensor_type.shape.dim
    )


def declare(name: str, like: np.ndarray, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(like.dtype)
    return onnx.helper.make_tensor_value_info(name, element, like.shape if shape is None else shape)


def declare_rank(name: str, like: np.ndarray) -> onnx.ValueInfoProto:
    return declare(name, like, [None] * like.ndim)


def one_node_model(
    op_type: str, source: str, like: np.ndarray, ir_version: int = 7, opset: int = 13
) -> onnx.ModelProto:
    """From the input `source` to an output `y`, both of the type and shape of `like`."""
    node = onnx.helper.make_node(op_type, [source], ["y"], name=op_type.lower())
    graph = onnx.helper.make_graph([node], "trivial", [declare(source, like)], [declare("y", like)])
    return onnx.helper.make_model(graph, ir_version=ir_version, opset_imports=[onnx.helper.make_opsetid("", opset)])


def default_opset(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)


def with_weights(model: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """A copy in which the initializers of these names have these values."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in (each for each in copy.graph.initializer if each.name in weights):
        tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name], tensor.name))
    return copy
