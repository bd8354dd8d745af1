"""Run the converted model: python run.py INPUTS.npz OUTPUTS.npz [INPUTS.npz OUTPUTS.npz ...]

It takes and gives the original model's names, layouts and types, and refuses inputs outside the model's limits.
model.json has those, and says how the converted file differs from the original.
"""

import hashlib
import json
import math
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
FAILED = "The converted model failed: "


class Refused(ValueError):
    """The inputs are not among those that the model is right for."""


class Model:
    """Load it once, and call it with a dict of arrays as often as you like."""

    def __init__(self) -> None:
        from runtime import Runtime  # type: ignore[import-not-found]

        self.described = json.loads((HERE / "model.json").read_text(encoding="utf-8"))
        self.runtime = Runtime(HERE, self.described)

    def __call__(self, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
        inputs = accepted(self.described, given)
        results = self.runtime([as_converted(each, inputs[each["source"]]) for each in self.described["inputs"]])
        outputs = {each["name"]: as_original(each, results[at]) for at, each in enumerate(self.described["outputs"])}
        for each in self.described.get("other_outputs", ()):  # The converted file lacks these.
            if "file" in each:
                outputs[each["name"]] = np.fromfile(HERE / each["file"], each["dtype"]).reshape(each["shape"])
            else:
                outputs[each["name"]] = {**inputs, **outputs}[each["copy_of"]].astype(each["dtype"])
        return outputs


def accepted(described: dict[str, Any], given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The inputs in the original's types. Raises `Refused`."""
    names = [each["name"] for each in described["accepts"]]
    for name in given:
        if name in described["defaults"]:
            check_default(name, described["defaults"][name], np.asarray(given[name]))
        elif name not in names:
            raise Refused(f"This model has no input {name!r}. It takes {names}.")
    inputs: dict[str, np.ndarray] = {}
    dims: dict[str, int] = {}
    for each in described["accepts"]:
        name = each["name"]
        if name not in given:
            raise Refused(f"The input {name!r} is missing.")
        inputs[name] = cast(np.asarray(given[name]), each["dtype"], f"The input {name!r}")
        check_shape(each, inputs[name].shape, dims)
        check_values(each, inputs[name])
    for dim, parts in described["sums"].items():
        if dims[dim] != sum(dims[part] for part in parts):
            raise Refused(f"The dim {dim!r} is {dims[dim]}, and its parts are {[dims[part] for part in parts]}.")
    return inputs


def check_default(name: str, default: dict[str, Any], value: np.ndarray) -> None:
    if not default or digest(cast(value, default["dtype"], f"The input {name!r}")) != default["sha256"]:
        raise Refused(f"The input {name!r} has a default, which is built into the converted model. Leave it out.")


def digest(value: np.ndarray) -> str:
    return hashlib.sha256(str(value.shape).encode() + value.tobytes()).hexdigest()


def check_shape(described: dict[str, Any], shape: tuple[int, ...], dims: dict[str, int]) -> None:
    """`dims` has the sizes that the named dims had so far."""
    said, sizes = f"The input {described['name']!r} has the shape {list(shape)}", described["shape"]
    if len(shape) != len(sizes) or any(size not in (None, shape[axis]) for axis, size in enumerate(sizes)):
        raise Refused(f"{said}. This model takes {str(sizes).replace('None', '?')}.")
    if any(shape[axis] < least for axis, least in enumerate(described["least_shape"])):
        raise Refused(f"{said}. This model takes at least {described['least_shape']}.")
    for axis, most in enumerate(described["most_shape"]):
        if most is not None and shape[axis] > most:
            raise Refused(f"{said}. This model's capacity for its dim {axis} is {most}.")
    if any(size is None and shape[axis] > described["longest_free_dim"] for axis, size in enumerate(sizes)):
        raise Refused(f"{said}. This model's limit for a free dim is {described['longest_free_dim']}.")
    for axis, dim in enumerate(described["dims"]):
        if dim and dims.setdefault(dim, shape[axis]) != shape[axis]:
            raise Refused(f"{said}, but its dim {axis} is {dim!r}, which is {dims[dim]} elsewhere.")


def check_values(described: dict[str, Any], value: np.ndarray) -> None:
    name, limits = described["name"], described["limits"]
    if "value" in described and not np.array_equal(value, described["value"]):
        raise Refused(f"This model was converted for {name!r} = {described['value']} alone.")
    finite = value[np.isfinite(value)]
    found = {
        "empty": ("is empty", not value.size),
        "nan": ("holds NaN", np.isnan(value).any()),
        "minus_inf": ("holds -Inf", (value == -np.inf).any()),
        "plus_inf": ("holds +Inf", (value == np.inf).any()),
        "fractions": ("holds a fraction", value.dtype.kind == "f" and (finite != np.floor(finite)).any()),
    }
    for key, (words, is_so) in found.items():
        if is_so and not limits[key]:
            raise Refused(f"The input {name!r} {words}, which is outside this model's limits.")
    if finite.size and limits["low"] is not None and (least := finite.min()).item() < limits["low"]:
        raise Refused(f"The input {name!r} holds {least!s}, and this model's limit is at least {limits['low']}.")
    if finite.size and limits["high"] is not None and (most := finite.max()).item() > limits["high"]:
        raise Refused(f"The input {name!r} holds {most!s}, and this model's limit is at most {limits['high']}.")


def whole_range(dtype: np.dtype) -> tuple[int, int]:
    """The type holds every integer from the first to the second."""
    if dtype.kind == "f":
        return -(2 ** (np.finfo(dtype).nmant + 1)), 2 ** (np.finfo(dtype).nmant + 1)
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def cast(value: np.ndarray, type_name: str, what: str, is_whole: bool = False) -> np.ndarray:
    """The same values in another type, or `Refused`. Only a float may be rounded, and only if not `is_whole`."""
    dtype = np.dtype(type_name)
    if value.dtype.kind not in "biuf":
        raise Refused(f"{what} has the type {value.dtype}. Expected {dtype}.")
    if value.dtype == dtype or not value.size:
        return value.astype(dtype, copy=False)
    if is_whole or dtype.kind != "f":
        if value.dtype.kind == "f" and (odd := value[~np.isfinite(value) | (value != np.floor(value))]).size:
            raise Refused(f"{what} holds {odd[0]!s}, and must be whole numbers of the type {dtype}.")
        low, high = whole_range(dtype)
        if beyond := [each for each in (value.min().item(), value.max().item()) if not low <= each <= high]:
            raise Refused(f"{what} holds {beyond[0]}, and the limits of {dtype} are {low} and {high}.")
    with np.errstate(over="ignore"):
        result = value.astype(dtype)
    if (lost := value[np.isfinite(value) & ~np.isfinite(result)]).size:
        raise Refused(f"{what} holds {lost[0]!s}, which is too large for {dtype}.")
    return result


def as_converted(described: dict[str, Any], value: np.ndarray) -> np.ndarray:
    what = f"The input {described['source']!r}, which the converted file takes as {described['dtype']},"
    value = cast(value, described["dtype"], what, is_whole=value.dtype.kind != "f")
    value = value.reshape(described.get("merged", value.shape))
    return np.array(np.moveaxis(value, 1, -1) if described["channel_last"] else value, order="C")


def as_original(described: dict[str, Any], value: np.ndarray) -> np.ndarray:
    what = f"The output {described['name']!r}"
    if refuses := described.get("refuses"):  # The runtime gives these where the original has Inf.
        is_huge = refuses["above"] and (np.abs(value[np.isfinite(value)]) > np.float64(refuses["above"])).any()
        if is_huge or (refuses["nan"] and np.isnan(value).any()):
            raise Refused(
                f"{what} overflows or has NaN, as after a division by zero, which is outside this model's limits."
            )
    value = np.moveaxis(value, -1, 1) if described["channel_last"] else value
    if "axes" in described:  # The runtime leaves out or adds axes of size 1. For each of the original's, this has its.
        has_rank = value.ndim == described.get("file_rank", value.ndim)
        shape = [value.shape[axis] if has_rank and axis is not None else 1 for axis in described["axes"]]
        if math.prod(shape) != value.size:
            raise RuntimeError(f"{what} has the shape {list(value.shape)}, which does not tell the original's.")
        value = value.reshape(shape)
    value = value.reshape(described["shape"]) if "merged" in described else value
    if described["dtype"] == "float16":
        with np.errstate(over="ignore"):  # The original gives Inf there too.
            return np.array(value, np.float16)
    try:
        return np.array(cast(value, described["dtype"], what))
    except Refused as error:
        raise RuntimeError(str(error)) from None


def read(file: str) -> dict[str, np.ndarray]:
    expected = "Expected an .npz with an array for each input, as np.savez(file, name=array) writes."
    try:
        with Path(file).open("rb") as content:
            archive = np.load(content)
            if not isinstance(archive, np.ndarray):
                return dict(archive)
    except OSError as error:
        raise Refused(f"It cannot be read: {error.strerror or error}.") from None
    except Exception:  # Each layer of a broken archive has an error of its own.
        raise Refused(f"It is broken, or of another format. {expected}") from None
    raise Refused(f"It is one array with no name. {expected}")


def write(file: str, outputs: Mapping[str, np.ndarray]) -> None:
    """The file appears whole or not at all. np.savez would keep some names for its own arguments."""
    final = Path(file).resolve()
    is_special = final.exists() and not final.is_file()  # A device or a pipe must not be replaced.
    unfinished = final if is_special else final.with_name(f".{os.getpid()}.unfinished")
    try:
        with zipfile.ZipFile(unfinished, "w") as archive:
            for name, value in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value)
        unfinished.replace(final)
    except OSError as error:
        if not is_special and unfinished.exists():
            unfinished.unlink()
        raise Refused(f"Its outputs cannot be written to {file!r}: {error.strerror or error}.") from None


def words_of(error: Exception) -> str:
    words = " ".join(str(error).split())
    return words if isinstance(error, Refused) else FAILED + (words or type(error).__name__)


def main(files: list[str]) -> None:
    if not files or len(files) % 2:
        sys.exit(f"{__doc__}\nError: Expected an input file and an output file.")
    pairs = [(files[at], files[at + 1]) for at in range(0, len(files), 2)]
    sources = {(found.st_dev, found.st_ino) for file, _ in pairs if (found := status(file))}
    for _, file in pairs:
        if (found := status(file)) and (found.st_dev, found.st_ino) in sources:
            sys.exit(f"Error: {file!r} is an input, and would be overwritten. Name another file for the outputs.")
    try:
        model = Model()
    except Exception as error:
        sys.exit(f"Error: {words_of(error)}")
    errors = 0
    for source, destination in pairs:
        try:
            write(destination, model(read(source)))
        except Exception as error:
            errors += 1
            print(f"\nError: {source!r}: {words_of(error)}", file=sys.stderr, flush=True)
    if errors:
        sys.exit(f"Error: {errors} of {len(pairs)} input files gave no outputs." if len(pairs) > 1 else 1)


def status(file: str) -> Any:
    try:
        return Path(file).stat()
    except OSError:
        return None


if __name__ == "__main__":
    sys.dont_write_bytecode = True  # Compiled files hold this folder's path.
    main(sys.argv[1:])
