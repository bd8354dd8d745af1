"""scikit-learn's exports end in a ZipMap, which turns a tensor of scores into maps. Only tensors can be compared."""

import onnx

from bisect_tool.graph.inference import infer_types, types_in
from bisect_tool.graph.model import Graph


def zipped_outputs(graph: Graph) -> list[str]:
    """The outputs that a ZipMap writes, and that nothing else reads."""
    nodes = (node for node in graph.nodes if (node.proto.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"))
    return [name for node in nodes for name in node.writes if name in graph.outputs and not graph.consumers.get(name)]


def unzipped(graph: Graph) -> onnx.ModelProto:
    """A copy in which each of those is the tensor that its ZipMap read, under the same name."""
    model, types = onnx.ModelProto(), types_in(infer_types(graph))
    model.CopyFrom(graph.model)
    for name in zipped_outputs(graph):
        node = next(each for each in model.graph.node if name in each.output)
        node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
        shape = getattr(types.get(node.input[0]), "shape", None)
        for value in (each for each in (*model.graph.output, *model.graph.value_info) if each.name == name):
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
    return model
