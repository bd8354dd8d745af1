"""Float16 without the hardware: round every float32 tensor, by casting it to float16 and back."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import onnx
import onnx.inliner
import onnx_graphsurgeon as gs
from onnx import TensorProto
from onnx_graphsurgeon.logger import G_LOGGER

from bisect_tool.graph.protos import all_graphs, all_nodes

# These inputs are settings, which float16 hardware keeps exact: a rounded scale would change a shape.
SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "QuantizeLinear": (1,), "DequantizeLinear": (1,), "Range": (0, 1, 2)}
SET_ASIDE = "attributes set aside"


def rounded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same inputs and outputs, with every value in between as float16 would hold it.

    graphsurgeon only rewires the nodes. It loses inputs that have a default, and some kinds of attribute.
    """
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    model = onnx.shape_inference.infer_shapes(model)
    model.ir_version = max(model.ir_version, 4)
    attributes = _set_attributes_aside(model)
    with G_LOGGER.suppress():  # It prints its warnings among our own output.
        graph = gs.import_onnx(model)
        _round_graph(graph, set(), count())
        exported = gs.export_onnx(graph, do_type_check=False)
    for node in all_nodes(exported):
        if node.attribute[-1].name == SET_ASIDE:
            node.attribute.extend(attributes[node.attribute.pop().i])
    for body in all_graphs(exported):
        del body.value_info[:]
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.extend(exported.graph.node)
    return model


def _set_attributes_aside(model: onnx.ModelProto) -> list[list[onnx.AttributeProto]]:
    """All but bodies. Each node gets the place of its own as its last attribute."""
    aside: list[list[onnx.AttributeProto]] = []
    for node in all_nodes(model):
        plain = [at for at, each in enumerate(node.attribute) if not each.HasField("g")]
        own = [node.attribute.pop(at) for at in reversed(plain)]
        node.attribute.append(onnx.helper.make_attribute(SET_ASIDE, len(aside)))
        aside.append(own[::-1])
    return aside


def _round_graph(graph: gs.Graph, rounded_outside: set[str], numbers: Iterator[int]) -> None:
    is_rounded, nodes = set(rounded_outside), []
    settings = {x.name for node in graph.nodes for at in SETTINGS.get(node.op, ()) for x in node.inputs[at : at + 1]}
    stand_ins: dict[str, gs.Variable] = {}

    def needs_rounding(x: gs.Tensor) -> bool:
        return x.dtype == np.float32 and getattr(x, "type", "tensor_type") == "tensor_type" and x.name not in is_rounded

    def beside(x: gs.Tensor, role: str) -> gs.Variable:
        return gs.Variable(f"{x.name}_{role}_{next(numbers)}")

    def cast_twice(source: gs.Tensor, result: gs.Variable) -> None:
        half = beside(result, "half")
        nodes.append(gs.Node("Cast", attrs={"to": TensorProto.FLOAT16}, inputs=[source], outputs=[half]))
        nodes.append(gs.Node("Cast", attrs={"to": TensorProto.FLOAT}, inputs=[half], outputs=[result]))

    for node in graph.nodes:
        for at, x in enumerate(node.inputs):
            if needs_rounding(x) and at not in SETTINGS.get(node.op, ()):
                if x.name not in stand_ins:
                    stand_ins[x.name] = beside(x, "rounded")
                    cast_twice(x, stand_ins[x.name])
                node.inputs[at] = stand_ins[x.name]
        for body in node.subgraphs():
            _round_graph(body, is_rounded, numbers)
        nodes.append(node)
        for at, y in enumerate(node.outputs):
            if needs_rounding(y) and node.op != "Constant" and y.name not in settings:
                node.outputs[at] = beside(y, "exact")
                cast_twice(node.outputs[at], y)
                is_rounded.add(y.name)
    graph.nodes = nodes  # In running order already. toposort() recurses as deep as the model is long.
