"""The element types and shapes of tensors, as a model declares them or as ONNX infers them."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import Shape, all_graphs, declared_shape
from bisect_tool.text import shape_text

MOST_INFERRED_ELEMENTS = 1024  # Inference reads the values of shapes and axes, and only the type of a larger weight.


@dataclass(frozen=True)
class TensorType:
    """An element type and a shape, either of which may be unknown. It prints as `float32[1,3,?,?]`."""

    dtype: np.dtype | None = None
    shape: Shape | None = None

    def __str__(self) -> str:
        return "" if self.dtype is None else self.dtype.name + ("" if self.shape is None else shape_text(self.shape))


def types_in(body: onnx.GraphProto) -> dict[str, TensorType]:
    types = {value.name: _type_of(value) for value in (*body.output, *body.value_info, *body.input)}
    return types | {each.name: TensorType(_dtype(each.data_type), tuple(each.dims)) for each in body.initializer}


def infer_types(graph: Graph) -> onnx.GraphProto:
    """The graph with the types that follow from its inputs alone: a declared inner shape may be a traced one."""
    source = graph.model
    light = onnx.ModelProto(
        ir_version=max(source.ir_version, 4), opset_import=source.opset_import, functions=source.functions
    )
    light.graph.node.extend(node.proto for node in graph.nodes)
    light.graph.input.extend(graph.inputs.values())
    light.graph.output.extend(source.graph.output)
    light.graph.sparse_initializer.extend(source.graph.sparse_initializer)
    for weight in source.graph.initializer:
        if math.prod(weight.dims) <= MOST_INFERRED_ELEMENTS and not weight.external_data:
            light.graph.initializer.append(weight)
        else:
            light.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    for dim in (dim for value in light.graph.input for dim in value.type.tensor_type.shape.dim if dim.dim_value < 0):
        dim.Clear()
    for body in all_graphs(light):
        del body.value_info[:]
        for value in body.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        return onnx.shape_inference.infer_shapes(light, data_prop=True).graph
    return light.graph


def _type_of(value: onnx.ValueInfoProto) -> TensorType:
    shape = declared_shape(value)
    # Inference makes up names for the dims that it cannot tell.
    sizes = shape and tuple(None if str(size).startswith("unk__") else size for size in shape)
    return TensorType(_dtype(value.type.tensor_type.elem_type), sizes)


def _dtype(element: int) -> np.dtype | None:
    with suppress(KeyError):
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))
    return None
