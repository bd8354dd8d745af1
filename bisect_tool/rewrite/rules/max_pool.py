"""MaxPool(x, pads) = MaxPool(Concat(first row, x, last row)) on each axis: a padded window holds the border anyway.

Converters pad a MaxPool with -inf, which int8 cannot hold, and they fold a separate Pad back into it.
With no padding, it is the Max of x[k::stride] for each k in the kernel, at any size.
"""

from functools import reduce

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import END, Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.windows import Window, overhang, windows_of
from bisect_tool.thresholds import MOST_POOL_TAPS


@rewrite("pad-by-concat", "it is padded with copies of its border, by Concat", "MaxPool")
def pad_by_concat(node: NodeView, g: Builder) -> str:
    windows, y = _windows(node), node.x.name
    require(any(each.before or each.after or overhang(node, each) for each in windows), "it has no padding")
    g.require_finite(node.x)
    for window in windows:
        y = _with_border(node, g, y, window)
    strides = [each.stride for each in windows]
    return g.again(node, y, auto_pad=None, ceil_mode=None, pads=[0] * 2 * len(windows), strides=strides)[0]


@rewrite("max-of-slices", "it is a Max of Slices along each axis", "MaxPool")
def max_of_slices(node: NodeView, g: Builder) -> str:
    y = node.x.name
    g.require_within(node.x, Range(nan=False, minus_inf=False), "may hold NaN or -Inf")  # Pools start from the lowest.
    for window in _windows(node):
        require(window.kernel <= MOST_POOL_TAPS, f"its kernel is wider than {MOST_POOL_TAPS}")
        y, last = _with_border(node, g, y, window), (window.kernel - 1) * window.dilation
        taps = range(0, last + 1, window.dilation)
        y = reduce(g.Max, [g.slice(y, window.axis, at, at - last or END, window.stride) for at in taps])
    return y


def _windows(node: NodeView) -> list[Window]:
    require(not any(map(node.scope.is_used, node.proto.output[1:])), "its indices are used")
    windows = windows_of(node)
    padded = (each for each in windows if each.before or each.after or overhang(node, each))
    require(all(each.dilation == 1 for each in padded), "a dilated window can miss the border")
    return windows


def _with_border(node: NodeView, g: Builder, y: str, window: Window) -> str:
    before, after = window.before, window.after + overhang(node, window)
    first, last = g.slice(y, window.axis, 0, 1), g.slice(y, window.axis, -1, END)
    return g.joined([*[first] * before, y, *[last] * after], window.axis)
