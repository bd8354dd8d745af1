"""op(a, b) = reshape(op(flat(a), flat(b))), where each input is first tiled to the output's shape, in three dims."""

import math

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand, require_small
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite
from bisect_tool.rewrite.rules.broadcast import BROADCASTING


@rewrite("flat-elementwise", "it works on flat tensors, so that nothing is broadcast or laid out", BROADCASTING)
def flat_elementwise(node: NodeView, g: Builder) -> str:
    shape = node.y.shape
    require(len(shape) > 1 and all(shape), "its output is flat already, or empty")
    return g.Reshape(g.again(node, *(_flat(g, each, shape) for each in node.inputs))[0], list(shape))


def _flat(g: Builder, value: Value, wanted: tuple[int, ...]) -> Operand:
    shape = [1] * (len(wanted) - value.rank) + list(value.shape)
    if value.is_constant and value.array.size > 1:
        require_small(math.prod(wanted))
        return np.broadcast_to(value.array, wanted).flatten()
    if math.prod(shape) == 1:
        return g.reshaped(value, [1])
    tiled = value.name
    for axis, size in enumerate(wanted):
        if shape[axis] != size:
            tiled = g.Tile(g.Reshape(tiled, [math.prod(shape[:axis]), 1, -1]), [1, size, 1])
            shape[axis] = size
    return g.Reshape(tiled, [-1])
