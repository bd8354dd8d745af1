"""A sample at other sizes, for a model with free dims."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.roles import ANY_DATA, MASKS, Role, roles_of
from bisect_tool.inputs.specs import InputSpec, input_specs
from bisect_tool.text import listed, printable, shape_text
from bisect_tool.thresholds import IMAGE_STRIDE, MOST_FREE_DIMS


@dataclass(frozen=True)
class FreeDim:
    """A size that the model leaves open, and each input's axis that has it."""

    name: str
    size: int
    axes: tuple[tuple[str, int], ...]
    is_batch: bool


Sizes = Mapping[FreeDim, int]


def free_dims(feeds: Tensors, specs: Mapping[str, InputSpec]) -> list[FreeDim]:
    uses: dict[tuple[object, int], list[tuple[str, int]]] = {}
    for name, value in feeds.items():
        for axis, dim in enumerate(specs[name].shape or (None,) * value.ndim):
            if not isinstance(dim, int):
                # Unnamed dims of size 1 are usually all the batch, and others one dim if axis and size agree.
                size = value.shape[axis]
                identity = dim if dim not in (None, "?") else None if size == 1 else axis
                uses.setdefault((identity, size), []).append((name, axis))
    dims = []
    for (key, size), axes in uses.items():
        name, axis = axes[0]
        title = key if isinstance(key, str) else f"axis {axis} of {name}"
        is_batch = "batch" in title.lower() or (axis == 0 and feeds[name].ndim > 1 and size == 1)
        dims.append(FreeDim(printable(title, 60), size, tuple(axes), is_batch))
    return dims


class Resizer:
    """Changes free dims, and with them what must follow: a mask over a cache, positions and lengths."""

    def __init__(self, graph: Graph, sample: Tensors) -> None:
        self._sample, self.roles = sample, roles_of(graph, sample)
        dims = free_dims(sample, input_specs(graph))
        self.batches = [dim for dim in dims if dim.is_batch]
        self.caches = [dim for dim in dims if not dim.is_batch and _is_appended_to(graph, sample, dim)]
        others = [dim for dim in dims if dim not in (*self.batches, *self.caches)]
        self._sums = {axis: parts for dim in others for axis in dim.axes if (parts := self._parts_of(axis, others))}
        self.lengths = [dim for dim in others if not self._sums.keys() >= set(dim.axes)][:MOST_FREE_DIMS]
        """The dims that are no batch or cache, and follow from no others."""

    def _parts_of(self, axis: tuple[str, int], dims: Sequence[FreeDim]) -> list[FreeDim]:
        """A mask's last axis spans the cache and the new tokens."""
        name, at = axis
        if not self.caches or self.roles[name] not in MASKS or at < self._sample[name].ndim - 1:
            return []
        new = self._sample[name].shape[at] - self.caches[0].size
        tokens = [dim for dim in dims if dim.size == new and any(other != name for other, _ in dim.axes)]
        return [self.caches[0], *tokens[:1]] if tokens or new == 1 else []

    def at(self, sizes: Sizes) -> Tensors:
        by_axis = {axis: size for dim, size in sizes.items() for axis in dim.axes}
        growth = {dim: size - dim.size for dim, size in sizes.items()}
        for (name, at), parts in self._sums.items():
            by_axis[name, at] = self._sample[name].shape[at] + sum(growth.get(dim, 0) for dim in parts)
        result = dict(self._sample)
        for (name, at), size in by_axis.items():
            result[name] = _resized(result[name], at, size, self.roles[name])
        for name, value in result.items():
            if self.roles[name] is Role.POSITIONS and value.size:
                start = value[..., :1] + (growth.get(self.caches[0], 0) if self.caches else 0)
                result[name] = (np.maximum(start, 0) + np.arange(value.shape[-1])).astype(value.dtype)
            elif self.roles[name] is Role.SETTING and value.dtype.kind in "iu" and value.size:
                for dim in (dim for dim in sizes if not dim.is_batch and _is_length(name, self._sample[name], dim)):
                    fitted = np.where(value == dim.size, sizes[dim], np.minimum(value, sizes[dim]))
                    result[name] = fitted.astype(value.dtype)
        return result


def _is_length(name: str, value: np.ndarray, dim: FreeDim) -> bool:
    return value.max() == dim.size > 1 or ("len" in name.lower() and value.max() <= dim.size)


def _is_appended_to(graph: Graph, sample: Tensors, dim: FreeDim) -> bool:
    def is_appended(name: str, axis: int) -> bool:
        joins = (node for node in graph.consumers.get(name, ()) if node.op_type == "Concat")
        return any(node.proto.input[0] == name and node.attribute("axis") % sample[name].ndim == axis for node in joins)

    return dim.size == 0 or any(sample[name].dtype.kind == "f" and is_appended(name, axis) for name, axis in dim.axes)


def _resized(value: np.ndarray, axis: int, size: int, role: Role) -> np.ndarray:
    """Cut short, or filled up with its own values. Data comes in another order, so that no two items are alike."""
    if not value.size:
        shape = (*value.shape[:axis], size, *value.shape[axis + 1 :])
        return (np.random.default_rng(0).normal(size=shape) * (value.dtype.kind == "f")).astype(value.dtype)
    kept = np.take(value, range(min(size, value.shape[axis])), axis)
    more = np.take(value, range(size - kept.shape[axis]), axis, mode="wrap")
    return np.concatenate([kept, np.roll(more, 7) if role in (*ANY_DATA, Role.IDS) else more], axis)


def larger(dims: Sequence[FreeDim]) -> Iterator[Sizes]:
    """The likeliest to be accepted first."""
    yield {dim: dim.size + (1 if dim.is_batch else IMAGE_STRIDE if dim.size >= IMAGE_STRIDE else 3) for dim in dims}
    yield {dim: 2 * dim.size for dim in dims}


def uneven(dims: Sequence[FreeDim]) -> Iterator[Sizes]:
    """Sizes that leave a stride another remainder, and unequal ones if the model takes them."""
    yield {dim: dim.size + 1 + 4 * place for place, dim in enumerate(dims)}
    yield {dim: dim.size + 1 for dim in dims}


def packed(size: int, lanes: int) -> int:
    """The next size that this many lanes divide, and twice as many do not."""
    return size + (lanes - size) % (2 * lanes)


def smaller(dims: Sequence[FreeDim], roles: Mapping[str, Role]) -> Iterator[Sizes]:
    """One token or frame is an everyday input, but a picture of one pixel or a sound of one sample is not."""
    data = [dim for dim in dims if all(roles[name] in ANY_DATA for name, _ in dim.axes)]
    is_picture = max(Counter(name for dim in data for name, _ in dim.axes).values(), default=0) > 1
    halves = {dim: max(dim.size // 2, 1) for dim in dims}
    yield {dim: halves[dim] if dim in data and (is_picture or dim.size >= IMAGE_STRIDE) else 1 for dim in dims}
    yield halves


def shapes_of(feeds: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feeds.items()}


def size_text(feeds: Tensors, specs: Mapping[str, InputSpec]) -> str:
    """The shapes of the inputs that have free dims, as in `[1,3,24,24]`."""
    names = {name for dim in free_dims(feeds, specs) for name, _ in dim.axes} or feeds.keys()
    return listed(dict.fromkeys(shape_text(value.shape) for name, value in feeds.items() if name in names), 3)
