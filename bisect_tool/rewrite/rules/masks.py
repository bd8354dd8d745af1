"""Masks with no booleans, for targets that have none: Cast(a > b) and Where(a > b, p, q) as `booleans.py` has them.

IsNaN(x) and IsInf(x) = false, for an x that cannot be so.
"""

import numpy as np

from bisect_tool.rewrite.booleans import COMPARISONS, compared, selected
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("float-mask", "it and its readers compute with 0 and 1 as floats", " ".join(COMPARISONS), changes_readers=True)
def float_mask(node: NodeView, g: Builder) -> dict[str, str]:
    dtype, readers = node.x.dtype, node.y.readers
    require(dtype.kind == "f", "it does not compare floats")
    floats = all(each.op_type in ("Cast", "Where") and each.y.dtype == dtype for each in readers)
    require(readers and floats and not node.scope.is_output(node.y.name), "its result is needed as a boolean")
    mask = compared(node, g, node.x, node.inputs[1], dtype)
    return {
        each.y.name: mask if each.op_type == "Cast" else selected(each, g, mask, each.inputs[1], each.inputs[2], dtype)
        for each in readers
    }


@rewrite("always-finite", "its input is finite, so it is false", "IsInf IsNaN")
def always_finite(node: NodeView, g: Builder) -> str:
    g.require_finite(node.x)
    return g.cast(g.Mul(node.x, 0), np.bool_)
