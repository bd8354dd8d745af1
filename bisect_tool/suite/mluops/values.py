"""A case's tensors as arrays: listed in it, kept in a file, or drawn as MLU-OPS's test runner draws them."""

import math
from pathlib import Path, PurePath

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.suite.mluops.schema import Message, word
from bisect_tool.suite.result import Skip
from bisect_tool.text import quoted, shape_text

TYPES = {"HALF": "float16", "FLOAT": "float32", "DOUBLE": "float64", "BOOL": "bool"} | {
    f"{sign}INT{bits}": f"{sign}int{bits}".lower() for sign in ("", "U") for bits in (8, 16, 32, 64)
}
LISTS = ("value_h", "value_f", "value_i", "value_l", "value_ui", "value_ul")  # The first that is filled counts.
MOST_VALUES = 2**28
MOST_AXES = 32
# C++'s minstd_rand0.
MULTIPLIER, MODULUS = 16807, 2**31 - 1


def dtype_of(tensor: Message) -> np.dtype:
    if (name := word("Type", tensor.dtype)) not in TYPES:
        raise Skip(f"Tensor {quoted(tensor.id)} is of type {name.lower()}, which cannot be compared.")
    return np.dtype(TYPES[name])


def shape_of(tensor: Message) -> tuple[int, ...]:
    dims, strides = tuple(tensor.shape.dims), tensor.shape.dim_stride
    if min((*dims, *strides), default=0) < 0 or len(strides) not in (0, len(dims)):
        raise UsageError(f"Tensor {quoted(tensor.id)} has a negative dim or stride, or not one stride for each dim.")
    if len(dims) > MOST_AXES or max(math.prod(dims), *dims, *strides, _extent(tensor)) > MOST_VALUES:
        raise Skip(f"Tensor {quoted(tensor.id)} is past the limit of {MOST_VALUES:,} values and {MOST_AXES} axes.")
    return dims


def is_stored(tensor: Message) -> bool:
    return bool(tensor.path) or any(getattr(tensor, each) for each in LISTS)


def file_of(tensor: Message, folder: Path) -> Path:
    given = PurePath(tensor.path if isinstance(tensor.path, str) else "..")
    if given.anchor or ".." in given.parts or not (folder / given).is_file():
        raise UsageError(
            f"The values of {quoted(tensor.id)} are in {quoted(str(given))}, which is not beside the case."
        )
    return folder / given


def array_of(tensor: Message, folder: Path) -> np.ndarray:
    dtype, shape, count = dtype_of(tensor), shape_of(tensor), _extent(tensor)
    if not count:
        return np.zeros(shape, dtype)
    with np.errstate(all="ignore"):
        flat = _stored(tensor, dtype, folder) if is_stored(tensor) else _drawn(tensor, dtype, count)
    if flat.size != count:
        raise UsageError(f"{quoted(tensor.id)} has {flat.size:,} values, and {shape_text(shape)} needs {count:,}.")
    strides = [each * dtype.itemsize for each in tensor.shape.dim_stride]
    return np.array(
        np.lib.stride_tricks.as_strided(flat, shape, strides) if strides else flat.reshape(shape), order="C"
    )


def from_hex(texts: list[str], dtype: np.dtype) -> np.ndarray:
    try:
        return _from_bits(np.array([int(text, 16) % 2**64 for text in texts], np.uint64), dtype)
    except ValueError as error:
        raise UsageError(f"A value is not in hexadecimal: {quoted(str(error))}.") from None


def _extent(tensor: Message) -> int:
    dims, strides = tensor.shape.dims, tensor.shape.dim_stride
    if not (strides and all(dims)):
        return math.prod(dims)
    return 1 + sum((size - 1) * stride for size, stride in zip(dims, strides, strict=True))


def _from_bits(bits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    narrow = bits.astype(f"u{dtype.itemsize}")
    return narrow != 0 if dtype.kind == "b" else narrow.view(dtype)


def _stored(tensor: Message, dtype: np.dtype, folder: Path) -> np.ndarray:
    field = next((each for each in LISTS if getattr(tensor, each)), None)
    if field is None:
        return _from_bits(np.fromfile(file_of(tensor, folder), f"<u{dtype.itemsize}", MOST_VALUES + 1), dtype)
    if field == "value_h":
        return from_hex(tensor.value_h, dtype)
    values = np.array(getattr(tensor, field), np.uint64 if field == "value_ul" else None)
    return values.astype(dtype) if field == "value_f" else _from_bits(values, dtype)


def _drawn(tensor: Message, dtype: np.dtype, count: int) -> np.ndarray:
    if not tensor.HasField("random_data"):
        raise UsageError(f"Input {quoted(tensor.id)} has neither values, a path nor random_data.")
    given, real = tensor.random_data, np.float64 if dtype == np.float64 else np.float32
    law = word("Law", given.distribution)
    if law not in ("UNIFORM", "GAUSSIAN"):
        raise Skip(f"Input {quoted(tensor.id)} is drawn as {law}. Only UNIFORM and GAUSSIAN are known.")
    names = ("lower_bound", "upper_bound") if law == "UNIFORM" else ("mu", "sigma")
    suffix = "_double" if given.HasField(f"{names[0]}_double") else ""
    first, second = (real(getattr(given, name + suffix)) for name in names)
    if law == "GAUSSIAN":
        values = _normal(given.seed, count, real) * second + first
    else:
        width = 0 if first == second else np.nextafter(second, real(-np.inf)) - first
        values = _uniform(given.seed, count, real) * width + first
    if dtype.kind == "f":
        return values.astype(dtype)
    if dtype.kind == "i" and dtype.itemsize < 4 and not given.convert_dtype:
        raise Skip(f"Input {quoted(tensor.id)} is quantised in Cambricon's own way, which ONNX has no equal for.")
    whole = np.trunc(values) if dtype.kind == "b" else np.floor(np.abs(values) if dtype == np.uint64 else values)
    return whole.astype(np.int64).astype(dtype)


def _uniform(seed: int, count: int, real: type) -> np.ndarray:
    """`std::generate_canonical` of libstdc++. A double takes two draws."""
    states = np.empty(count * np.dtype(real).itemsize // 4, np.int64)
    states[0], done = (seed % 2**64 % MODULUS or 1) * MULTIPLIER % MODULUS, 1
    while done < states.size:
        step = min(done, states.size - done)
        states[done : done + step] = states[:step] * pow(MULTIPLIER, done, MODULUS) % MODULUS
        done += step
    draws: np.ndarray = (states - 1).astype(real)
    span = real(MODULUS - 1)
    shares = draws / span if real is np.float32 else (draws[::2] + draws[1::2] * span) / (span * span)
    return np.minimum(shares, np.nextafter(real(1), real(0)))


def _normal(seed: int, count: int, real: type) -> np.ndarray:
    """Marsaglia's polar method, which keeps about 79 pairs in 100."""
    pairs = 2 * _uniform(seed, 2 * (count * 2 // 3 + 200), real).reshape(-1, 2) - 1
    squares = (pairs * pairs).sum(axis=1, keepdims=True)
    inside = (squares[:, 0] > 0) & (squares[:, 0] <= 1)
    return (pairs[inside, ::-1] * np.sqrt(-2 * np.log(squares[inside]) / squares[inside])).ravel()[:count]
