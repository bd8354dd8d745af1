"""Attributes and small graphs as short text."""

import math

import onnx

from bisect_tool.graph.inference import types_in
from bisect_tool.text import listed, printable, shape_text

SHOWN_VALUES = 8


def attributes_of(node: onnx.NodeProto) -> dict[str, str]:
    return {attribute.name: attribute_text(attribute) for attribute in node.attribute}


def attribute_text(attribute: onnx.AttributeProto) -> str:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    return value_text(onnx.helper.get_attribute_value(attribute))


def value_text(value: object) -> str:
    match value:
        case bytes():
            return value.decode(errors="replace")
        case float():
            return f"{value:.7g}"
        case int():
            return str(value)
        case list():
            return f"[{listed(map(value_text, value), most=12).replace(', ', ',')}]"
        case onnx.GraphProto():
            return f"<graph of {len(value.node)} nodes>"
        case onnx.TensorProto() if math.prod(value.dims) <= SHOWN_VALUES and not value.external_data:
            return value_text(onnx.numpy_helper.to_array(value).ravel().tolist())
        case onnx.TensorProto():
            return f"<tensor {shape_text(value.dims)}>"
    return f"<{type(value).__name__}>"


def graph_text(model: onnx.ModelProto, most_lines: int) -> list[str]:
    """In the manner of ONNX's text format, with the values of large weights left out."""
    graph, types = model.graph, types_in(model.graph)
    opsets = ", ".join(f"{each.domain or 'ai.onnx'} {each.version}" for each in model.opset_import)
    lines = [f"ir_version {model.ir_version}, opset {opsets}"]
    lines += [f"input  {_name(value.name)}: {types[value.name]}" for value in graph.input]
    for tensor in graph.initializer:
        values = f" = {value_text(tensor)}" if math.prod(tensor.dims) <= SHOWN_VALUES else ""
        lines.append(f"weight {_name(tensor.name)}: {types[tensor.name]}{values}")
    for node in graph.node:
        attributes = ", ".join(f"{name}={value}" for name, value in attributes_of(node).items())
        operator = f"{node.op_type}<{attributes}>" if attributes else node.op_type
        lines.append(f"{', '.join(map(_name, node.output))} = {operator}({', '.join(map(_name, node.input))})")
    lines += [f"output {_name(value.name)}: {types[value.name]}" for value in graph.output]
    rest = [f"... and {len(lines) - most_lines:,} more lines"] if len(lines) > most_lines else []
    return [printable(line) for line in lines[:most_lines]] + rest


def _name(name: str) -> str:
    return printable(name, 60) or '""'
