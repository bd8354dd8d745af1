"""Remainders and integer quotients from those of |a| and |b|, on which truncating and flooring agree.

fmod(a, b) = sign(a) fmod(|a|, |b|)    a / b = sign(a) sign(b) (|a| / |b|)
mod(a, b) = r + b (r != 0 and its sign is not b's), where r = a - b (a / b)

For a target with no Mod of floats, fmod(|a|, |b|) = |a| - |b| floor(|a| / |b|).
"""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


def _sign(g: Builder, value: Value) -> str:
    """1 or -1."""
    return g.Sub(1, g.Mul(g.cast(g.Greater(0, value), value.dtype), 2))


@rewrite("unsigned-division", "it works on absolute values, and the sign is put back", "Div Mod")
def unsigned_division(node: NodeView, g: Builder) -> str:
    a, b = node.inputs
    require(a.dtype.kind in "fi", "its inputs have no sign")
    if a.dtype.kind == "f":
        require(node.op_type == "Mod", "a quotient of floats is not rounded")
        return g.Mul(g.Mod(g.Abs(a), g.Abs(b), fmod=1), _sign(g, a))
    quotient = g.Mul(g.Div(g.Abs(a), g.Abs(b)), g.Mul(_sign(g, a), _sign(g, b)))
    if node.op_type == "Div":
        return quotient
    rest = g.Sub(a, g.Mul(quotient, b))
    if node.setting("fmod"):
        return rest
    return g.Add(rest, g.Mul(b, g.cast(g.Greater(0, g.Mul(rest, _sign(g, b))), a.dtype)))


@rewrite("mod-by-floor", "it takes away the whole multiples, which Floor counts", "Mod")
def mod_by_floor(node: NodeView, g: Builder) -> str:
    require(node.x.dtype.kind == "f" and node.setting("fmod"), "it is not the fmod of floats")
    a, b = map(g.Abs, node.inputs)
    return g.Mul(g.Sub(a, g.Mul(g.Floor(g.Div(a, b)), b)), g.Sign(node.x))
