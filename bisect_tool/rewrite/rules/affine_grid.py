"""AffineGrid(theta) = (every point's coordinates from -1 to 1, and a 1) @ theta'."""

import math

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("grid-as-matmul", "it is a MatMul with a constant grid", "AffineGrid")
def grid_as_matmul(node: NodeView, g: Builder) -> str:
    sizes, corners = node.setting("size")[2:], node.setting("align_corners")
    require(not corners or min(sizes) > 1, "an axis of one point has no two corners")
    require_small(math.prod(sizes) * (len(sizes) + 1))
    lines = [np.linspace(-1, 1, size) * (1 if corners else (size - 1) / size) for size in sizes]
    coordinates = [each.ravel() for each in reversed(np.meshgrid(*lines, indexing="ij"))]
    points = np.stack([*coordinates, np.ones_like(coordinates[0])]).astype(node.x.dtype)
    return g.Reshape(g.Transpose(g.MatMul(node.x, points), perm=[0, 2, 1]), [-1, *sizes, len(sizes)])
