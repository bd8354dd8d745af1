"""Rockchip's rknn-toolkit2, and its simulator of the NPU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .base import MODEL_FILE, Backend, Inputs, Int8, Readings, Runner, Switch, Task, others, typed
from .scripts import part_of
from .scripts.rknn import built, simulator, toolkit

SAMPLES = "calibration-{}.npz"
OPTIONS = {
    "target_platform": "the chip to build for (default rk3588)",
    "any other": "a keyword of RKNN.config, such as optimization_level=2 or quantized_dtype=w8a16",
}
ALGORITHMS = {"minmax": "normal", "entropy": "kl_divergence"}
# All that it needs but torch, which is why it is installed with --no-deps.
NEEDS = """numpy==1.26.4 onnx==1.18.0 onnxruntime==1.26.0 protobuf==4.25.4 scipy==1.17.1 fast-histogram==0.14 psutil
    opencv-python-headless==4.11.0.86 ruamel.yaml tqdm flatbuffers packaging typing-extensions setuptools<80"""


def _config(options: Mapping[str, str], method: str = "minmax") -> dict[str, Any]:
    # Options can come from a stranger's report. This quantiser needs torch, and the other key names a file.
    if options.get("quantized_algorithm") == "gdq" or "compiler_control_file" in options:
        raise ValueError("quantized_algorithm=gdq and compiler_control_file are not available")
    given = {key: typed(value) for key, value in others(options, OPTIONS).items()}
    chip = options.get("target_platform", "rk3588")
    return {"target_platform": chip, "quantized_algorithm": ALGORITHMS[method], **given}


def load() -> None:
    toolkit()


def convert(task: Task) -> None:
    for number, sample in enumerate(task.calibration):
        np.savez(SAMPLES.format(number), *(sample[name] for name in task.inputs))
    if _built(task).export_rknn("model.rknn"):
        raise RuntimeError("The converter wrote no model.")


def _built(task: Task) -> Any:
    samples = [dict(zip(task.inputs, np.load(file).values())) for file in sorted(Path().glob(SAMPLES.format("*")))]
    return built(MODEL_FILE, task.inputs, _config(task.options, task.calibration_method), samples)


def start(task: Task) -> Runner:
    infer = simulator(_built(task))  # It runs only a model that its own process has built.
    task.notes.append("This is rknn-toolkit2's simulator, which does not run the .rknn file. A board can differ.")
    names = [spec.name for spec in task.outputs]

    def run(inputs: Inputs) -> Readings:
        outputs = infer(inputs)
        if outputs is None or len(outputs) != len(names):
            raise RuntimeError(f"The simulator gave {len(outputs or ())} outputs instead of {len(names)}.")
        return zip(names, outputs)

    return run


def script(options: Mapping[str, str], precision: str) -> str:
    return part_of("rknn", CONFIG=_config(options), QUANTISE=precision == "int8")


BACKEND = Backend(
    name="rknn",
    summary="Rockchip's rknn-toolkit2 and its simulator",
    package="rknn-toolkit2",
    version="2.5.0",
    python=">=3.11,<3.13",
    requirements=lambda version: [f"rknn-toolkit2=={version}", *NEEDS.split()],
    install_flags=("--no-deps",),
    issues="https://github.com/airockchip/rknn-toolkit2/issues",
    load=load,
    convert=convert,
    start=start,
    script=script,
    options=OPTIONS,
    switches=(Switch("optimization_level", ("0",), "turns the toolkit's graph optimisations off"),),
    precisions=("fp16", "int8"),  # The NPU has no float32.
    in_float16=lambda options: True,  # The simulator computes in float32.
    int8=Int8.OWN,
    no_wheels=("macOS x86-64", "macOS ARM", "Windows x86-64", "Windows ARM"),
)
