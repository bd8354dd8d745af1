"""The usual mistakes of an application around a model: in preparing an image, and in reading an output."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import partial

import numpy as np

from bisect_tool.inputs.images import Preprocessing, channel_axis


class Mistake(Enum):
    """One thing that an application does otherwise than the model needs. `report/mistake_text.py` says each."""

    STRETCHES = auto()
    LETTERBOXES = auto()
    CROPS = auto()
    PADS_AT_THE_END = auto()
    PADS_BLACK = auto()
    PADS_WHITE = auto()
    PADS_MID_GREY = auto()
    PADS_YOLO_GREY = auto()
    PADS_AFTER_NORMALISING = auto()
    SWAPS_RED_AND_BLUE = auto()
    FEEDS_0_TO_1 = auto()
    FEEDS_0_TO_255 = auto()
    FEEDS_MINUS_1_TO_1 = auto()
    FEEDS_IMAGENET = auto()
    SKIPS_MEAN = auto()
    SKIPS_SCALE = auto()
    SKIPS_DIVISION = auto()
    WRITES_CHANNEL_LAST = auto()
    WRITES_CHANNEL_FIRST = auto()
    READS_CHANNEL_LAST = auto()
    READS_CHANNEL_FIRST = auto()
    READS_NC4HW4 = auto()
    READS_CHANNEL_GAPS = auto()


Change = Callable[[np.ndarray], np.ndarray]
FITS = {"resize": Mistake.STRETCHES, "letterbox": Mistake.LETTERBOXES, "crop": Mistake.CROPS}
PADDINGS = {Mistake.PADS_BLACK: 0, Mistake.PADS_WHITE: 255, Mistake.PADS_MID_GREY: 128, Mistake.PADS_YOLO_GREY: 114}
USUAL_SCALINGS = {
    Mistake.FEEDS_0_TO_1: Preprocessing(),
    Mistake.FEEDS_0_TO_255: Preprocessing(scale=(255,)),
    Mistake.FEEDS_MINUS_1_TO_1: Preprocessing(mean=(0.5,), scale=(2,)),
    Mistake.FEEDS_IMAGENET: Preprocessing(mean=(0.485, 0.456, 0.406), scale=(1 / 0.229, 1 / 0.224, 1 / 0.225)),
}
PADDING = -1
"""In an output's order, a place that holds no value of the tensor."""


class ImagePipeline:
    """The steps from an image to one input, each of which an application can get wrong in one way."""

    def __init__(self, value: np.ndarray, right: Preprocessing | None, other_fits: Mapping[str, np.ndarray]) -> None:
        """`other_fits` has the same input for other values of `--fit`. Without `right`, that is guessed."""
        self._dtype, self._axis = value.dtype, channel_axis(value.shape) or -1
        image = np.moveaxis(value, self._axis, -1)
        usual = {key: each for key, each in USUAL_SCALINGS.items() if len(each.mean) in (1, image.shape[-1])}
        may_be_padded = right is None or right.fit == "letterbox"
        self._fit = right.fit if right else "resize"
        if right is None or value.dtype.kind != "f":
            right = next((each for each in usual.values() if _are_pixels(_pixels(image, each))), Preprocessing())
        self._pixels = _pixels(image, right)
        self._right, self._preprocessing = partial(_scaled, 1, right), right
        fitted = {FITS[fit]: _pixels(np.moveaxis(each, self._axis, -1), right) for fit, each in other_fits.items()}
        fits: dict[Mistake, Change] = {key: partial(_replaced, each) for key, each in fitted.items()}
        colours: dict[Mistake, Change] = {}
        if may_be_padded and (window := _inside_bars(self._pixels)):
            self._fit = "letterbox"
            fits = {Mistake.STRETCHES: partial(_stretched, window), **fits}
            fits[Mistake.PADS_AT_THE_END] = partial(_moved_to_the_corner, window)
            values: dict[Mistake, tuple[float, ...]] = {key: (level / 255,) for key, level in PADDINGS.items()}
            values[Mistake.PADS_AFTER_NORMALISING] = right.mean
            colours = {key: partial(_padded_with, each) for key, each in values.items()}
        has_colour = image.shape[-1] > 1
        self._scalings = _wrong_scalings(right, usual)
        self.steps: list[dict[Mistake, Change]] = [
            fits,
            colours,
            {Mistake.SWAPS_RED_AND_BLUE: _swapped} if has_colour else {},
            self._scalings,
            {Mistake.WRITES_CHANNEL_LAST: _as_if_planar, Mistake.WRITES_CHANNEL_FIRST: _planar} if has_colour else {},
        ]

    def instead_of(self, mistake: Mistake) -> str:
        """The right setting of the step that it is made in: a fit, the bars' colour, or a mean and a scale."""
        if mistake in FITS.values():
            return self._fit
        if mistake in self._scalings:
            return f"(pixel / 255 - {_numbers(self._preprocessing.mean)}) * {_numbers(self._preprocessing.scale)}"
        is_padding = mistake in (*PADDINGS, Mistake.PADS_AFTER_NORMALISING)
        return _numbers((255 * self._pixels.reshape(-1, self._pixels.shape[-1])[-1]).round() + 0) if is_padding else ""

    def made_with(self, mistakes: Collection[Mistake]) -> np.ndarray:
        image = self._pixels
        for step in self.steps:
            right = self._right if step is self._scalings else np.asarray
            image = next((step[each] for each in mistakes if each in step), right)(image)
        image = np.moveaxis(image, -1, self._axis)
        return (image if self._dtype.kind == "f" else image.round()).astype(self._dtype, order="C")


def _numbers(channels: Iterable[float]) -> str:
    texts = [f"{each:.4g}" for each in channels]
    return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"


def output_orders(shape: tuple[int, ...]) -> Iterator[tuple[Mistake | None, np.ndarray]]:
    """For each way to lay out an output, the index of the element at each place. The right way comes first."""
    places = np.arange(math.prod(shape)).reshape(shape)
    yield None, places.ravel()
    if len(shape) < 2 or not places.size:
        return
    yield Mistake.READS_CHANNEL_LAST, np.moveaxis(places, min(1, len(shape) - 2), -1).ravel()
    if len(shape) > 3:
        yield Mistake.READS_CHANNEL_FIRST, np.moveaxis(places, -1, 1).ravel()
    planes = places.reshape(*shape[:2], -1)
    blocks = _in_fours(planes, 1).reshape(shape[0], -1, 4, planes.shape[2])
    # The batch may lie outside the blocks of channels or inside them, so both are tried.
    padded = [(Mistake.READS_NC4HW4, blocks.transpose(axes).ravel()) for axes in ((0, 1, 3, 2), (1, 0, 3, 2))]
    if len(shape) > 3:  # An ncnn::Mat starts each channel at a multiple of 16 bytes.
        padded.append((Mistake.READS_CHANNEL_GAPS, _in_fours(planes, 2).ravel()))
    yield from padded
    # A loop over the tensor's own number of values ends before the buffer does.
    yield from ((mistake, order[: places.size]) for mistake, order in padded if order.size > places.size)


def _in_fours(places: np.ndarray, axis: int) -> np.ndarray:
    widths = [(0, -size % 4 if each == axis else 0) for each, size in enumerate(places.shape)]
    return np.pad(places, widths, constant_values=PADDING)


def _wrong_scalings(right: Preprocessing, usual: Mapping[Mistake, Preprocessing]) -> dict[Mistake, Change]:
    """Of two that come to the same, only the first."""
    scalings = {key: partial(_scaled, 1, each) for key, each in usual.items()} | {
        Mistake.SKIPS_MEAN: partial(_scaled, 1, Preprocessing(scale=right.scale)),
        Mistake.SKIPS_SCALE: partial(_scaled, 1, Preprocessing(mean=right.mean)),
        Mistake.SKIPS_DIVISION: partial(_scaled, 255, right),
    }
    ends = np.array([[0], [1]], np.float32)
    distinct: dict[Mistake, Change] = {}
    for key, scaling in scalings.items():
        others: list[Change] = [partial(_scaled, 1, right), *distinct.values()]
        if not any(np.allclose(scaling(ends), other(ends), atol=1e-4) for other in others):
            distinct[key] = scaling
    return distinct


def _scaled(factor: int, preprocessing: Preprocessing, pixels: np.ndarray) -> np.ndarray:
    return (pixels * factor - np.array(preprocessing.mean, np.float32)) * np.array(preprocessing.scale, np.float32)


def _pixels(image: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """From 0 to 1."""
    mean, scale = (np.array(each, np.float32) for each in (preprocessing.mean, preprocessing.scale))
    return image.astype(np.float32) / scale + mean


def _are_pixels(values: np.ndarray) -> bool:
    return bool(values.min(initial=0) > -1e-4 and values.max(initial=0) < 1.001)


def _inside_bars(pixels: np.ndarray) -> tuple[slice, slice] | None:
    """The rows and columns of a letterboxed picture. Its bars have the colour of the last pixel."""
    other = (pixels != pixels.reshape(-1, pixels.shape[-1])[-1]).any(axis=-1).reshape(-1, *pixels.shape[-3:-1])
    rows, columns = (np.flatnonzero(other.any(axis=axes)) for axes in ((0, 2), (0, 1)))
    if not rows.size:
        return None
    window = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return None if other[:, window[0], window[1]].shape == other.shape else window


def _replaced(fitted: np.ndarray, _: np.ndarray) -> np.ndarray:
    return fitted


def _stretched(window: tuple[slice, slice], pixels: np.ndarray) -> np.ndarray:
    """Without the image itself, its letterboxed form is the best that there is to stretch."""
    from PIL import Image

    picture = np.moveaxis(pixels[..., window[0], window[1], :], -1, -3)
    planes = (Image.fromarray(plane) for plane in picture.reshape(-1, *picture.shape[-2:]))
    resized = np.array([each.resize(pixels.shape[-2:-4:-1], Image.Resampling.BILINEAR) for each in planes])
    return np.moveaxis(resized.reshape(*picture.shape[:-2], *pixels.shape[-3:-1]), -3, -1)


def _moved_to_the_corner(window: tuple[slice, slice], pixels: np.ndarray) -> np.ndarray:
    return np.roll(pixels, (-window[0].start, -window[1].start), axis=(-3, -2))


def _padded_with(colour: tuple[float, ...], pixels: np.ndarray) -> np.ndarray:
    window = _inside_bars(pixels)
    if window is None or np.allclose(pixels.reshape(-1, pixels.shape[-1])[-1], colour, atol=1e-4):
        return pixels
    padded = np.full_like(pixels, colour)
    padded[..., window[0], window[1], :] = pixels[..., window[0], window[1], :]
    return padded


def _swapped(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]]


def _as_if_planar(image: np.ndarray) -> np.ndarray:
    """The converted model's input may have either layout, whichever the ONNX model's has."""
    return np.moveaxis(image.reshape(np.moveaxis(image, -1, -3).shape), -3, -1)


def _planar(image: np.ndarray) -> np.ndarray:
    return np.moveaxis(image, -1, -3).reshape(image.shape)
