"""Loads and calls the .nb file. Inputs and outputs are in the order of model.json."""

from pathlib import Path
from typing import Any

import numpy as np


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        from paddlelite import lite

        config = lite.MobileConfig()
        config.set_model_from_file(str(folder / "model.nb"))
        self.load = lambda: lite.create_paddle_predictor(config)
        self.predictor, self.count, self.shapes = self.load(), len(described["outputs"]), list[Any]()
        names = [each["file_name"] for each in described["inputs"]]
        # The converter drops unused inputs.
        self.fed = [
            names.index(each) if each in names else at for at, each in enumerate(self.predictor.get_input_names())
        ]

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        before, self.shapes = self.shapes, [each.shape for each in inputs]
        if before and before != self.shapes:  # Some kernels keep what they worked out for their first size.
            self.predictor = self.load()
        for place, at in enumerate(self.fed):
            self.predictor.get_input(place).from_numpy(np.array(inputs[at], order="C", ndmin=1))
        self.predictor.run()
        if (count := len(self.predictor.get_output_names())) != self.count:
            raise RuntimeError(f"The converted model has {count} outputs, not {self.count}.")
        return [np.array(self.predictor.get_output(at).numpy()) for at in range(count)]
