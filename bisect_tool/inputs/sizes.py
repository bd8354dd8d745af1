"""A sample at other sizes, for a model with free dims."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.specs import InputSpec
from bisect_tool.text import listed, printable, shape_text

IMAGE_STRIDE = 32  # Most backbones take only multiples of this.
MOST_FREE_DIMS = 6


@dataclass(frozen=True)
class FreeDim:
    """A size that the model leaves open, and each input's axis that has it."""

    name: str
    size: int
    axes: tuple[tuple[str, int], ...]
    is_batch: bool

    @property
    def other_sizes(self) -> list[int]:
        """The likeliest to be accepted first. Larger ones lead, since a model may have a least size."""
        size = self.size
        step = 1 if self.is_batch else IMAGE_STRIDE if size >= IMAGE_STRIDE else 3
        return [
            other for other in dict.fromkeys((size + step, 2 * size, size + 1, size // 2)) if other not in (0, size)
        ]


def free_dims(feeds: Tensors, specs: Mapping[str, InputSpec]) -> list[FreeDim]:
    uses: dict[object, list[tuple[str, int]]] = {}
    for name, value in feeds.items():
        for axis, dim in enumerate(specs[name].shape or (None,) * value.ndim):
            if not isinstance(dim, int) and (size := value.shape[axis]):
                # Unnamed dims of size 1 are usually all the batch, and others one dim if axis and size agree.
                identity = dim if dim not in (None, "?") else 1 if size == 1 else (axis, size)
                uses.setdefault(identity, []).append((name, axis))
    dims = []
    for key, axes in list(uses.items())[:MOST_FREE_DIMS]:
        name, axis = axes[0]
        title = key if isinstance(key, str) else f"axis {axis} of {name}"
        is_batch = "batch" in title.lower() or (axis == 0 and feeds[name].ndim > 1 and feeds[name].shape[0] == 1)
        dims.append(FreeDim(printable(title, 60), feeds[name].shape[axis], tuple(axes), is_batch))
    return dims


def resized(feeds: Tensors, sizes: Mapping[FreeDim, int]) -> dict[str, np.ndarray]:
    """Cut short, or filled up with its own values in another order, so that no two items of a batch are alike."""
    result = dict(feeds)
    for dim, size in sizes.items():
        for name, axis in dim.axes:
            value = result[name]
            kept = np.take(value, range(min(size, value.shape[axis])), axis)
            more = np.take(value, range(size - kept.shape[axis]), axis, mode="wrap")
            result[name] = np.concatenate([kept, more if "mask" in name.lower() else np.roll(more, 7)], axis)
    return result


def at_other_sizes(feeds: Tensors, dims: Sequence[FreeDim]) -> Iterator[dict[str, np.ndarray]]:
    """The sample with all of `dims` changed, in as many ways as a choosy model may need."""
    for sizes in zip(*(dim.other_sizes for dim in dims), strict=False):
        yield resized(feeds, dict(zip(dims, sizes, strict=True)))


def shapes_of(feeds: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feeds.items()}


def size_text(feeds: Tensors, specs: Mapping[str, InputSpec]) -> str:
    """The shapes of the inputs that have free dims, as in `[1,3,24,24]`."""
    names = {name for dim in free_dims(feeds, specs) for name, _ in dim.axes} or feeds.keys()
    return listed(dict.fromkeys(shape_text(value.shape) for name, value in feeds.items() if name in names), 3)


def shuffled(feeds: Tensors) -> dict[str, np.ndarray]:
    """Other data of the same sizes. Integers and short lists stay, since they may be indices, sizes or scales."""
    return {name: np.roll(x, 7) if x.dtype.kind == "f" and x.ndim > 1 else x for name, x in feeds.items()}
