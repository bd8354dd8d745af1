"""ConvTranspose(x, w) = Conv(pad(x with stride - 1 zeros after each value), w flipped and with in and out swapped)."""

import numpy as np

from bisect_tool.rewrite.builder import END, Builder
from bisect_tool.rewrite.rule import NodeView, rewrite
from bisect_tool.rewrite.windows import windows_of


@rewrite("transposed-as-conv", "it is a Conv of its input with zeros put in between", "ConvTranspose")
def transposed_as_conv(node: NodeView, g: Builder) -> str:
    windows, groups, weight = windows_of(node), node.setting("group"), node.inputs[1].array
    x, rank = node.x.name, node.x.rank
    more = node.setting("output_padding", [0] * len(windows))
    before, after = [], []
    for each, extra in zip(windows, more, strict=True):
        if each.stride > 1:
            g.require_finite(node.x)
            size = node.x.size(each.axis)
            x = g.mix(x, rank, each.axis, np.eye((size - 1) * each.stride + 1)[:: each.stride])
        before.append(each.span - 1 - each.before)
        after.append(each.span - 1 - each.after + extra)
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    kernel = np.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, rank))).copy()
    pads, dilations = [max(each, 0) for each in before + after], [each.dilation for each in windows]
    y = g.Conv(x, kernel, node.optional(2), group=groups, pads=pads, dilations=dilations, kernel_shape=kernel.shape[2:])
    for each, low, high in zip(windows, before, after, strict=True):
        if min(low, high) < 0:
            y = g.slice(y, each.axis, max(-low, 0), high if high < 0 else END)
    return y
