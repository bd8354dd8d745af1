"""onnxruntime's Attention and MultiHeadAttention = softmax(scale q k' + bias + mask) v, for each head.

Attention first projects its one input into q, k and v. A key that the mask leaves out gets `mask_filter_value`.
"""

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


@rewrite("contrib-attention", "it is written out in MatMul and Softmax", "Attention MultiHeadAttention", contrib=True)
def contrib_attention(node: NodeView, g: Builder) -> str:
    settings, at, projects = node.attributes, node.optional, node.op_type == "Attention"
    require(not at(4 if projects else 6) and not settings.get("do_rotary"), "it has a cache, or rotates its keys")
    require(node.x.dtype == np.float32, "it does not compute in float32")
    g.require_not_empty(*node.inputs)
    parts, widths = _projected(node, g) if projects else _given(node, g)
    heads, keys = settings["num_heads"], node.x if projects else node.inputs[1]
    q, k, v = (
        g.Transpose(g.Reshape(part, [0, -1, heads, width // heads]), perm=perm)
        for part, width, perm in zip(parts, widths, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scores = g.Mul(g.MatMul(q, k), settings.get("scale") or (widths[0] // heads) ** -0.5)
    scores = g.Add(scores, at(5)) if at(5) else scores
    if mask := at(3 if projects else 4):
        scores = g.Add(scores, g.Mul(g.Sub(1, _kept(g, mask, node.x, keys)), settings.get("mask_filter_value", -1e4)))
    if settings.get("unidirectional"):
        require(projects or node.x.size(1) == keys.size(1), "its queries and keys differ in number")
        ahead = g.Sub(g.Reshape(g.positions(keys, 1), [1, -1]), g.Reshape(g.positions(keys, 1), [-1, 1]))
        scores = g.Add(scores, g.Mul(_step(g, ahead), np.finfo(np.float32).min))
    mixed = g.MatMul(g.Softmax(scores, axis=3), v)
    return g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, -1, widths[2]])


def _projected(node: NodeView, g: Builder) -> tuple[list[Operand], list[int]]:
    weights = node.inputs[1].array
    widths = node.attributes.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    parts = [g.MatMul(node.x, each.copy()) for each in np.split(weights, np.cumsum(widths[:2]), axis=1)]
    return _with_bias(g, list(parts), node.optional(2), widths), widths


def _given(node: NodeView, g: Builder) -> tuple[list[Operand], list[int]]:
    parts = [each for at in range(3) if (each := node.optional(at)) and each.rank == 3]
    require(len(parts) == 3, "its inputs are packed")
    widths = [each.size(2) for each in parts]
    return _with_bias(g, list(parts), node.optional(3), widths), widths


def _with_bias(g: Builder, parts: list[Operand], bias: Value | None, widths: list[int]) -> list[Operand]:
    if bias is None:
        return parts
    return [g.Add(*pair) for pair in zip(parts, np.split(bias.array, np.cumsum(widths[:2])), strict=True)]


def _kept(g: Builder, mask: Value, queries: Value, keys: Value) -> str:
    """1 for each key that counts, in four dims. A mask is either that already, or the length of each sequence."""
    require(mask.rank <= 3, "its mask is for the longest sequence")
    numbers = g.cast(mask, np.float32)
    if mask.rank > 1:
        return _step(g, g.Unsqueeze(numbers, axes=[1, 2] if mask.rank == 2 else [1]))
    require(mask.sizes[0] == queries.sizes[0], "its mask has start positions too")
    return _step(g, g.Sub(g.Reshape(numbers, [-1, 1, 1, 1]), g.positions(keys, 1)))


def _step(g: Builder, whole_numbers: str) -> str:
    return g.Min(g.Relu(whole_numbers), 1)
