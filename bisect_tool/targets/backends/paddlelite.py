"""x2paddle, Paddle-Lite's optimiser and its runtime."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping
from pathlib import Path

from .base import MODEL_FILE, Artifact, Backend, Runner, Shipping, Task, Unfit, others, source_of
from .runtimes.paddlelite import Runtime
from .scripts import part_of
from .scripts.paddlelite import build, described, make_plain

ARTIFACT, MAKER = "model.nb", "make_nb.py"
MAKER_TEXT = '''"""Runs x2paddle and Paddle-Lite's optimiser: python make_nb.py PLACES"""

import re
import shutil
import sys
from pathlib import Path
from typing import Any


{}

build({!r}, sys.argv[1])
'''
ONE_PROCESSOR = (
    "**The file is built for {} CPUs, and gives wrong values with no error on others.** The command below takes other "
    "places, such as `arm`. That file has other kernels, and was not checked."
)
ONE_SIZE = "**Make a new predictor whenever an input's size changes.** One that has run can be wrong at another size."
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
    import paddle
    import paddlelite.lite  # noqa: F401
    import x2paddle.convert
    import x2paddle.op_mapper.onnx2paddle.onnx_op_mapper  # noqa: F401

    paddle.disable_signal_handler()  # It allocates memory, and so hangs for ever once a kernel has corrupted the heap.


def convert(task: Task) -> None:
    build(MODEL_FILE, _places(task.options))


def start(task: Task) -> Runner:
    if fault := _misfit(Path(ARTIFACT), platform.machine()):
        raise Unfit(fault)
    names = [spec.name for spec in task.outputs]
    runtime = Runtime(Path(), described(task.inputs, names, task.given))
    return lambda inputs: zip(names, runtime(list(inputs.values())))


def ship(task: Task) -> Shipping:
    places, tensors = _places(task.options), described(task.inputs, (spec.name for spec in task.outputs))
    Path(MAKER).write_text(MAKER_TEXT.format(source_of(make_plain, build), MODEL_FILE), encoding="utf-8")
    advice, commands = [ONE_PROCESSOR.format(_processor(platform.machine())), ONE_SIZE], [["python", MAKER, places]]
    return Shipping({}, tensors["inputs"], tensors["outputs"], [ARTIFACT], commands, advice=advice, scripts=[MAKER])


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
    ship=ship,
    options=OPTIONS,
    resizes=True,
    reported=("x2paddle", "paddlepaddle"),
    artifact=Artifact((".nb",), lambda file: {ARTIFACT: file}, _misfit),
    precisions=("fp32",),
)
