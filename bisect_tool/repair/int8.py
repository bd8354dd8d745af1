"""Ways to quantise a model better. They change what the quantiser is given, and not the model to compare with."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.repair.result import Change
from bisect_tool.repair.variant import Variant
from bisect_tool.rewrite.rule import NodeView
from bisect_tool.targets.contract import Capability
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.text import counted, listed, quoted

STEPS = 127  # On each side of zero, for each output channel: how the quantisers round weights.


def with_floats_kept(variant: Variant, labels: Sequence[str]) -> Variant | None:
    """These nodes too are left in float."""
    target = copy(variant.target)
    if not (isinstance(target, Converter) and target.calibration and Capability.KEEPS_FLOAT in target.capabilities):
        return None
    kept = [variant.graph.by_label[label].writes[0] for label in labels]
    target.calibration = replace(target.calibration, keep_float=(*target.calibration.keep_float, *kept))
    text = f"{counted(len(kept), 'node')} left in float: {listed(map(quoted, labels))}."
    return variant.changed(None, Change("setting", text), target=target)


def with_wider_calibration(variant: Variant, more: Iterable[Tensors]) -> Variant:
    """Ranges from a few samples clip the next one."""
    target = copy(variant.target)
    assert isinstance(target, Converter) and target.calibration
    old, feeds = target.calibration, (variant.interface.feeds(variant.graph, each) for each in more)
    own = (
        variant.interface.feeds(variant.graph, each) for each in old.samples() if each.keys() == variant.sample.keys()
    )
    target.calibration = Calibration.of(chain(feeds, own), old.method, target.worker.scratch, old.keep_float)
    change = Change("setting", "It is also calibrated on shifted copies of a sample. More real ones would be better.")
    return variant.changed(None, *([] if change in variant.changes else [change]), target=target)


def with_corrected_biases(variant: Variant) -> Variant | None:
    """bias + (weights - rounded weights) @ mean(x), so that rounding the weights shifts no channel's mean."""
    target, graph, invariants = copy(variant.target), variant.graph, variant.invariants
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
    target.biases = biases
    text = f"The biases of {counted(len(biases), 'node')} make up for the rounding of their weights."
    return variant.changed(None, Change("setting", text), target=target) if biases else None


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
