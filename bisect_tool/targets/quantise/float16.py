"""Float16 without the hardware: round every float32 tensor, by casting it to float16 and back."""

from collections.abc import Iterator
from itertools import count

import onnx
import onnx.inliner
from onnx import TensorProto

from bisect_tool.graph.protos import subgraphs_of

# These inputs are settings, which float16 hardware keeps exact: a rounded scale would change a shape.
SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "QuantizeLinear": (1,), "DequantizeLinear": (1,), "Range": (0, 1, 2)}
TO_HALF, TO_FLOAT = (onnx.helper.make_attribute("to", each) for each in (TensorProto.FLOAT16, TensorProto.FLOAT))


def rounded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same inputs and outputs, with every value in between as float16 would hold it."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    model = onnx.shape_inference.infer_shapes(model)
    model.ir_version = max(model.ir_version, 4)
    _round_graph(model.graph, set(), count())
    return model


def _round_graph(graph: onnx.GraphProto, unrounded_outside: set[str], numbers: Iterator[int]) -> None:
    values = (*graph.input, *graph.output, *graph.value_info)
    unrounded = unrounded_outside | {
        each.name for each in values if each.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    unrounded |= {each.name for each in graph.initializer if each.data_type == TensorProto.FLOAT}
    settings = {
        name for node in graph.node for at in SETTINGS.get(node.op_type, ()) for name in node.input[at : at + 1]
    }
    stand_ins: dict[str, str] = {}
    ordered = onnx.GraphProto().node

    def cast_twice(source: str, result: str) -> None:
        half = f"{result}_half_{next(numbers)}"
        ordered.add(op_type="Cast", input=[source], output=[half], attribute=[TO_HALF])
        ordered.add(op_type="Cast", input=[half], output=[result], attribute=[TO_FLOAT])

    for node in graph.node:
        for position, name in enumerate(node.input):
            if name in unrounded and position not in SETTINGS.get(node.op_type, ()):
                if name not in stand_ins:
                    stand_ins[name] = f"{name}_rounded_{next(numbers)}"
                    cast_twice(name, stand_ins[name])
                node.input[position] = stand_ins[name]
        for _, body in subgraphs_of(node):
            _round_graph(body, unrounded, numbers)
        ordered.append(node)
        outputs = ordered[-1].output
        for position, name in enumerate(node.output):
            if name in unrounded and node.op_type != "Constant" and name not in settings:
                outputs[position] = f"{name}_exact_{next(numbers)}"
                cast_twice(outputs[position], name)
                unrounded.remove(name)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(ordered)
