"""Gemm(a, b, c) = alpha MatMul(a', b') + beta c, where ' is a transpose if one is asked for."""

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite


def _turned(g: Builder, value: Value, turn: int) -> str:
    if turn and not value.is_constant:
        return g.Transpose(value, perm=[1, 0])
    return g.name_of(value.array.T.copy() if turn else value)


@rewrite("gemm-as-matmul", "it is a MatMul and an Add", "Gemm")
def gemm_as_matmul(node: NodeView, g: Builder) -> str:
    alpha, beta, bias = node.setting("alpha"), node.setting("beta"), node.optional(2)
    require(node.x.dtype.kind == "f", "its inputs are not floats")
    y = g.MatMul(_turned(g, node.x, node.setting("transA")), _turned(g, node.inputs[1], node.setting("transB")))
    y = y if alpha == 1 else g.Mul(y, alpha)
    return y if bias is None or beta == 0 else g.Add(y, bias if beta == 1 else g.Mul(bias, beta))
