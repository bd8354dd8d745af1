"""Elementwise operators by their formulas, without Where, which several targets lack. With n(x) = min(x, 0):

Elu = relu(x) + a (exp(n(x)) - 1)    PRelu, LeakyRelu = relu(x) + a n(x)    Clip = min(max(x, low), high)

The table below has the rest.
"""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, require, rewrite


def _elu(g: Builder, x: Operand, alpha: float, scale: float = 1) -> str:
    below = g.Min(x, 0) if scale == 1 else g.Div(g.Min(x, 0), scale)
    return g.Add(g.Relu(x), g.Mul(g.Sub(g.Exp(below), 1), alpha))


def _clip(g: Builder, x: str, low: Operand, high: Operand) -> str:
    x = x if low is None else g.Max(x, low)
    return x if high is None else g.Min(x, high)


def _hard_sigmoid(g: Builder, x: Operand, alpha: float, beta: float) -> str:
    return _clip(g, g.Add(g.Mul(x, alpha), beta), 0, 1)


def _is(n: NodeView, g: Builder, condition: str) -> str:
    return g.cast(condition, n.x.dtype)


def gelu(g: Builder, x: Operand, by_tanh: bool) -> str:
    if by_tanh:
        cubic = g.Add(x, g.Mul(g.Mul(g.Mul(x, x), x), 0.044715))
        curve = g.Tanh(g.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = g.Erf(g.Mul(x, math.sqrt(0.5)))
    return g.Mul(x, g.Add(g.Mul(curve, 0.5), 0.5))


def _erf(n: NodeView, g: Builder) -> str:
    """tanh(x P(x^2)), with a polynomial fitted to within 6e-8. It rises without bound, so the tails are 1 and -1."""
    square = g.Mul(n.x, n.x)
    series = g.Mul(square, 1.58967013e-07)
    for coefficient in (-5.98580351e-06, 8.97132326e-05, -6.25721149e-04, -1.84382044e-04, 0.102765481):
        series = g.Mul(g.Add(series, coefficient), square)
    return g.Tanh(g.Mul(g.Add(series, 1.12837971), n.x))


def _round(n: NodeView, g: Builder) -> str:
    """Halves go to the even side."""
    whole = 2 / float(np.finfo(n.x.dtype).eps)  # All beyond are whole, and Inf - Inf would be NaN.
    x = n.x.name if n.x.range.is_finite else _clip(g, n.x.name, -whole, whole)
    low = g.Floor(x)
    side, odd = g.Sign(g.Sub(g.Sub(x, low), 0.5)), g.Sub(low, g.Mul(g.Floor(g.Mul(low, 0.5)), 2))
    return g.Add(g.Floor(n.x), g.Add(g.Relu(side), g.Mul(odd, g.Sub(1, g.Abs(side)))))


def _shrink(n: NodeView, g: Builder) -> str:
    g.require_not_nan(n.x)
    bias, edge = n.setting("bias"), n.setting("lambd")
    require(edge >= 0, "its two sides overlap")
    low, high = _is(n, g, g.Less(n.x, -edge)), _is(n, g, g.Greater(n.x, edge))
    return g.Add(g.Mul(low, g.Add(g.Min(n.x, 0), bias)), g.Mul(high, g.Sub(g.Relu(n.x), bias)))


def _thresholded(n: NodeView, g: Builder) -> str:
    g.require_not_nan(n.x)
    return g.Mul(g.Max(n.x, n.setting("alpha")), _is(n, g, g.Greater(n.x, n.setting("alpha"))))


def _clipped(n: NodeView, g: Builder) -> str:
    """A bound that is left out is the largest float, which only an Inf passes."""
    seen, largest = n.x.range, float(np.finfo(n.x.dtype).max)
    low = n.optional(1) or n.attributes.get("min", -largest if seen.minus_inf else None)
    return _clip(g, n.x.name, low, n.optional(2) or n.attributes.get("max", largest if seen.plus_inf else None))


def _prelu(n: NodeView, g: Builder) -> str:
    g.require_finite(n.inputs[1])
    return g.Add(g.Relu(n.x), g.Mul(g.Min(n.x, 0), n.inputs[1]))


def _power(n: NodeView, g: Builder) -> str:
    exponent = n.inputs[1].array
    require(exponent.size == 1 and exponent.ndim <= n.x.rank, "it has several exponents")
    power = float(exponent.item())
    require(abs(power) in (0.5, 1, 2, 3, 4, 5, 6), "its exponent is neither a half nor a small whole number")
    if abs(power) == 0.5:
        g.require_within(n.x, Range(minus_inf=False), "may hold -Inf")
    y = g.Sqrt(n.x) if abs(power) == 0.5 else reduce(g.Mul, [n.x.name] * int(abs(power)))
    return y if power > 0 else g.Div(1, g.Abs(y) if power == -0.5 else y)


def _sum(n: NodeView, g: Builder) -> str:
    return reduce(g.Add, n.proto.input)


FORMULAS: dict[str, Callable[[NodeView, Builder], str]] = {
    "Abs": lambda n, g: g.Max(n.x, g.Neg(n.x)),
    "Ceil": lambda n, g: g.Neg(g.Floor(g.Neg(n.x))),
    "Celu": lambda n, g: _elu(g, n.x, n.setting("alpha"), n.setting("alpha")),
    "Clip": _clipped,
    "Cosh": lambda n, g: g.Add(g.Exp(g.Sub(n.x, math.log(2))), g.Exp(g.Sub(-math.log(2), n.x))),
    "Elu": lambda n, g: _elu(g, n.x, n.setting("alpha")),
    "Erf": _erf,
    "Gelu": lambda n, g: gelu(g, n.x, n.setting("approximate") == "tanh"),
    "HardSigmoid": lambda n, g: _hard_sigmoid(g, n.x, n.setting("alpha"), n.setting("beta")),
    "HardSwish": lambda n, g: g.Mul(n.x, _hard_sigmoid(g, n.x, 1 / 6, 0.5)),
    "LeakyRelu": lambda n, g: g.Add(g.Relu(n.x), g.Mul(g.Min(n.x, 0), n.setting("alpha"))),
    "Max": lambda n, g: g.Neg(reduce(g.Min, map(g.Neg, n.inputs))),
    "Mean": lambda n, g: g.Div(_sum(n, g), len(n.inputs)),
    "Min": lambda n, g: g.Neg(reduce(g.Max, map(g.Neg, n.inputs))),
    "Mish": lambda n, g: g.Mul(n.x, g.Tanh(g.Add(g.Relu(n.x), g.Softplus(g.Neg(g.Abs(n.x)))))),
    "PRelu": _prelu,
    "Pow": _power,
    "Reciprocal": lambda n, g: g.Div(1, n.x),
    "Relu": lambda n, g: g.Max(n.x, 0),
    "Round": _round,
    "Selu": lambda n, g: g.Mul(_elu(g, n.x, n.setting("alpha")), n.setting("gamma")),
    "Shrink": _shrink,
    "Sigmoid": lambda n, g: g.Div(g.Exp(g.Min(n.x, 0)), g.Add(g.Exp(g.Neg(g.Abs(n.x))), 1)),
    "Sign": lambda n, g: g.Sub(_is(n, g, g.Greater(n.x, 0)), _is(n, g, g.Less(n.x, 0))),
    "Sinh": lambda n, g: g.Sub(g.Exp(g.Sub(n.x, math.log(2))), g.Exp(g.Sub(-math.log(2), n.x))),
    "Softsign": lambda n, g: g.Div(n.x, g.Add(g.Abs(n.x), 1)),
    "Sub": lambda n, g: g.Add(n.x, g.Neg(n.inputs[1])),
    "Sum": _sum,
    "Tan": lambda n, g: g.Div(g.Sin(n.x), g.Cos(n.x)),
    "ThresholdedRelu": _thresholded,
}


@rewrite("formula", "it is written out in simpler operators", " ".join(FORMULAS))
def formula(node: NodeView, g: Builder) -> str:
    require(node.x.dtype.kind == "f", "its input is not a float")
    y = FORMULAS[node.op_type](node, g)
    if any(each.op_type in ("Greater", "Max", "Min", "Relu") for each in g.nodes):
        g.may_lose_nan(*node.inputs)
    return y
