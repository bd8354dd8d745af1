"""The bodies of If, Loop, Scan and local functions, opened as graphs of their own."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx.inliner

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import captures_of, declare, subgraphs_of
from bisect_tool.graph.slicing import Slice, Tensors, assemble, cut


def open_subgraph(
    graph: Graph, node: Node, name: str, values: Tensors, arguments: Mapping[str, np.ndarray]
) -> tuple[Graph, dict[str, np.ndarray]]:
    """The body in attribute `name`, and its feeds: its own `arguments` and what it captures from `values`."""
    body = dict(subgraphs_of(node.proto))[name]
    captured = captures_of(body)
    model = assemble(graph, body.node, captured)
    model.graph.initializer.extend(body.initializer)
    feeds = dict(arguments)
    for each in captured:
        if each in graph.weights:
            continue
        if each in graph.static:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values[each]), each))
        else:
            feeds[each] = values[each]
    model.graph.input.extend(declare(each, value) for each, value in feeds.items())
    model.graph.output.extend(body.output)
    labels = graph.labeller.label(body.node, f"{node.label}/{name}/")
    return Graph(model, graph.data_folder, graph.labeller, labels), feeds


def open_function(graph: Graph, node: Node, values: Tensors) -> tuple[Graph, dict[str, np.ndarray]]:
    """The function that `node` calls, with this call's attributes filled in, and its feeds."""
    function = graph.function_of(node)
    assert function is not None
    call = cut(graph, [node], [name for name in graph.used_outputs(node) if name in values], values)
    carried = graph.labeller.label(call.model.graph.node[:-1], f"{node.label}/")
    model = onnx.inliner.inline_selected_functions(call.model, [(function.domain, function.name)])
    imported = {each.domain for each in model.opset_import}
    model.opset_import.extend(each for each in function.opset_import if each.domain not in imported)
    labels = carried + graph.labeller.label(function.node, f"{node.label}/{function.name}/")
    return Graph(model, graph.data_folder, graph.labeller, labels), call.feeds


def in_both_branches(part: Slice) -> Slice:
    """An If whose branches are both this model, capturing its inputs."""
    source = part.model.graph
    branch = onnx.GraphProto(name="branch", node=source.node, initializer=source.initializer, output=source.output)
    model = onnx.ModelProto(
        ir_version=part.model.ir_version, opset_import=part.model.opset_import, functions=part.model.functions
    )
    feeds = {**part.feeds, "if_condition": np.array(True)}
    model.graph.name = "slice"
    model.graph.input.extend([*source.input, declare("if_condition", feeds["if_condition"])])
    model.graph.output.extend(source.output)
    for position, output in enumerate(model.graph.output):
        output.name = f"if_output_{position}"
    outputs = [output.name for output in model.graph.output]
    model.graph.node.append(
        onnx.helper.make_node("If", ["if_condition"], outputs, "if", then_branch=branch, else_branch=branch)
    )
    return Slice(model, feeds)
