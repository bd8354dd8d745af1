"""The tflite target's part of a reproducer."""

import numpy as np
import onnx
import onnx2tf
import onnxsim
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SIMPLIFY = True
KEEP_INPUT_LAYOUT = True
ARGUMENTS = {}
FILE = "model_float32.tflite"
RESOLVER = "AUTO"
CALLS = 1


def run(model, inputs, expected):
    graph = onnxsim.simplify(onnx.load(model))[0] if SIMPLIFY else onnx.load(model)
    kept = {"keep_shape_absolutely_input_names": [name.replace(":", "__") for name in inputs]}
    onnx2tf.convert(onnx_graph=graph, output_folder_path="out", **(kept if KEEP_INPUT_LAYOUT else {}), **ARGUMENTS)
    interpreter = Interpreter(f"out/{FILE}", experimental_op_resolver_type=getattr(OpResolverType, RESOLVER))
    feeds = {}
    for detail, x in zip(interpreter.get_input_details(), inputs.values()):
        if 3 <= x.ndim <= 5 and not KEEP_INPUT_LAYOUT:  # onnx2tf leaves a few inputs as they are.
            moved = np.moveaxis(x, 1, -1)
            x = moved if all(a in (-1, b) for a, b in zip(detail["shape_signature"], moved.shape)) else x
        x = feeds[detail["index"]] = np.array(x if x.ndim else x.reshape(detail["shape"]), detail["dtype"], order="C")
        if x.shape != tuple(detail["shape"]):
            interpreter.resize_tensor_input(detail["index"], x.shape)
    interpreter.allocate_tensors()
    for _ in range(CALLS):
        for index, x in feeds.items():
            interpreter.set_tensor(index, x)
        interpreter.invoke()
    outputs = [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    return [nearer_layout(y, want) for y, want in zip(outputs, expected.values())]


def nearer_layout(y, want):
    # An output may come back channel-last, which is not the fault shown here.
    fitting = [each for each in (y, np.moveaxis(y, -1, 1) if y.ndim >= 3 else y) if each.shape == want.shape]
    return max(fitting, key=lambda each: np.isclose(each, want, atol=1e-4).sum(), default=y)
