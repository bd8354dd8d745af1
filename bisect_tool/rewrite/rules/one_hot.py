"""OneHot(i) = Gather(values, i == [0, ..., depth - 1] or i == [-depth, ..., -1])."""

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("one-hot-by-comparison", "it compares its indices with every position", "OneHot")
def one_hot_by_comparison(node: NodeView, g: Builder) -> str:
    indices, depth, values = node.inputs
    count, axis = int(depth.array.item()), node.setting("axis") % (indices.rank + 1)
    require(node.opset >= 11, "negative indices have no meaning before opset 11")
    require_small(2 * count)
    column = g.Unsqueeze(g.cast(indices, np.int64), axes=[axis])
    positions = np.arange(count).reshape([count if at == axis else 1 for at in range(indices.rank + 1)])
    hits = (g.cast(g.Equal(column, each), np.int32) for each in (positions, positions - count))
    return g.Gather(values, g.Add(*hits), axis=0)
