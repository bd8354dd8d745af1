"""RotaryEmbedding(x) = x c + (x @ R) s, where R swaps the two values of each pair and negates the first.

c and s hold each pair's cosine and sine at both of its places, and 1 and 0 where nothing is rotated.
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


@rewrite("rotation-as-matmul", "its pairs are swapped by a MatMul", "RotaryEmbedding")
def rotation_as_matmul(node: NodeView, g: Builder) -> str:
    x, positions = node.x, node.optional(3)
    require(x.dtype == np.float32, "it does not compute in float32")
    g.require_finite(*node.inputs[:3])
    g.require_not_empty(x)
    heads = 1 if x.rank == 4 else node.setting("num_heads")
    width = x.size(x.rank - 1) // heads
    pairs = np.arange((node.setting("rotary_embedding_dim") or width) // 2)
    first, second = (2 * pairs, 2 * pairs + 1) if node.setting("interleaved") else (pairs, pairs + len(pairs))
    swap, spread = np.zeros((width, width), np.float32), np.zeros((len(pairs), width), np.float32)
    swap[second, first], swap[first, second] = -1, 1
    spread[pairs, first] = spread[pairs, second] = 1
    spread = np.tile(spread, heads)

    def at_every_place(cache: Value) -> Operand:
        rows = g.MatMul(g.Gather(cache, positions, axis=0) if positions else cache, spread)
        return g.Unsqueeze(rows, axes=[1]) if x.rank == 4 else rows

    swapped = g.MatMul(x if heads == 1 else g.Reshape(x, [0, -1, width]), swap)
    swapped = swapped if heads == 1 else g.Reshape(swapped, [0, -1, heads * width])
    cosines = g.Add(at_every_place(node.inputs[1]), 1 - spread.sum(0))
    return g.Add(g.Mul(x, cosines), g.Mul(swapped, at_every_place(node.inputs[2])))
