"""A failing group with its long axes cut short, in the weights and in all that must fit them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from math import prod

import numpy as np
import onnx

from bisect_tool.graph.protos import declared_shape, walk
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.reduce.nodes import Judge
from bisect_tool.search.result import Answer
from bisect_tool.thresholds import CROPPED_SIDE, KEPT_REMAINDERS, MOST_SETTINGS, MOST_UNCROPPED, MOST_VARIANTS

Sizes = Mapping[int, int]
"""For each length of an axis, a shorter one."""
SIZE_ATTRIBUTES = ("group", "hidden_size")


def with_fewer_weights(prober: Prober, probe: Probe, judge: Judge, enough: int) -> Probe:
    """The probe itself if it has no more than `enough` weights, or if the fault needs them."""
    if (before := _weight_count(probe.model)) <= enough:
        return probe
    for step in KEPT_REMAINDERS:
        smaller = _most_cropped(prober, probe, _shorter(probe.model, step))
        if smaller is None or 2 * (after := _weight_count(smaller.model)) > before:
            continue
        prober.journal.record("reduce", f"the same with {after:,} weights", answer := judge(smaller))
        if answer is Answer.BAD:
            return smaller
    return probe


def _weights(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for attribute in (each for node in walk(model.graph.node) for each in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.g.initializer


def _weight_count(model: onnx.ModelProto) -> int:
    return sum(prod(tensor.dims) for tensor in _weights(model))


def _shorter(model: onnx.ModelProto, step: int) -> Sizes:
    """Each keeps its remainder by `step`. Lengths that differ stay different, so that no axes can be mixed up."""
    sizes: dict[int, int] = {}
    for size in sorted({size for tensor in _weights(model) for size in tensor.dims if size > MOST_UNCROPPED}):
        sizes[size] = next(n for n in count(CROPPED_SIDE) if (size - n) % step == 0 and n not in sizes.values())
    return {size: shorter for size, shorter in reversed(sizes.items()) if shorter < size}


def _most_cropped(prober: Prober, probe: Probe, sizes: Sizes) -> Probe | None:
    """A length can be a sum or a product of others, which the reference then refuses. It has no conversion yet."""
    if smaller := _cropped(prober, probe, sizes):
        return smaller
    taken: Sizes = {}
    for size in list(sizes)[:MOST_VARIANTS]:
        if further := _cropped(prober, probe, more := {**taken, size: sizes[size]}):
            smaller, taken = further, more
    return smaller


def _cropped(prober: Prober, probe: Probe, sizes: Sizes) -> Probe | None:
    model = _cropped_model(prober, probe.model, sizes)
    first = probe.converted_at or prober.first_feeds(probe.model, probe.feeds)
    for largest_index in (None, CROPPED_SIDE):  # Integers may be indices into what is cut off.
        feeds = _fitted(model, probe.feeds, largest_index)
        try:
            outputs = run_reference(model, feeds, prober.graph.data_folder)
        except ReferenceFailure:
            continue
        for output in model.graph.output:
            for dim, size in zip(output.type.tensor_type.shape.dim, outputs[output.name].shape, strict=False):
                if dim.HasField("dim_value"):
                    dim.dim_value = size
        first = first and _fitted(model, first, largest_index)
        return replace(prober.vary(probe, model, feeds, converted_at=first), converted_at=first)
    return None


def _cropped_model(prober: Prober, source: onnx.ModelProto, sizes: Sizes) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    del model.graph.value_info[:]
    for tensor in _weights(model):
        value = prober.reference.array_of(tensor)
        if value.dtype == np.int64 and value.size <= MOST_SETTINGS:  # A shape, or where a slice ends.
            value = np.array([sizes.get(n, n) for n in value.ravel().tolist()], np.int64).reshape(value.shape)
        value = np.array(value[tuple(slice(sizes.get(size)) for size in value.shape)], value.dtype)
        tensor.CopyFrom(onnx.numpy_helper.from_array(value, tensor.name))
    for attribute in (each for node in walk(model.graph.node) for each in node.attribute):
        if attribute.name in SIZE_ATTRIBUTES:
            attribute.i = sizes.get(attribute.i, attribute.i)
    for dim in (each for value in model.graph.input for each in value.type.tensor_type.shape.dim):
        if dim.dim_value in sizes:
            dim.dim_value = sizes[dim.dim_value]
    return model


def _fitted(model: onnx.ModelProto, feeds: Tensors, largest_index: int | None) -> Tensors:
    shapes, fitted = {value.name: declared_shape(value) or () for value in model.graph.input}, {}
    for name, value in feeds.items():
        value = np.asarray(value)[tuple(slice(n if isinstance(n, int) else None) for n in shapes.get(name, ()))]
        fitted[name] = np.array(np.fmod(value, largest_index) if largest_index and value.dtype.kind == "i" else value)
    return fitted
