"""op(x, i) = op(x, i + n (i < 0)), where n is the size of the axis that i indexes.

Where a target cannot compute that, the node stays as it is, and the inputs are limited to those that keep i >= 0.
"""

import numpy as np

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite

OPERATORS = "Gather GatherElements GatherND ScatterElements ScatterND"


@rewrite("positive-indices", "negative indices are counted from the front", OPERATORS)
def positive_indices(node: NodeView, g: Builder) -> list[str]:
    x, indices, *rest = node.inputs
    if node.op_type.endswith("ND"):
        first = node.setting("batch_dims", 0)
        axes: int | list[int] = list(range(first, first + indices.size(-1)))
    else:
        axes = node.axis
    if any(x.sizes[axis] is None for axis in np.ravel(axes)):
        sizes: np.ndarray | str = g.cast(g.Gather(g.Shape(x), np.array(axes, np.int64)), indices.dtype)
    else:
        sizes = np.array([size or 0 for size in x.sizes], indices.dtype)[axes]
    require(indices.range.low < 0, "its indices are not negative")
    if indices.is_constant and not isinstance(sizes, str):
        return g.again(node, x, np.asarray(indices.array + sizes * (indices.array < 0), indices.dtype), *rest)
    negative = g.cast(g.Less(indices, np.zeros((), indices.dtype)), indices.dtype)
    return g.again(node, x, g.Add(indices, g.Mul(negative, sizes)), *rest)


@rewrite("no-negative-indices", "it is only given indices from 0 on", OPERATORS)
def no_negative_indices(node: NodeView, g: Builder) -> list[str]:
    require(node.inputs[1].range.low < 0, "its indices are not negative")
    g.require_within(node.inputs[1], Range(low=0), "may be negative")
    return g.again(node)
