"""Inputs that a rewrite has not seen: other signs, magnitudes and sizes."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.specs import InputSpec

MOST_RESIZED_DIMS = 6  # Each costs up to four runs of both models in the reference.


def other_values(feeds: Tensors, factors: Collection[float], held: Collection[str] = ()) -> Iterator[Tensors]:
    """The same values in another order, then with random signs at each of these times their size."""
    random = np.random.default_rng(0)
    for factor in (None, *factors):
        yield {name: value if name in held else _varied(value, factor, random) for name, value in feeds.items()}


def other_sizes(feeds: Tensors, specs: Mapping[str, InputSpec]) -> Iterator[list[Tensors]]:
    """For each dynamic dim, feeds in which it has another size. A model may refuse one, so each has spares."""
    random = np.random.default_rng(1)
    dims: dict[object, list[tuple[str, int]]] = {}
    for name, value in feeds.items():
        for axis, dim in enumerate(specs[name].shape or (None,) * value.ndim):
            if not isinstance(dim, int):
                # Unnamed dims at the same place and of the same size are usually one, such as the batch.
                identity = dim if dim not in (None, "?") else (axis, value.shape[axis])
                dims.setdefault(identity, []).append((name, axis))
    equal: dict[int, list[tuple[str, int]]] = {}  # Dims with other names, or none, may still have to agree.
    for name, axis in (use for uses in dims.values() for use in uses):
        equal.setdefault(feeds[name].shape[axis], []).append((name, axis))
    groups = list(dims.values())[:MOST_RESIZED_DIMS]
    for uses in groups + [each for each in equal.values() if sorted(each) not in map(sorted, dims.values())]:
        size = feeds[uses[0][0]].shape[uses[0][1]]
        others = [
            other
            for other in dict.fromkeys((size + (2 if size < 32 else 32), size * 2, size + 2, size + 32, size // 2))
            if other and size
        ]
        yield [_resized(feeds, uses, other, random) for other in others]


def _resized(feeds: Tensors, uses: list[tuple[str, int]], size: int, random: np.random.Generator) -> Tensors:
    resized = dict(feeds)
    for name, axis in uses:
        resized[name] = np.take(resized[name], random.integers(resized[name].shape[axis], size=size), axis)
    return resized


def _varied(value: np.ndarray, factor: float | None, random: np.random.Generator) -> np.ndarray:
    shuffled = np.asarray(random.permutation(value.ravel()).reshape(value.shape))
    if factor is None or not value.size:
        return shuffled
    if value.dtype.kind == "f":
        finite = np.abs(value[np.isfinite(value)]).astype(np.float64)
        typical = (float(finite.mean()) if finite.size else 0.0) or 1.0
        largest = float(np.finfo(value.dtype).max)
        return np.asarray(np.clip(random.normal(size=value.shape) * typical * factor, -largest, largest), value.dtype)
    if value.dtype.kind == "b":
        return np.asarray(random.random(value.shape) < 0.5)
    if factor > 1 and value.dtype.itemsize == 1:
        limits = np.iinfo(value.dtype)
        return np.asarray(random.integers(limits.min, limits.max, value.shape, value.dtype, endpoint=True))
    # Integers are mostly indices and sizes. They get other signs once, and never grow.
    flips = random.choice([-1, 1], value.shape) if factor < 1 and value.dtype.kind == "i" else 1
    return np.asarray(shuffled * flips, value.dtype)
