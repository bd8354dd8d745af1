"""Loads and calls the .tflite file in LiteRT. Inputs and outputs are in the order of model.json."""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        settings = described["settings"]
        self.interpreter = Interpreter(
            str(folder / "model.tflite"),
            num_threads=settings["num_threads"],
            experimental_op_resolver_type=getattr(OpResolverType, settings["op_resolver_type"]),
        )
        self.is_allocated = False

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        interpreter = self.interpreter
        details = interpreter.get_input_details()
        inputs = [x if x.ndim else x.reshape(each["shape"]) for each, x in zip(details, inputs)]
        for each, x in zip(details, inputs):
            if tuple(each["shape"]) != x.shape:
                interpreter.resize_tensor_input(each["index"], x.shape)
                self.is_allocated = False
        if not self.is_allocated:
            interpreter.allocate_tensors()
            self.is_allocated = True
        interpreter.reset_all_variables()  # LSTM and RNN would go on from the last call's state.
        for each, x in zip(details, inputs):
            interpreter.set_tensor(each["index"], x)
        interpreter.invoke()
        return [
            np.zeros(each["shape"]) if 0 in each["shape"] else interpreter.get_tensor(each["index"])
            for each in interpreter.get_output_details()
        ]
