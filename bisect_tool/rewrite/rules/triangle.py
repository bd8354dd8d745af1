"""Trilu(x) = x times a triangle of ones."""

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("triangle-as-product", "it is a product with a triangle of ones", "Trilu")
def triangle_as_product(node: NodeView, g: Builder) -> str:
    require(node.x.dtype.kind != "b", "it has booleans")
    rows, columns = node.x.size(-2), node.x.size(-1)
    require_small(rows * columns)
    g.require_finite(node.x)
    diagonal = int(np.clip(np.ravel(node.setting("k", 0))[0], -rows, columns))
    ones = (np.triu if node.setting("upper") else np.tril)(np.ones((rows, columns), node.x.dtype), diagonal)
    return g.Mul(node.x, ones[(None,) * (node.x.rank - 2)])
