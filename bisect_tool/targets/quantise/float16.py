"""Float16 without the hardware: round every float32 tensor, by casting it to float16 and back."""

from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx_graphsurgeon as gs

# These inputs are settings, which float16 hardware keeps exact: a rounded scale would change a shape.
SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "QuantizeLinear": (1,), "DequantizeLinear": (1,), "Range": (0, 1, 2)}


def rounded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same inputs and outputs, with every value in between as float16 would hold it."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    graph = gs.import_onnx(onnx.shape_inference.infer_shapes(model))
    _round_graph(graph, set())
    return gs.export_onnx(graph.toposort(), do_type_check=False, ir_version=max(model.ir_version, 4))


def _round_graph(graph: Any, done: set[str]) -> None:
    """`done` has the tensors that hold float16 values already, here or in a graph around this one."""
    stand_ins: dict[str, Any] = {}
    for node in list(graph.nodes):
        for position, tensor in enumerate(node.inputs):
            if _is_float32(tensor) and tensor.name not in done and position not in SETTINGS.get(node.op, ()):
                if tensor.name not in stand_ins:
                    stand_ins[tensor.name] = _variable(tensor, "rounded", np.float32, done)
                    _cast_twice(graph, tensor, stand_ins[tensor.name], done)
                node.inputs[position] = stand_ins[tensor.name]
        for body in node.attrs.values():
            if isinstance(body, gs.Graph):
                _round_graph(body, done)
        for position, tensor in enumerate(node.outputs):
            if _is_float32(tensor) and node.op != "Constant" and not _is_setting(tensor):
                exact = node.outputs[position] = _variable(tensor, "exact", np.float32, done)
                _cast_twice(graph, exact, tensor, done)
                done.add(tensor.name)


def _is_float32(tensor: Any) -> bool:
    return bool(tensor.name) and isinstance(tensor.dtype, np.dtype | type) and tensor.dtype == np.float32


def _is_setting(tensor: Any) -> bool:
    uses = ((user.op, at) for user in tensor.outputs for at, each in enumerate(user.inputs) if each is tensor)
    return any(at in SETTINGS.get(op, ()) for op, at in uses)


def _variable(like: Any, role: str, dtype: type, done: set[str]) -> Any:
    name = f"{like.name}_{role}_{len(done)}"
    done.add(name)
    return gs.Variable(name, dtype)


def _cast_twice(graph: Any, source: Any, result: Any, done: set[str]) -> None:
    half = _variable(result, "half", np.float16, done)
    # Not `graph.layer`, which walks the whole graph each time.
    graph.nodes.append(gs.Node("Cast", attrs={"to": onnx.TensorProto.FLOAT16}, inputs=[source], outputs=[half]))
    graph.nodes.append(gs.Node("Cast", attrs={"to": onnx.TensorProto.FLOAT}, inputs=[half], outputs=[result]))
