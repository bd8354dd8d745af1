"""Google's litert-quantizer on onnx2tf's float file. It needs another LiteRT, so it runs in a Python of its own."""

from __future__ import annotations

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np

from .base import Quantiser, Task
from .litert import NAMES, feeds_of, input_layouts, interpreter_for, renamed

QUANTISER = Quantiser("litert", "litert-quantizer", "0.11.0")
FLOAT_FILE, SCRIPT = "float.tflite", "quantise.py"
INPUTS = [SCRIPT, "quantise.json", "calibration.npz"]


def quantise(task: Task) -> None:
    """From `FLOAT_FILE` to model.tflite."""
    interpreter, values = interpreter_for(Path(FLOAT_FILE).read_bytes(), task), {}
    for number, sample in enumerate(task.calibration):
        layouts = input_layouts(interpreter, replace(task, inputs=sample))
        for position, (detail, value) in enumerate(feeds_of(interpreter, sample, layouts)):
            values[f"{number}-{position}"] = np.array(value, detail["dtype"], order="C")
    np.savez("calibration.npz", **values)  # type: ignore[arg-type]
    records = json.loads(Path(NAMES).read_text(encoding="utf-8"))["records"] if Path(NAMES).exists() else []
    resolved = {record["onnx_output_name"]: record["resolved_tflite_tensor_name"] for record in records}
    kept = [resolved.get(name) or name for name in map(renamed, task.keep_float)]
    settings = {"samples": len(task.calibration), "keep_float": kept}
    Path("quantise.json").write_text(json.dumps(settings), encoding="utf-8")
    shutil.copyfile(Path(__file__).with_name("scripts") / "litert_quantizer.py", SCRIPT)
    done = subprocess.run([task.quantiser_python, SCRIPT], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{QUANTISER.package}: {done.stderr.strip().rpartition(chr(10))[2]}")
