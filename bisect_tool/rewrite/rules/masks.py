"""A comparison and its readers with no booleans, for targets that have none. With m = relu(sign(a - b)) for a > b:

Cast(a > b) = m    Where(a > b, p, q) = max(min(p, s), min(q, -s)), where s = (m - 1/2) inf

Unlike m p + (1 - m) q, that keeps the infinities of an attention mask. A NaN on the side not taken would come
through, so a Where that may be there to stop one is left alone.
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite
from bisect_tool.rewrite.views import Scope

OPERATORS = "Equal Greater GreaterOrEqual Less LessOrEqual"
MAKE_NAN = frozenset({"Acos", "Acosh", "Asin", "Atanh", "Div", "Log", "Mod", "Pow", "Reciprocal", "Sqrt"})
GUARDED_NODES = 4  # How far back a NaN is looked for: a guard stands close to what it guards.


@rewrite("float-mask", "it and its readers compute with 0 and 1 as floats", OPERATORS, changes_readers=True)
def float_mask(node: NodeView, g: Builder) -> dict[str, str]:
    dtype, readers = node.x.dtype, node.y.readers
    require(dtype.kind == "f", "it does not compare floats")
    floats = all(each.op_type in ("Cast", "Where") and each.y.dtype == dtype for each in readers)
    require(readers and floats and not node.scope.is_output(node.y.name), "its result is needed as a boolean")
    extreme = any(each.is_constant and not np.isfinite(each.array).all() for each in node.inputs)
    require(not extreme and len(set(node.proto.input)) == 2, "it tests for NaN or Inf")
    sides = [name for each in readers for name in each.proto.input[1:]]
    require(not may_be_nan(node.scope, sides), "it may guard against a NaN")
    mask, made = _mask(node, g), {}
    for reader in readers:
        if reader.op_type == "Cast":
            made[reader.y.name] = mask
        else:
            largest = np.finfo(dtype).max  # It overflows on purpose, since pnnx crashes on a constant Inf.
            limit = g.Mul(g.Mul(g.Sub(mask, 0.5), largest), largest)
            made[reader.y.name] = g.Max(g.Min(limit, reader.inputs[1]), g.Min(g.Neg(limit), reader.inputs[2]))
    return made


def _mask(node: NodeView, g: Builder) -> str:
    a, b = node.inputs[::-1] if node.op_type in ("Less", "GreaterOrEqual") else node.inputs
    sign = g.Sign(g.Sub(a, b))
    step = g.Abs(sign) if node.op_type == "Equal" else g.Relu(sign)
    return g.Sub(1, step) if node.op_type.endswith("Equal") else step


def may_be_nan(scope: Scope, names: list[str]) -> bool:
    for _ in range(GUARDED_NODES):
        writers = [node for name in set(names) if (node := Value(name, scope).writer)]
        if any(map(_may_make_nan, writers)):
            return True
        names = [name for node in writers for name in node.proto.input]
    return False


def _may_make_nan(node: NodeView) -> bool:
    if node.op_type in ("Div", "Pow") and node.inputs[1].is_constant:
        second = node.inputs[1].array
        is_safe = second != 0 if node.op_type == "Div" else second == np.round(second)
        return not (is_safe & np.isfinite(second)).all()
    return node.op_type in MAKE_NAN
