"""a @ v = squeeze(a @ v[:, None]) for a vector on either side, and (a @ b)[i, j] = sum over k of a[i, k] b[k, j]."""

import math

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.thresholds import MOST_PRODUCTS


@rewrite("vector-as-matrix", "its vector is a matrix with one row or column", "MatMul")
def vector_as_matrix(node: NodeView, g: Builder) -> str:
    a, b = node.inputs
    require(1 in (a.rank, b.rank), "neither input is a vector")
    rank = max(a.rank, b.rank, 2)
    y = g.MatMul(g.reshaped(a, [1, -1]) if a.rank == 1 else a, g.reshaped(b, [-1, 1]) if b.rank == 1 else b)
    return g.Squeeze(y, axes=[axis for axis, each in ((rank - 2, a), (rank - 1, b)) if each.rank == 1])


@rewrite("matmul-as-sum", "it is a Mul and a ReduceSum", "MatMul")
def matmul_as_sum(node: NodeView, g: Builder) -> str:
    a, b = node.inputs
    require(min(a.rank, b.rank) >= 2, "an input is a vector")
    require(math.prod(node.y.shape) * a.size(-1) <= MOST_PRODUCTS, "its products would take too much memory")
    products = g.Mul(g.Unsqueeze(a, axes=[a.rank]), g.Unsqueeze(b, axes=[b.rank - 2]))
    return g.ReduceSum(products, axes=[node.y.rank - 1], keepdims=0)
