"""Seeded inputs, for when the user gives none."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.inputs.specs import EVERY_INPUT, MAX_INPUT_BYTES, InputSpec, check_names
from bisect_tool.text import quoted, size_text

IMAGE_SIDE = 224  # A multiple of 32, which strided backbones need.
SEQUENCE_LENGTH = 32
SMALL_INTEGERS = 10
_PASS_THROUGH = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})

T = TypeVar("T")


def generate_inputs(
    graph: Graph,
    specs: dict[str, InputSpec],
    shapes: Mapping[str, Sequence[int]],
    ranges: Mapping[str, tuple[float, float]],
    seed: int,
) -> dict[str, np.ndarray]:
    """A shape or range under the empty name is for every input that has none of its own."""
    check_names("--shape", shapes, specs)
    check_names("--range", ranges, specs)
    chosen = _choose_shapes(specs, shapes)
    size = sum(math.prod(chosen[name]) * spec.dtype.itemsize for name, spec in specs.items())
    if size > MAX_INPUT_BYTES:
        raise UsageError(f"The inputs would take {size_text(size)}, and the limit is 4 GiB. Give a smaller --shape.")
    random = np.random.default_rng(seed)
    return {
        name: _values(spec, chosen[name], _given(ranges, name) or _usual_range(graph, spec), random)
        for name, spec in specs.items()
    }


def _given(settings: Mapping[str, T], name: str) -> T | None:
    return settings.get(name, settings.get(EVERY_INPUT))


def _choose_shapes(specs: dict[str, InputSpec], shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    chosen: dict[str, tuple[int, ...]] = {}
    named_sizes: dict[str, int] = {}
    for name, spec in specs.items():
        if (shape := _given(shapes, name)) is not None:
            spec.with_shape(shape, "--shape")
            chosen[name] = tuple(shape)
            named_sizes |= {
                dim: size for dim, size in zip(spec.shape or (), shape, strict=False) if isinstance(dim, str)
            }
    for name, spec in specs.items():
        if name in chosen:
            continue
        if spec.shape is None:
            raise UsageError(f"The model gives no shape for input {quoted(name)}. Add --shape NAME=1,3,224,224.")
        sizes = []
        for axis, dim in enumerate(spec.shape):
            size = dim if isinstance(dim, int) else _usual_size(spec, axis)
            sizes.append(named_sizes.setdefault(dim, size) if isinstance(dim, str) and dim != "?" else size)
        chosen[name] = tuple(sizes)
    for name in (each for each in specs if _given(shapes, each) is None):
        pairs = zip(specs[name].shape or (), chosen[name], strict=True)
        chosen[name] = tuple(_sum_named(str(dim), named_sizes) or size for dim, size in pairs)
    return chosen


def _sum_named(dim: str, sizes: Mapping[str, int]) -> int | None:
    """Of a dim such as "past_length + 1"."""
    parts = [int(part) if part.isdecimal() else sizes.get(part) for part in map(str.strip, dim.split("+"))]
    return sum(filter(None, parts)) if len(parts) > 1 and None not in parts else None


def _usual_size(spec: InputSpec, axis: int) -> int:
    assert spec.shape is not None
    hint = str(spec.shape[axis] or "").lower()
    if "batch" in hint or (axis == 0 and len(spec.shape) > 1 and "seq" not in hint):
        return 1
    if len(spec.shape) != 4 or "seq" in hint:
        return SEQUENCE_LENGTH
    channel_last = spec.shape[-1] in (1, 3, 4)
    return 3 if "chan" in hint or (axis == 1 and not channel_last) else IMAGE_SIDE


def _usual_range(graph: Graph, spec: InputSpec) -> tuple[float, float]:
    if spec.dtype.kind == "f":
        return -1, 1  # Both signs: [0, 1) hides sign bugs.
    if spec.dtype.kind == "b":
        return 0, 1
    if "mask" in spec.name.lower():
        return 1, 1
    if rows := _rows_indexed_by(graph, spec.name):
        return 0, min(rows - 1, np.iinfo(spec.dtype).max)
    if spec.dtype.itemsize == 1:
        return np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
    return 0, SMALL_INTEGERS - 1


def _rows_indexed_by(graph: Graph, name: str) -> int | None:
    """The size of the smallest table that the input indexes, such as a vocabulary."""
    rows = []
    pending = [name]
    while pending:
        tensor = pending.pop()
        for node in graph.consumers.get(tensor, ()):
            first, *rest = node.proto.input or [""]
            if node.op_type in _PASS_THROUGH and first == tensor:
                pending.extend(node.writes)
            elif node.op_type == "Gather" and rest == [tensor] and first in graph.initializers:
                dims, axis = graph.initializers[first].dims, node.attribute("axis", 0)
                rows.extend([dims[axis]] if -len(dims) <= axis < len(dims) else [])
    return min(rows, default=None)


def _values(
    spec: InputSpec, shape: tuple[int, ...], limits: tuple[float, float], random: np.random.Generator
) -> np.ndarray:
    low, high = limits
    if spec.dtype.kind == "f":
        largest = float(np.finfo(spec.dtype).max)
        if -largest <= low <= high <= largest and math.isfinite(high - low):
            return np.asarray(random.uniform(low, high, shape), spec.dtype)
    else:
        least, most = (0, 1) if spec.dtype.kind == "b" else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
        if least <= low <= high <= most and math.ceil(low) <= high:
            return np.asarray(random.integers(math.ceil(low), math.floor(high), shape, spec.dtype, endpoint=True))
    raise UsageError(f"--range {low:g},{high:g} does not suit {spec}. Expected LOW,HIGH within that type, LOW first.")
