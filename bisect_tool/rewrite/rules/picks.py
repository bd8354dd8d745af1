"""Gather(x, constant indices) = a Concat of one Slice for each run of neighbours = x @ M, with one-hot columns.

These are for targets with no Gather, and so follow the many rewrites that end in one.
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.thresholds import MOST_SLICES


@rewrite("gather-as-slices", "it is a Concat of Slices", "Gather")
def gather_as_slices(node: NodeView, g: Builder) -> str:
    places = _places(node)
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    require(len(runs) <= MOST_SLICES, f"it would take more than {MOST_SLICES} Slices")
    spans = [(int(run[0]), int(run[-1]) + 1) for run in runs]
    parts = {span: g.slice(node.x, node.axis, *span) for span in dict.fromkeys(spans)}
    return _shaped(node, g, g.joined([parts[span] for span in spans], node.axis))


@rewrite("gather-as-matmul", "it is a MatMul with one-hot columns", "Gather")
def gather_as_matmul(node: NodeView, g: Builder) -> str:
    require(node.x.dtype.kind == "f", "its input is not a float")
    places, size = _places(node), node.x.size(node.axis)
    require_small(size * len(places))
    g.require_finite(node.x)
    return _shaped(node, g, g.mix(node.x, node.x.rank, node.axis, np.arange(size)[:, None] == places))


def _places(node: NodeView) -> np.ndarray:
    places = node.inputs[1].array.ravel()
    require(places.size, "it takes nothing")
    return places % node.x.size(node.axis) if (places < 0).any() else places


def _shaped(node: NodeView, g: Builder, y: str) -> str:
    rank = node.inputs[1].rank
    if rank > 1:
        return g.Reshape(y, list(node.y.shape))
    if not rank and node.y.rank and node.y.sizes.count(None) <= 1:  # pnnx makes a Slice and a Squeeze one node again.
        return g.Reshape(y, [-1 if size is None else size for size in node.y.sizes])
    return y if rank else g.Squeeze(y, axes=[node.axis])
