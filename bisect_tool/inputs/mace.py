"""MACE's deployment file: which model, which inputs, which tensors to check, and how closely."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import yaml

from bisect_tool.errors import UsageError
from bisect_tool.graph.files import file_hash
from bisect_tool.inputs.formats import read_raw
from bisect_tool.inputs.specs import InputSpec, expectation
from bisect_tool.text import listed, printable, quoted

MAX_BYTES = 2**20
# Each runtime's key in `validation_threshold`, and the least cosine similarity for each key, as in MACE's converter.py.
RUNTIMES = {"cpu+gpu": "gpu", "dsp": "hexagon"} | {
    each: each for each in ("cpu", "gpu", "hexagon", "hta", "htp", "apu")
}
THRESHOLDS = {"cpu": 0.999, "gpu": 0.995}
QUANTISED_THRESHOLD = 0.98
INPUT_COLUMNS = {"input_shapes": [], "input_data_formats": ["NHWC"], "input_ranges": ["-1,1"]}


@dataclass(frozen=True)
class Input:
    """One of a deployment file's `input_tensors`."""

    name: str
    shape: tuple[int, ...]
    channel_last: bool
    limits: tuple[float, float]
    data: str | None

    def shape_for(self, spec: InputSpec) -> tuple[int, ...]:
        """MACE gives shapes and data as NHWC, even for an NCHW model."""
        moved = (self.shape[0], self.shape[-1], *self.shape[1:-1]) if self.channel_last else self.shape
        return moved if spec.accepts_shape(moved) else self.shape


@dataclass(frozen=True)
class Deployment:
    """What a MACE deployment file says of one model."""

    file: Path
    model: Path
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    runtime: str
    threshold: float

    def shapes(self, specs: dict[str, InputSpec]) -> dict[str, tuple[int, ...]]:
        shown = quoted(str(self.file))
        if {each.name for each in self.inputs} != specs.keys():
            names = listed(quoted(each.name) for each in self.inputs)
            raise UsageError(f"{shown} has the input_tensors {names}. {expectation(specs)}")
        shapes = {each.name: each.shape_for(specs[each.name]) for each in self.inputs}
        for name, shape in shapes.items():
            specs[name].with_shape(shape, shown)
        return shapes

    def validation_data(self, specs: dict[str, InputSpec]) -> dict[str, np.ndarray]:
        tensors = {}
        for each in (each for each in self.inputs if each.data):
            spec = specs[each.name]
            stored = InputSpec(each.name, np.dtype(np.float32 if spec.dtype.kind == "f" else np.int32), each.shape)
            value = read_raw(_local(each.data or "", self.file, "validation data"), stored)
            moved = each.channel_last and spec.accepts_shape(np.moveaxis(value, -1, 1).shape)
            tensors[each.name] = np.array(np.moveaxis(value, -1, 1) if moved else value, spec.dtype, order="C")
        return tensors


def read_deployment(file: Path) -> Deployment:
    shown = quoted(str(file))
    if not file.is_file() or file.stat().st_size > MAX_BYTES:
        raise UsageError(f"{shown} does not exist, or is over 1 MiB. Expected a MACE deployment file.")
    try:
        # This loader leaves every value as text. Another would read the shape 1,000 as a number.
        return _deployment(yaml.load(file.read_bytes(), yaml.BaseLoader), file)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        said = printable(" ".join(str(error).split()), 300)
        raise UsageError(f"{shown} is no valid MACE deployment file: {said}. Check its indentation too.") from None


def _deployment(content: Any, file: Path) -> Deployment:
    models = _mapping(_mapping(content, "its top level").get("models"), "models")
    if len(models) != 1:
        raise ValueError(f"models has {len(models)} entries ({listed(models)}), and one can be checked at a time")
    model = _mapping(next(iter(models.values())), "the model")
    subgraphs = model.get("subgraphs") or [{}]
    if isinstance(subgraphs, dict) and all(isinstance(each, dict) for each in subgraphs.values()):
        parts = [model | _mapping(each, f"the subgraph {quoted(name)}") for name, each in subgraphs.items()]
        keys = parts[0] if len(parts) == 1 else model  # The model names the ends of the whole.
    else:
        keys = model | _mapping(subgraphs[0] if isinstance(subgraphs, list) else subgraphs, "the first subgraph")
        parts = [keys]
    if (platform := _one(keys, "platform").lower()) != "onnx":
        raise UsageError(
            f"{quoted(str(file))} describes a {printable(platform, 40)} model, and only ONNX models can be checked. "
            "Convert it to ONNX, and set platform: onnx."
        )
    runtime = _one(parts[0], "runtime", "cpu").lower()
    threshold = min(map(_threshold, parts))
    inputs = _inputs(keys) if len(parts) == 1 else _inputs_of_whole(keys, parts)
    outputs = tuple(_texts(keys, "check_tensors") or _texts(keys, "output_tensors"))
    path = _local(_one(keys, "model_file_path"), file, "model")
    if (checksum := _one(keys, "model_sha256_checksum", "").lower()) and checksum != file_hash(path):
        raise UsageError(f"{quoted(str(path))} has the SHA-256 {file_hash(path)}, not its model_sha256_checksum.")
    return Deployment(file, path, inputs, outputs, runtime, threshold)


def _inputs(keys: dict[str, Any]) -> tuple[Input, ...]:
    names = _texts(keys, "input_tensors")

    def column(key: str, default: Sequence[str]) -> list[str]:
        values = _texts(keys, key) or list(default)
        if not names or len(values) not in (1, len(names)):
            raise ValueError(f"there are {len(names)} input_tensors and {len(values)} {key}")
        return values * (len(names) // len(values))

    columns = [column(*each) for each in (*INPUT_COLUMNS.items(), ("validation_inputs_data", [""]))]
    inputs = []
    for name, shape, layout, limits, data in zip(names, *columns, strict=True):
        sizes = tuple(map(int, re.split(r"[,\s]+", shape)))
        low, high = map(float, re.split(r"[,\s]+", limits))
        inputs.append(Input(name, sizes, len(sizes) == 4 and layout.upper() == "NHWC", (low, high), data or None))
    return tuple(inputs)


def _inputs_of_whole(model: dict[str, Any], parts: list[dict[str, Any]]) -> tuple[Input, ...]:
    """Each is described by the subgraph that reads it."""
    known = {each.name: each for part in parts for each in _inputs(part | {"validation_inputs_data": []})}
    names, data = _texts(model, "input_tensors"), _texts(model, "validation_inputs_data")
    if not names or not known.keys() >= set(names) or len(data) not in (0, len(names)):
        raise ValueError("with several subgraphs, the model lists its input_tensors, and each is some subgraph's")
    return tuple(replace(known[name], data=file) for name, file in zip_longest(names, data))


def _threshold(keys: dict[str, Any]) -> float:
    if (runtime := _one(keys, "runtime", "cpu").lower()) not in RUNTIMES:
        raise ValueError(f"the runtime {quoted(runtime)} is none of {', '.join(RUNTIMES)}")
    quantised = any(_one(keys, flag, "0").lower() in ("1", "true") for flag in ("quantize", "quantize_large_weights"))
    key = "quantize" if quantised and RUNTIMES[runtime] in THRESHOLDS else RUNTIMES[runtime]
    default = THRESHOLDS.get(key, QUANTISED_THRESHOLD)
    if isinstance(given := keys.get("validation_threshold"), dict):
        by_key = {RUNTIMES.get(name.lower(), name.lower()): value for name, value in given.items()}
        keys = {"validation_threshold": by_key.get(key)}
    if not math.isfinite(threshold := float(_one(keys, "validation_threshold", str(default)))):
        raise ValueError("validation_threshold is no number")
    return threshold


def _mapping(value: Any, title: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{title} is missing, or has no keys under it")
    return {key.lower(): each for key, each in value.items()}


def _texts(keys: dict[str, Any], key: str) -> list[str]:
    value = keys.get(key) or []
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise ValueError(f"{key} is neither a value nor a list of values")
    if key.endswith(("_shapes", "_ranges")) and len(values) > 1 and not any("," in each for each in values):
        return values if len(values) == len(_texts(keys, "input_tensors")) else [",".join(values)]  # [1,224,224,3]
    return [each.strip() for each in values]


def _one(keys: dict[str, Any], key: str, default: str | None = None) -> str:
    if (value := next(iter(_texts(keys, key)), default)) is None:
        raise ValueError(f"the model has no {key}")
    return value


def _local(place: str, file: Path, role: str) -> Path:
    """Nothing is fetched. A URL stands for the file of its name beside the deployment file."""
    if "://" in place:
        path = file.parent / PurePosixPath(urlsplit(place).path).name
        advice = f"is at {quoted(place)}, and nothing is fetched. Download it yourself, to {quoted(str(path))}."
    else:
        path = next(filter(Path.is_file, (file.parent / place, Path(place).expanduser())), Path(place))
        advice = f"is {quoted(place)}, which is neither in this folder nor beside that file."
    if not path.is_file():
        raise UsageError(f"The {role} of {quoted(str(file))} {advice}")
    return path
