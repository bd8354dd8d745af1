"""LpPool(x) = (the window's size times AveragePool(|x| ^ p), padding included) ^ (1 / p)."""

import math

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("lp-pool-as-average", "it is a root of an AveragePool of powers", "LpPool")
def lp_pool_as_average(node: NodeView, g: Builder) -> str:
    require(not node.setting("ceil_mode"), "its last window may be smaller than the others")
    power, window = node.setting("p"), node.attributes | {"p": None}
    mean = g.AveragePool(g.Pow(g.Abs(node.x), power), count_include_pad=1, **window)
    return g.Pow(g.Mul(mean, math.prod(node.setting("kernel_shape"))), 1 / power)
