"""What each input of an operator is for, and so which values ONNX defines a result for."""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto

import numpy as np
import onnx

from bisect_tool.graph.model import Node
from bisect_tool.inputs.limits import Range


class Role(Enum):
    """What an input is to its operator."""

    DATA = auto()
    SETTING = auto()
    """A shape, an axis, a count or a scale, which keeps the sample's value."""
    INDEX = auto()
    LENGTH = auto()
    BOXES = auto()
    SCORES = auto()


def _named(names: str) -> frozenset[str]:
    return frozenset(names.split())


# They compute nothing, so no magnitude or sign of a float is an edge to them.
MOVING = _named(
    """CenterCropPad Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Reshape Slice
    SpaceToDepth Split Squeeze Tile Transpose Unsqueeze"""
)
# Their integer results can outgrow their inputs.
ARITHMETIC = _named(
    """Abs Add BitShift CumSum Einsum Gemm MatMul Mul Neg Pow ReduceL1 ReduceL2 ReduceProd ReduceSum ReduceSumSquare Sub
    Sum"""
)
TAKING_NAN = MOVING | _named("Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Pad Trilu Where")
# ONNX does not say what they make of a NaN.
ORDERING = _named(
    """ArgMax ArgMin Clip GlobalMaxPool Hardmax Max MaxPool Min NonMaxSuppression ReduceMax ReduceMin Sign TopK
    Unique"""
)
# The last bit of a huge input decides their result.
PERIODIC = _named("Cos Mod Sin Tan")
# An Inf among their terms soon becomes NaN.
SUMMING = _named(
    """Attention Conv ConvTranspose DFT Einsum GRU Gemm GroupNormalization InstanceNormalization LSTM LayerNormalization
    MatMul RMSNormalization RNN STFT"""
)
ABSORBING_INF = _named(
    """Atan Celu Clip Elu Equal Erf Exp Greater GreaterOrEqual HardSigmoid IsInf IsNaN Less LessOrEqual Max Min
    Reciprocal ReduceMax ReduceMin Relu Selu Sigmoid Sign Softmax Softplus Tanh"""
)
# They make an ordinary value of the largest float, and not of an Inf.
COMPRESSING = _named("Acosh Asinh IsInf Log ReduceLogSum Sqrt")
SQUASHING = _named("Atan Erf HardSigmoid Sigmoid Softmax Tanh")
# They make an Inf, or a NaN, out of finite values of an ordinary size.
MAKING_INF = _named("Atanh Cosh Div Exp Log Pow Reciprocal ReduceLogSum ReduceProd Sinh")
MAKING_NAN = MAKING_INF | _named("Acos Acosh Asin LogSoftmax Mod ReduceMean Softmax Sqrt")
DIVIDING = _named("Div Mod Pow Reciprocal")
SCATTERING = _named("Scatter ScatterElements ScatterND")
RECURRENT = _named("GRU LSTM RNN")

_LETTERS = dict(zip("dsilbc", Role, strict=True))
# A letter for each input, in the order of `Role`. The last holds for all further inputs.
_ROLES = {
    """AffineGrid BatchNormalization CenterCropPad Col2Im CumSum DFT DequantizeLinear Dropout Expand MaxUnpool
    NegativeLogLikelihoodLoss QuantizeLinear Reshape Resize STFT Slice SoftmaxCrossEntropyLoss Split Squeeze Tile TopK
    Trilu Unsqueeze Upsample""": "ds",
    "BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix Range": "s",
    "Attention": "ddds",
    "ConvInteger MatMulInteger": "dds",
    "QLinearConv QLinearMatMul": "dssds",
    "Pad": "dsds",
    "RotaryEmbedding": "ddds",
    "Gather GatherElements GatherND Scatter ScatterElements ScatterND": "did",
    "OneHot": "is",
    "GRU LSTM RNN": "ddddld",
    "ReverseSequence": "dl",
    "NonMaxSuppression": "bcs",
    "MaxRoiPool RoiAlign": "dss",
}
_BY_OPERATOR = {name: letters for names, letters in _ROLES.items() for name in names.split()}


def role_of(node: Node, name: str) -> Role:
    letters = _BY_OPERATOR.get(node.op_type, "ds" if node.op_type.startswith("Reduce") else "d")
    if node.proto.domain not in ("", "ai.onnx"):
        letters = "ds"
    positions = [position for position, each in enumerate(node.proto.input) if each == name]
    roles = [_LETTERS[letters[min(position, len(letters) - 1)]] for position in positions]
    return next((role for role in roles if role is not Role.DATA), Role.DATA)


def bound_of(node: Node, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """The size that the node's indices or lengths count along. For rows of coordinates, one for each column."""
    first, second = (inputs[name] for name in node.proto.input[:2])
    if node.op_type == "OneHot":
        return second.reshape(()).astype(np.int64)
    if node.op_type.endswith("ND"):
        return np.array(first.shape[node.attribute("batch_dims", 0) :][: second.shape[-1]])
    axis = {"ReverseSequence": "time_axis", **dict.fromkeys(RECURRENT, "layout")}.get(node.op_type, "axis")
    return np.array(first.shape[node.attribute(axis, 0)])


def must_differ(node: Node) -> bool:
    """Whether a repeated index leaves the result open."""
    return node.op_type in SCATTERING and node.attribute("reduction", b"none") == b"none"


def domain_of(node: Node, name: str, dtype: np.dtype) -> Range:
    """The values of a data input that ONNX defines a result for. A divisor's zero is left to `is_divisor`."""
    domain, is_second = Range.of_type(dtype), name in node.proto.input[1:2]
    if node.op_type == "Cast" and (to := onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to"))).kind in "iu":
        return domain & replace(Range.of_type(np.dtype(to)), fractions=True)
    if is_second and (node.op_type == "BitShift" or (node.op_type == "Pow" and dtype.kind != "f")):
        return domain & Range(0, 3)
    if node.op_type == "GridSample" and is_second:
        return Range(-4, 4).finite
    if "Quantize" in node.op_type:
        return domain.finite
    return replace(domain, nan=False) if node.op_type in ORDERING else domain


def is_divisor(node: Node, name: str) -> bool:
    return node.op_type in ("Div", "Mod") and name == node.proto.input[1]
