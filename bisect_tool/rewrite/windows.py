"""The geometry of convolutions and pools, with every default and `auto_pad` worked out."""

from dataclasses import dataclass

import numpy as np

from bisect_tool.rewrite.rule import NodeView, require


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


def windows_of(node: NodeView, unit_strides: bool = False) -> list[Window]:
    count = node.x.rank - 2
    kernel = node.setting("kernel_shape") or node.inputs[1].shape[2:]
    strides, dilations = (node.setting(name, [1] * count) for name in ("strides", "dilations"))
    strides = [1] * count if unit_strides else strides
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
            size = node.x.sizes[at + 2]
            total = span - 1 - (0 if size is None else (size - 1) % stride)
            # Spare padding after the last window does no harm, so only that before the first must be fixed.
            is_fixed = size is not None or same_pads(mode, total)[0] == same_pads(mode, span - stride)[0]
            require(is_fixed, "its padding depends on a size that can vary")
            require(span >= stride or node.op_type == "Conv", "runtimes differ on a pool that skips some input")
        if total is not None:
            before, after = same_pads(mode, total)
        windows.append(Window(at + 2, kernel[at], stride, dilations[at], before, after))
    return windows


def same_pads(mode: str, total: int) -> tuple[int, int]:
    total = max(total, 0)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return before, total - before


def pads_of(windows: list[Window]) -> list[int]:
    return [each.before for each in windows] + [each.after for each in windows]


def overhang(node: NodeView, window: Window) -> int:
    """How far `ceil_mode` lets the last window reach past the padding."""
    if not node.setting("ceil_mode") or window.stride == 1 or node.setting("auto_pad").startswith("SAME"):
        return 0
    if node.x.sizes[window.axis] is None and window.after + window.stride <= window.span:
        return window.stride - 1  # The most at any size, and too little to make a further window.
    end = (node.y.size(window.axis) - 1) * window.stride + window.span
    return max(end - window.before - node.x.size(window.axis) - window.after, 0)


def divisors(node: NodeView, window: Window) -> np.ndarray:
    """How many taps an AveragePool counts for each output along this axis."""
    size, taps = node.x.size(window.axis), window.taps(node.y.size(window.axis))
    low, high = (-window.before, size + window.after) if node.setting("count_include_pad") else (0, size)
    return ((low <= taps) & (taps < high)).sum(axis=1)
