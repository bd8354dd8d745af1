"""A failing group on smaller tensors, which makes a better reproducer and quicker experiments."""

from collections.abc import Iterator

import numpy as np
import onnx

from bisect_tool.graph.protos import declare, declare_rank
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS, Tensors
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.reduce.fewer_weights import with_fewer_weights
from bisect_tool.search.reduce.nodes import Judge
from bisect_tool.search.result import Answer
from bisect_tool.targets.contract import Capability
from bisect_tool.thresholds import CROPPED_SIDE, MANY_WEIGHTS, MOST_CROPS, SMALL_ENOUGH


def shrunk(prober: Prober, probe: Probe, judge: Judge) -> Probe:
    if prober.dynamic_shapes is not None or not prober.can(Capability.CONVERTS):
        return probe
    if probe.failure:
        probe = with_fewer_weights(prober, probe, judge, MANY_WEIGHTS)
    if _size(probe.feeds) <= SMALL_ENOUGH:
        return probe
    tried: list[int] = []
    for feeds in _crops(probe.feeds):
        if _size(feeds) * 2 > _size(probe.feeds) or _size(feeds) in tried or len(tried) == MOST_CROPS:
            continue
        try:
            model = redeclared(prober, probe.model, feeds)
        except ReferenceFailure:
            continue
        tried.append(_size(feeds))
        smaller = prober.vary(probe, model, feeds)
        prober.journal.record("reduce", f"the same on {_size(feeds):,} input values", judge(smaller))
        if judge(smaller) is Answer.BAD:
            return smaller
    return probe


def redeclared(prober: Prober, source: onnx.ModelProto, feeds: Tensors) -> onnx.ModelProto:
    """A copy that declares these feeds' shapes, and the outputs' that follow. Raises if the reference refuses."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    del graph.input[:]
    graph.input.extend(declare(name, value) for name, value in feeds.items())
    for output in graph.output:
        output.ClearField("type")
    outputs = run_reference(model, feeds, prober.graph.data_folder)
    fixed = not any(node.op_type in DATA_DEPENDENT_OPS for node in graph.node)
    del graph.output[:]
    graph.output.extend((declare if fixed else declare_rank)(name, value) for name, value in outputs.items())
    return model


def _crops(feeds: Tensors) -> Iterator[dict[str, np.ndarray]]:
    """Weights pin some axes. Try all, then all but the channels, then all but the last."""
    for pinned in ((), (1,), (-1,)):
        yield {name: _cropped(value, pinned) for name, value in feeds.items()}


def _cropped(value: np.ndarray, pinned: tuple[int, ...]) -> np.ndarray:
    # Faults in padding often depend on whether a size is odd.
    ends = [
        size if axis in pinned or axis - value.ndim in pinned else CROPPED_SIDE + size % 2
        for axis, size in enumerate(value.shape)
    ]
    return np.array(np.asarray(value)[tuple(slice(end) for end in ends)])


def _size(feeds: Tensors) -> int:
    return sum(value.size for value in feeds.values())
