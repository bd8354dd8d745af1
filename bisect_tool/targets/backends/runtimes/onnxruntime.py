"""Loads and calls model.onnx in onnxruntime. Inputs and outputs are in the order of model.json."""

import os
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        settings, options = described["settings"], onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, settings["level"])
        for key, value in settings["config_entries"].items():
            options.add_session_config_entry(key, value)
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options, **settings["session"])
        self.inputs, self.outputs = ([each["name"] for each in described[side]] for side in ("inputs", "outputs"))

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return self.session.run(self.outputs, dict(zip(self.inputs, inputs)))
