"""Whole sets of inputs as other tools save them: ONNX's test data, MNN's test folders, and Polygraphy's JSON."""

import base64
import io
import json
import math
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.inputs.formats import named_pb, read_text, small_file
from bisect_tool.inputs.specs import InputSpec, expectation, refuse_if_large
from bisect_tool.text import printable, quoted

MNN_INDEX = "input.json"
Specs = dict[str, InputSpec]


class MnnInput(msgspec.Struct):
    """One input in an MNN test folder's `input.json`. With a `value`, it is filled with that."""

    name: str
    shape: tuple[int, ...] | None = None
    value: float | None = None


class MnnIndex(msgspec.Struct):
    """An MNN test folder's `input.json`."""

    inputs: list[MnnInput]


def read_json(path: Path) -> Any:
    try:
        return json.loads(small_file(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{quoted(str(path))} is not JSON: {printable(str(error), 200)}.") from None


def test_data_files(folder: Path) -> list[Path]:
    found = ((re.fullmatch(r"input_(\d+)\.pb", file.name.lower()), file) for file in folder.iterdir())
    return [file for _, file in sorted((int(match[1]), file) for match, file in found if match)]


def read_test_data(folder: Path, specs: Specs) -> dict[str, np.ndarray]:
    """By name where the tensors have the inputs' names, and otherwise in order."""
    tensors = [named_pb(file) for file in test_data_files(folder)]
    if dict(tensors).keys() >= specs.keys():
        return {name: value for name, value in tensors if name in specs}
    if len(tensors) != len(specs):
        raise UsageError(f"{quoted(str(folder))} has {len(tensors)} input files. {expectation(specs)}")
    return {name: value for name, (_, value) in zip(specs, tensors, strict=True)}


def read_mnn_folder(index: Path, specs: Specs) -> dict[str, np.ndarray]:
    shown, tensors = quoted(str(index)), {}
    try:
        entries = msgspec.convert(read_json(index), MnnIndex).inputs
    except msgspec.ValidationError as error:
        raise UsageError(f"{shown} is neither MNN's input.json nor Polygraphy's inputs: {error}.") from None
    for entry in entries:
        if entry.name not in specs:
            raise UsageError(f"{shown} has {quoted(entry.name)}, which is no input. {expectation(specs)}")
        spec = specs[entry.name] if entry.shape is None else specs[entry.name].with_shape(entry.shape, shown)
        file = Path(f"{index.parent}/{entry.name}.txt")
        if entry.value is not None:
            shape = [size if isinstance(size, int) else 1 for size in spec.shape or ()]
            refuse_if_large(math.prod(shape) * spec.dtype.itemsize, index)
            tensors[entry.name] = np.full(shape, entry.value).astype(spec.dtype)
        elif file.is_file() and file.resolve().is_relative_to(index.parent.resolve()):
            tensors[entry.name] = read_text(file, spec)
        else:
            raise UsageError(f"{shown} has no value for {quoted(entry.name)}, and its folder no .txt of that name.")
    return tensors


def decode_polygraphy(sample: Any, source: str) -> dict[str, np.ndarray]:
    try:
        return {
            name: np.lib.format.read_array(io.BytesIO(base64.b64decode(value["array"])), allow_pickle=False)
            for name, value in sample.items()
        }
    except (AttributeError, KeyError, MemoryError, TypeError, ValueError) as error:
        raise UsageError(
            f"{source} is not as Polygraphy's --save-inputs writes it ({printable(repr(error), 100)})."
        ) from None
