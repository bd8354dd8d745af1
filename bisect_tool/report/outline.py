"""The model as the page needs it: every node, in bodies too, with its attributes and what feeds it."""

import math
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import onnx

from bisect_tool.graph.labels import Labeller
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import declared_shape, reads_of, subgraphs_of
from bisect_tool.report.sources import reproducer_graph
from bisect_tool.search.result import Finding, Operator, Result
from bisect_tool.text import shape_text

MOST_INFERRED_NODES = 5_000  # Beyond this, inferring shapes would take longer than all the rest of the page.
SHAPE_LIKE = 64  # Inference needs the values of such small weights, and only the shapes of the others.


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    form: str
    """Type and shape, where known."""
    source: "Entry | None" = None
    constant: bool = False
    returned: bool = False
    """It is an output of the model."""


@dataclass(eq=False, slots=True)
class Entry:
    label: str
    op_type: str
    proto: onnx.NodeProto | None = None
    operator: Operator | None = None
    """What the result says of a blamed node. It has the shapes of the run itself."""
    reads: list[Tensor] = field(default_factory=list)
    writes: list[Tensor] = field(default_factory=list)
    within: "Entry | None" = None


Scope = ChainMap[str, Tensor]


def outline_of(result: Result, graph: Graph | None) -> list[Entry]:
    """Without the model, this is what the survey, the reproducers and the findings know of it."""
    known = _Reader(graph).entries if graph else [Entry(each.node, each.op_type) for each in result.survey]
    entries = {each.label: each for each in known}
    for finding in (*result.findings, *result.harmless):
        if not all(label in entries and entries[label].proto for label in finding.nodes):
            entries |= {each.label: each for each in _from_reproducer(result, finding)}
        for operator in finding.operators:
            entries.setdefault(operator.node, Entry(operator.node, operator.op_type)).operator = operator
    return list(entries.values())


def _from_reproducer(result: Result, finding: Finding) -> list[Entry]:
    graph = reproducer_graph(result, finding)
    entries = _Reader(graph).entries if graph else []
    for entry in entries:
        for tensor in entry.writes:
            tensor.returned = False
    outer = [each for each in entries if each.within is None]
    if [each.op_type for each in outer] == [each.op_type for each in finding.operators]:
        for entry, operator in zip(outer, finding.operators, strict=True):
            entry.label = operator.node  # An unnamed node has another position in the reproducer.
        return outer
    return [each for each in entries if each.proto and each.label == each.proto.name]


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.entries: list[Entry] = []
        self._labeller: Labeller = graph.labeller
        self._forms = _inferred_forms(graph) if len(graph.nodes) <= MOST_INFERRED_NODES else {}
        scope = self._declare(graph.model.graph, ChainMap())
        self._read([node.proto for node in graph.nodes], [node.label for node in graph.nodes], scope, None)
        for name in graph.outputs:
            if name in scope:
                scope[name].returned = True

    def _declare(self, body: onnx.GraphProto, outer: Scope) -> Scope:
        self._forms |= {each.name: form for each in (*body.value_info, *body.output) if (form := _declared(each))}
        tensors = {each.name: Tensor(each.name, _declared(each)) for each in body.input}
        tensors |= {each.name: Tensor(each.name, _stored(each), constant=True) for each in body.initializer}
        return outer.new_child(tensors)

    def _read(self, nodes: Iterable[onnx.NodeProto], labels: Sequence[str], scope: Scope, within: Entry | None) -> None:
        for proto, label in zip(nodes, labels, strict=True):
            entry = Entry(label, proto.op_type, proto, within=within)
            constant = entry.op_type == "Constant"
            bodies = list(subgraphs_of(proto))
            names = reads_of(proto) if bodies else filter(None, proto.input)
            entry.reads = [scope.get(name) or Tensor(name, "") for name in names]
            if not constant:
                self.entries.append(entry)
            for attribute, body in bodies:
                inner = self._labeller.label(body.node, f"{label}/{attribute}/")
                self._read(body.node, inner, self._declare(body, scope), entry)
            for name in filter(None, proto.output):
                scope[name] = Tensor(name, self._forms.get(name, ""), None if constant else entry, constant)
                entry.writes.append(scope[name])


def _inferred_forms(graph: Graph) -> dict[str, str]:
    source = graph.model
    light = onnx.ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
    light.functions.extend(source.functions)
    light.graph.node.extend(node.proto for node in graph.nodes)
    light.graph.input.extend(graph.inputs.values())
    for name, weight in graph.initializers.items():
        if math.prod(weight.dims) <= SHAPE_LIKE and not weight.external_data:
            light.graph.initializer.append(weight)
        else:
            light.graph.input.append(onnx.helper.make_tensor_value_info(name, weight.data_type, weight.dims))
    try:
        inferred = onnx.shape_inference.infer_shapes(light)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    return {each.name: _declared(each) for each in inferred.graph.value_info}


def _declared(value: onnx.ValueInfoProto) -> str:
    shape = declared_shape(value)
    # Inference makes up names for the dims that it cannot tell.
    sizes = (None if isinstance(size, str) and size.startswith("unk__") else size for size in shape or ())
    return _element(value.type.tensor_type.elem_type) + ("" if shape is None else shape_text(sizes))


def _stored(weight: onnx.TensorProto) -> str:
    return _element(weight.data_type) + shape_text(weight.dims)


def _element(data_type: int) -> str:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(data_type).name
    except KeyError:
        return ""
