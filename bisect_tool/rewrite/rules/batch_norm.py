"""BatchNormalization(x) = x k + (bias - mean k) for each channel, where k = scale / sqrt(variance + epsilon)."""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("batchnorm-as-affine", "it is a Mul and an Add for each channel", "BatchNormalization")
def batchnorm_as_affine(node: NodeView, g: Builder) -> str:
    require(not node.setting("training_mode") and node.setting("spatial", 1), "it does not use stored statistics")
    x, *settings = node.inputs
    shape, epsilon = [1, -1, *[1] * (x.rank - 2)], node.setting("epsilon")
    if all(each.is_constant for each in settings):
        scale, bias, mean, variance = (each.array.astype(np.float64).reshape(shape) for each in settings)
        with np.errstate(all="ignore"):
            factor = scale / np.sqrt(variance + epsilon)
        return g.Add(g.Mul(x, factor.astype(x.dtype)), (bias - mean * factor).astype(x.dtype))
    g.require_finite(*settings)
    gain, shift, centre, spread = (g.reshaped(each, shape) for each in settings)
    return g.Add(g.Mul(g.Sub(x, centre), g.Div(gain, g.Sqrt(g.Add(spread, epsilon)))), shift)
