"""x2paddle, Paddle-Lite's optimiser and its runtime."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping
from pathlib import Path

from .base import MODEL_FILE, Artifact, Backend, Runner, Task, Unfit, others
from .scripts import part_of
from .scripts.paddlelite import build, predictor_of

ARTIFACT = "model.nb"
OPTIONS = {"places": "what the optimiser builds for (default: this machine), such as arm or opencl,arm"}
# A kernel is recorded as operator/alias/target/precision/layout, with the numbers of the TargetType enum.
KERNEL = re.compile(rb"[a-z_0-9]+/\w+/(\d+)/\d+/\d+")
PROCESSORS = {b"2": "x86", b"4": "arm"}


def _processor(machine: str) -> str:
    return "arm" if machine.lower().startswith(("arm", "aarch")) else "x86"


def _places(options: Mapping[str, str]) -> str:
    if unknown := others(options, OPTIONS):
        raise ValueError(f"there is no option {next(iter(unknown))!r}")
    return options.get("places", _processor(platform.machine()))


def _misfit(file: Path, machine: str) -> str | None:
    """Such a file runs with no error, and gives wrong values."""
    here = _processor(machine)
    built_for = {PROCESSORS.get(target, here) for target in KERNEL.findall(file.read_bytes())} - {here}
    if not built_for:
        return None
    return (
        f"The .nb file is built for {built_for.pop()}, and would give wrong values on {machine}. "
        f"Run it on such a --device, or build it for this one: --option places={here}"
    )


def load() -> None:
    import paddlelite.lite  # noqa: F401
    import x2paddle.convert
    import x2paddle.op_mapper.onnx2paddle.onnx_op_mapper  # noqa: F401


def convert(task: Task) -> None:
    build(MODEL_FILE, _places(task.options))


def start(task: Task) -> Runner:
    if fault := _misfit(Path(ARTIFACT), platform.machine()):
        raise Unfit(fault)
    predict, names = predictor_of(ARTIFACT, task.given), [spec.name for spec in task.outputs]
    return lambda inputs: zip(names, predict(inputs, len(names)))


def script(options: Mapping[str, str], precision: str) -> str:
    return part_of("paddlelite", PLACES=_places(options))


def requirements(version: str) -> list[str]:
    # x2paddle declares few of its needs, and fails with paddlepaddle 3.
    rest = "paddlepaddle==2.6.2 x2paddle==1.6.0 onnx==1.16.2 numpy==1.26.4 onnxruntime==1.18.1 requests six setuptools"
    return [f"paddlelite=={version}", *rest.split()]


BACKEND = Backend(
    name="paddlelite",
    summary="x2paddle and Paddle-Lite",
    package="paddlelite",
    version="2.13rc0",
    python="3.10",
    requirements=requirements,
    issues="https://github.com/PaddlePaddle/Paddle-Lite/issues",
    no_wheels=("Linux ARM", "macOS ARM", "Windows ARM"),
    load=load,
    convert=convert,
    start=start,
    script=script,
    options=OPTIONS,
    reported=("x2paddle", "paddlepaddle"),
    artifact=Artifact((".nb",), lambda file: {ARTIFACT: file}, _misfit),
    precisions=("fp32",),
)
