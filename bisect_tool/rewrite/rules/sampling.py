"""Sampling at constant positions = flat(x) @ M, the same for each channel.

M is what the reference makes of an image that has one channel for each pixel, with only that pixel set.
"""

import math

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("sampling-as-matmul", "it is a MatMul with its sampling weights", "GridSample RoiAlign")
def sampling_as_matmul(node: NodeView, g: Builder) -> str:
    x, positions = node.x, [each.array for each in node.inputs[1:]]
    require(node.setting("mode") != "max", "a maximum is not linear")
    require(x.size(0) == 1, "it samples several images")
    pixels, (count, channels, *sides) = math.prod(x.shape[2:]), node.y.shape
    require_small(pixels * max(pixels, count * math.prod(sides)))
    g.require_finite(x)
    identity = np.eye(pixels, dtype=x.dtype).reshape(1, pixels, *x.shape[2:])
    weights = g.measure(lambda probe: probe.again(node, identity, *positions))
    y = g.MatMul(g.Reshape(x, [channels, pixels]), weights.swapaxes(0, 1).reshape(pixels, -1))
    if count > 1:
        y = g.Transpose(g.Reshape(y, [channels, count, -1]), perm=[1, 0, 2])
    return g.Reshape(y, list(node.y.shape))
