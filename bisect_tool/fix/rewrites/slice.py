"""x[start:end:step] = Gather(x, the indices that it takes), on each axis. Split is one Slice for each part."""

import numpy as np

from bisect_tool.fix.builder import Builder
from bisect_tool.fix.rule import NodeView, Value, require, rewrite


@rewrite("slice-as-gather", "it is a Gather of the same positions", "Slice")
def slice_as_gather(node: NodeView, g: Builder) -> str:
    starts, y = node.setting("starts"), node.x.name
    axes, steps = node.setting("axes", range(len(starts))), node.setting("steps", [1] * len(starts))
    for axis, start, step in zip(axes, starts, steps, strict=True):
        size, count = node.x.size(axis), node.y.size(axis)
        require(count, "it takes nothing")
        first = min(max(start + size if start < 0 else start, 0), size - 1)
        y = g.Gather(y, first + step * np.arange(count), axis=axis % node.x.rank)
    return y


@rewrite("split-as-slices", "each part is a Slice", "Split")
def split_as_slices(node: NodeView, g: Builder) -> list[str]:
    sizes = [Value(name, node.scope).size(node.axis) for name in node.proto.output]
    ends = np.cumsum(sizes).tolist()
    return [g.slice(node.x, node.axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]
