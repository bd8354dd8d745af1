"""Heat maps of a tensor that differs: the reference, the target, and their difference."""

import base64
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from PIL import Image

from bisect_tool.compare.difference import Difference
from bisect_tool.report.sources import kept_tensors, values_of
from bisect_tool.search.result import Result
from bisect_tool.text import shape_text

MOST_TENSORS = 4
MOST_CELLS = (96, 160)  # Rows and columns. Every cell stays a pixel wide or more on a small screen.
MOST_ELEMENTS = 2**20
SHORT_LINE = 32
STEPS = 100
NEGATIVE, POSITIVE, WRONG, NONFINITE = (37, 116, 240), (232, 140, 0), (229, 40, 55), (200, 40, 230)


@dataclass(frozen=True)
class HeatMaps:
    tensor: str
    role: str
    facts: str
    view: str
    """Which part of the tensor is shown, and how it is laid out."""
    reference: str
    """A picture as a data URL, as are the next two."""
    target: str
    gap: str | None
    """None when the shapes differ."""
    low: float
    high: float
    widest_gap: float
    has_nonfinite: bool
    difference: Difference | None


def heat_maps(result: Result) -> list[HeatMaps]:
    return list(islice(_all_maps(result), MOST_TENSORS))


def _all_maps(result: Result) -> Iterator[HeatMaps]:
    at_culprits = {each.tensor: each for finding in result.findings for each in finding.differences}
    at_outputs = {each.tensor: each for each in result.outputs}
    kept = kept_tensors(result)
    # A tie also keeps its inputs, which agree. The first output is never crowded out.
    culprits = [each for each in kept if each.role == "culprit"]
    culprits = [
        each for each in culprits if each.tensor in at_culprits and at_culprits[each.tensor].differs
    ] or culprits
    for each in [*culprits[: MOST_TENSORS - 1], *(each for each in kept if each.role == "output")]:
        reference, target = values_of(result, each.reference), values_of(result, each.target)
        if reference is None or target is None or not (reference.size and target.size):
            continue
        known = (at_outputs if each.role == "output" else at_culprits).get(each.tensor)
        yield maps_of(
            each.tensor, each.role, reference, target, known if known and known.shape == reference.shape else None
        )


def maps_of(tensor: str, role: str, reference: np.ndarray, target: np.ndarray, known: Difference | None) -> HeatMaps:
    facts = f"{reference.dtype}{shape_text(reference.shape)}"
    gaps = None
    if reference.shape == target.shape:
        index = _window(reference.shape, _worst_place(reference, target, known))
        (first, view), (second, _) = _plane(reference, index), _plane(target, index)
        gaps = _gaps(first, second)
        cells = _pooled(gaps)
        view += "; a cell shows the worst of several values" if cells.size < gaps.size else ""
        first, second, gaps = (plane.ravel()[cells] for plane in (first, second, gaps))
    else:
        planes = (_plane(side, _window(side.shape, (0,) * side.ndim))[0] for side in (reference, target))
        first, second = (plane.ravel()[_pooled(np.nan_to_num(np.abs(plane)))] for plane in planes)
        view = "The first plane of each"
    # One wild value of the target's would leave both pictures blank, so the reference sets the scale.
    finite = next((values for side in (first, second) if (values := side[np.isfinite(side)]).any()), np.zeros(1))
    peak = float(np.abs(finite).max())
    low, high = (-peak if (first < 0).any() or (second < 0).any() else 0.0), peak
    widest = 0.0 if gaps is None else float(gaps[np.isfinite(gaps)].max(initial=0))
    return HeatMaps(
        tensor,
        role,
        facts,
        view,
        _picture(first, peak, POSITIVE),
        _picture(second, peak, POSITIVE),
        None if gaps is None else _picture(gaps, widest, WRONG),
        low,
        high,
        widest,
        not (np.isfinite(first).all() and np.isfinite(second).all()),
        known,
    )


def _gaps(reference: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Infinite where a NaN or Inf is out of place."""
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(reference.astype(np.float64) - target)
    same = (reference == target) | (np.isnan(reference) & np.isnan(target))
    return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))


def _worst_place(reference: np.ndarray, target: np.ndarray, known: Difference | None) -> tuple[int, ...]:
    if known and known.worst and len(index := known.worst[0].index) == reference.ndim:
        return tuple(at % size for at, size in zip(index, reference.shape, strict=True))
    # Without a hint, a large tensor is sampled.
    stride = -(-reference.size // MOST_ELEMENTS)
    gaps = _gaps(reference.reshape(-1)[::stride], target.reshape(-1)[::stride])
    return tuple(map(int, np.unravel_index(int(gaps.argmax()) * stride, reference.shape)))


def _window(shape: tuple[int, ...], place: tuple[int, ...]) -> tuple[int | slice, ...]:
    """The last two axes that are longer than 1, through `place`, and cropped around it if they are huge."""
    index: list[int | slice] = list(place)
    room = MOST_ELEMENTS
    axes = sorted([axis for axis, size in enumerate(shape) if size > 1][-2:], key=shape.__getitem__)
    for nth, axis in enumerate(axes):
        length = min(shape[axis], room if nth == len(axes) - 1 else math.isqrt(room))
        start = min(max(place[axis] - length // 2, 0), shape[axis] - length)
        index[axis] = slice(None) if length == shape[axis] else slice(start, start + length)
        room //= length
    return tuple(index)


def _plane(values: np.ndarray, index: tuple[int | slice, ...]) -> tuple[np.ndarray, str]:
    plane = np.atleast_2d(np.asarray(values[index], np.float64))
    axes = [axis for axis, each in enumerate(index) if isinstance(each, slice)]
    parts = (
        str(each) if isinstance(each, int) else f"{each.start}:{each.stop}" if each.stop else ":" for each in index
    )
    view = "All of it" if plane.size == values.size else f"Its worst part, [{', '.join(parts)}]"
    if len(axes) < 2:
        # A long line folds into rows of equal length, where its size allows.
        lengths = range(math.isqrt(2 * plane.size), MOST_CELLS[1] + 1) if plane.size > SHORT_LINE else ()
        length = next((each for each in lengths if plane.size % each == 0), plane.size)
        return plane.reshape(-1, length), f"{view}, left to right" + f" in rows of {length}" * (length < plane.size)
    if plane.shape[0] > 2 * plane.shape[1]:
        plane, axes = plane.T, axes[::-1]
    return np.ascontiguousarray(plane), f"{view}: axis {axes[0]} down, axis {axes[1]} across"


def _pooled(weights: np.ndarray) -> np.ndarray:
    """For each cell of the picture, the flat index of its weightiest element. Averaging would hide a lone one."""
    tall, wide = (-(-size // most) for size, most in zip(weights.shape, MOST_CELLS, strict=True))
    padding = ((0, -weights.shape[0] % tall), (0, -weights.shape[1] % wide))
    places = np.pad(np.arange(weights.size).reshape(weights.shape), padding, mode="edge")
    rows, columns = places.shape[0] // tall, places.shape[1] // wide
    blocks = places.reshape(rows, tall, columns, wide).transpose(0, 2, 1, 3).reshape(rows, columns, -1)
    return np.take_along_axis(blocks, weights.ravel()[blocks].argmax(axis=2)[..., None], axis=2)[..., 0]


def _picture(values: np.ndarray, scale: float, colour: tuple[int, int, int]) -> str:
    """Zero is transparent, so that one picture suits a light page and a dark one."""
    finite = np.isfinite(values)
    with np.errstate(over="ignore"):
        shares = np.clip(np.where(finite, values, 0) / (scale or 1), -1, 1)
    cells = np.where(finite, np.rint(shares * STEPS) + STEPS, 2 * STEPS + 1).astype(np.uint8)
    image = Image.frombytes("P", cells.shape[::-1], cells.tobytes())
    image.putpalette([*NEGATIVE * STEPS, *colour * (STEPS + 1), *NONFINITE])
    opacity = bytes([*(abs(step) * 255 // STEPS for step in range(-STEPS, STEPS + 1)), 255])
    image.save(file := io.BytesIO(), "PNG", transparency=opacity)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
