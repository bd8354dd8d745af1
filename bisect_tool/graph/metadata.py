"""What exporters write beside the computation. It holds stack traces, and so the paths of the user's machine."""

import re
from collections.abc import Iterator
from typing import Any

import onnx

from bisect_tool.graph.protos import all_graphs, all_nodes, all_tensors

FILE_NAME = re.compile(r"[/\\]|\.\w")


def without_metadata(model: onnx.ModelProto) -> onnx.ModelProto:
    """With no doc string, no metadata, and no graph that is named after a file. `model` itself, if it has none."""
    if not any(_metadata(model)):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for part, field in list(_metadata(copy)):
        if field == "name":
            part.name = "graph"  # It must have one.
        else:
            part.ClearField(field)
    return copy


def _metadata(model: onnx.ModelProto) -> Iterator[tuple[Any, str]]:
    graphs, nodes = all_graphs(model), list(all_nodes(model))
    values = [value for graph in graphs for value in (*graph.input, *graph.output, *graph.value_info)]
    values += (value for function in model.functions for value in function.value_info)
    attributes = (attribute for node in nodes for attribute in node.attribute)
    for part in (model, *model.functions, *graphs, *nodes, *attributes, *values, *all_tensors(model)):
        yield from ((part, field) for field in ("doc_string", "metadata_props") if getattr(part, field, None))
    yield from ((graph, "name") for graph in graphs if FILE_NAME.search(str(graph.name)))
