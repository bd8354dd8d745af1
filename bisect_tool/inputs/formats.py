"""One tensor from a file that is no image: ONNX's .pb, raw bytes, or text."""

import math
import operator
import re
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from bisect_tool.errors import UsageError
from bisect_tool.inputs.specs import InputSpec, refuse_if_large
from bisect_tool.text import printable, quoted, shape_text

RAW_SUFFIXES = (".bin", ".dat", ".raw")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_TEXT_BYTES = 256 * 2**20
SEPARATORS = str.maketrans(dict.fromkeys(',;[]"', " ") | {"\N{MINUS SIGN}": "-"})


def named_pb(path: Path) -> tuple[str, np.ndarray]:
    refuse_if_large(path.stat().st_size, path)
    try:
        tensor = onnx.load_tensor_from_string(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its values are in another file")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{quoted(str(path))} is not an ONNX tensor: {printable(str(error), 200)}") from None


def read_raw(path: Path, spec: InputSpec) -> np.ndarray:
    size = path.stat().st_size
    refuse_if_large(size, path)
    if size % spec.dtype.itemsize:
        raise UsageError(f"{quoted(str(path))} has {size:,} bytes, which is no whole number of values for {spec}.")
    return shaped(np.fromfile(path, spec.dtype.newbyteorder("<")), spec, path, f" Raw bytes are read as {spec.dtype}.")


def read_text(path: Path, spec: InputSpec) -> np.ndarray:
    """Numbers in row-major order. Lines above them are a title or a header."""
    shown = quoted(str(path))
    try:
        text = small_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{shown} is not UTF-8 text. Save it as UTF-8.") from None
    lines = text.splitlines()
    first = next((at for at, line in enumerate(lines) if _holds_data(line)), None)
    if first is None:
        raise UsageError(f"{shown} has no line of numbers. Expected them with spaces, commas or line ends between.")
    body = "\n".join(lines[first:])
    try:
        words = body.translate(SEPARATORS).split()
        whole = spec.dtype.kind != "f" and not re.search("[.eEnN]", body)
        numbers = np.array(words, np.int64 if whole else np.float64)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{shown} has something that is no number: {printable(str(error), 100)}.") from None
    with np.errstate(all="ignore"):
        values = numbers.astype(spec.dtype)
    if spec.dtype.kind != "f" and not np.array_equal(values, numbers):
        raise UsageError(f"{shown} has {numbers[values != numbers][0]:g}, which does not fit {spec}.")
    other_separators = "." not in body or re.search(r"\d[;\t]", body)
    may_be_decimal = spec.dtype.kind == "f" and other_separators and re.search(r"\d,\d", body)
    hint = " If its commas are decimal commas, write points instead." if may_be_decimal else ""
    if hint and not _is_fixed(spec):
        raise UsageError(f"{shown} can be read in two ways.{hint} If not, give its --shape.")
    rows = [count for line in lines[first:] if (count := len(line.translate(SEPARATORS).split()))]
    # numpy prints brackets and wraps its lines, and a .txt of a fixed size is often wrapped too.
    is_table = max(rows) > 1 and "[" not in body and (path.suffix.lower() != ".txt" or not _is_fixed(spec))
    return _from_table(values, rows, spec, path, hint) if is_table else shaped(values, spec, path, hint)


def _from_table(values: np.ndarray, rows: list[int], spec: InputSpec, path: Path, hint: str) -> np.ndarray:
    """Each row must hold the input's last axes whole, or a missing column would shift every value after it."""
    shown, table = quoted(str(path)), (len(rows), rows[0])
    if odd := next((at for at, count in enumerate(rows) if count != rows[0]), None):
        raise UsageError(f"Row {odd + 1:,} of {shown} has {rows[odd]:,} values, and the first has {rows[0]:,}.{hint}")
    if spec.shape and spec.accepts_shape(table):
        return values.reshape(table)
    with suppress(UsageError):
        value = shaped(values, spec, path)
        if rows[0] in accumulate(reversed(value.shape), operator.mul):
            return value
    cure = hint or " See whether a column is missing. A flat list has one number a line, and may need --shape."
    raise UsageError(f"{shown} is a table of shape {shape_text(table)}, and the model expects {spec}.{cure}")


def small_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UsageError(f"{quoted(str(path))} is over 256 MiB, the limit for text. Save it as .npy.")
    return path.read_bytes()


def shaped(values: np.ndarray, spec: InputSpec, path: Path, hint: str = "") -> np.ndarray:
    """Flat values in the input's shape. One open dim follows from their number, and an open batch beside it is 1."""
    shape = [size if isinstance(size, int) else -1 for size in spec.shape or ()]
    if shape.count(-1) == 2 and shape[0] == -1:
        shape[0] = 1
    if spec.shape is None or shape.count(-1) > 1:
        raise UsageError(f"{quoted(str(path))} has no shape, and {spec} leaves it open. Add --shape.")
    try:
        return values.reshape(shape).astype(spec.dtype, copy=False)
    except ValueError:
        count = f"{'a multiple of ' if -1 in shape else ''}{abs(math.prod(shape)):,}"
        raise UsageError(f"{quoted(str(path))} has {values.size:,} values, and {spec} needs {count}.{hint}") from None


def _is_fixed(spec: InputSpec) -> bool:
    return spec.shape is not None and all(isinstance(size, int) for size in spec.shape)


def _holds_data(line: str) -> bool:
    """A damaged line counts too, so that it is refused and not skipped."""
    words = line[:2000].translate(SEPARATORS).split()
    return 2 * sum(bool(re.match(r"(?i)[-+(]?(\.?\d|nan$|inf$)", word)) for word in words) >= len(words) > 0
