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
class Draft:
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


def _plain(op_type: str, count: int) -> Callable[[Draft], None]:
    return lambda draft: draft.add(op_type, draft.take(count or max(len(draft.feeds), 1)))


def _log(draft: Draft) -> None:
    [x], base = draft.take(1), word("Base", draft.case.log_param.log_base)
    draft.add("Log", [x], OUTPUT if base == "E" else "natural")
    if base != "E":
        draft.add("Div", ["natural", draft.constant(math.log(int(base)), draft.feeds[x].dtype)])


def _expand(draft: Draft) -> None:
    draft.add("Expand", [*draft.take(1), draft.constant(shape_of(draft.case.output[0]))])


def _gather_nd(draft: Draft) -> None:
    table, indices = draft.take(2)
    draft.feeds[indices] = draft.feeds[indices].astype(np.int64)
    draft.add("GatherND", [table, indices])


def _matmul(draft: Draft) -> None:
    given = draft.case.matmul_param
    if given.use_beta and given.beta:
        attributes, inputs = {"beta": given.beta}, draft.take(3)
    else:
        attributes, inputs = {}, draft.take(2)
    draft.add(
        "Gemm", inputs, transA=int(given.is_trans_a), transB=int(given.is_trans_b), alpha=given.alpha, **attributes
    )


def _pad(draft: Draft) -> None:
    (x, amounts), given = draft.take(2), draft.case.pad_param
    pairs, dtype = np.array(given.padding_param or draft.feeds[amounts]).ravel(), draft.feeds[x].dtype
    value = given.padding_value or from_hex([given.padding_value_hex], dtype)[0]
    with np.errstate(all="ignore"):
        filler = draft.constant(np.asarray(value).astype(dtype), dtype)
    draft.add("Pad", [x, draft.constant([*pairs[::2], *pairs[1::2]]), filler])


def _reduce(draft: Draft) -> None:
    [x], given = draft.take(1), draft.case.reduce_param
    mode, rank = word("Mode", given.mode), draft.feeds[x].ndim
    if mode not in REDUCTIONS or given.is_indices or (given.alpha, given.beta) != (1, 0):
        raise Skip(f"ONNX has no equal for this reduce ({mode}, or one with indices, alpha or beta).")
    axes = list(given.axises) or [given.axis]
    axes = list(range(rank)) if axes[0] == -1 else axes  # Its -1 is every axis, not the last.
    keepdims = int(len(draft.case.output[0].shape.dims) == rank)
    if mode == "ADD":
        draft.add("ReduceSum", [x, draft.constant(axes)], keepdims=keepdims)
    else:
        draft.add(REDUCTIONS[mode], [x], axes=axes, keepdims=keepdims)


OPERATORS: dict[str, Callable[[Draft], None]] = {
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
