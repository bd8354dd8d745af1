"""The MLU-OPS operators that ONNX has an equal for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from bisect_tool.errors import UsageError
from bisect_tool.suite.mluops.schema import Message, word
from bisect_tool.suite.mluops.values import from_hex, shape_of
from bisect_tool.suite.result import Skip

OUTPUT = "output"
REDUCTIONS = {
    "ADD": "ReduceSum",
    "AVG": "ReduceMean",
    "MUL": "ReduceProd",
    "MAX": "ReduceMax",
    "MIN": "ReduceMin",
    "NORM1": "ReduceL1",
    "ASUM": "ReduceL1",
    "NORM2": "ReduceL2",
    "SUMSQ": "ReduceSumSquare",
}


@dataclass
class GraphBuilder:
    """Collects the nodes and constants that stand for a case's operator."""

    case: Message
    feeds: dict[str, np.ndarray]
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)

    def take(self, count: int) -> list[str]:
        if len(self.feeds) < count:
            raise UsageError(f"{self.case.op_name} needs {count} inputs, and the case has {len(self.feeds)}.")
        return list(self.feeds)[:count]

    def constant(self, value: object, dtype: Any = np.int64) -> str:
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value, dtype), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, op_type: str, inputs: list[str], output: str = OUTPUT, **attributes: Any) -> None:
        self.nodes.append(onnx.helper.make_node(op_type, inputs, [output], op_type.lower(), **attributes))


def _plain(op_type: str, count: int) -> Callable[[GraphBuilder], None]:
    return lambda builder: builder.add(op_type, builder.take(count or max(len(builder.feeds), 1)))


def _log(builder: GraphBuilder) -> None:
    [x], base = builder.take(1), word("Base", builder.case.log_param.log_base)
    builder.add("Log", [x], OUTPUT if base == "E" else "natural")
    if base != "E":
        builder.add("Div", ["natural", builder.constant(math.log(int(base)), builder.feeds[x].dtype)])


def _expand(builder: GraphBuilder) -> None:
    builder.add("Expand", [*builder.take(1), builder.constant(shape_of(builder.case.output[0]))])


def _gather_nd(builder: GraphBuilder) -> None:
    table, indices = builder.take(2)
    builder.feeds[indices] = builder.feeds[indices].astype(np.int64)
    builder.add("GatherND", [table, indices])


def _matmul(builder: GraphBuilder) -> None:
    given = builder.case.matmul_param
    if given.use_beta and given.beta:
        attributes, inputs = {"beta": given.beta}, builder.take(3)
    else:
        attributes, inputs = {}, builder.take(2)
    builder.add(
        "Gemm", inputs, transA=int(given.is_trans_a), transB=int(given.is_trans_b), alpha=given.alpha, **attributes
    )


def _pad(builder: GraphBuilder) -> None:
    (x, amounts), given = builder.take(2), builder.case.pad_param
    pairs, dtype = np.array(given.padding_param or builder.feeds[amounts]).ravel(), builder.feeds[x].dtype
    value = given.padding_value or from_hex([given.padding_value_hex], dtype)[0]
    with np.errstate(all="ignore"):
        filler = builder.constant(np.asarray(value).astype(dtype), dtype)
    builder.add("Pad", [x, builder.constant([*pairs[::2], *pairs[1::2]]), filler])


def _reduce(builder: GraphBuilder) -> None:
    [x], given = builder.take(1), builder.case.reduce_param
    mode, rank = word("Mode", given.mode), builder.feeds[x].ndim
    if mode not in REDUCTIONS or given.is_indices or (given.alpha, given.beta) != (1, 0):
        raise Skip(f"ONNX has no equal for this reduce ({mode}, or one with indices, alpha or beta).")
    axes = list(given.axises) or [given.axis]
    axes = list(range(rank)) if axes[0] == -1 else axes  # Its -1 is every axis, not the last.
    keepdims = int(len(builder.case.output[0].shape.dims) == rank)
    if mode == "ADD":
        builder.add("ReduceSum", [x, builder.constant(axes)], keepdims=keepdims)
    else:
        builder.add(REDUCTIONS[mode], [x], axes=axes, keepdims=keepdims)


OPERATORS: dict[str, Callable[[GraphBuilder], None]] = {
    "abs": _plain("Abs", 1),
    "add_n": _plain("Sum", 0),
    "copy": _plain("Identity", 1),
    "div": _plain("Div", 2),
    "expand": _expand,
    "gather_nd": _gather_nd,
    "log": _log,
    "matmul": _matmul,
    "pad": _pad,
    "reduce": _reduce,
    "sqrt": _plain("Sqrt", 1),
}
