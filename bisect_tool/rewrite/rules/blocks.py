"""DepthToSpace = ConvTranspose, and SpaceToDepth = Conv, with a stride of one block and a one-hot kernel."""

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("blocks-as-conv", "it is a convolution with a one-hot kernel", "DepthToSpace SpaceToDepth")
def blocks_as_conv(node: NodeView, g: Builder) -> str:
    require(node.x.dtype.kind == "f", "its input is not a float")
    block, spreads = node.setting("blocksize"), node.op_type == "DepthToSpace"
    depth = node.x.size(1) * (1 if spreads else block * block)
    require_small(depth * depth)
    g.require_finite(node.x)
    g.require_not_empty(node.x)
    identity = np.eye(depth, dtype=node.x.dtype)
    if node.setting("mode") == "CRD":
        kernel = identity.reshape(depth, -1, block, block)
    else:
        kernel = identity.reshape(depth, block, block, -1).transpose(0, 3, 1, 2).copy()
    window = {"kernel_shape": [block] * 2, "strides": [block] * 2, "pads": [0] * 4}
    return g.op("ConvTranspose" if spreads else "Conv", node.x, kernel, **window)
