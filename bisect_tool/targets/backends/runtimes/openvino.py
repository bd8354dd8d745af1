"""Loads and calls the .xml and .bin files. Inputs and outputs are in the order of model.json."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Importing openvino reports otherwise.
import openvino  # noqa: E402


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        settings, names = described["settings"], [each["name"] for each in described["inputs"]]
        self.model = openvino.Core().compile_model(folder / "model.xml", settings["device"], settings["properties"])
        # An input that goes straight to an output can lose its name, and an unused one can be dropped.
        self.fed = [
            next((names.index(name) for name in port.names if name in names), at)
            for at, port in enumerate(self.model.inputs)
        ]

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        results = self.model([inputs[at] for at in self.fed])
        return [results[port] for port in self.model.outputs]
