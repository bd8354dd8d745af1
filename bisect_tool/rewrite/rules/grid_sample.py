"""GridSample on a grid that the model computes.

Reflection = border padding on the grid folded into -1..1, which is |(grid - 1) mod 4 - 2| - 1.
Without GridSample: the sum, over the pixels around each point, of a Gather times the pixel's weight.
"""

import itertools
from functools import reduce

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("reflected-grid", "the grid is reflected first, and then sampled with border padding", "GridSample")
def reflected_grid(node: NodeView, g: Builder) -> list[str]:
    require(node.setting("padding_mode") == "reflection", "it does not reflect")
    require("cubic" not in node.setting("mode"), "it is cubic")
    require(node.setting("mode") != "nearest", "folding the grid would move its ties")
    g.require_finite(*node.inputs)
    return g.again(node, node.x, _folded(g, node.inputs[1]), padding_mode="border")


@rewrite("sampling-as-gather", "it is a weighted sum of Gathers", "GridSample")
def sampling_as_gather(node: NodeView, g: Builder) -> str:
    require(node.x.rank == 4 and node.x.dtype == np.float32, "its input is no image of float32")
    (count, channels, height, width), points = node.x.shape, node.inputs[1].shape[1:3]
    require(count * height * width <= 2**24, "its positions do not fit a float")
    grid = g.Reshape(node.inputs[1], [count, -1, 2])
    g.require_finite(*node.inputs)
    pixels = g.Reshape(g.Transpose(node.x, perm=[0, 2, 3, 1]), [-1, channels])
    starts = np.arange(count, dtype=np.float32).reshape(-1, 1, 1) * height * width
    columns, rows = (_taps(node, g, g.slice(grid, 2, at, at + 1), size) for at, size in enumerate((width, height)))
    terms = []
    for (column, across), (row, down) in itertools.product(columns, rows):
        places = g.cast(g.Reshape(g.Add(g.Add(g.Mul(row, width), column), starts), [-1]), np.int64)
        terms.append(g.Mul(g.Gather(pixels, places, axis=0), g.Reshape(g.Mul(across, down), [-1, 1])))
    return g.Transpose(g.Reshape(reduce(g.Add, terms), [count, *points, channels]), perm=[0, 3, 1, 2])


def _folded(g: Builder, grid: Operand) -> str:
    shifted = g.Sub(grid, 1)
    return g.Sub(g.Abs(g.Sub(g.Sub(shifted, g.Mul(g.Floor(g.Mul(shifted, 0.25)), 4)), 2)), 1)


def _cubic(g: Builder, distance: str, is_near: bool) -> str:
    """Keys' kernel with a = -0.75, up to a distance of 1 or beyond it."""
    first, *factors = (1.25, -2.25, 0, 1) if is_near else (-0.75, 3.75, -6, 3)
    weight = g.Add(g.Mul(distance, first), factors[0])
    for factor in factors[1:]:
        weight = g.Add(g.Mul(weight, distance), factor) if factor else g.Mul(weight, distance)
    return weight


def _taps(node: NodeView, g: Builder, coordinate: str, size: int) -> list[tuple[str, str]]:
    """Along one axis: the pixels that a point reads, held inside the image, and their weights."""
    corners = node.setting("align_corners")
    # In the reference's order, so that the same points are ties.
    shifted = g.Add(coordinate, 1)
    place = g.Mul(g.Mul(shifted, 0.5), size - 1) if corners else g.Mul(g.Sub(g.Mul(shifted, size), 1), 0.5)
    if node.setting("mode") == "nearest":
        taps = [(g.Round(place), g.Add(g.Mul(place, 0), 1))]
    else:
        low = g.Floor(place)
        share = g.Sub(place, low)
        taps = [(low, g.Sub(1, share)), (g.Add(low, 1), share)]
        if "cubic" in node.setting("mode"):
            taps = [(g.Add(low, at), _cubic(g, g.Abs(g.Sub(share, at)), at in (0, 1))) for at in (-1, 0, 1, 2)]
    if node.setting("padding_mode") == "reflection" and size > 1:
        half = (size - corners) / 2
        middle = (size - 1) / 2
        taps = [(g.Round(g.Add(g.Mul(_folded(g, g.Div(g.Sub(at, middle), half)), half), middle)), w) for at, w in taps]
    held = [g.Min(g.Max(pixel, 0), size - 1) for pixel, _ in taps]
    if node.setting("padding_mode") != "zeros":
        return [(inside, weight) for inside, (_, weight) in zip(held, taps, strict=True)]
    return [
        (inside, g.Mul(weight, g.Relu(g.Sub(1, g.Abs(g.Sub(pixel, inside))))))
        for inside, (pixel, weight) in zip(held, taps, strict=True)
    ]
