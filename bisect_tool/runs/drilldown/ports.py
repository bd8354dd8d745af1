"""A node's inputs and outputs: their types, their constant values, and the nodes at their other ends."""

from dataclasses import dataclass, replace

import onnx

from bisect_tool.graph.describe import value_text
from bisect_tool.graph.inference import TensorType
from bisect_tool.graph.nested import Entry, Scope
from bisect_tool.search.result import Operator


@dataclass(frozen=True)
class Port:
    """One input or output of a node."""

    tensor: str
    type: str
    """As in `float32[1,3,8,8]`. Empty where it is not known."""
    kind: str = "computed"
    """`computed`, `constant`, `graph input` or `graph output`."""
    value: str = ""
    """Of a small constant."""
    nodes: tuple[str, ...] = ()
    """The producer of an input, or the consumers of an output."""


def ports_of(entry: Entry, operator: Operator | None) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """Its inputs and its outputs. `operator` is what a finding says of the node, and has the run's own shapes."""
    inputs, outputs = [], []
    if (node := entry.node) and (scope := entry.scope):
        captured = [name for name in node.reads if name not in node.proto.input]
        inputs = [_input(scope.owner_of(name), name) for name in (*node.proto.input, *captured) if name]
        outputs = [_output(scope, name) for name in node.writes]
    reported = (operator.inputs, operator.outputs) if operator else ((), ())
    return _with_reported(inputs, reported[0]), _with_reported(outputs, reported[1])


def _input(owner: Scope, name: str) -> Port:
    source, weight = owner.producer_of(name), owner.graph.initializers.get(name)
    port = Port(name, _type(owner, name), nodes=(source.label,) if source else ())
    if source and source.is_constant and source.node and source.node.proto.attribute:
        weight = onnx.helper.get_attribute_value(source.node.proto.attribute[0])
    if weight is not None or name in owner.graph.weights:
        value = value_text(weight)
        return replace(port, kind="constant", value="" if value.startswith("<") else value)
    return port if source else replace(port, kind="graph input")


def _output(scope: Scope, name: str) -> Port:
    kind = "graph output" if name in scope.graph.outputs else "computed"
    return Port(name, _type(scope, name), kind, nodes=tuple(each.label for each in scope.consumers_of(name)))


def _type(scope: Scope, name: str) -> str:
    declared = scope.declared_types.get(name, TensorType())
    return str(scope.inferred_types.get(name, declared) if declared.shape is None else declared)


def _with_reported(ports: list[Port], types: tuple[str, ...]) -> tuple[Port, ...]:
    given = [each for each in types if each != "none"]
    ports = ports or [Port("", "", "constant" if each.startswith("const ") else "computed") for each in given]
    if len(ports) != len(given):
        return tuple(ports)
    pairs = zip(ports, given, strict=True)
    return tuple(port if text == "?" else replace(port, type=text.removeprefix("const ")) for port, text in pairs)
