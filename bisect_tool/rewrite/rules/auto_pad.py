"""op(x, auto_pad) = op(x, pads), where the pads add up to (out - 1) * stride + span - in.

Where those depend on a free dim, op(x, SAME, stride) = op(x, SAME, stride 1)[start::stride], with a start that does.
AveragePool(x) = AveragePool(x) / AveragePool(ones), where both count the padding, and so divide alike.
"""

import numpy as np

from bisect_tool.rewrite.builder import END, Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.windows import pads_of, same_pads, windows_of


@rewrite("explicit-pads", "auto_pad is spelled out as pads", "AveragePool Conv ConvTranspose LpPool MaxPool")
def explicit_pads(node: NodeView, g: Builder) -> list[str]:
    require(node.setting("auto_pad") != "NOTSET" or node.setting("output_shape"), "its pads are explicit already")
    windows = windows_of(node)
    strides = [each.stride for each in windows]
    ceil = {"ceil_mode": None} if node.setting("auto_pad").startswith("SAME") else {}
    return g.again(node, auto_pad=None, output_shape=None, pads=pads_of(windows), strides=strides, **ceil)


@rewrite("stride-as-slice", "it runs with a stride of 1, and a Slice follows", "AveragePool Conv LpPool MaxPool")
def stride_as_slice(node: NodeView, g: Builder) -> str:
    mode, strides = node.setting("auto_pad"), node.setting("strides", [1])
    require(mode.startswith("SAME") and max(strides) > 1, "its padding does not depend on the size")
    windows = windows_of(node, unit_strides=True)
    require(all(each.span >= step for each, step in zip(windows, strides, strict=True)), "it skips some of its input")
    require(not any(map(node.scope.is_used, node.proto.output[1:])), "its indices are used")
    y = g.again(node, auto_pad=None, ceil_mode=None, pads=pads_of(windows), strides=[1] * len(windows))[0]
    for each, step in zip(windows, strides, strict=True):
        starts = [each.before - same_pads(mode, each.span - 1 - rest)[0] for rest in range(step)]
        size = g.size(node.x, each.axis)
        if isinstance(size, int) or not any(starts):
            y = g.slice(y, each.axis, starts[(size - 1) % step] if isinstance(size, int) else 0, END, step)
        else:
            start = g.Gather(np.array(starts), g.Mod(g.Sub(size, [1]), [step]), axis=0)
            y = g.Slice(y, starts=start, ends=[END], axes=[each.axis], steps=[step])
    return y


@rewrite("average-over-ones", "it is divided by the same average of ones", "AveragePool")
def average_over_ones(node: NodeView, g: Builder) -> str:
    is_padded = (
        node.setting("auto_pad").startswith("SAME") or any(node.setting("pads", [])) or node.setting("ceil_mode")
    )
    require(is_padded and not node.setting("count_include_pad"), "it leaves no padding out")
    require(max(node.setting("dilations", [1])) == 1, "a dilated window can hold nothing but padding")
    g.require_finite(node.x)
    sums, counts = (g.again(node, each, count_include_pad=1)[0] for each in (node.x, g.Add(g.Mul(node.x, 0), 1)))
    return g.Div(sums, counts)
