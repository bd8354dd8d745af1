"""Heat maps of a tensor that differs: the reference, the target, and their difference."""

import base64
import io
import math
from dataclasses import dataclass
from itertools import islice

import numpy as np
from PIL import Image

from bisect_tool.compare.difference import Difference, compare, element_errors
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.runs.stored import TensorPair, stored_pair, stored_tensors, usable_tolerance
from bisect_tool.search.result import Result

MOST_TENSORS = 4
MOST_CELLS = (96, 160)  # Rows and columns. Every cell stays a pixel wide or more on a small screen.
MOST_ELEMENTS = 2**20
SHORT_LINE = 32
STEPS = 100
DARKEST_RIGHT, FAINTEST_WRONG = 0.1, 0.45  # Opacities on either side of the tolerance.
DARKEST_WRONG = 1000  # Times the tolerance.
NEGATIVE, POSITIVE, WRONG, NONFINITE = (37, 116, 240), (232, 140, 0), (229, 40, 55), (200, 40, 230)


@dataclass(frozen=True)
class HeatMaps:
    """Pictures of one plane of a tensor, as data URLs."""

    role: str
    difference: Difference
    view: str
    """Which part of the tensor is shown, and how it is laid out."""
    reference: str
    target: str
    errors: str | None
    """None when the shapes differ."""
    low: float
    high: float
    has_nonfinite: bool


def heat_maps(result: Result) -> list[HeatMaps]:
    # A tie also stores its inputs, which agree. The first output is never crowded out.
    wrong = {each.tensor for finding in result.findings for each in finding.differences if each.differs}
    stored, tolerance = stored_tensors(result), usable_tolerance(result)
    culprits = [each for each in stored if each.role == "culprit"]
    culprits = [each for each in culprits if each.tensor in wrong] or culprits
    maps = (
        maps_of(each.tensor, each.role, pair, tolerance if each.role == "output" else tolerance.inside())
        for each in [*culprits[: MOST_TENSORS - 1], *(each for each in stored if each.role == "output")]
        if (pair := stored_pair(result, each)) and pair.reference.size and pair.target.size
    )
    return list(islice(maps, MOST_TENSORS))


def maps_of(tensor: str, role: str, pair: TensorPair, tolerance: Tolerance) -> HeatMaps:
    sides, shades = (pair.reference, pair.target), None
    if pair.reference.shape == pair.target.shape:
        errors = np.asarray(element_errors(*sides, tolerance))
        index = _window(errors.shape, tuple(map(int, np.unravel_index(errors.argmax(), errors.shape))))
        errors, view = _plane(errors, index)
        cells = _pooled(errors)
        view += "; a cell shows the worst of several values" if cells.size < errors.size else ""
        first, second = (_plane(side, index)[0].ravel()[cells] for side in sides)
        shades = _shades(errors.ravel()[cells], tolerance.relative if pair.reference.dtype.kind == "f" else 0)
    else:
        planes = (_plane(side, _window(side.shape, (0,) * side.ndim))[0] for side in sides)
        first, second = (plane.ravel()[_pooled(np.nan_to_num(np.abs(plane)))] for plane in planes)
        view = "The first plane of each"
    # One wild value of the target's would leave both pictures blank, so the reference sets the scale.
    finite = next((values for side in (first, second) if (values := side[np.isfinite(side)]).any()), np.zeros(1))
    peak = float(np.abs(finite).max())
    return HeatMaps(
        role,
        compare(tensor, *sides, tolerance),
        view,
        _picture(first, peak, POSITIVE),
        _picture(second, peak, POSITIVE),
        None if shades is None else _picture(shades, 1, WRONG),
        -peak if (first < 0).any() or (second < 0).any() else 0.0,
        peak,
        not (np.isfinite(first).all() and np.isfinite(second).all()),
    )


def _shades(errors: np.ndarray, limit: float) -> np.ndarray:
    """Errors are relative, as in the verdict, and any that is over the tolerance is plain to see beside a huge one."""
    with np.errstate(all="ignore"):
        over = FAINTEST_WRONG + (1 - FAINTEST_WRONG) * np.log(errors / limit) / np.log(DARKEST_WRONG)
        return np.where(errors > limit, np.minimum(over, 1), DARKEST_RIGHT * np.nan_to_num(errors / limit))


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
