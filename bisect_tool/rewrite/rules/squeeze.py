"""Squeeze(x) = Reshape(x, its other sizes), for converters that lose track of free dims in a Squeeze."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("squeeze-as-reshape", "it is a Reshape", "Squeeze")
def squeeze_as_reshape(node: NodeView, g: Builder) -> str:
    x, axes = node.x, node.setting("axes")
    require(axes, "it names no axes")
    gone = {axis % x.rank for axis in axes}
    return g.resized(x, g.shape([g.size(x, axis) for axis in range(x.rank) if axis not in gone]), x)
