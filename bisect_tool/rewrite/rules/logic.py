"""Logic as arithmetic on 0 and 1: a and b = a b > 0, a or b = a + b > 0, a xor b = |a - b| > 0, not a = a < 1.

Also a < b = b > a, a >= b = (a > b) or (a == b), isnan(x) = not (x == x), and isinf(x) = x > the largest float.
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite

MIRRORED = {"Greater": "Less", "Less": "Greater"}
OPERATORS = "And Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Xor"


@rewrite("logic", "it is written with other comparisons", OPERATORS)
def logic(node: NodeView, g: Builder) -> str:
    x, half = node.x, np.float32(0.5)
    if node.op_type in MIRRORED:
        return g.op(MIRRORED[node.op_type], *node.inputs[::-1])
    if node.op_type.endswith("OrEqual"):
        return g.Or(g.op(node.op_type.removesuffix("OrEqual"), *node.inputs), g.Equal(*node.inputs))
    if node.op_type == "IsNaN":
        return g.Not(g.Equal(x, x))
    if node.op_type == "IsInf":
        above, below = node.setting("detect_positive"), node.setting("detect_negative")
        require(above or below, "it detects nothing")
        return g.Greater(g.Abs(x) if above and below else x if above else g.Neg(x), np.finfo(x.dtype).max)
    numbers = [g.cast(each, np.float32) for each in node.inputs]
    if node.op_type == "Not":
        return g.Greater(half, numbers[0])
    combined = g.op({"And": "Mul", "Or": "Add", "Xor": "Sub"}[node.op_type], *numbers)
    return g.Greater(g.Abs(combined) if node.op_type == "Xor" else combined, half)
