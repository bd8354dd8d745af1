"""OpenVINO's ONNX front end and its runtime."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import numpy as np

from .base import MODEL_FILE, Backend, Readings, Task, others

ARTIFACT = "model.xml"
OPTIONS = {
    "device": "the device to compile for (default CPU)",
    "any other": "a property of compile_model, such as INFERENCE_PRECISION_HINT=bf16",
}
HINT = "INFERENCE_PRECISION_HINT"


def _properties(options: Mapping[str, str], precision: str) -> dict[str, str]:
    # Without the hint, some CPUs compute in a narrower type.
    return {HINT: "f16" if precision == "fp16" else "f32", **others(options, OPTIONS)}


def load() -> None:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Importing openvino reports otherwise.
    import openvino  # noqa: F401


def convert(task: Task) -> None:
    import openvino

    openvino.save_model(openvino.Core().read_model(MODEL_FILE), ARTIFACT, compress_to_fp16=task.precision == "fp16")


def run(task: Task) -> Readings:
    import openvino

    device = task.options.get("device", "CPU")
    compiled = openvino.Core().compile_model(ARTIFACT, device, _properties(task.options, task.precision))
    if task.precision == "fp16" and compiled.get_property(HINT) != openvino.Type.f16:
        task.notes.append("This device cannot compute in fp16, so OpenVINO only stored the weights in fp16.")
    feeds = {}
    for port, in_order in zip(compiled.inputs, task.inputs):
        # An input that goes straight to an output can lose its name, and an unused one can be dropped.
        feeds[port] = np.array(task.inputs[next((name for name in port.names if name in task.inputs), in_order)])
    results = compiled(feeds, share_outputs=True)
    yield from ((spec.name, results[port]) for spec, port in zip(task.outputs, compiled.outputs))


def script(options: Mapping[str, str], precision: str) -> str:
    return f'''
sys.modules["openvino_telemetry"] = None
import openvino


def run(model, inputs, expected):
    core = openvino.Core()
    openvino.save_model(core.read_model(model), "{ARTIFACT}", compress_to_fp16={precision == "fp16"})
    compiled = core.compile_model("{ARTIFACT}", {options.get("device", "CPU")!r}, {_properties(options, precision)!r})
    return [np.array(y) for y in compiled(list(inputs.values())).values()]
'''


BACKEND = Backend(
    name="openvino",
    summary="OpenVINO",
    package="openvino",
    version="2026.5.1",
    python=">=3.11,<3.14",
    requirements=lambda version: [f"openvino=={version}"],
    issues="https://github.com/openvinotoolkit/openvino/issues",
    load=load,
    convert=convert,
    run=run,
    script=script,
    options=OPTIONS,
)
