"""A .tflite file that litert-torch made, as ultralytics 8.4 does. It has torch's layouts, and no ONNX names."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from .base import Inputs, Readings, Runner, Task
from .litert import invoke, outputs_of, resized

FIRST_INPUT = re.compile(r"serving_default_args_0(:0)?")
NORMALISED = (
    "This file gives boxes and keypoints as shares of the input's size, as ultralytics exports them. They were "
    "multiplied by its width and height to compare them, and your application must do that too."
)


def is_from_torch(interpreter: Any) -> bool:
    return any(FIRST_INPUT.fullmatch(detail["name"]) for detail in interpreter.get_input_details())


class _InTorchOrder:
    """An interpreter whose inputs and outputs are listed as the module had them. The file's own order is any."""

    def __init__(self, interpreter: Any) -> None:
        self._interpreter = interpreter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._interpreter, name)

    def get_input_details(self) -> list[Any]:
        return _by_number(self._interpreter.get_signature_runner().get_input_details())

    def get_output_details(self) -> list[Any]:
        return _by_number(self._interpreter.get_signature_runner().get_output_details())


def _by_number(details: Mapping[str, Any]) -> list[Any]:
    """They are called args_0, args_1, or output_0, output_1."""
    return [details[name] for name in sorted(details, key=lambda name: (len(name), name))]


def torch_runner(interpreter: Any, file: str, task: Task) -> Runner:
    layouts, metadata = dict.fromkeys(task.inputs, False), _metadata(file)
    interpreter = resized(_InTorchOrder(interpreter), task.inputs, layouts, strict=True)
    has_boxes = metadata.get("task") in ("detect", "segment", "pose", "obb")
    normalised = has_boxes and not metadata.get("end2end") and metadata.get("head") != "RTDETRDecoder"
    task.notes.extend([NORMALISED] * normalised)

    def run(inputs: Inputs) -> Readings:
        invoke(interpreter, inputs, layouts)
        height, width = next(iter(inputs.values())).shape[-2:] if normalised else (1, 1)
        for position, (spec, value) in enumerate(outputs_of(interpreter, task)):
            yield spec.name, _in_pixels(value, metadata, width, height) if normalised and not position else value

    return run


def _metadata(file: str) -> Mapping[str, Any]:
    """ultralytics appends a zip archive to the file."""
    try:
        with zipfile.ZipFile(file) as archive:
            return dict(json.loads(archive.open("metadata.json").read(2**24)))
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError):
        return {}


def _in_pixels(value: np.ndarray, metadata: Mapping[str, Any], width: int, height: int) -> np.ndarray:
    """The rows are x, y, w and h, a score for each class, and for a pose x, y and perhaps more of each keypoint."""
    scale = np.ones(value.shape[1], value.dtype)
    scale[:4] = width, height, width, height
    if metadata["task"] == "pose":
        first, step = 4 + len(metadata["names"]), metadata["kpt_shape"][1]
        scale[first::step], scale[first + 1 :: step] = width, height
    return value * scale[:, None]
