"""op(x, i) = op(x, i + n (i < 0)), where n is the size of the axis that i indexes."""

import numpy as np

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
