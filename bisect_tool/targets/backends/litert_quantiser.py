"""Google's litert-quantizer on onnx2tf's float file. It needs another LiteRT, so it runs in a Python of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from .base import WEIGHTS_ALONE, Inputs, Quantiser, Task
from .litert import feeds_of, input_layouts, interpreter_for, names_in_file
from .quantising import run_quantiser

QUANTISER = Quantiser("litert", "litert-quantizer", "0.11.0", ("minmax", "average", WEIGHTS_ALONE))
FLOAT_FILE = "float.tflite"


def quantise(task: Task) -> None:
    """From `FLOAT_FILE` to model.tflite."""
    interpreter = interpreter_for(Path(FLOAT_FILE).read_bytes(), task)

    def fed(sample: Inputs) -> Iterator[np.ndarray]:
        layouts = input_layouts(interpreter, replace(task, inputs=dict(sample)))
        return (np.array(x, detail["dtype"], order="C") for detail, x in feeds_of(interpreter, sample, layouts))

    kept = names_in_file(task.keep_float)
    run_quantiser("litert_quantizer", task, [FLOAT_FILE], map(fed, task.calibration), keep_float=kept)
