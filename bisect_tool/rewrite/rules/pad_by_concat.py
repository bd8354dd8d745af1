"""MaxPool(x, pads) = MaxPool(Concat(first row, x, last row)) on each axis: a padded window holds the border anyway.

Converters pad a MaxPool with -inf, which int8 cannot hold, and they fold a separate Pad back into it.
"""

from bisect_tool.rewrite.builder import END, Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.windows import overhang, windows_of


@rewrite("pad-by-concat", "it is padded with copies of its border, by Concat", "MaxPool")
def pad_by_concat(node: NodeView, g: Builder) -> str:
    require(not any(map(node.scope.is_used, node.proto.output[1:])), "its indices are used")
    windows, y = windows_of(node), node.x.name
    require(all(each.dilation == 1 for each in windows), "a dilated window can miss the border")
    widths = [(each.before, each.after + overhang(node, each)) for each in windows]
    require(any(map(any, widths)), "it has no padding")
    g.require_finite(node.x)
    for window, (before, after) in zip(windows, widths, strict=True):
        first, last = g.slice(y, window.axis, 0, 1), g.slice(y, window.axis, -1, END)
        y = g.joined([*[first] * before, y, *[last] * after], window.axis)
    strides = [each.stride for each in windows]
    return g.again(node, y, auto_pad=None, ceil_mode=None, pads=[0] * 2 * len(windows), strides=strides)[0]
