"""DepthToSpace = ConvTranspose, and SpaceToDepth = Conv, with a stride of one block and a one-hot kernel.

Col2Im = ConvTranspose too, with a group for each channel.
"""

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


@rewrite("columns-as-conv", "it is a transposed convolution with a one-hot kernel", "Col2Im")
def columns_as_conv(node: NodeView, g: Builder) -> str:
    require(node.x.dtype.kind == "f", "its input is not a float")
    image, block = (np.array(node.setting(name)) for name in ("image_shape", "block_shape"))
    strides, dilations = (np.array(node.setting(name, [1] * len(image))) for name in ("strides", "dilations"))
    require(len(image) < 3 or dilations.max() == 1, "onnxruntime and ONNX's own code differ on dilation in 3-D")
    pads = node.setting("pads", [0] * 2 * len(image))
    steps, spare = np.divmod(image + np.reshape(pads, (2, -1)).sum(axis=0) - dilations * (block - 1) - 1, strides)
    taps, depth = int(block.prod()), node.x.size(1)
    require_small(depth * taps)
    g.require_finite(node.x)
    kernel = np.tile(np.eye(taps, dtype=node.x.dtype), (depth // taps, 1)).reshape(depth, 1, *block)
    window = {"kernel_shape": block, "strides": strides, "dilations": dilations, "output_padding": spare}
    settings = {name: value.tolist() for name, value in window.items()}
    blocks = g.Reshape(node.x, [-1, depth, *(steps + 1).tolist()])
    return g.ConvTranspose(blocks, kernel, group=depth // taps, pads=pads, **settings)
