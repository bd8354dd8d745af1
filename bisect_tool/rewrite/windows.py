"""The geometry of convolutions and pools, with every default and `auto_pad` worked out."""

from dataclasses import dataclass

import numpy as np

from bisect_tool.rewrite.rule import NodeView


@dataclass(frozen=True)
class Window:
    """Along one axis."""

    axis: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def taps(self, outputs: int) -> np.ndarray:
        """The input positions that each output reads, as [outputs, kernel]. Padding lies outside the input."""
        return np.arange(outputs)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def windows_of(node: NodeView) -> list[Window]:
    count = node.x.rank - 2
    kernel = node.setting("kernel_shape") or node.inputs[1].shape[2:]
    strides, dilations = (node.setting(name, [1] * count) for name in ("strides", "dilations"))
    pads, mode = node.setting("pads", [0] * 2 * count), node.setting("auto_pad", "NOTSET")
    windows = []
    for at in range(count):
        span, stride = (kernel[at] - 1) * dilations[at] + 1, strides[at]
        before, after = (0, 0) if mode == "VALID" else (pads[at], pads[count + at])
        total = None
        if node.op_type == "ConvTranspose":
            overhang = span - stride + node.setting("output_padding", [0] * count)[at]
            if wanted := node.setting("output_shape"):
                total = node.x.size(at + 2) * stride + overhang - wanted[at - count]
            elif mode.startswith("SAME"):
                total = overhang
        elif mode.startswith("SAME"):
            total = span - 1 - ((node.x.size(at + 2) - 1) % stride if stride > 1 else 0)
        if total is not None:
            total = max(total, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        windows.append(Window(at + 2, kernel[at], stride, dilations[at], before, after))
    return windows


def pads_of(windows: list[Window]) -> list[int]:
    return [each.before for each in windows] + [each.after for each in windows]


def overhang(node: NodeView, window: Window) -> int:
    """How far `ceil_mode` lets the last window reach past the padding."""
    if not node.setting("ceil_mode") or window.stride == 1:
        return 0
    reach = (node.y.size(window.axis) - 1) * window.stride + window.span
    return max(reach - window.before - node.x.size(window.axis) - window.after, 0)


def divisors(node: NodeView, window: Window) -> np.ndarray:
    """How many taps an AveragePool counts for each output along this axis."""
    size, taps = node.x.size(window.axis), window.taps(node.y.size(window.axis))
    low, high = (-window.before, size + window.after) if node.setting("count_include_pad") else (0, size)
    return ((low <= taps) & (taps < high)).sum(axis=1)
