"""NonMaxSuppression(centres and sizes) = NonMaxSuppression(centre - size / 2, centre + size / 2).

A box with a negative size overlaps nothing, and nor does one with no size, so sizes are first held at 0.
"""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("boxes-as-corners", "its boxes are given by their corners", "NonMaxSuppression")
def boxes_as_corners(node: NodeView, g: Builder) -> list[str]:
    require(node.setting("center_point_box"), "its boxes are corners already")
    g.require_not_nan(node.x)
    centres, halves = g.slice(node.x, 2, 0, 2), g.Mul(g.Relu(g.slice(node.x, 2, 2, 4)), 0.5)
    corners = g.Concat(g.Sub(centres, halves), g.Add(centres, halves), axis=2)
    return g.again(node, corners, *node.proto.input[1:], center_point_box=0)
