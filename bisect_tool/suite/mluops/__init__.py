"""A test case of Cambricon's MLU-OPS as an ONNX model with inputs and thresholds."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bisect_tool.compare.metrics import METRICS, Criterion
from bisect_tool.errors import UsageError
from bisect_tool.graph.protos import declare, declared_shape
from bisect_tool.suite.mluops.operators import OPERATORS, OUTPUT, GraphBuilder
from bisect_tool.suite.mluops.schema import Message, read_case, word
from bisect_tool.suite.mluops.values import array_of, dtype_of, file_of, is_stored, shape_of
from bisect_tool.suite.result import Skip
from bisect_tool.text import printable, quoted, shape_text

OPSET, IR_VERSION = 13, 8


@dataclass(frozen=True)
class Translation:
    """A case as an ONNX model, with its inputs, any stored outputs, and its thresholds."""

    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray] | None
    criteria: tuple[Criterion, ...]


def translated(file: Path) -> Translation:
    case = read_case(file)
    name = case.op_name.strip().lower()
    if name not in OPERATORS:
        raise Skip(f"{quoted(case.op_name)} is not among the operators with an ONNX equal.")
    if not case.output:
        raise UsageError(f"{quoted(str(file))} has no output.")
    if len(case.output) > 1:
        raise Skip(f"ONNX has no equal for a {name} with several outputs.")
    output, criteria = case.output[0], _criteria(case)
    dtype, shape = dtype_of(output), shape_of(output)
    builder = GraphBuilder(case, {f"input{at}": array_of(each, file.parent) for at, each in enumerate(case.input)})
    OPERATORS[name](builder)
    feeds = {key: value for key, value in builder.feeds.items() if any(key in node.input for node in builder.nodes)}
    if dtype != feeds["input0"].dtype:
        raise Skip(f"ONNX has no equal for a {name} from {feeds['input0'].dtype} to {dtype}.")
    model = _model(name, builder, feeds)
    inferred = tuple(size for size in declared_shape(model.graph.output[0]) or () if isinstance(size, int))
    if math.prod(inferred) != math.prod(shape):
        raise UsageError(f"The case's output is {shape_text(shape)}, but its inputs give {shape_text(inferred)}.")
    on_cpu = word("Device", case.device or case.test_param.baseline_device) in ("NO_DEVICE", "CPU")
    stored = {OUTPUT: array_of(output, file.parent).reshape(inferred)} if is_stored(output) and not on_cpu else None
    return Translation(model, feeds, stored, criteria)


def data_files(file: Path) -> list[Path]:
    """Of a case that cannot be read, none: `translated` will say why."""
    try:
        case = read_case(file)
        return [file_of(tensor, file.parent) for tensor in (*case.input, *case.output) if tensor.path]
    except (Skip, UsageError):
        return []


def _model(name: str, builder: GraphBuilder, feeds: dict[str, np.ndarray]) -> onnx.ModelProto:
    inputs = [declare(*each) for each in feeds.items()]
    graph = onnx.helper.make_graph(builder.nodes, name, inputs, [onnx.ValueInfoProto(name=OUTPUT)], builder.constants)
    model = onnx.helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[onnx.helper.make_opsetid("", OPSET)])
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise Skip(f"ONNX has no equal for this {name}: {printable(' '.join(str(error).split()), 200)}") from None


def _criteria(case: Message) -> tuple[Criterion, ...]:
    formulas = case.test_param.error_func or case.evaluation_criterion
    thresholds = (
        case.test_param.error_threshold or case.evaluation_threshold or case.output[0].thresholds.evaluation_threshold
    )
    if not formulas or len(formulas) != len(thresholds):
        raise UsageError(f"The case has {len(formulas)} error_func and {len(thresholds)} thresholds. Expected pairs.")
    names = [word("Formula", each).lower() for each in formulas]
    if unknown := [each.upper() for each in names if each not in METRICS]:
        raise Skip(f"It is judged by {unknown[0]}. Only DIFF1, DIFF2, DIFF3, DIFF3_2 and DIFF4 are known.")
    criteria = map(Criterion, names, thresholds)
    return tuple(each for each in criteria if each.name != "diff4" or each.threshold >= 0)  # Negative: it is off.
