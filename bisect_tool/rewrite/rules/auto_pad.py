"""op(x, auto_pad) = op(x, pads), where the pads add up to (out - 1) * stride + span - in."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.windows import pads_of, windows_of


@rewrite("explicit-pads", "auto_pad is spelled out as pads", "AveragePool Conv ConvTranspose LpPool MaxPool")
def explicit_pads(node: NodeView, g: Builder) -> list[str]:
    require(node.setting("auto_pad") != "NOTSET" or node.setting("output_shape"), "its pads are explicit already")
    windows = windows_of(node)
    strides = [each.stride for each in windows]
    return g.again(node, auto_pad=None, output_shape=None, pads=pads_of(windows), strides=strides)
