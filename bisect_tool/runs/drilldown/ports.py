"""A node's inputs and outputs: their types, their constant values, and the nodes at their other ends."""

import math
from dataclasses import dataclass

import onnx

from bisect_tool.graph.describe import SHOWN_VALUES, attribute_text
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import declared_shape, subgraphs_of
from bisect_tool.runs.drilldown.outline import Entry, Outline, Scope
from bisect_tool.text import shape_text

MOST_INFERRED_ELEMENTS = 1024  # Shapes and axes. Inference needs no larger weight's values.


@dataclass(frozen=True)
class Port:
    tensor: str
    type: str
    """As in `float32[1,3,8,8]`. Empty where it is not known."""
    kind: str = "computed"
    """`computed`, `constant`, `graph input` or `graph output`."""
    value: str = ""
    """Of a small constant."""
    nodes: tuple[str, ...] = ()
    """The producer of an input, or the consumers of an output."""


class Ports:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._inferred: dict[Scope, onnx.GraphProto] = {}
        self._types: dict[Scope, dict[str, str]] = {}

    def inputs(self, entry: Entry) -> tuple[Port, ...]:
        assert entry.node
        declared = [name for name in entry.node.proto.input if name]
        captured = [name for name in entry.node.reads if name not in declared]
        return tuple(self._input(entry, name) for name in declared + captured)

    def outputs(self, entry: Entry) -> tuple[Port, ...]:
        assert entry.node and entry.scope
        scope = entry.scope
        return tuple(
            Port(
                name,
                self._types_in(scope).get(name, ""),
                "graph output" if name in scope.graph.outputs else "computed",
                nodes=tuple(each.label for each in self._outline.consumers_of(entry, name)),
            )
            for name in entry.node.writes
        )

    def _input(self, entry: Entry, name: str) -> Port:
        scope = entry.scope
        assert scope
        while scope.holder and scope.holder.scope and not _defines(scope.graph, name):
            scope = scope.holder.scope
        if weight := scope.graph.initializers.get(name):
            small = math.prod(weight.dims) <= SHOWN_VALUES
            value = attribute_text(onnx.helper.make_attribute("value", weight)) if small else ""
            return Port(name, _element(weight.data_type) + shape_text(weight.dims), "constant", value)
        source, type_text = self._outline.producer_of(entry, name), self._types_in(scope).get(name, "")
        if source is None:
            return Port(name, type_text, "constant" if name in scope.graph.weights else "graph input")
        if source.is_constant and source.node and source.node.proto.attribute:
            value = attribute_text(source.node.proto.attribute[0])
            return Port(name, type_text, "constant", "" if value.startswith("<") else value, (source.label,))
        return Port(name, type_text, nodes=(source.label,))

    def _types_in(self, scope: Scope) -> dict[str, str]:
        if scope not in self._types:
            graph = self._inferred_graph(scope)
            self._types[scope] = {
                value.name: _element(element) + ("" if (shape := declared_shape(value)) is None else _shape(shape))
                for value in (*graph.value_info, *graph.output, *graph.input)
                if (element := value.type.tensor_type.elem_type)
            }
        return self._types[scope]

    def _inferred_graph(self, scope: Scope) -> onnx.GraphProto:
        if scope not in self._inferred:
            holder = scope.holder
            if holder and holder.scope and holder.node:
                twins = (n for n in self._inferred_graph(holder.scope).node if n.output == holder.node.proto.output)
                bodies = {name: body for twin in twins for name, body in subgraphs_of(twin)}
                self._inferred[scope] = bodies.get(scope.name, scope.graph.model.graph)
            else:
                self._inferred[scope] = _infer(scope.graph)
        return self._inferred[scope]


def _defines(graph: Graph, name: str) -> bool:
    return name in graph.producer or name in graph.inputs or name in graph.weights


def _infer(graph: Graph) -> onnx.GraphProto:
    source = graph.model
    light = onnx.ModelProto(
        ir_version=max(source.ir_version, 4), opset_import=source.opset_import, functions=source.functions
    )
    light.graph.node.extend(node.proto for node in graph.nodes)
    light.graph.input.extend(graph.inputs.values())
    light.graph.output.extend(source.graph.output)
    light.graph.value_info.extend(source.graph.value_info)
    for weight in source.graph.initializer:
        if math.prod(weight.dims) <= MOST_INFERRED_ELEMENTS:
            light.graph.initializer.append(weight)
        else:
            light.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    try:
        return onnx.shape_inference.infer_shapes(light, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        return source.graph


def _shape(shape: tuple[int | str | None, ...]) -> str:
    return shape_text(None if str(size).startswith("unk__") else size for size in shape)


def _element(data_type: int) -> str:
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(data_type))
    except KeyError:
        return "?"
