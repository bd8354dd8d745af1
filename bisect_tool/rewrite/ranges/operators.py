"""The range of an operator's outputs, from those of its inputs. One that is not listed can give anything."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np
import onnx

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.ranges import arithmetic as ops
from bisect_tool.rewrite.ranges.arithmetic import between, has_inf, has_zero, plus, times
from bisect_tool.rewrite.views import NodeView, Value
from bisect_tool.thresholds import LONGEST_AXIS, ORDINARY_MAGNITUDE, RANGE_MARGIN

ANYTHING, ZERO, UNBOUNDED = Range(), between(0, 0, False), between(-ORDINARY_MAGNITUDE, ORDINARY_MAGNITUDE)
NOT_NEGATIVE = Range(low=0, nan=False, minus_inf=False)
Formula = Callable[[NodeView, list[Range]], Range]
"""It gets a range for each input that is given. Emptiness, rounding and overflow are dealt with afterwards."""
FORMULAS: dict[str, Formula] = {}
EXACT: set[str] = set()
"""The operators that round nothing."""
GROWS_FAST = {"Cosh", "Exp", "ReduceProd", "Sinh"}
"""These overflow on ordinary values."""


def _for(operators: str, exact: bool = False) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        FORMULAS.update(dict.fromkeys(operators.split(), formula))
        EXACT.update(operators.split() if exact else ())
        return formula

    return register


def _of_finite(operators: str) -> Callable[[Formula], Formula]:
    """For a formula that only holds if no input has a NaN or an Inf."""
    return lambda formula: _for(operators)(lambda n, r: formula(n, r) if all(x.is_finite for x in r) else ANYTHING)


MOVES = """CastLike Cast Compress DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Reshape
    ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze"""
_for(MOVES, exact=True)(lambda n, r: r[0])
_for("Dropout", exact=True)(lambda n, r: ANYTHING if n.setting("training_mode") else r[0])
_for("Concat", exact=True)(lambda n, r: reduce(or_, r))
_for("CenterCropPad Trilu", exact=True)(lambda n, r: r[0] | ZERO)
_for("Pad", exact=True)(lambda n, r: r[0] | (r[2] | ZERO if n.optional(2) else _number(n.attributes.get("value", 0))))
_for("OneHot", exact=True)(lambda n, r: r[2])
_for("Neg", exact=True)(lambda n, r: ops.negated(r[0]))
_for("Abs", exact=True)(lambda n, r: ops.absolute(r[0]))
_for("Max", exact=True)(lambda n, r: reduce(ops.larger, r))
_for("Min", exact=True)(lambda n, r: reduce(ops.smaller, r))
_for("Relu", exact=True)(lambda n, r: ops.larger(r[0], ZERO))
_for("Sign", exact=True)(lambda n, r: replace(between(-(not r[0] <= NOT_NEGATIVE), 1, False), nan=r[0].nan))
_for("IsNaN")(lambda n, r: between(0, r[0].nan, False))
_for("Add Sum")(lambda n, r: reduce(plus, r))
_for("Mean")(lambda n, r: times(reduce(plus, r), _number(1 / len(r))))
_for("Reciprocal")(lambda n, r: ops.quotient(_number(1), r[0]))
_for("Range")(lambda n, r: replace(r[0] | r[1], fractions=r[0].fractions or r[2].fractions))
_for("ArgMax ArgMin")(lambda n, r: between(0, _count(n.x, [n.axis]) - 1, False))
_for("NonMaxSuppression NonZero")(lambda n, r: between(0, max(_sizes(n.x), default=1), False))
_for("Size")(lambda n, r: between(not r[0].empty, _count(n.x), False))
_for("Shape")(lambda n, r: between(not r[0].empty, max(_sizes(n.x), default=1), False))
_for("ConvInteger MatMulInteger QuantizeLinear")(lambda n, r: ANYTHING)
_for("RandomNormal RandomNormalLike RandomUniform RandomUniformLike")(lambda n, r: UNBOUNDED)
_for("EyeLike Hardmax")(lambda n, r: between(0, 1, False))


def _number(value: float) -> Range:
    return Range.of(np.array(value))


def _square(a: Range) -> Range:
    return replace(times(ops.absolute(a), ops.absolute(a)), nan=a.nan)


def _sizes(value: Value) -> list[int]:
    return [LONGEST_AXIS if size is None else size for size in value.sizes]


def _count(value: Value, axes: list[int] | None = None) -> int:
    """The most elements along these axes, by default all."""
    return math.prod(_sizes(value)[axis] for axis in axes or range(value.rank))


@_for("ConstantOfShape", exact=True)
def _filled(node: NodeView, r: list[Range]) -> Range:
    value = node.attributes.get("value")
    return ZERO if value is None else Range.of(onnx.numpy_helper.to_array(value))


@_for("Where", exact=True)
def _where(node: NodeView, r: list[Range]) -> Range:
    test = node.x.writer
    is_guard = test and test.op_type == "IsNaN" and test.x == node.inputs[2]
    return (r[1] if r[0].high else ops.NOTHING) | (replace(r[2], nan=False) if is_guard else r[2])


@_for("Clip", exact=True)
def _clip(node: NodeView, r: list[Range]) -> Range:
    given, extremes = dict(zip(node.inputs, r, strict=True)), np.finfo(node.x.dtype) if r[0].nan or has_inf(r[0]) else 0
    y = r[0]
    for at, (name, limit) in enumerate((("min", ops.larger), ("max", ops.smaller)), 1):
        if bound := node.optional(at):
            y = limit(y, given[bound])
        elif name in node.attributes or extremes:
            y = limit(y, _number(node.attributes[name] if name in node.attributes else getattr(extremes, name)))
    return y


def _reduction_in(value: Value, op_type: str, x: Value, held: bool = False) -> NodeView | None:
    """The node, if `value` is that reduction of x, lined up with x. It may be `held` above a constant by a Max."""
    node, is_reshaped = value.writer, False
    while node and node.op_type in ("Expand", "Identity", "Max", "Reshape", "Unsqueeze"):
        source = node.x
        if node.op_type == "Max":
            varying = [each for each in node.inputs if not (each.is_constant and each.array.ndim == 0)]
            bounds = [each.array for each in node.inputs if each not in varying]
            if len(varying) != 1 or not (held or all(each == -np.inf for each in bounds)):
                return None
            source = varying[0]
        is_reshaped |= node.op_type not in ("Identity", "Max")
        node = source.writer
    if not node or node.op_type != op_type or node.x != x:
        return None
    if node.setting("keepdims") and not is_reshaped:
        return node
    kept = tuple(1 if axis in node.reduced_axes else size for axis, size in enumerate(x.sizes))
    return node if value.sizes == kept and kept.count(None) <= 1 else None


@_for("Mul")
def _mul(node: NodeView, r: list[Range]) -> Range:
    if node.x == node.inputs[1]:
        return _square(r[0])
    for x, gate in (node.inputs, node.inputs[::-1]):
        if (sigmoid := gate.writer) and sigmoid.op_type == "Sigmoid" and sigmoid.x == x:
            return times(*r) & Range(low=-0.5)  # SiLU's least value is -0.28.
    return replace(times(*r), fractions=False) if min(r[0].peak, r[1].peak) == 0 else times(*r)


@_for("Sub")
def _sub(node: NodeView, r: list[Range]) -> Range:
    if r[0].nan or r[1].nan or not _reduction_in(node.inputs[1], "ReduceMax", node.x, held=True):
        return plus(r[0], ops.negated(r[1]))
    # If there is nothing to take the maximum of, there is no result either.
    peak = replace(r[1], minus_inf=r[0].minus_inf and r[1].minus_inf)
    return plus(r[0], ops.negated(peak)) & Range(high=0, plus_inf=False)


def _is_softmax(node: NodeView) -> bool:
    """Whether a Div is e / sum(e), with e = exp(x - max(x)). That sum holds a 1."""
    power = node.x.writer
    shift = power.x.writer if power and power.op_type == "Exp" else None
    peak = _reduction_in(shift.inputs[1], "ReduceMax", shift.x) if shift and shift.op_type == "Sub" else None
    total = peak and _reduction_in(node.inputs[1], "ReduceSum", node.x)
    return bool(peak and total and total.reduced_axes == peak.reduced_axes)


@_for("Div")
def _div(node: NodeView, r: list[Range]) -> Range:
    if node.x.dtype.kind == "f":
        return replace(between(0, 1), nan=r[0].nan) if _is_softmax(node) else ops.quotient(*r)
    least = max(ops.absolute(r[1]).low, 1)
    peak = r[0].peak // least
    return between(0 if min(r[0].low, r[1].low) >= 0 else -peak, peak, False)


@_for("Mod", exact=True)
def _mod(node: NodeView, r: list[Range]) -> Range:
    (a, b), is_float = r, node.x.dtype.kind == "f"
    signs, peak = a if node.setting("fmod") else b, b.peak - (not is_float)
    peak = max(peak, a.peak) if has_inf(b) else peak
    y = between(-peak if signs.low < 0 else 0, peak if signs.high > 0 else 0, a.fractions or b.fractions)
    return replace(y, nan=is_float and (not a.is_finite or b.nan or has_zero(b)))


@_for("Pow")
def _pow(node: NodeView, r: list[Range]) -> Range:
    (a, b), base = r, ops.absolute(r[0])
    if not (a.is_finite and b.is_finite):
        return _square(a) if b.is_finite and b.low == b.high == 2 else ANYTHING
    if (a.low < 0 and b.fractions) or (b.low < 0 and has_zero(a)) or node.x.dtype.kind != "f":
        return ANYTHING
    with np.errstate(all="ignore"):
        y = ops.spanning(float(np.float64(x) ** float(p)) for x in (base.low, base.high) for p in (b.low, b.high))
    if b.low != b.high and y.high > ORDINARY_MAGNITUDE:  # An exponential.
        return ANYTHING
    y = between(y.low, min(y.high, 2.0**200))
    return y if a.low >= 0 or (b.low == b.high and b.low % 2 == 0) else y | ops.negated(y)


def _sigmoid(x: np.float64) -> float:
    return float(1 / (1 + np.exp(-x)))


# Functions that never fall, with the bounds that no kernel's error takes them past.
RISING: dict[str, tuple[Callable[[np.float64], float], float, float]] = {
    "Acosh": (np.arccosh, 0, math.inf),
    "Asin": (np.arcsin, -2, 2),
    "Asinh": (np.arcsinh, -math.inf, math.inf),
    "Atan": (np.arctan, -2, 2),
    "Atanh": (np.arctanh, -math.inf, math.inf),
    "Erf": (math.erf, -2, 2),
    "Exp": (np.exp, 0, math.inf),
    "Log": (np.log, -math.inf, math.inf),
    "Sigmoid": (_sigmoid, 0, 2),
    "Sinh": (np.sinh, -math.inf, math.inf),
    "Softplus": (lambda x: np.logaddexp(x, 0), 0, math.inf),
    "Tanh": (np.tanh, -2, 2),
}


def _through(function: Callable[[np.float64], float], a: Range, low: float, high: float, error: float = 0) -> Range:
    with np.errstate(all="ignore"):
        y = ops.spanning(float(function(np.float64(x))) for x in ops.ends(replace(a, nan=False)))
    if y.nan:  # The ends of its domain are not among those tried.
        return Range(low, high, minus_inf=low == -math.inf, plus_inf=high == math.inf)
    return replace(y, low=max(y.low - error, low), high=min(y.high + error, high), nan=a.nan)


@_for(" ".join(RISING))
def _rising(node: NodeView, r: list[Range]) -> Range:
    function, low, high = RISING[node.op_type]
    return _through(function, r[0], low, high, 0 if node.op_type == "Exp" else RANGE_MARGIN)


_for("Sqrt")(lambda n, r: _through(np.sqrt, r[0], 0, math.inf))
_for("Cosh")(lambda n, r: _through(np.cosh, r[0], 1, math.inf))
_for("Cos Sin Softsign")(lambda n, r: replace(between(-1, 1), nan=not r[0].is_finite))
_for("Acos")(lambda n, r: replace(between(0, math.pi), nan=not r[0] <= between(-1, 1) | Range.of(np.empty(0))))
_for("HardSigmoid", exact=True)(lambda n, r: replace(between(0, 1), nan=not r[0].is_finite))
_of_finite("Gelu HardSwish Mish Swish")(lambda n, r: between(-0.5, max(r[0].high, 0)))
_of_finite("LeakyRelu")(lambda n, r: r[0] | times(ops.smaller(r[0], ZERO), _number(n.setting("alpha"))))
_of_finite("PRelu")(lambda n, r: r[0] | times(ops.smaller(r[0], ZERO), r[1]))
_of_finite("ThresholdedRelu")(lambda n, r: r[0] | ZERO)
_of_finite("Shrink")(lambda n, r: plus(r[0], _either_sign(n.setting("bias"))) | ZERO)


def _either_sign(peak: float) -> Range:
    return between(-abs(peak), abs(peak))


@_of_finite("Celu Elu Selu")
def _elu(node: NodeView, r: list[Range]) -> Range:
    alpha = node.setting("alpha")
    return times(between(-alpha, max(r[0].high, 0)), _number(node.setting("gamma", 1))) if alpha > 0 else ANYTHING


@_for("Ceil Floor Round", exact=True)
def _whole(node: NodeView, r: list[Range]) -> Range:
    return replace(r[0], low=float(np.floor(r[0].low)), high=float(np.ceil(r[0].high)), fractions=False)


_for("Softmax", exact=True)(lambda n, r: replace(between(0, 1 + RANGE_MARGIN), nan=not r[0].is_finite))
_of_finite("LogSoftmax")(lambda n, r: between(r[0].low - r[0].high - math.log(2**64), RANGE_MARGIN))
_of_finite("LpNormalization")(lambda n, r: between(-2, 2))
_for("MaxPool GlobalMaxPool TopK", exact=True)(lambda n, r: ANYTHING if r[0].nan or r[0].minus_inf else r[0])
_of_finite("AveragePool GlobalAveragePool")(lambda n, r: replace(r[0] | ZERO, fractions=True))


@_of_finite("GridSample Resize RoiAlign Upsample")
def _interpolated(node: NodeView, r: list[Range]) -> Range:
    mode = node.setting("mode")
    stays_inside = node.op_type == "Resize" and "crop" not in node.setting("coordinate_transformation_mode", "")
    y = r[0] if stays_inside else r[0] | _number(node.attributes.get("extrapolation_value", 0))
    return y if mode == "nearest" else _either_sign(y.peak * 16) if "cubic" in mode else replace(y, fractions=True)


@_for("Scatter ScatterElements ScatterND")
def _scattered(node: NodeView, r: list[Range]) -> Range:
    reduction = node.setting("reduction", "none")
    if reduction == "add":
        return plus(r[0], ops.total(r[2], _count(node.inputs[2])) | ZERO)
    return ANYTHING if reduction == "mul" else r[0] | r[2]


@_for("CumSum")
def _running_total(node: NodeView, r: list[Range]) -> Range:
    total = ops.total(r[0], _count(node.x, [int(node.inputs[1].array.item())]))
    return total | ZERO if node.setting("exclusive") else total


@_for("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare")
def _reduced(node: NodeView, r: list[Range]) -> Range:
    kind, a = node.op_type.removeprefix("Reduce"), r[0]
    known = node.scope.type_of(node.x.name)[1] is not None
    axes = node.reduced_axes if known else []
    count = _count(node.x, axes) if known else 2**64
    has_none = a.empty and not (known and all(node.x.sizes[axis] for axis in axes))
    if kind in ("Max", "Min"):
        none = ops.spanning([-math.inf if kind == "Max" else math.inf], False) if has_none else ops.NOTHING
        return ANYTHING if a.nan else a | none
    if kind == "LogSumExp":
        return plus(a, between(-RANGE_MARGIN, math.log(count + 1))) if a.is_finite and not has_none else ANYTHING
    if kind == "Mean":  # The sum comes first, and can overflow.
        mean = replace(a | ZERO if has_none else a, fractions=True)
        beyond = Range(low=0, minus_inf=False) if a.low >= 0 and not a.minus_inf else ANYTHING
        return mean if a.is_finite and a.peak <= ORDINARY_MAGNITUDE else beyond
    if kind == "L2" and a.peak > ORDINARY_MAGNITUDE:
        return ANYTHING
    y = ops.total(_square(a) if kind == "SumSquare" else a if kind == "Sum" else ops.absolute(a), count)
    return replace(y | ZERO, fractions=True) if kind == "L2" else y | ZERO if has_none else y


@_of_finite("Conv ConvTranspose Einsum Gemm MatMul")
def _sum_of_products(node: NodeView, r: list[Range]) -> Range:
    factors, bias = (r, ZERO) if node.op_type == "Einsum" else (r[:2], [*r, ZERO][2])
    ranked = [each for each in node.inputs[: len(factors)] if each.scope.type_of(each.name)[1] is not None]
    if node.op_type == "Einsum" or not ranked:
        terms = 2**64
    else:
        terms = _count(node.x, [-1]) if node.op_type == "MatMul" and node.x in ranked else min(map(_count, ranked))
    y = times(ops.total(reduce(times, factors), terms) | ZERO, _number(node.attributes.get("alpha", 1)))
    y = plus(y, times(bias, _number(node.attributes.get("beta", 1))))
    return plus(y, _either_sign(y.peak * RANGE_MARGIN)) if y.fractions and y.low < 0 else y


@_of_finite("BatchNormalization")
def _batch_norm(node: NodeView, r: list[Range]) -> Range:
    x, scale, bias, mean, variance = r
    spread = _through(np.sqrt, plus(variance, _number(node.setting("epsilon"))), 0, math.inf)
    y = plus(times(ops.quotient(_either_sign(x.peak + mean.peak), spread), scale), _either_sign(bias.peak))
    return ANYTHING if node.setting("training_mode") else y


@_of_finite("GRU LSTM RNN")
def _recurrent(node: NodeView, r: list[Range]) -> Range:
    return UNBOUNDED if "activations" not in node.attributes and _are_ordinary(r) else ANYTHING


@_of_finite(
    "AffineGrid Col2Im DFT DequantizeLinear Det DynamicQuantizeLinear GlobalLpPool GroupNormalization "
    "InstanceNormalization LayerNormalization LpPool LRN MaxUnpool RMSNormalization RotaryEmbedding STFT Tan "
    "MeanVarianceNormalization MultiHeadAttention GroupQueryAttention "
    "BiasGelu EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul MatMulNBits QuickGelu "
    "SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization"
)
def _finite(node: NodeView, r: list[Range]) -> Range:
    divides_by_zero = min(node.attributes.get("epsilon", 1), node.attributes.get("bias", 1)) <= 0
    return UNBOUNDED if _are_ordinary(r) and not divides_by_zero else ANYTHING


_of_finite("Attention")(lambda n, r: _finite(n, r) if n.proto.domain else ANYTHING)  # ONNX's can mask a whole row.


def _are_ordinary(ranges: list[Range]) -> bool:
    return all(each.peak <= ORDINARY_MAGNITUDE for each in ranges)
