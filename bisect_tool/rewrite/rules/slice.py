"""x[start:end:step] = Gather(x, the indices that it takes), on each axis. Split is one Slice for each part.

x[start::step] = x.reshape(-1, step)[:, start], for targets whose Slice has no step.
x[:, a:b] = Concat(x, x[:1])[:-1, a:b], for a converter that drops a Slice whose only axis is free.
"""

import math

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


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


@rewrite("slice-by-rows", "its axis is folded into rows of one step, of which it takes a column", "Slice")
def slice_by_rows(node: NodeView, g: Builder) -> str:
    starts, shape, y = node.setting("starts"), list(node.x.shape), node.x.name
    axes, steps = node.setting("axes", range(len(starts))), node.setting("steps", [1] * len(starts))
    require(min(steps) > 0 and max(steps) > 1, "it has no step, or goes backwards")
    for axis, start, step in zip((each % len(shape) for each in axes), starts, steps, strict=True):
        size, count = shape[axis], node.y.size(axis)
        first = max(start + size, 0) if start < 0 else start
        low = min(first, size - count * step)
        require(count and low >= 0, "its steps do not fill the axis")
        y = y if count * step == size else g.slice(y, axis, low, low + count * step)
        before, after, shape[axis] = math.prod(shape[:axis]), math.prod(shape[axis + 1 :]), count
        if step > 1:
            rows = g.Reshape(y, [1, before * count, step, after])
            y = g.Reshape(g.slice(rows, 2, first - low, first - low + 1), list(shape))
    return y


@rewrite("slice-two-axes", "it also takes back a copy along a fixed axis", "Slice")
def slice_two_axes(node: NodeView, g: Builder) -> str:
    starts, y, sizes = node.setting("starts"), node.x.name, list(node.x.sizes)
    require(set(node.setting("steps", [1])) == {1}, "it has a step")
    axes = [axis % node.x.rank for axis in node.setting("axes", range(len(starts)))]
    require(any(node.y.sizes[axis] is None for axis in axes), "it takes a fixed number along each axis")
    for axis, start, end in zip(axes, starts, node.setting("ends"), strict=True):
        is_free = node.y.sizes[axis] is None
        y = g.cropped(y, tuple(sizes), axis, start, end) if is_free else g.slice(y, axis, start, end)
        sizes[axis] = node.y.sizes[axis]
    return y


@rewrite("split-as-slices", "each part is a Slice", "Split")
def split_as_slices(node: NodeView, g: Builder) -> list[str]:
    sizes = [Value(name, node.scope).size(node.axis) for name in node.proto.output]
    ends = np.cumsum(sizes).tolist()
    return [g.slice(node.x, node.axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]
