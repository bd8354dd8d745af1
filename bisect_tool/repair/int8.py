"""Ways to quantise a model better. They change what the quantiser is given, and not the model to compare with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bisect_tool.repair.result import Change
from bisect_tool.repair.variant import Variant
from bisect_tool.rewrite.rule import NodeView
from bisect_tool.targets.contract import Capability
from bisect_tool.targets.converter import Converter
from bisect_tool.text import counted, listed, quoted

STEPS = 127  # On each side of zero, for each output channel: how the quantisers round weights.


def with_floats_kept(variant: Variant, labels: Sequence[str]) -> Variant | None:
    """These nodes too are left in float."""
    target = variant.target
    if not (isinstance(target, Converter) and target.calibration and Capability.KEEPS_FLOAT in target.capabilities):
        return None
    nodes = [variant.graph.by_label[label] for label in labels]
    kept = (*target.calibration.keep_float, *(node.writes[0] for node in nodes))
    names = listed(dict.fromkeys(quoted(variant.origins[node.proto].label) for node in nodes))
    change = Change("setting", f"{counted(len(nodes), 'node')} left in float: {names}.")
    return variant.with_target(change, calibration=replace(target.calibration, keep_float=kept))


def with_corrected_biases(variant: Variant) -> Variant | None:
    """bias + (weights - rounded weights) @ mean(x), so that rounding the weights shifts no channel's mean."""
    target, graph, invariants = variant.target, variant.graph, variant.invariants
    if not isinstance(target, Converter) or target.biases:
        return None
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
    return variant.with_target(Change("setting", text), biases=biases) if biases else None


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
