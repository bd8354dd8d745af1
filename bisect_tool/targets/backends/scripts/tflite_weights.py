"""python tflite_weights.py FLOAT.tflite NEW.tflite float16|int8 [OUTPUT ...]: the model with narrower weights.

Each weight is stored in that type behind a DEQUANTIZE, which is how LiteRT's own converter stores float16. Inputs,
outputs and all other tensors stay float32, and so do the weights of the operators that write an OUTPUT.
"""

import copy
import sys

import numpy as np

# For each operator, the inputs that can be weights, and the axis along which each channel gets its own scale.
WEIGHTS = {
    "CONV_2D": {1: 0},
    "CONV_3D": {1: -1},
    "DEPTHWISE_CONV_2D": {1: -1},
    "TRANSPOSE_CONV": {1: 0},
    "FULLY_CONNECTED": {1: 0},
    "BATCH_MATMUL": {0: -2, 1: -1},
    "GATHER": {0: 0},
    "EMBEDDING_LOOKUP": {1: 0},
    "UNIDIRECTIONAL_SEQUENCE_RNN": dict.fromkeys((1, 2), 0),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": dict.fromkeys(range(1, 9), 0),
    "BIDIRECTIONAL_SEQUENCE_LSTM": dict.fromkeys((*range(1, 9), *range(18, 26)), 0),
}
LEAST_WEIGHTS = 64  # Fewer save less than their DEQUANTIZE takes.
DEQUANTIZE_VERSIONS = {"float16": 3, "int8": 5}


def narrow_weights(source: str, result: str, dtype: str, *kept: str) -> None:
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    model, code = flatbuffer_utils.read_model(source), schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.DEQUANTIZE
    code.version = DEQUANTIZE_VERSIONS[dtype]
    replaced = set()
    for graph in model.subgraphs:
        axes = {
            op.inputs[at]: axis
            for op in graph.operators
            for at, axis in WEIGHTS.get(flatbuffer_utils.opcode_to_name(model, op.opcodeIndex), {}).items()
            if op.inputs[at] >= 0 and graph.tensors[op.outputs[0]].name.decode() not in kept
        }
        for index, axis in axes.items():
            tensor = graph.tensors[index]
            data = model.buffers[tensor.buffer].data
            if tensor.type != schema.TensorType.FLOAT32 or data is None or len(data) < 4 * LEAST_WEIGHTS:
                continue
            weights = np.frombuffer(data, "<f4").reshape(tensor.shape)
            if weights.ndim < 2 or not np.abs(weights).max() <= np.finfo(np.float16).max:
                continue
            narrow, buffer, op = copy.copy(tensor), schema.BufferT(), schema.OperatorT()
            narrow.name, narrow.type = f"{dtype}_{index}", getattr(schema.TensorType, dtype.upper())
            if dtype == "int8":
                others = tuple(set(range(weights.ndim)) - {axis % weights.ndim})
                peaks = np.abs(weights).max(others, keepdims=True)
                steps = np.maximum(peaks / 127, np.finfo(np.float32).tiny)
                weights, scales = np.round(weights / steps), schema.QuantizationParametersT()
                scales.scale, scales.zeroPoint = steps.ravel(), np.zeros(steps.size, np.int64)
                scales.quantizedDimension, narrow.quantization = axis % weights.ndim, scales
            buffer.data = weights.astype(dtype).ravel().view(np.uint8)
            replaced.add(tensor.buffer)
            narrow.buffer, tensor.buffer = len(model.buffers), 0
            op.opcodeIndex, op.inputs, op.outputs = len(model.operatorCodes), [len(graph.tensors)], [index]
            model.buffers.append(buffer)
            graph.tensors.append(narrow)
            graph.operators.insert(0, op)
    for unread in replaced - {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}:
        model.buffers[unread].data = None
    if replaced:
        model.operatorCodes.append(code)
    flatbuffer_utils.write_model(model, result)


if __name__ == "__main__":
    narrow_weights(*sys.argv[1:])
