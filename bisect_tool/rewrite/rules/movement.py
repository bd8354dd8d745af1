"""An operator that only moves values = reshape(Gather(flat(x), where each output comes from)).

The positions are those that the reference gives when it runs the node on 1, 2, 3, ... A 0 there is a zero in y.
"""

import math

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite

OPERATORS = (
    "CenterCropPad Compress DepthToSpace Expand Gather GatherElements GatherND Pad ReverseSequence Slice SpaceToDepth "
    "Tile Transpose Trilu"
)


@rewrite("moves-as-gather", "it is one Gather from its flattened input, or a Reshape", OPERATORS)
def moves_as_gather(node: NodeView, g: Builder) -> str:
    x, count = node.x, math.prod(node.x.shape)
    fill = node.op_type == "Pad" and (node.setting("constant_value") or node.setting("value"))
    require(not np.any(fill), "it pads with a value other than zero")
    settings = [value.array if (value := node.optional(at)) else None for at in range(1, len(node.proto.input))]
    require_small(2 * max(count, math.prod(node.y.shape)))
    numbers = np.arange(1, count + 1, dtype=np.float32).reshape(x.shape)
    sources = g.measure(lambda probe: probe.again(node, numbers, *settings)).astype(np.int64)
    require(sources.size, "its output is empty")
    if np.array_equal(sources.ravel(), numbers.ravel()):
        return g.Reshape(x, list(sources.shape))
    flat = g.Reshape(x, [-1])
    if sources.all():
        sources -= 1
    else:
        flat = g.Concat(np.zeros(1, x.dtype), flat, axis=0)
    return g.Reshape(g.Gather(flat, np.ravel(sources), axis=0), list(sources.shape))
