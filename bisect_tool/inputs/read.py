"""Input tensors from .npz and .npy files."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.inputs.specs import InputSpec, expectation, refuse_if_large
from bisect_tool.text import listed, printable, quoted, shape_text


def read_inputs(path: Path, specs: dict[str, InputSpec]) -> dict[str, np.ndarray]:
    shown = quoted(str(path))
    expected = "Expected an .npz keyed by input name, or an .npy for a model with one input."
    if not path.is_file():
        raise UsageError(f"The input {shown} {'is not a file' if path.exists() else 'does not exist'}. {expected}")
    try:
        refuse_if_large(path.stat().st_size, path)
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {"arr_0": loaded}
        else:
            with loaded:
                refuse_if_large(sum(member.file_size for member in loaded.zip.infolist()), path)
                arrays = {name: loaded[name] for name in loaded.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is in another format, or holds pickled objects, which are refused"
        detail = cause if "pickle" in str(error) else printable(str(error), 200)
        raise UsageError(f"The input {shown} cannot be read: {detail}. {expected}") from None
    # "arr_0" is also numpy's name for an array saved into an .npz without one.
    if list(arrays) == ["arr_0"] and "arr_0" not in specs:
        if len(specs) != 1:
            raise UsageError(f"{shown} holds one unnamed array. {expectation(specs)} Give each as --input NAME=FILE.")
        arrays = {next(iter(specs)): arrays["arr_0"]}
    return checked(arrays, specs, shown)


def checked(arrays: Mapping[str, object], specs: dict[str, InputSpec], source: str) -> dict[str, np.ndarray]:
    if unknown := [name for name in arrays if name not in specs]:
        raise UsageError(f"{source} has {listed(map(quoted, unknown))}, which is no input. {expectation(specs)}")
    if missing := [name for name in specs if name not in arrays]:
        raise UsageError(f"{source} lacks {listed(map(quoted, missing))}. {expectation(specs)}")
    return {name: _fitted(np.asarray(arrays[name]), spec, source) for name, spec in specs.items()}


def _fitted(array: np.ndarray, spec: InputSpec, source: str) -> np.ndarray:
    if not spec.accepts_shape(array.shape):
        raise UsageError(
            f"{source} gives {quoted(spec.name)} the shape {shape_text(array.shape)}. The model expects {spec}."
        )
    if array.dtype.newbyteorder("=") != spec.dtype:
        raise UsageError(
            f"{source} gives {quoted(spec.name)} the type {array.dtype}. The model expects {spec}: "
            f"save it with .astype('{spec.dtype}')."
        )
    return np.asarray(array, spec.dtype, order="C")
