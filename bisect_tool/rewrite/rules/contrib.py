"""The fused operators that onnxruntime's optimisers leave in a model, as the standard ones that they stand for.

SkipLayerNormalization = norm(x + skip + bias)    EmbedLayerNormalization = norm(words + positions + segments)
The Simplified ones divide by the root mean square, and subtract no mean.
"""

import numpy as np

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.rules.formulas import gelu

FORMULAS = "BiasGelu FastGelu FusedConv FusedGemm FusedMatMul Gelu QuickGelu"
NORMALISATIONS = (
    "EmbedLayerNormalization LayerNormalization SimplifiedLayerNormalization SkipLayerNormalization "
    "SkipSimplifiedLayerNormalization"
)
PARAMETERS = {"Clip": ("min", "max"), "HardSigmoid": ("alpha", "beta"), "LeakyRelu": ("alpha",)}


@rewrite("contrib-formula", "it is the standard operators that onnxruntime fused", FORMULAS, contrib=True)
def contrib_formula(node: NodeView, g: Builder) -> str:
    x, settings = node.x, node.attributes
    if node.op_type == "QuickGelu":
        return g.Mul(x, g.Sigmoid(g.Mul(x, settings.get("alpha", 1.702))))
    if node.op_type.endswith("Gelu"):
        return gelu(g, g.Add(*node.inputs) if node.optional(1) else x, node.op_type == "FastGelu")
    if node.op_type == "FusedMatMul":
        return _matmul(node, g)
    activation = settings.pop("activation", "Identity")
    values = settings.pop("activation_params", None) or [
        settings.pop(key) for key in ("activation_alpha", "activation_beta") if key in settings
    ]
    require(activation in (*PARAMETERS, "Identity", "Relu", "Sigmoid", "Tanh"), "its activation is an unusual one")
    y = g.op(node.op_type.removeprefix("Fused"), *node.proto.input[:3], **settings)
    y = g.Add(y, node.optional(3)) if node.optional(3) else y
    return g.op(activation, y, **dict(zip(PARAMETERS.get(activation, ()), values, strict=False)))


def _matmul(node: NodeView, g: Builder) -> str:
    settings, operands = node.attributes, list[Operand]()
    for side, value in zip("AB", node.inputs, strict=True):
        perm = list(range(value.rank))
        if settings.get(f"transBatch{side}"):
            perm = [*perm[1:-1], 0, perm[-1]]
        if settings.get(f"trans{side}"):
            perm[-2:] = perm[-2:][::-1]
        operands.append(value if perm == sorted(perm) else g.Transpose(value, perm=perm))
    y, alpha = g.MatMul(*operands), settings.get("alpha", 1)
    return y if alpha == 1 else g.Mul(y, alpha)


@rewrite("contrib-normalisation", "it is written out in means and quotients", NORMALISATIONS, contrib=True)
def contrib_normalisation(node: NodeView, g: Builder) -> list[str]:
    kind, at = node.op_type, node.optional
    require(node.y.dtype == np.float32, "its statistics need float32")
    if kind.startswith("Embed"):
        return _embedded(node, g)
    if not kind.startswith("Skip"):
        axes = list(range(node.attributes.get("axis", -1) % node.x.rank, node.x.rank))
        return [_normalised(node, g, node.x, at(1), at(2), axes)]
    shift, bias = (None, at(3)) if "Simplified" in kind else (at(3), at(4))
    total = g.Add(g.Add(node.x, at(1)), bias) if bias else g.Add(node.x, at(1))
    return [_normalised(node, g, total, at(2), shift, [node.x.rank - 1]), "", "", total]


def _embedded(node: NodeView, g: Builder) -> list[str]:
    at, length = node.optional, g.size(node.x, 1)
    if at(8):
        places = g.Gather(at(3), at(8), axis=0)
    else:
        places = g.Slice(at(3), starts=[0], ends=length if isinstance(length, str) else [length], axes=[0])
    total = g.Add(g.Gather(at(2), node.x, axis=0), places)
    total = g.Add(total, g.Gather(at(4), at(1), axis=0)) if at(1) else total
    if (mask := at(7)) and any(map(node.scope.is_used, node.proto.output[1:2])):
        g.require_within(mask, Range(0, 1), "may hold more than 0 and 1")
    lengths = g.ReduceSum(at(7), axes=[1], keepdims=0) if at(7) else ""
    return [_normalised(node, g, total, at(5), at(6), [2]), lengths, total]


def _normalised(node: NodeView, g: Builder, x: Operand, scale: Operand, shift: Operand, axes: list[int]) -> str:
    usual = 1e-12 if node.proto.domain else 1e-5
    if "Simplified" not in node.op_type:
        x = g.Sub(x, g.ReduceMean(x, axes=axes, keepdims=1))
    variance = g.ReduceMean(g.Mul(x, x), axes=axes, keepdims=1)
    y = g.Mul(g.Div(x, g.Sqrt(g.Add(variance, np.float32(node.attributes.get("epsilon", usual))))), scale)
    return g.Add(y, shift) if shift else y
