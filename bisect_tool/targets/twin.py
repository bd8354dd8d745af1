"""Another ONNX model run in place of a job's own, such as its quantised form, and read under the original's names."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import reads_of, subgraphs_of, walk
from bisect_tool.graph.slicing import assemble
from bisect_tool.targets.contract import Job

BEFORE_ROUNDING = "::unrounded"
Source = onnx.NodeProto | onnx.TensorProto


def twin_job(job: Job, twin: onnx.ModelProto) -> Job:
    """The inner tensors that the twin has too become further outputs."""
    if not job.inner:
        return replace(job, model=twin)
    model = onnx.ModelProto()
    model.CopyFrom(twin)
    graph = model.graph
    made = {name for node in graph.node for name in node.output}
    known = made | {tensor.name for tensor in graph.initializer}
    rounded = _rounded_forms(graph)
    taps, exposed = [], []
    for spec in job.inner:
        name = spec.name
        # onnxruntime's quantiser gives these names to a tensor that exists only as integers.
        parts = [f"{name}_{part}" for part in ("quantized", "scale", "zero_point")]
        if name in rounded:
            taps.append(onnx.helper.make_node("Identity", [rounded[name]], [name]))
        elif name not in made and parts[0] in made and known.issuperset(parts):
            taps.append(onnx.helper.make_node("DequantizeLinear", parts, [name]))
        elif name not in made:
            continue
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
        graph.output.append(onnx.helper.make_tensor_value_info(name, element, [None] * len(spec.shape)))
        exposed.append(spec)
    _rename(graph, {tap.output[0] for tap in taps} & made)
    graph.node.extend(taps)
    return replace(job, model=model, outputs=[*job.outputs, *exposed], inner=())


class TwinSlicer:
    """Finds in a twin the part that has the same input and output tensors as a slice of the original."""

    def __init__(self, twin: Graph) -> None:
        self._twin = twin
        self._scopes = list(_scopes(twin.model.graph, ChainMap()))

    def slice_like(self, job: Job) -> onnx.ModelProto | None:
        original = job.model.graph
        names = {node.name for node in original.node}
        required = [spec.name for spec in job.outputs if not spec.optional]
        fitting = [scope for scope in self._scopes if all(name in scope.maps[0] for name in required)]
        if not fitting:
            return None
        # Two branches may use the same names for their tensors.
        sources = max(fitting, key=lambda scope: sum(scope[name].name in names for name in required))
        outputs = [value for value in original.output if value.name in sources]
        # A slice holds as constants the sizes that the model computes from shapes.
        sizes = {tensor.name: tensor for tensor in original.initializer if tensor.data_type == onnx.TensorProto.INT64}
        used: dict[str, Source | None] = {}
        pending = [value.name for value in outputs]
        while pending:
            if (name := pending.pop()) in used:
                continue
            source = used[name] = None if name in job.feeds else sources.get(name)
            if isinstance(source, onnx.NodeProto) and source.input and name in sizes:
                used[name] = sizes[name]
            elif isinstance(source, onnx.NodeProto):
                pending += reads_of(source)
            elif source is None and name not in job.feeds:
                return None
        if any(name not in used and name not in sources and name not in self._twin.inputs for name in job.feeds):
            return None  # The twin has fused that tensor away, and its part would hold other nodes too.
        nodes = {each.output[0]: each for each in used.values() if isinstance(each, onnx.NodeProto)}
        ordered = Graph(onnx.ModelProto(graph=onnx.GraphProto(node=nodes.values()))).nodes
        model = assemble(self._twin, [node.proto for node in ordered], ())
        model.graph.initializer.extend(each for each in used.values() if isinstance(each, onnx.TensorProto))
        model.graph.input.extend(value for value in original.input if value.name in used)
        model.graph.output.extend(outputs)
        return model


def _scopes(body: onnx.GraphProto, outer: ChainMap[str, Source]) -> Iterator[ChainMap[str, Source]]:
    """For the graph and each body in it, where every tensor in sight comes from."""
    own: dict[str, Source] = {name: node for node in body.node for name in node.output}
    scope = outer.new_child(own | {tensor.name: tensor for tensor in body.initializer})
    yield scope
    for node in body.node:
        for _, inner in subgraphs_of(node):
            yield from _scopes(inner, scope)


def _rounded_forms(graph: onnx.GraphProto) -> dict[str, str]:
    """For each tensor that is only ever read through Q and DQ, what its readers really get."""
    readers = defaultdict(list)
    for node in walk(graph.node):
        for name in node.input:
            readers[name].append(node)
    forms = {}
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and len(readers[node.input[0]]) == 1:
            back = [each for each in readers[node.output[0]] if each.op_type == "DequantizeLinear"]
            if back:
                forms[node.input[0]] = back[0].output[0]
    return forms


def _rename(graph: onnx.GraphProto, names: set[str]) -> None:
    for node in graph.node:
        for tensors in (node.input, node.output):
            tensors[:] = [name + BEFORE_ROUNDING if name in names else name for name in tensors]
    for value in graph.value_info:
        value.name += BEFORE_ROUNDING if value.name in names else ""
