"""Resize(x) = a 2-D Resize of x as [1, before, n, after] for each axis in turn, since every filter is separable.

It needs no size, so it keeps free dims, which a MatMul along each axis cannot.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, require, rewrite

Size = int | str


@rewrite("resize-by-axis", "it is a 2-D Resize along each axis", "Resize")
def resize_by_axis(node: NodeView, g: Builder) -> str:
    x = node.x
    require(x.rank != 4, "it has four dims already")
    require(None in node.y.sizes and x.dtype.kind == "f", "its sizes are fixed, or it has no floats")
    require(not node.setting("coordinate_transformation_mode", "").startswith("tf_"), "it crops or shifts every axis")
    require(node.setting("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    scales, given = node.setting("scales"), node.optional(3)
    require(scales or given, "it has neither scales nor sizes")
    g.require_finite(x)
    g.require_not_empty(x)
    y, sizes = x.name, [g.size(x, axis) for axis in range(x.rank)]
    for at, axis in enumerate(each % x.rank for each in node.setting("axes") or range(x.rank)):
        known = node.y.sizes[axis]
        if scales[at] == 1 if scales else known is not None and known == x.sizes[axis]:
            continue
        before, after = _product(g, sizes[:axis]), _product(g, sizes[axis + 1 :])
        flat = g.resized(y, _shape(g, [1, before, sizes[axis], after]), node.y)
        if scales:
            # The reference copies a tensor whose shape stays, and else interpolates along such an axis too.
            changes = not 1 < scales[at] < 1.5 or (known is not None and known != x.sizes[axis])
            require(changes, "a scale is so near 1 that it may leave a size as it is")
            settings: dict[str, Operand] = {"scales": np.array([1, 1, scales[at], 1], np.float32)}
        else:
            wanted = g.Gather(given, [at], axis=0) if known is None else known
            settings = {"sizes": _shape(g, [1, before, wanted, after])}
        if 11 <= node.opset < 13:  # These inputs could not be left out yet.
            settings = {"roi": np.zeros(0, np.float32), "scales": np.zeros(0, np.float32)} | settings
        y = g.again(node, flat, axes=None, **settings)[0]
        sizes[axis] = g.Gather(g.Shape(y), [2], axis=0) if known is None else known
    require(y != x.name, "it changes no size")
    return g.resized(y, _shape(g, sizes), node.y)


def _product(g: Builder, sizes: Sequence[Size]) -> Size:
    fixed = int(np.prod([each for each in sizes if isinstance(each, int)]))
    if not (free := [each for each in sizes if isinstance(each, str)]):
        return fixed
    return reduce(g.Mul, free) if fixed == 1 else g.Mul(reduce(g.Mul, free), [fixed])


def _shape(g: Builder, sizes: Sequence[Size]) -> Operand:
    """With no -1, which a Resize does not take."""
    if all(isinstance(each, int) for each in sizes):
        return [int(each) for each in sizes]
    return g.Concat(*(each if isinstance(each, str) else [each] for each in sizes), axis=0)
