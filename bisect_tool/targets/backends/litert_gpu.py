"""Which operators of a .tflite file LiteRT's GPU delegate for Android would leave to the CPU. No GPU is asked.

The rules are facts read from LiteRT 2.1.2: `delegates/gpu/common/model_builder.cc` for operators, versions and types,
`tools/versioning/gpu_compatibility.cc` for inputs and shapes, and `graph_info.cc` for how a graph is divided. They are
for the delegate's default options, on a phone that has OpenCL.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
UNARY = "ABS COS ELU EXP FLOOR GELU LOG LOGISTIC NEG RSQRT SIGN SIN SQRT SQUARE TANH"
BINARY = "DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND MAXIMUM MINIMUM POW SQUARED_DIFFERENCE SUB"
REDUCTIONS = "MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM"
PADS, SELECTS, SLICES = "MIRROR_PAD PAD PADV2", "SELECT SELECT_V2", "SLICE STRIDED_SLICE"
POOLS, RESIZES = "AVERAGE_POOL_2D MAX_POOL_2D", "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
# Every operator that it has, by the newest version that it takes. Its custom ones come from no ONNX converter.
BY_NEWEST_VERSION = {
    1: f"CUMSUM DENSIFY GATHER ONE_HOT PRELU RESHAPE {SELECTS}",
    2: f"ADD ADD_N CONCATENATION LEAKY_RELU QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SLICE SOFTMAX SPACE_TO_DEPTH "
    f"{UNARY} {BINARY} {COMPARISONS} {PADS} {POOLS}",
    3: f"DEQUANTIZE MUL TRANSPOSE_CONV {RESIZES}",
    4: "LSTM STRIDED_SLICE TRANSPOSE",
    6: "CONV_2D DEPTHWISE_CONV_2D",
    9: "FULLY_CONNECTED",
    math.inf: f"BATCH_MATMUL CAST DEPTH_TO_SPACE HARD_SWISH PACK SPLIT SPLIT_V TILE UNPACK {REDUCTIONS}",
}
NEWEST = {name: version for version, names in BY_NEWEST_VERSION.items() for name in names.split()}
# The fewest and the most inputs that are no constants.
BY_COMPUTED_INPUTS = {
    (1, 1): f"CAST DEPTH_TO_SPACE HARD_SWISH QUANTIZE RESHAPE SPACE_TO_DEPTH TILE TRANSPOSE "
    f"{UNARY} {REDUCTIONS} {PADS} {POOLS} {RESIZES}",
    (1, 2): f"GATHER {BINARY}",
    (0, 2): "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
}
COMPUTED_INPUTS = {name: bounds for bounds, names in BY_COMPUTED_INPUTS.items() for name in names.split()}
FLOATS = ("float16", "float32")
TYPES = (*FLOATS, "int8", "uint8")
MORE_READ = {"CAST": "bool int32", "GATHER": "int32", "ONE_HOT": "int32"}
MORE_READ |= dict.fromkeys(("LOGICAL_AND", *SELECTS.split()), "bool")
MORE_WRITTEN = {"CAST": "bool int32"} | dict.fromkeys(("LOGICAL_AND", *COMPARISONS.split()), "bool")
MOST_DIMS = 4
# The interpreter computes these once, as it allocates, if it knows their inputs by then.
FOLDED = f"BROADCAST_ARGS CONCATENATION GATHER MUL RANGE RESHAPE STRIDED_SLICE TILE {REDUCTIONS}"
DYNAMIC = "the size of its output is known only as it runs"


@dataclass(frozen=True)
class Tensor:
    """As the interpreter has it after allocating."""

    index: int
    dtype: str
    shape: tuple[int, ...]
    constant: bool
    variable: bool
    allocated: bool
    has_negatives: bool
    """Known only for a constant of int32."""


@dataclass
class Operator:
    """`inputs` lacks the optional ones that are left out."""

    name: str
    version: int
    options: Any
    inputs: list[Tensor]
    outputs: list[Tensor]
    readers: list[Operator] = field(default_factory=list, repr=False)
    """Of its first output."""
    writer: Operator | None = field(default=None, repr=False)
    """Of its first input."""

    def among(self, names: str) -> bool:
        return self.name in names.split()

    @property
    def widens_weights(self) -> bool:
        """The delegate reads float16 weights itself, so this is no work for either processor."""
        return self.name == "DEQUANTIZE" and self.inputs[0].constant and self.inputs[0].dtype == "float16"


def left_to_cpu(content: bytes, shapes: Sequence[Sequence[int]] = ()) -> int:
    """How many of the file's operators the CPU would run. `shapes` are its inputs', by default the file's own."""
    return placement(content, shapes)["on_cpu"]


def placement(content: bytes, shapes: Sequence[Sequence[int]] = ()) -> dict[str, Any]:
    """How many `operators` there are, how many stay `on_cpu`, and which are `refused`, each as [name, why, count].

    With `fails`, the delegate cannot be applied at all, because of those that are refused.
    """
    operators = _operators(content, shapes)
    folded, widened = _folded(operators), {op.outputs[0].index: op.inputs[0] for op in operators if op.widens_weights}
    seen = [replace(op, inputs=[widened.get(x.index, x) for x in op.inputs]) for op in operators]
    reasons = ["" if op.widens_weights else next(_refusals(op, folded), "") for op in seen]
    taken = _largest_part(operators, [not (why or op.widens_weights) for op, why in zip(operators, reasons)])
    fatal = _dynamic(operators, folded) or [(seen[at].name, why) for at in taken for why in _failures(seen[at])]
    refused = Counter(fatal or [(op.name, why) for op, why in zip(operators, reasons) if why])
    count = len(operators) - len(widened)
    return {
        "operators": count,
        "on_cpu": count if fatal else count - len(taken) if refused else 0,
        "fails": bool(fatal),
        "refused": [[name, why, sites] for (name, why), sites in refused.most_common()],
    }


def _operators(content: bytes, shapes: Sequence[Sequence[int]]) -> list[Operator]:
    """Of the main graph. A body is run by an IF or a WHILE, which the delegate does not have."""
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    for detail, shape in zip(interpreter.get_input_details(), shapes):
        interpreter.resize_tensor_input(detail["index"], shape)
    interpreter.allocate_tensors()
    details = {each["index"]: each for each in interpreter.get_tensor_details()}
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    names, types = ({v: k for k, v in vars(each).items()} for each in (schema.BuiltinOperator, schema.TensorType))

    def tensor(index: int) -> Tensor:
        own = graph.tensors[index]
        dtype, buffer = types[own.type].lower(), model.buffers[own.buffer]
        has_data = buffer.data is not None and len(buffer.data) > 0
        shape = tuple(map(int, details[index]["shape"])) if index in details else ()
        try:
            allocated = 0 in shape or interpreter.tensor(index)() is not None
        except ValueError:
            allocated = False
        negative = has_data and dtype == "int32" and bool((buffer.data.view("<i4") < 0).any())
        return Tensor(int(index), dtype, shape, has_data or buffer.offset > 1, own.isVariable, allocated, negative)

    operators, writers = list[Operator](), dict[int, Operator]()
    for each in graph.operators or ():
        code = model.operatorCodes[each.opcodeIndex]
        inputs, outputs = ([tensor(at) for at in side if at >= 0] for side in (each.inputs, each.outputs))
        name = names[max(code.builtinCode, code.deprecatedBuiltinCode)]
        op = Operator(name, code.version, each.builtinOptions, inputs, outputs)
        op.writer = writers.get(inputs[0].index) if inputs else None
        for x in (x for x in inputs if x.index in writers):
            writers[x.index].readers.append(op)
        writers |= {y.index: op for y in outputs[:1]}
        operators.append(op)
    return operators


def _folded(operators: list[Operator]) -> set[int]:
    folded: set[int] = set()
    for op in operators:
        if op.among("RANK SHAPE") or (op.among(FOLDED) and all(x.constant or x.index in folded for x in op.inputs)):
            folded.add(op.outputs[0].index)
    return folded


def _dynamic(operators: list[Operator], folded: set[int]) -> list[tuple[str, str]]:
    """The first operator at which allocating stops. A RESHAPE has its memory even so."""
    for op in operators:
        waits = op.name == "RESHAPE" and not all(x.constant or x.index in folded for x in op.inputs[1:])
        if waits or not all(y.allocated for y in op.outputs):
            return [(op.name, DYNAMIC)]
    return []


def _largest_part(operators: list[Operator], supported: list[bool]) -> list[int]:
    """The processors take turns, each running all that it can. The delegate keeps only its longest turn."""
    turns: dict[int, list[int]] = {}
    written_in: dict[int, int] = {}
    for at, op in enumerate(operators):
        turn = max((written_in.get(x.index, 0) for x in op.inputs), default=0)
        turn += (turn % 2 == 0) != (supported[at] == supported[0])
        written_in |= {y.index: turn for y in op.outputs}
        if supported[at]:
            turns.setdefault(turn, []).append(at)
    return max((turns[turn] for turn in sorted(turns)), key=len, default=[])


def _refusals(op: Operator, folded: set[int]) -> Iterator[str]:
    """Why the delegate would not take it. Each rule may assume that those before it have passed."""
    if op.name not in NEWEST:
        yield "no such operator"
    if any(len(x.shape) > MOST_DIMS for x in (*op.inputs, *op.outputs)):
        yield f"over {MOST_DIMS} dims"
    for side, more in ((op.inputs, MORE_READ), (op.outputs, MORE_WRITTEN)):
        allowed = (*TYPES, *more.get(op.name, "").split())
        yield from (f"in {x.dtype}" for x in side if not (x.constant or x.index in folded or x.dtype in allowed))
    if op.version > NEWEST[op.name]:
        yield f"version {op.version}"
    least, most = COMPUTED_INPUTS.get(op.name, (0, math.inf))
    if not least <= (computed := sum(not x.constant for x in op.inputs)) <= most:
        yield "a setting or weight is computed" if computed else "all inputs are constants"
    yield from _refusals_of_booleans(op)
    yield from _refusals_of_inputs(op, op.inputs[0], op.inputs[1:], op.outputs[0])


def _refusals_of_booleans(op: Operator) -> Iterator[str]:
    if op.among(COMPARISONS):
        reader = op.readers[0] if len(op.readers) == 1 else None
        if not (reader and reader.among(f"CAST {SELECTS}") and reader.outputs[0].dtype in FLOATS):
            yield "not read by just one CAST or SELECT to floats"
    if op.name == "CAST":
        source, result = op.inputs[0].dtype, op.outputs[0].dtype
        if source == "bool" and result in FLOATS:
            if not (op.writer and len(op.writer.readers) == len(op.readers) == 1):
                yield "from bool, without just one writer and one reader"
        elif not ((source in FLOATS and result == "bool") or {source, result} <= {"float32", "int32"}):
            yield f"from {source} to {result}"


def _refusals_of_inputs(op: Operator, x: Tensor, more: list[Tensor], y: Tensor) -> Iterator[str]:
    options = op.options
    if op.among("ADD MUL") and not _broadcasts(x.shape, more[0].shape):
        yield "broadcast between ranks"
    if op.name == "ADD_N" and len(more) != 1:
        yield "over two inputs"
    if op.among(f"CUMSUM GATHER {REDUCTIONS}") and more[0].dtype != "int32":
        yield f"indices in {more[0].dtype}"
    if op.name == "GATHER" and len(more[0].shape) != 1:
        yield "indices that are not 1-D"
    if op.name == "CUMSUM" and not (more[0].constant and x.dtype in FLOATS):
        yield "a computed axis, or no floats"
    if op.name == "FULLY_CONNECTED" and x.constant:
        yield "a constant first input"
    if op.name == "DEPTHWISE_CONV_2D" and y.shape[-1] != x.shape[-1] * options.depthMultiplier:
        yield "a depth multiplier that does not fit its channels"
    if op.among(f"{PADS} {SLICES}") and len(x.shape) < 3:
        yield "under 3 dims"
    if op.name == "MIRROR_PAD" and options.mode:
        yield "symmetric"
    if op.name == "STRIDED_SLICE" and (options.ellipsisMask or options.newAxisMask or options.shrinkAxisMask):
        yield "adds or drops an axis"
    if op.name == "SOFTMAX" and options.beta != 1:
        yield "a beta other than 1"
    if op.among("DEPTH_TO_SPACE SPACE_TO_DEPTH") and options.blockSize == 1:
        yield "a block size of 1"
    if op.name == "ONE_HOT" and (options.axis != -1 or math.prod(x.shape[len(x.shape) > 3 : -1]) > 1):
        yield "indices along several axes"
    for branch in more if op.among(SELECTS) else ():
        if branch.shape not in ((), (1,), y.shape) or (branch.constant and len(branch.shape) == 2):
            yield "a branch that is broadcast, or a 2-D constant"


def _broadcasts(*shapes: tuple[int, ...]) -> bool:
    short, long = sorted(shapes, key=len)
    if len(short) < 2 or len(short) == len(long):
        return True
    is_one_sample = long[0] == 1 and (len(short) == 3 or short == (1, 1))
    return len(long) == 4 and (is_one_sample or short == (long[0], long[3]))


def _failures(op: Operator) -> Iterator[str]:
    """The delegate accepts these, and then cannot build its graph."""
    x, *more = op.inputs
    constants = [each.shape for each in op.inputs if each.constant]
    if any(not each.shape and not each.constant for each in (*op.inputs, *op.outputs)):
        yield "a computed scalar"
    elif op.name != "LSTM" and any(each.variable for each in op.inputs):
        yield "reads a variable"
    elif x.constant and op.among(f"BATCH_MATMUL CONV_2D GATHER ONE_HOT SOFTMAX {SLICES}"):
        yield "a constant first input"
    elif op.among("ADD MUL") and len(constants) == 2:
        yield "all inputs are constants"
    elif op.among(f"ADD MUL {BINARY} {COMPARISONS}") and any(len(each) == 4 and each[0] > 1 for each in constants):
        yield "a constant with a batch"
    elif op.name == "BATCH_MATMUL" and any(len(each) != 2 for each in constants):
        yield "a constant that is not 2-D"
    elif op.name == "CONCATENATION" and any(len(each) != 4 for each in constants):
        yield "a constant that is not 4-D"
    elif op.name == "PRELU" and not _fits_as_slope(more[0].shape, x.shape):
        yield "a slope that is not for each channel or each value"
    elif op.among(SLICES) and not all(each.constant for each in more):
        yield "computed bounds"
    elif op.name == "STRIDED_SLICE" and more[2].has_negatives:
        yield "backwards"
    elif op.among(f"{BINARY} {COMPARISONS}") and x == more[0]:
        yield "one tensor as both inputs"
    elif op.name == "CONV_2D" and not more[0].constant and more[0].shape[-1] != x.shape[-1]:
        yield "groups with computed weights"
    elif op.name == "TRANSPOSE" and len(x.shape) < 2:
        yield "under 2 dims"


def _fits_as_slope(slope: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    is_for_channels = slope[-1:] == shape[-1:] and math.prod(slope) == shape[-1]
    return is_for_channels or (len(shape) == 4 and slope[-3:] == shape[1:])
