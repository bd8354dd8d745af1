"""Another ONNX model run in place of a job's own, such as its quantised form, and read under the original's names."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx

from bisect_tool.graph.protos import walk
from bisect_tool.targets.contract import Job

BEFORE_ROUNDING = "::unrounded"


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
