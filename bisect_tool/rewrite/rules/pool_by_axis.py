"""A pool, one axis at a time: max over k of x[taps[:, k]], or x @ M, where M has 1 / count at each output's taps.

An average over full windows is also a depthwise convolution, at any size.
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.windows import divisors, overhang, pads_of, windows_of
from bisect_tool.thresholds import MOST_POOL_TAPS


@rewrite("pool-by-axis", "it is a Max of Gathers, or a MatMul, along each axis", "AveragePool MaxPool")
def pool_by_axis(node: NodeView, g: Builder) -> str:
    g.require_finite(node.x)
    y = node.x.name
    for window in windows_of(node):
        size, taps = node.x.size(window.axis), window.taps(node.y.size(window.axis))
        inside = (taps >= 0) & (taps < size)
        require(inside.any(axis=1).all(), "a window holds nothing but padding")
        if node.op_type == "MaxPool":
            require(window.kernel <= MOST_POOL_TAPS, f"its kernel is wider than {MOST_POOL_TAPS}")
            taps = np.where(inside, taps, np.where(inside, taps, -1).max(axis=1, keepdims=True))
            y, *others = (g.Gather(y, column.copy(), axis=window.axis) for column in taps.T)
            for other in others:
                y = g.Max(y, other)
        else:
            require_small(size * len(taps))
            reads = (taps[None] == np.arange(size)[:, None, None]).sum(axis=2)
            y = g.mix(y, node.x.rank, window.axis, reads / divisors(node, window))
    return y


@rewrite("average-as-conv", "it is a depthwise convolution with equal weights", "AveragePool")
def average_as_conv(node: NodeView, g: Builder) -> str:
    windows, channels = windows_of(node), node.x.size(1)
    require(not any(overhang(node, each) for each in windows), "its last window may be smaller than the others")
    require(node.setting("count_include_pad") or not any(pads_of(windows)), "its padding does not count")
    g.require_finite(node.x)
    kernel = [each.kernel for each in windows]
    weights = np.full((channels, 1, *kernel), 1 / np.prod(kernel), node.x.dtype)
    steps = {"strides": [each.stride for each in windows], "dilations": [each.dilation for each in windows]}
    return g.Conv(node.x, weights, kernel_shape=kernel, group=channels, pads=pads_of(windows), **steps)
