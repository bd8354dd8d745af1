"""Biases that make up for rounded weights. The quantiser is given them, and the model to compare with is not."""

import numpy as np

from bisect_tool.repair.quantised import Quantised
from bisect_tool.repair.result import Change
from bisect_tool.rewrite.rule import NodeView
from bisect_tool.text import counted

STEPS = 127  # On each side of zero, for each output channel: how the quantisers round weights.


def with_corrected_biases(variant: Quantised) -> Quantised | None:
    """bias + (weights - rounded weights) @ mean(x), so that rounding the weights shifts no channel's mean."""
    if variant.converter.biases:
        return None
    graph, invariants = variant.graph, variant.invariants
    biases = {}
    for node in (
        NodeView(each.proto, invariants.scope()) for each in graph.operators if each.op_type in ("Conv", "Gemm")
    ):
        bias = node.optional(2)
        if bias and bias.name in graph.initializers and bias.only_reader and node.inputs[1].is_constant:
            shift = bias_shift(node, invariants.values[node.x.name]) if node.x.name in invariants.values else None
            if shift is not None and shift.shape == bias.shape:
                biases[bias.name] = (bias.array + shift).astype(bias.dtype)
    text = f"The biases of {counted(len(biases), 'node')} make up for the rounding of their weights."
    return variant.tuned(Change("setting", text), biases=biases) if biases else None


def bias_shift(node: NodeView, x: np.ndarray) -> np.ndarray | None:
    weights = node.inputs[1].array.astype(np.float64)
    if node.op_type == "Gemm":
        if node.setting("transA") or (node.setting("alpha"), node.setting("beta")) != (1, 1):
            return None
        weights = weights if node.setting("transB") else weights.T
    weights = weights.reshape(*weights.shape[:2], -1)
    step = np.maximum(np.abs(weights).max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny) / STEPS
    lost = (weights - np.round(weights / step) * step).sum(axis=2)
    means = x.mean(axis=(0, *range(2, x.ndim)), dtype=np.float64).reshape(-1, 1, lost.shape[1])  # For each group.
    return (lost.reshape(len(means), -1, lost.shape[1]) * means).sum(axis=2).ravel()
