"""scatter = reduce(x, Gather(updates, which update lands at each place)), once for each repeat of a place.

With indices that vary, a sum is x + onehot(indices)' @ updates.
"""

import math

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.thresholds import MOST_SCATTER_REPEATS

REDUCTIONS = {"add": ("Add", 0), "mul": ("Mul", 1), "max": ("Max", -np.inf), "min": ("Min", np.inf)}


@rewrite("scatter-as-gather", "each output gathers its own updates", "Scatter ScatterElements ScatterND")
def scatter_as_gather(node: NodeView, g: Builder) -> str:
    x, _, updates = node.inputs
    size, reduction = math.prod(x.shape), node.setting("reduction", "none")
    require_small(2 * size)
    targets = _targets(node).ravel()
    require(reduction in ("none", "add", "mul") or x.dtype.kind == "f", "integers have no infinity to compare with")
    y, flat = g.Reshape(x, [-1]), g.reshaped(updates, [-1])
    if reduction == "none":
        require(len(np.unique(targets)) == len(targets), "it writes a place twice, and ONNX leaves the result open")
        sources = np.arange(size)
        sources[targets] = size + np.arange(len(targets))
        return g.Reshape(g.Gather(g.Concat(y, flat, axis=0), sources, axis=0), list(x.shape))
    require(
        np.bincount(targets).max(initial=0) <= MOST_SCATTER_REPEATS,
        f"it updates a place more than {MOST_SCATTER_REPEATS} times",
    )
    if reduction in ("max", "min"):
        g.require_not_nan(x, updates)
    operator, neutral = REDUCTIONS[reduction]
    padded, pending = g.Concat(flat, np.array([neutral], x.dtype), axis=0), np.arange(len(targets))
    while pending.size:
        places, first = np.unique(targets[pending], return_index=True)
        sources = np.full(size, len(targets))
        sources[places] = pending[first]
        y, pending = g.op(operator, y, g.Gather(padded, sources, axis=0)), np.delete(pending, first)
    return g.Reshape(y, list(x.shape))


def _targets(node: NodeView) -> np.ndarray:
    """For each update, its place in the flattened data."""
    indices, places = node.inputs[1].array, np.arange(math.prod(node.x.shape)).reshape(node.x.shape)
    if node.op_type == "ScatterND":
        return places[tuple(np.moveaxis(indices, -1, 0))]
    grid = np.indices(indices.shape)
    grid[node.axis] = indices
    return places[tuple(grid)]


@rewrite("scatter-as-matmul", "its updates are summed by a MatMul with one-hot rows", "ScatterND")
def scatter_as_matmul(node: NodeView, g: Builder) -> str:
    x, indices, updates = node.inputs
    require(node.setting("reduction") == "add" and x.dtype.kind == "f", "it does not add floats")
    depth, count = indices.size(-1), math.prod(indices.shape[:-1])
    sizes = np.array(x.shape[:depth], np.int64)
    require_small(int(sizes.prod()) * count)
    g.require_finite(updates)
    rows = g.Reshape(indices, [count, depth])
    rows = g.Add(rows, g.Mul(g.cast(g.Less(rows, [0]), np.int64), sizes))
    strides = np.array([[sizes[axis + 1 :].prod()] for axis in range(depth)], np.float32)
    places = g.Reshape(g.MatMul(g.cast(rows, np.float32), strides), [1, count])
    distance = g.Abs(g.Sub(places, np.arange(sizes.prod(), dtype=np.float32)[:, None]))
    hits = g.cast(g.Less(distance, np.float32(0.5)), x.dtype)
    return g.Add(x, g.Reshape(g.MatMul(hits, g.reshaped(updates, [count, -1])), list(x.shape)))
