"""The weights of an ONNX model's layers, and the model with only those narrowed."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

from bisect_tool.graph.protos import with_weights
from bisect_tool.targets.backends.base import largest_of_rows

STEPS = 127
LEAST_WEIGHTS = 64  # Fewer save less than their scales and nodes take.
# For each operator, the inputs that can be weights, and the axis of their output channels.
CHANNEL_AXES = {
    "Conv": {1: 0},
    "ConvTranspose": {1: 1},
    "Gemm": {1: 1},
    "MatMul": {0: -2, 1: -1},
    "Gather": {0: 0},
    **dict.fromkeys(("LSTM", "GRU", "RNN"), {1: 1, 2: 1}),  # noqa: RUF024
}


def layer_weights(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, str, TensorProto, int]]:
    """Each layer with a weight's name, the weight, and the axis of its output channels."""
    known = {each.name: (each.name, each) for each in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            known[node.output[0]] = node.output[0], node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in known:
            known[node.output[0]] = known[node.input[0]]
        is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
        for at, axis in CHANNEL_AXES.get(node.op_type, {}).items() if node.domain in ("", "ai.onnx") else ():
            name, tensor = known.get(node.input[at], ("", TensorProto()))
            if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1 and all(tensor.dims):
                yield node, name, tensor, 0 if is_transposed else axis % len(tensor.dims)


def marks_of(model: onnx.ModelProto, outputs: Collection[str], folder: Path | None) -> list[list[int]]:
    """What the weights of the nodes with these outputs are known by, in a file that has no names."""
    layers = (each for each in layer_weights(model) if each[0].output[0] in outputs)
    return [largest_of_rows(np.moveaxis(_values(tensor, folder), axis, 0)) for _, _, tensor, axis in layers]


def with_int8_weights(
    source: onnx.ModelProto, folder: Path | None, keep_float: Collection[str] = ()
) -> onnx.ModelProto:
    """weight = Cast(int8) * scale, which every opset has, and no runtime takes as leave to round activations."""
    model, nodes, narrowed = onnx.ModelProto(), [], set()
    model.CopyFrom(source)
    graph, model.ir_version = model.graph, max(model.ir_version, 4)
    for _, name, tensor, axis in (each for each in layer_weights(source) if each[0].output[0] not in keep_float):
        weights = _values(tensor, folder)
        if name in narrowed or weights.size < LEAST_WEIGHTS or not np.isfinite(weights).all():
            continue
        peaks = np.abs(weights).max(tuple(set(range(weights.ndim)) - {axis}), keepdims=True)
        steps = np.maximum(peaks / STEPS, np.finfo(np.float32).tiny)
        rounded, scale, cast = (f"{name}/{role}" for role in ("int8", "int8_scale", "int8_as_float"))
        graph.initializer.append(from_array(np.round(weights / steps).astype(np.int8), rounded))
        graph.initializer.append(from_array(steps, scale))
        nodes += [make_node("Cast", [rounded], [cast], to=TensorProto.FLOAT), make_node("Mul", [cast, scale], [name])]
        narrowed.add(name)
    for at in reversed([at for at, each in enumerate(graph.initializer) if each.name in narrowed]):
        del graph.initializer[at]
    del graph.input[:]
    graph.input.extend(each for each in source.graph.input if each.name not in narrowed)
    del graph.node[:]
    graph.node.extend([*nodes, *(each for each in source.graph.node if narrowed.isdisjoint(each.output))])
    return model


def with_weights_rounded_to_float16(model: onnx.ModelProto, folder: Path | None) -> onnx.ModelProto:
    """They stay float32, and hold the nearest values that float16 has."""
    weights = {name: _values(tensor, folder) for _, name, tensor, _ in layer_weights(model)}
    fitting = {name: x for name, x in weights.items() if np.abs(x).max() <= np.finfo(np.float16).max}
    return with_weights(model, {name: x.astype(np.float16).astype(np.float32) for name, x in fitting.items()})


def _values(tensor: TensorProto, folder: Path | None) -> np.ndarray:
    copy = TensorProto()
    copy.CopyFrom(tensor)  # Reading external data writes it into the tensor.
    return to_array(copy, str(folder or ""))
