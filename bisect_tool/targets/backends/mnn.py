"""MNN's converter and its CPU runtime.

`MNN.tools` is never imported: it runs `pip install` and reports to a server. `_tools` is the converter behind it.
"""

from __future__ import annotations

import json
import math
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .base import MODEL_FILE, YES_OR_NO, Artifact, Backend, Inputs, Int8, Readings, Runner, Switch, Task, choose, others
from .scripts import part_of
from .scripts.mnn import EXECUTABLE_STACK, on_a_new_thread, variable

ARTIFACT = "model.mnn"
WINOGRAD_MEMORY_LEVEL = 3  # In Interpreter::HintMode. Level 0 keeps the smallest, most exact tiles.
ABSURD_ELEMENTS = 2**26  # Reading a tensor whose size is garbage would take all memory.
QUANTISER = {"path": "samples/", "input_type": "sequence", "feature_quantize_method": "KL"}
OPTIONS = {
    "winograd": "true (default) or false: Winograd convolutions with large tiles, which add noise near 0.001",
    "threads": "how many threads run the model (default 1)",
    "any other": "a flag of MNNConvert, such as weightQuantBits=8, or transformerFuse= for one without a value",
}


def flags_for(options: Mapping[str, str], precision: str) -> list[str]:
    flags = [f"--{key}={value}" if value else f"--{key}" for key, value in others(options, OPTIONS).items()]
    return [*flags, "--fp16"] if precision == "fp16" else flags


def runtime_for(options: Mapping[str, str], precision: str) -> dict[str, Any]:
    config: dict[str, Any] = {"backend": 0, "numThread": int(options.get("threads", "1"))}
    return {**config, "precision": "low"} if precision == "fp16" else config


def load() -> None:
    import _tools  # noqa: F401
    import MNN  # noqa: F401


def convert(task: Task) -> None:
    import _tools

    if flags := others(task.options, OPTIONS):  # The converter ignores a flag that it does not know.
        ask = "import _tools; _tools.mnnconvert(['mnnconvert', '--help'])"
        usage = subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True).stdout.split()
        if unknown := [flag for flag in flags if f"--{flag}" not in usage]:
            raise ValueError(f"MNNConvert has no flag --{unknown[0]}.")
    files = ["--modelFile", MODEL_FILE, "--MNNModel", ARTIFACT, "--bizCode", "MNN"]  # Without a code, it complains.
    on_a_new_thread(_tools.mnnconvert, ["mnnconvert", "-f", "ONNX", *files, *flags_for(task.options, task.precision)])
    if not Path(ARTIFACT).exists():  # It returns True whatever happens.
        raise RuntimeError("The converter wrote no model.")
    if task.precision == "int8":
        _quantise(task)


def _quantise(task: Task) -> None:
    import _tools

    for number, sample in enumerate(task.calibration):
        folder = Path("samples", str(number)).resolve()
        folder.mkdir(parents=True)
        shapes = [{"name": name, "shape": value.shape} for name, value in sample.items()]
        (folder / "input.json").write_text(json.dumps({"inputs": shapes}), encoding="utf-8")
        for name, value in sample.items():
            file = Path(f"{folder}/{name}.txt").resolve()
            if not file.is_relative_to(folder):
                raise ValueError("MNN's quantiser reads each input from a file of its name, and this name is a path.")
            file.parent.mkdir(parents=True, exist_ok=True)
            (value if value.dtype.kind == "f" else value.astype(np.int64)).tofile(file, sep="\n")
    # An op has the name of its first output, with a suffix if it was a MatMul.
    config = {
        **QUANTISER,
        "skip_quant_op_names": [n + end for n in task.keep_float for end in ("", "__matmul_converted")],
    }
    Path("config.json").write_text(json.dumps(config), encoding="utf-8")
    Path(ARTIFACT).rename("float.mnn")
    _tools.mnnquant(["mnnquant", "float.mnn", ARTIFACT, "config.json"])
    if not Path(ARTIFACT).exists():
        raise RuntimeError("The quantiser wrote no model.")


def start(task: Task) -> Runner:
    from MNN import expr, nn

    runtime = nn.create_runtime_manager((runtime_for(task.options, task.precision),))
    if not choose(task.options, "winograd", YES_OR_NO):
        runtime.set_hint(WINOGRAD_MEMORY_LEVEL, 0)
    if Path(f"{ARTIFACT}.weight").exists():
        runtime.set_external(f"{ARTIFACT}.weight")
    kept = expr.load_as_dict(ARTIFACT)
    fed = [name for name in task.inputs if name in kept]  # The converter drops unused inputs.
    wanted = [spec.name for spec in (*task.outputs, *task.inner) if spec.name in kept or not spec.optional]
    if task.given and (missing := [name for name in wanted if name not in kept]):
        raise RuntimeError(f"The file has no tensor called {missing[0]!r}." if kept else "The file is no MNN model.")
    del kept
    shapes = {spec.name: spec.shape for spec in (*task.outputs, *task.inner)}
    module = nn.load_module_from_file(ARTIFACT, fed, wanted, runtime_manager=runtime)
    if task.precision == "fp16":
        task.notes.append(
            "MNN stores convolution weights in fp16, and computes in fp16 only on CPUs that can, such as ARMv8.2. "
            "On x86 this run checks the weights' rounding alone."
        )

    def run(inputs: Inputs) -> Readings:
        results = module.forward([variable(inputs[name]) for name in fed])
        if len(results) != len(wanted):
            raise RuntimeError("The runtime returned no output.")
        for name, result in zip(wanted, results):
            if math.prod(result.shape) > max(ABSURD_ELEMENTS, 64 * math.prod(shapes[name])):
                raise RuntimeError(f"An output has the shape {result.shape} instead of {list(shapes[name])}.")
            plain = expr.convert(result, expr.NCHW) if result.data_format == expr.NC4HW4 else result
            yield name, np.zeros(plain.shape) if 0 in plain.shape else np.asarray(plain.read()).reshape(plain.shape)

    return run


def script(options: Mapping[str, str], precision: str) -> str:
    hints = {} if choose(options, "winograd", YES_OR_NO) else {WINOGRAD_MEMORY_LEVEL: 0}
    return part_of("mnn", FLAGS=flags_for(options, precision), RUNTIME=runtime_for(options, precision), HINTS=hints)


BACKEND = Backend(
    name="mnn",
    summary="MNNConvert and the MNN runtime",
    package="MNN",
    version="3.6.1",
    python=">=3.11,<3.13",
    requirements=lambda version: [f"MNN=={version}", "numpy<3"],
    issues="https://github.com/alibaba/MNN/issues",
    no_wheels=("Windows ARM",),
    environment=EXECUTABLE_STACK,
    load=load,
    convert=convert,
    start=start,
    script=script,
    options=OPTIONS,
    resizes=True,
    side_by_side=True,
    int8=Int8.OWN_SELECTIVE,
    calibrations=("entropy",),
    artifact=Artifact((".mnn",), lambda file: {ARTIFACT: file, f"{ARTIFACT}.weight": Path(f"{file}.weight")}),
    switches=(
        Switch("winograd", ("false",), "avoids large Winograd tiles: RuntimeManager.set_hint(3, 0)", converts=False),
        Switch("useGeluApproximation", ("0",), "is MNNConvert's flag to keep the exact GELU"),
        Switch("convertMatmulToConv", ("0",), "is MNNConvert's flag to keep MatMul as it is"),
    ),
)
