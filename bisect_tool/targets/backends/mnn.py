"""MNN's converter and its CPU runtime.

`MNN.tools` is never imported: it runs `pip install` and reports to a server. `_tools` is the converter behind it.
"""

from __future__ import annotations

import json
import math
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .base import (
    MODEL_FILE,
    WEIGHTS_ALONE,
    YES_OR_NO,
    Artifact,
    Backend,
    Inputs,
    Int8,
    Readings,
    Runner,
    Shipping,
    Switch,
    Task,
    choose,
    has_float16,
    named,
    never_run,
    others,
)
from .runtimes.mnn import Runtime, array, type_of
from .scripts import part_of
from .scripts.mnn import EXECUTABLE_STACK, on_a_new_thread

ARTIFACT, BITS = "model.mnn", "weight_bits.json"
WINOGRAD_MEMORY_LEVEL = 3  # In Interpreter::HintMode. Level 0 keeps the smallest, most exact tiles.
ABSURD_ELEMENTS = 2**26  # Reading a tensor whose size is garbage would take all memory.
NEW_GLIBC = "On glibc 2.41 or newer, MNN's Python package loads only with `GLIBC_TUNABLES=glibc.rtld.execstack=2`."
ON_A_PHONE = (
    "Keep MNN's precision at its default, `Precision_Normal`, or at `Precision_High`. With `Precision_Low`, a phone "
    "computes in float16, which was not run, and which can overflow. No GPU back end was run either."
)
IN_FLOAT16 = (
    "Set MNN's precision to `Precision_Low`. Without that, a phone computes in float32, which is slower. "
    "No GPU back end was run."
)
QUANTISER = {"path": "samples/", "input_type": "sequence", "feature_quantize_method": "KL"}
OPTIONS = {
    "winograd": "true (default) or false: Winograd convolutions with large tiles, which add noise near 0.001",
    "reload": "true loads the model anew whenever its inputs' sizes change, for one that crashes when it is resized",
    "arithmetic": "float16 (default) or float32: in fp16, what a CPU that has both computes in",
    "rounding": "nearest rounds the weights to float16 before MNNConvert does, which in fp16 cuts their digits off",
    "threads": "how many threads run the model (default 1)",
    "any other": "a flag of MNNConvert, such as weightQuantBits=8, or transformerFuse= for one without a value",
}


def _flags(options: Mapping[str, str], precision: str) -> list[str]:
    flags = [f"--{key}={value}" if value else f"--{key}" for key, value in others(options, OPTIONS).items()]
    return [*flags, "--fp16"] if precision == "fp16" else flags


def _settings(options: Mapping[str, str], precision: str) -> dict[str, Any]:
    config: dict[str, Any] = {"backend": 0, "numThread": int(options.get("threads", "1"))}
    is_low = choose(options, "arithmetic", {"float16": True, "float32": False}) and precision == "fp16"
    return {
        "runtime_manager": {**config, "precision": "low"} if is_low else config,
        "set_hint": [] if choose(options, "winograd", YES_OR_NO) else [[WINOGRAD_MEMORY_LEVEL, 0]],
        **({"reload": True} if choose({"reload": "false", **options}, "reload", YES_OR_NO) else {}),
    }


def _commands(task: Task) -> list[list[str]]:
    """The converter's, and in int8 the quantiser's."""
    calibrates = task.precision == "int8" and task.calibration_method != WEIGHTS_ALONE
    quantise = [["mnnquant", "float.mnn", ARTIFACT, "config.json"]] if calibrates else []
    files = ["--modelFile", MODEL_FILE, "--MNNModel", "float.mnn" if quantise else ARTIFACT]
    flags = ["--bizCode", "MNN", *_flags(task.options, task.precision)]  # Without a code, it complains.
    flags += ["--weightQuantBits=8"] if task.precision == "int8" and not calibrates else []
    flags += [f"--compressionParamsFile={BITS}"] if _keeps_some_weights(task) else []
    return [["mnnconvert", "-f", "ONNX", *files, *flags], *quantise]


def _keeps_some_weights(task: Task) -> bool:
    return task.precision == "int8" and task.calibration_method == WEIGHTS_ALONE and bool(task.keep_float)


def _op_names(outputs: Iterable[str]) -> list[str]:
    """An op has the name of its first output, with a suffix if it was a MatMul."""
    return [name + end for name in outputs for end in ("", "__matmul_converted")]


def load() -> None:
    import MNN  # noqa: F401, I001  # First, since a device may have no converter.
    import _tools  # noqa: F401


def convert(task: Task) -> None:
    import _tools

    if flags := others(task.options, OPTIONS):  # The converter ignores a flag that it does not know.
        ask = "import _tools; _tools.mnnconvert(['mnnconvert', '--help'])"
        usage = subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True).stdout.split()
        if unknown := [flag for flag in flags if f"--{flag}" not in usage]:
            raise ValueError(f"MNNConvert has no flag --{unknown[0]}.")
    command, *quantise = _commands(task)
    # A new thread's heap gives large blocks back at once, which makes a large model three times as slow.
    mnnconvert = _tools.mnnconvert if task.is_large else partial(on_a_new_thread, _tools.mnnconvert)
    mnnconvert(command)
    if _keeps_some_weights(task) and Path(BITS).exists():  # The first conversion has listed each layer's bits there.
        listed, kept = json.loads(Path(BITS).read_text(encoding="utf-8")), _op_names(task.keep_float)
        for layer in (each for algo in listed["algo"] for each in algo["quantParams"].get("layer", ())):
            for weights in layer["weight"] if layer["opName"] in kept else ():
                weights["bits"] = 0
        Path(BITS).write_text(json.dumps(listed), encoding="utf-8")
        Path(ARTIFACT).unlink(missing_ok=True)
        mnnconvert(command)
    if not Path("float.mnn" if quantise else ARTIFACT).exists():  # It returns True whatever happens.
        raise RuntimeError("The converter wrote no model.")
    if quantise:
        _quantise(task, *quantise)


def _quantise(task: Task, command: list[str]) -> None:
    import _tools
    from MNN import expr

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
    # A pool's output gets the scale of its input. If that is skipped on both sides it has none, and all becomes 0.
    pools = {name for name, each in expr.load_as_dict("float.mnn").items() if each.op_type.startswith("Pooling")}
    config = {**QUANTISER, "skip_quant_op_names": _op_names(name for name in task.keep_float if name not in pools)}
    Path("config.json").write_text(json.dumps(config), encoding="utf-8")
    _tools.mnnquant(command)
    if not Path(ARTIFACT).exists():
        raise RuntimeError("The quantiser wrote no model.")


def start(task: Task) -> Runner:
    from MNN import expr

    wanted = [*task.outputs, *task.inner]
    if task.given or any(spec.optional for spec in wanted):
        kept = set(expr.load_as_dict(ARTIFACT))
        wanted = [spec for spec in wanted if spec.name in kept or not spec.optional]
        if task.given and (missing := [spec.name for spec in wanted if spec.name not in kept]):
            raise RuntimeError(
                f"The file has no tensor called {missing[0]!r}." if kept else "The file is no MNN model."
            )
    ends = {"inputs": named(task.inputs), "outputs": named(spec.name for spec in wanted)}
    settings = _settings(task.options, task.precision)
    runtime = Runtime(Path(), {"settings": settings, **ends})
    if "precision" in settings["runtime_manager"] and not has_float16():
        task.notes.append(
            "MNN stores convolution weights in fp16, and computes in fp16 only on CPUs that can, such as ARMv8.2. "
            "On this one, the run checks the weights' rounding alone."
        )

    def run(inputs: Inputs) -> Readings:
        for spec, result in zip(wanted, runtime.forward([inputs[name] for name in task.inputs])):
            if math.prod(result.shape) > max(ABSURD_ELEMENTS, 64 * math.prod(spec.shape)):
                raise RuntimeError(f"An output has the shape {result.shape} instead of {list(spec.shape)}.")
            yield spec.name, array(result)

    return run


def ship(task: Task) -> Shipping:
    settings = _settings(task.options, task.precision)
    if (is_low := "precision" in settings["runtime_manager"]) and not has_float16():
        raise never_run("arithmetic=float16")
    return Shipping(
        settings,
        [{"name": name, "dtype": type_of(value)} for name, value in task.inputs.items()],
        [{"name": spec.name, "file_dtype": type_of(np.empty(0, spec.dtype))} for spec in task.outputs],
        [ARTIFACT, f"{ARTIFACT}.weight"],
        _commands(task),
        ["config.json", "samples"],
        [IN_FLOAT16 if is_low else ON_A_PHONE, NEW_GLIBC],
        [BITS],
    )


def script(options: Mapping[str, str], precision: str) -> str:
    return part_of("mnn", FLAGS=_flags(options, precision), SETTINGS=_settings(options, precision))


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
    ship=ship,
    options=OPTIONS,
    resizes=True,
    side_by_side=True,
    converts_without_inputs=True,
    int8=Int8.OWN_SELECTIVE,
    calibrations=("entropy", WEIGHTS_ALONE),
    ships_with={"fp16": {"rounding": "nearest"}},
    runtime=("MNN",),
    in_float16=lambda options: "precision" in _settings(options, "fp16")["runtime_manager"],
    float32_arithmetic={"arithmetic": "float32"},
    artifact=Artifact((".mnn",), lambda file: {ARTIFACT: file, f"{ARTIFACT}.weight": Path(f"{file}.weight")}),
    switches=(
        Switch(
            "winograd",
            ("false",),
            "avoids large Winograd tiles: RuntimeManager.set_hint(3, 0)",
            converts=False,
            for_operators="Conv",
        ),
        Switch(
            "useGeluApproximation",
            ("0",),
            "is MNNConvert's flag to keep the exact GELU",
            is_slow=True,
            for_operators="Erf Gelu BiasGelu",
        ),
        Switch(
            "convertMatmulToConv",
            ("0",),
            "is MNNConvert's flag to keep MatMul as it is",
            for_operators="Attention Einsum Gemm MatMul MatMulInteger MatMulNBits",
        ),
    ),
)
