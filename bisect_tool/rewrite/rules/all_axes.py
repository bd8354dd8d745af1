"""op(x, settings, axes) = op(x, settings for every axis in order), with no change on the axes that were not named."""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("all-axes", "its settings are given for every axis, in order", "Pad Resize")
def all_axes(node: NodeView, g: Builder) -> str:
    x, axes = node.x, node.setting("axes")
    require(axes, "it names no axes")
    if node.op_type == "Pad":
        pads = np.zeros((2, x.rank), np.int64)
        pads[:, axes] = np.reshape(node.setting("pads"), (2, -1))
        return g.again(node, x, pads.ravel(), node.optional(2) or "", mode=node.setting("mode"))[0]
    require(node.setting("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops")
    if given := node.setting("scales"):
        scales = np.ones(x.rank, np.float32)
        scales[axes] = given
        return g.again(node, x, None, scales, axes=None)[0]
    require(node.setting("keep_aspect_ratio_policy") == "stretch", "its scale depends on which axes are named")
    return g.again(node, x, None, None, list(node.y.shape), axes=None)[0]
