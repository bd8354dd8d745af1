"""bool(x) = not (x == 0), and int(x) = int(floor(max(x, 0)) - floor(max(-x, 0))), which leaves nothing to round.

Pow(x, n) = Pow(x, float(n)).
"""

import numpy as np

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("explicit-cast", "the comparison with zero, or the rounding towards it, is written out", "Cast CastLike")
def explicit_cast(node: NodeView, g: Builder) -> str:
    x, wanted = node.x, node.y.dtype
    if wanted.kind == "b" and x.dtype.kind != "b":
        return g.Not(g.Equal(x, 0))
    require(x.dtype.kind == "f" and wanted.kind in "iu", "it neither rounds nor compares")
    g.require_not_nan(x)
    return g.cast(g.Sub(g.Floor(g.Relu(x)), g.Floor(g.Relu(g.Neg(x)))), wanted)


@rewrite("float-exponent", "its exponent is given the type of its base", "Pow")
def float_exponent(node: NodeView, g: Builder) -> str:
    x, power = node.inputs
    require(x.dtype.kind == "f" and power.dtype.kind in "iu", "it does not raise a float to an integer")
    most = 2 / float(np.finfo(x.dtype).eps)
    g.require_within(power, Range(-most, most), "may not fit a float")
    return g.Pow(x, power.array.astype(x.dtype) if power.is_constant else g.cast(power, x.dtype))
