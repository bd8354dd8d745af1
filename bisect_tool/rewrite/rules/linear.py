"""A linear operator on a few values = flat(x) @ M + b, where its other inputs are constants.

b is what the reference makes of zeros, and each row of M what it makes of a single 1, less b.
"""

import math

import numpy as np
import onnx

from bisect_tool.graph.protos import declare
from bisect_tool.reference.runtime import ReferenceFailure, load_reference
from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import Declined, NodeView, Value, require, rewrite
from bisect_tool.rewrite.rules.movement import OPERATORS as MOVING
from bisect_tool.thresholds import MOST_MEASURED_INPUTS

# The positions of the inputs that each is linear in, all together.
LINEAR = {
    **dict.fromkeys(f"{MOVING} AffineGrid Col2Im DeformConv MaxUnpool NegativeLogLikelihoodLoss".split(), (0,)),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), (0, 2)),
    "TensorScatter": (0, 1),
}


@rewrite("linear-as-matmul", "it is one MatMul with its flattened input", " ".join(LINEAR))
def linear_as_matmul(node: NodeView, g: Builder) -> str:
    require(node.setting("reduction") not in ("max", "min", "mul"), "it is not linear")
    data = [each for at in LINEAR[node.op_type] if (each := node.optional(at)) and not each.is_constant]
    require(data and len(set(data)) == len(data), "it has no input that varies, or one twice")
    require(all(each.dtype == np.float32 for each in data), "its input is no float32")
    count = sum(math.prod(each.shape) for each in data)
    require(0 < count <= MOST_MEASURED_INPUTS, f"it has no value, or more than {MOST_MEASURED_INPUTS:,}")
    g.require_finite(*data)
    bias, *rows = _responses(node, data, np.eye(count + 1, count, -1, np.float32))
    require(bias.size and np.isfinite([bias, *rows]).all(), "its output is empty, or not finite")
    flat = g.joined([g.Reshape(each, [1, 1, -1]) for each in data], 2)
    y = g.MatMul(flat, (np.array(rows) - bias).reshape(count, -1))
    return g.Reshape(g.Add(y, bias.reshape(1, 1, -1)) if bias.any() else y, list(bias.shape))


def _responses(node: NodeView, data: list[Value], stimuli: np.ndarray) -> list[np.ndarray]:
    ends = np.cumsum([math.prod(each.shape) for each in data])[:-1]
    feeds = [
        {x.name: part.reshape(x.shape) for x, part in zip(data, np.split(row, ends), strict=True)} for row in stimuli
    ]
    weights = [onnx.numpy_helper.from_array(x.array, x.name) for x in dict.fromkeys(node.inputs) if x not in data]
    inputs = [declare(name, value) for name, value in feeds[0].items()]
    graph = onnx.helper.make_graph([node.proto], "linear", inputs, [onnx.ValueInfoProto(name=node.y.name)], weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", node.opset)], ir_version=10)
    try:
        session = load_reference(model, threads=1)
        require_small(session(feeds[0])[node.y.name].size * len(feeds))
        return [session(each)[node.y.name] for each in feeds]
    except ReferenceFailure:
        raise Declined("the reference cannot work out its coefficients") from None
