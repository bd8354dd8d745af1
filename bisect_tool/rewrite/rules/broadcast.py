"""op(x, c) = op(x, c with the output's rank) = op(x, c repeated to the output's shape), for a constant c."""

import math

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite

BROADCASTING = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min "
    "Mod Mul Or PRelu Pow Sub Sum Where Xor"
)


@rewrite("full-rank", "its inputs are given the output's rank", BROADCASTING)
def full_rank(node: NodeView, g: Builder) -> list[str]:
    rank = node.y.rank
    require(any(each.rank < rank for each in node.inputs), "its inputs have the output's rank already")
    inputs = [
        each
        if each.rank == rank
        else each.array[(None,) * (rank - each.rank)]
        if each.is_constant
        else g.Unsqueeze(each, axes=list(range(rank - each.rank)))
        for each in node.inputs
    ]
    return g.again(node, *inputs)


@rewrite("broadcast-constants", "its constants are repeated to the output's shape", f"{BROADCASTING} Gemm")
def broadcast_constants(node: NodeView, g: Builder) -> list[str]:
    shape = tuple(1 if size is None else size for size in node.y.sizes)
    candidates = node.inputs[2:] if node.op_type == "Gemm" else node.inputs
    small = [each for each in candidates if each.is_constant and each.shape != np.broadcast_shapes(each.shape, shape)]
    require(small, "no constant of it is broadcast")
    require_small(math.prod(shape))
    full = {each: np.broadcast_to(each.array, np.broadcast_shapes(each.shape, shape)).copy() for each in small}
    return g.again(node, *(full.get(each, each) for each in node.inputs))
