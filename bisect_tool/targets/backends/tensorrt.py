"""TensorRT 10 and 11. Written from NVIDIA's bindings and their docs, and never yet run on a GPU."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .base import (
    MODEL_FILE,
    YES_OR_NO,
    Artifact,
    Backend,
    Int8,
    Runner,
    Shipping,
    Switch,
    Task,
    Unfit,
    choose,
    named,
    others,
)
from .runtimes.tensorrt import DRIVER, Gpu, infer, new_logger
from .scripts import part_of
from .scripts.tensorrt import build

ARTIFACT = "model.engine"
FIRST_DRIVERS = {12: 525, 13: 580}  # For each release of CUDA that TensorRT has wheels for.
BOUND_TO_ITS_GPU = (
    "**The engine loads only with this release of TensorRT, on this kind of GPU.** For another, build it again with "
    "the commands below, which were not run, or better, run `convert` there. The builder picks kernels by timing "
    "them, so two builds can round differently."
)
OPTIONS = {
    "tf32": "false (default) or true, as in stock TensorRT: lets fp32 products round to 10 bits",
    "optimization_level": "0 to 5 (default 3): how hard the builder searches",
}


def _settings(options: Mapping[str, str], precision: str) -> dict[str, Any]:
    if unknown := others(options, OPTIONS):
        raise ValueError(f"there is no option {next(iter(unknown))!r}")
    tf32 = choose({"tf32": "false", **options}, "tf32", YES_OR_NO)
    return {"precision": precision, "tf32": tf32, "level": int(options.get("optimization_level", "3"))}


def cuda_of_driver() -> int | None:
    """The newest major release of CUDA that the driver runs. Asking starts no CUDA, which would not survive a fork."""
    try:
        version, driver = ctypes.c_int(), ctypes.CDLL(DRIVER)
    except OSError:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def requirements(version: str) -> list[str]:
    """The plain package brings the wheels for CUDA 13. onnx and onnxruntime make an fp16 graph."""
    return [f"{'tensorrt-cu12' if cuda_of_driver() == 12 else 'tensorrt'}=={version}", "onnx", "onnxruntime"]


def preflight() -> None:
    if (cuda := cuda_of_driver()) is None:
        raise Unfit(
            f"TensorRT needs an NVIDIA GPU, and its driver's {DRIVER} is not there. "
            "Install the driver, or name a machine that has it: --device ssh://HOST"
        )
    if cuda < 12:
        raise Unfit(f"The NVIDIA driver is too old for TensorRT's wheels. Install {FIRST_DRIVERS[12]} or later.")


def check_wheels(folders: list[str]) -> None:
    """They may have been installed before there was a driver, or by the user."""
    built_for = [n for n in FIRST_DRIVERS for each in folders if any(Path(each).glob(f"tensorrt_cu{n}_libs-*"))]
    if built_for and (cuda := cuda_of_driver()) and cuda < (needed := min(built_for)):
        raise Unfit(
            f"This TensorRT is built for CUDA {needed}, which needs NVIDIA's driver {FIRST_DRIVERS[needed]} or later. "
            f"This driver runs CUDA {cuda}. Run `bisect-model targets remove tensorrt`, so that the next run installs "
            "tensorrt-cu12, or install that package in your own environment."
        )


def load() -> None:
    import tensorrt

    if int(tensorrt.__version__.split(".")[0]) < 10:
        raise Unfit(f"This is TensorRT {tensorrt.__version__}, and version 10 or newer is needed.")


def _gpu() -> Gpu:
    check_wheels(sys.path)
    try:
        return Gpu()
    except RuntimeError as error:
        raise Unfit(f"No GPU can be used: {error}. See what nvidia-smi says.") from None


def plan_in(content: bytes) -> bytes:
    """ultralytics puts a length and that much JSON before the engine."""
    end = 4 + int.from_bytes(content[:4], "little")
    return content[end:] if content[4:5] == b"{" and content[end - 1 : end] == b"}" else content


def convert(task: Task) -> None:
    import tensorrt

    _gpu()
    home = Path(os.environ.get("BISECT_MODEL_CACHE") or task.folder.parent)  # A device has only the run's folder.
    timings = str(home / "timings" / f"tensorrt-{tensorrt.__version__}")
    plan = build(MODEL_FILE, task.inputs, new_logger(), timings=timings, **_settings(task.options, task.precision))
    Path(ARTIFACT).write_bytes(plan)


def start(task: Task) -> Runner:
    import tensorrt as trt

    gpu, runtime = _gpu(), trt.Runtime(new_logger())
    engine = runtime.deserialize_cuda_engine(plan_in(Path(ARTIFACT).read_bytes()))
    if engine is None and task.given:
        raise Unfit("TensorRT cannot load the engine. It runs only with the release and the kind of GPU that built it.")
    context = engine.create_execution_context() if engine is not None else None
    if context is None:
        raise RuntimeError("The runtime cannot load the engine.")
    if not task.given and not _settings(task.options, task.precision)["tf32"]:
        task.notes.append("TF32 was turned off. Stock TensorRT has it on: --option tf32=true checks that.")
    names = [spec.name for spec in task.outputs]
    return lambda inputs: zip(names, infer(gpu, engine, context, inputs, names))


def ship(task: Task) -> Shipping:
    import tensorrt as trt

    settings, has_flags = _settings(task.options, task.precision), hasattr(trt.BuilderFlag, "FP16")
    cast = [name for name in ["float16.onnx"] if Path(name).exists()]
    flags = [f"--onnx={(*cast, MODEL_FILE)[0]}", f"--saveEngine={ARTIFACT}"]
    flags += [f"--builderOptimizationLevel={settings['level']}", *["--noTF32"] * (not settings["tf32"])]
    flags += ["--fp16" if task.precision == "fp16" else "--stronglyTyped"] * has_flags
    inputs, outputs = named(task.inputs), named(spec.name for spec in task.outputs)
    return Shipping({}, inputs, outputs, [ARTIFACT], [["trtexec", *flags]], advice=[BOUND_TO_ITS_GPU], scripts=cast)


def script(options: Mapping[str, str], precision: str) -> str:
    return part_of("tensorrt", SETTINGS=_settings(options, precision))


BACKEND = Backend(
    name="tensorrt",
    summary="NVIDIA TensorRT 10 and 11",
    package="tensorrt",
    version="11.4.0.106",
    python=">=3.11,<3.13",
    requirements=requirements,
    issues="https://github.com/NVIDIA/TensorRT/issues",
    load=load,
    convert=convert,
    start=start,
    script=script,
    ship=ship,
    options=OPTIONS,
    patience=20,  # With no timings yet, a real model takes minutes to build.
    always_float16=True,
    switches=(Switch("optimization_level", ("0",), "is the builder's lowest builder_optimization_level"),),
    install_flags=("--only-binary", ":none:"),  # It is published only as source, which names the real wheels.
    int8=Int8.QDQ,
    symmetric_int8=True,
    artifact=Artifact((".engine", ".plan", ".trt"), lambda file: {ARTIFACT: file}),
    converts_on_device=True,
    cached=False,
    preflight=preflight,
    caveat="The tensorrt target has never been run on a GPU. Confirm what it says with trtexec or Polygraphy.",
)
