"""conv(x, w, dilations, group) = conv(x, w'), where w' has zeros between its taps and between its groups."""

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.windows import pads_of, windows_of


@rewrite("plain-kernel", "its dilations and groups are zeros in a larger kernel", "Conv ConvTranspose")
def plain_kernel(node: NodeView, g: Builder) -> list[str]:
    windows, groups, weight = windows_of(node), node.setting("group"), node.inputs[1].array
    require(groups > 1 or any(each.dilation > 1 for each in windows), "it has neither dilations nor groups")
    spans, rows, columns = [each.span for each in windows], weight.shape[0] // groups, weight.shape[1]
    require_small(weight.shape[0] * columns * groups * int(np.prod(spans)))
    g.require_finite(node.x)
    dense = np.zeros((weight.shape[0], columns * groups, *spans), weight.dtype)
    taps = [slice(None, None, each.dilation) for each in windows]
    for group in range(groups):
        own = slice(group * rows, (group + 1) * rows)
        dense[own, group * columns : (group + 1) * columns, *taps] = weight[own]
    cleared = dict.fromkeys(("auto_pad", "dilations", "group", "output_shape"))
    return g.again(node, node.x, dense, node.optional(2), **cleared, kernel_shape=spans, pads=pads_of(windows))
