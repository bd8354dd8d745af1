"""Remainders and integer quotients from those of |a| and |b|, on which truncating and flooring agree.

fmod(a, b) = sign(a) fmod(|a|, |b|)    a / b = sign(a) sign(b) (|a| / |b|)
mod(a, b) = r + b (r != 0 and its sign is not b's), where r = a - b (a / b)

For a target with no Mod of floats, fmod(|a|, |b|) = |a| - |b| q, where q = floor(|a| / |b|). That product would be
rounded, so it is taken away in pieces of 8 bits. A q that rounding made one too large or small is then corrected.
"""

import math

import numpy as np

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


def _absolute(g: Builder, value: Value) -> Operand:
    return np.abs(value.array) if value.is_constant else g.Abs(value)


def _signed(g: Builder, x: str, like: Value) -> str:
    """x, negated where the integer `like` is negative."""
    return x if like.range.low >= 0 else g.Mul(x, g.Sub(1, g.Mul(g.cast(g.Greater(0, like), like.dtype), 2)))


@rewrite("unsigned-division", "it works on absolute values, and the sign is put back", "Div Mod")
def unsigned_division(node: NodeView, g: Builder) -> str:
    a, b = node.inputs
    require(a.dtype.kind in "fi", "its inputs have no sign")
    require(a.dtype.kind == "i" or node.op_type == "Mod", "a quotient of floats is not rounded")
    require(min(a.range.low, b.range.low) < 0, "its inputs are not negative")
    if a.dtype.kind == "f":
        return g.Mul(g.Mod(g.Abs(a), _absolute(g, b), fmod=1), g.Sign(a))
    for each in node.inputs:
        g.require_within(each, Range(low=-int(np.iinfo(a.dtype).max)), "may hold the lowest integer")
    quotient = _signed(g, _signed(g, g.Div(g.Abs(a), _absolute(g, b)), a), b)
    if node.op_type == "Div":
        return quotient
    rest = g.Sub(a, g.Mul(quotient, b))
    if node.setting("fmod"):
        return rest
    return g.Add(rest, g.Mul(b, g.cast(g.Greater(0, _signed(g, rest, b)), a.dtype)))


@rewrite("mod-by-floor", "it takes away the whole multiples, which Floor counts", "Mod")
def mod_by_floor(node: NodeView, g: Builder) -> str:
    require(node.x.dtype == np.float32 and node.setting("fmod"), "it is not the fmod of float32")
    b = np.abs(node.inputs[1].array)
    require(b.size and ((b > 2.0**-64) & (b < 2.0**64)).all(), "its divisor is zero, tiny or huge")
    pieces, left = [], b
    while left.any():
        mantissa, exponent = np.frexp(left)
        pieces.append(np.asarray(np.ldexp(np.floor(mantissa * 256), exponent - 8), np.float32))
        left = left - pieces[-1]
    most = float(b.min()) * 2**15
    if (np.frexp(b)[0] == 0.5).all():  # Dividing by a power of two rounds nothing.
        most = math.inf
    g.require_within(node.x, Range(-most, most).finite, "may hold too many multiples of the divisor")
    rest = g.Abs(node.x)
    count = g.Floor(g.Div(rest, b))
    for piece in pieces:
        rest = g.Sub(rest, g.Mul(count, piece))
    error = g.Sub(g.Relu(g.Sign(g.Neg(rest))), g.Sub(1, g.Relu(g.Sign(g.Sub(b, rest)))))
    return g.Mul(g.Add(rest, g.Mul(error, b)), g.Sign(node.x))
