"""Images as input tensors. Their size and layout are read from the model."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.graph.protos import Shape
from bisect_tool.inputs.specs import InputSpec, refuse_if_large
from bisect_tool.text import printable, quoted

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".webp")
FORMATS = ("BMP", "JPEG", "PNG", "WEBP")
FITS = ("resize", "letterbox", "crop")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LETTERBOX_GREY = "#727272"  # As in YOLO.


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes an input: `(pixel / 255 - mean) * scale` for floats, and plain pixels for integers."""

    fit: str = "resize"
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    """One number, or one for each channel in the model's order. So is `mean`."""
    bgr: bool = False
    short_side: int | None = None
    """For `crop`, what the short side is resized to first. By default, just enough to cover the input."""
    size: tuple[int, int] | None = None
    """Height and width, where the model leaves them open."""

    def __post_init__(self) -> None:
        if self.fit not in FITS:
            raise UsageError(f"--fit {quoted(self.fit)} is not available. Expected {', '.join(FITS)}.")
        if not all(map(math.isfinite, (*self.mean, *self.scale))):
            raise UsageError("A mean or a scale is not a finite number.")
        if (largest := max(self.mean)) > 1:
            raise UsageError(
                f"A mean of {largest:g} is for pixels up to 255, but the input is (pixel / 255 - mean) * scale. "
                f"Write it as {largest:g}/255, and a deviation D as the scale 255/D."
            )


def load_image(path: Path, spec: InputSpec, preprocessing: Preprocessing) -> np.ndarray:
    pixels = np.atleast_3d(np.asarray(fitted_image(path, spec, preprocessing)))
    channels = pixels.shape[-1]
    if preprocessing.bgr and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    if {len(preprocessing.mean), len(preprocessing.scale)} - {1, channels}:
        raise UsageError(f"A mean or a scale needs one number, or one for each of the {channels} channels of {spec}.")
    if spec.dtype.kind == "f":
        pixels = (pixels / np.float32(255) - np.array(preprocessing.mean, np.float32)) * np.array(
            preprocessing.scale, np.float32
        )
    elif spec.dtype.kind == "b" or spec.dtype == np.int8 or any(preprocessing.mean) or set(preprocessing.scale) != {1}:
        raise UsageError(f"{spec} is no float, so it can only take pixels from 0 to 255, with no mean or scale.")
    assert spec.shape
    tensor = np.moveaxis(pixels, -1, 0) if channel_axis(spec.shape) == -3 else pixels
    if len(spec.shape) == 4:
        tensor = np.broadcast_to(tensor, (spec.shape[0] if isinstance(spec.shape[0], int) else 1, *tensor.shape))
        refuse_if_large(tensor.size * spec.dtype.itemsize, path)
    return np.array(tensor, spec.dtype, order="C")


def fitted_image(path: Path, spec: InputSpec, preprocessing: Preprocessing) -> "Image":
    """The pixels that the model sees."""
    from PIL import Image, ImageOps

    if not (spec.shape and (axis := channel_axis(spec.shape))):
        raise UsageError(f"{spec} takes no image. That needs a height, a width, and 1, 3 or 4 channels first or last.")
    channels = spec.shape[axis]
    image = _read(path, MODES[channels] if isinstance(channels, int) else "RGB")
    sides = spec.shape[-2:] if axis == -3 else spec.shape[-3:-1]
    height, width = (
        side if isinstance(side, int) else given
        for side, given in zip(sides, preprocessing.size or (None, None), strict=True)
    )
    zoom = height / image.height if height else width / image.width if width else 1
    size = (width or max(round(image.width * zoom), 1), height or max(round(image.height * zoom), 1))
    refuse_if_large(16 * math.prod(size), path)
    method = Image.Resampling.BILINEAR
    if preprocessing.fit == "letterbox":
        return ImageOps.pad(image, size, method, LETTERBOX_GREY)
    if preprocessing.fit == "resize":
        return image.resize(size, method)
    if preprocessing.short_side is None:
        return ImageOps.fit(image, size, method)
    zoom = preprocessing.short_side / min(image.size)
    refuse_if_large(4 * math.prod(image.size) * zoom**2, path)
    image = image.resize((round(image.width * zoom), round(image.height * zoom)), method)
    left, top = (image.width - size[0]) // 2, (image.height - size[1]) // 2
    return image.crop((left, top, left + size[0], top + size[1]))


def channel_axis(shape: Shape) -> int | None:
    """-3 or -1, or None if no image has that shape."""
    if len(shape) not in (3, 4):
        return None
    fitting = (axis for sizes in ((1, 3), (4,)) for axis in (-3, -1) if shape[axis] in sizes)
    return next(fitting, None if isinstance(shape[-3], int) else -3)


def _read(path: Path, mode: str) -> "Image":
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path, formats=FORMATS) as file:
                image = ImageOps.exif_transpose(file)
                # Pillow would clip 16-bit grey instead of scaling it.
                return (image.point(lambda value: value / 257) if image.mode == "I;16" else image).convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UsageError(f"The image {quoted(str(path))} cannot be read: {printable(str(error), 200)}.") from None
