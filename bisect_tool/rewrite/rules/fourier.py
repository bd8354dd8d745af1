"""DFT(x) = x @ exp(-2 pi i n k / length), in real and imaginary parts. STFT = a Conv with those columns, windowed."""

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("dft-as-matmul", "it is a MatMul with sines and cosines", "DFT")
def dft_as_matmul(node: NodeView, g: Builder) -> str:
    x, inverse, onesided = node.x, node.setting("inverse"), node.setting("onesided")
    require(not (inverse and onesided), "it restores a real signal from half a spectrum")
    axis, last = node.setting("axis", -2) % x.rank, x.rank - 1
    length = node.setting("dft_length", x.size(axis))
    basis = _basis(x.size(axis), length, onesided)
    basis = basis.conj() / length if inverse else basis
    g.require_finite(x)
    parts = [g.slice(x, last, at, at + 1) for at in range(x.size(last))]

    def summed(*matrices: np.ndarray) -> str:
        first, *rest = (g.mix(part, x.rank, axis, matrix) for part, matrix in zip(parts, matrices, strict=False))
        return g.Add(first, *rest) if rest else first

    return g.Concat(summed(basis.real, -basis.imag), summed(basis.imag, basis.real), axis=last)


@rewrite("stft-as-conv", "it is a Conv with windowed sines and cosines", "STFT")
def stft_as_conv(node: NodeView, g: Builder) -> str:
    kernel, step = _kernel(node, g)
    frames = g.Conv(g.Reshape(node.x, [0, 1, -1]), kernel, kernel_shape=kernel.shape[2:], strides=[step], pads=[0, 0])
    return g.Reshape(g.Transpose(frames, perm=[0, 2, 1]), [0, 0, len(kernel) // 2, 2])


@rewrite("stft-as-2d-conv", "it is a 2-D Conv with windowed sines and cosines", "STFT")
def stft_as_2d_conv(node: NodeView, g: Builder) -> str:
    """For converters that fix a free length in a 1-D Conv, or in a Reshape that copies sizes."""
    require(None in node.x.sizes, "its sizes are fixed")
    (kernel, step), batch = _kernel(node, g), g.size(node.x, 0)
    row = g.Reshape(node.x, g.shape([batch, 1, 1, -1]))
    frames = g.Conv(row, kernel[:, None], kernel_shape=kernel.shape[1:], strides=[1, step], pads=[0] * 4)
    return g.Reshape(g.Transpose(frames, perm=[0, 3, 2, 1]), g.shape([batch, -1, len(kernel) // 2, 2]))


def _kernel(node: NodeView, g: Builder) -> tuple[np.ndarray, int]:
    """An STFT's as [bins * 2, 1, window], and its stride."""
    require(node.x.rank == 3 and node.x.size(2) == 1, "its signal is not real")
    window = np.array(node.setting("window") or np.ones(node.setting("frame_length")))
    basis = _basis(len(window), len(window), node.setting("onesided")).T * window
    kernel = np.stack([basis.real, basis.imag], axis=1).reshape(-1, 1, len(window)).astype(node.x.dtype)
    step = int(node.inputs[1].array.item())
    g.require_finite(node.x)
    g.require_not_empty(node.x)
    return kernel, step


def _basis(size: int, length: int, onesided: bool) -> np.ndarray:
    """Samples past `length` count for nothing."""
    bins = length // 2 + 1 if onesided else length
    require_small(size * bins)
    samples = np.arange(size)[:, None]
    return np.exp(-2j * np.pi * samples * np.arange(bins) / length) * (samples < length)
