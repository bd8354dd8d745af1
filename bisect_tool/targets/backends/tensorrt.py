"""TensorRT 10 and 11. Written from NVIDIA's bindings and their docs, and never yet run on a GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import cuda
from .base import MODEL_FILE, YES_OR_NO, Artifact, Backend, Int8, Runner, Switch, Task, Unfit, choose, others
from .cuda import Gpu
from .scripts import part_of
from .scripts.tensorrt import build, infer, new_logger

ARTIFACT = "model.engine"
OPTIONS = {
    "tf32": "false (default) or true, as in stock TensorRT: lets fp32 products round to 10 bits",
    "optimization_level": "0 to 5 (default 3): how hard the builder searches",
}


def _settings(options: Mapping[str, str], precision: str) -> dict[str, Any]:
    if unknown := others(options, OPTIONS):
        raise ValueError(f"there is no option {next(iter(unknown))!r}")
    tf32 = choose({"tf32": "false", **options}, "tf32", YES_OR_NO)
    return {"precision": precision, "tf32": tf32, "level": int(options.get("optimization_level", "3"))}


def preflight() -> None:
    try:
        ctypes.CDLL(cuda.DRIVER)  # No more than that: CUDA, once started, does not survive a fork.
    except OSError:
        raise Unfit(
            f"TensorRT needs an NVIDIA GPU, and its driver's {cuda.DRIVER} is not there. "
            "Install the driver, or name a machine that has it: --device ssh://HOST"
        ) from None


def load() -> None:
    import tensorrt

    if int(tensorrt.__version__.split(".")[0]) < 10:
        raise Unfit(f"This is TensorRT {tensorrt.__version__}, and version 10 or newer is needed.")


def _gpu() -> Gpu:
    try:
        return Gpu()
    except RuntimeError as error:
        raise Unfit(f"No GPU can be used: {error}. See what nvidia-smi says.") from None


def plan_in(content: bytes) -> bytes:
    """ultralytics puts a length and that much JSON before the engine."""
    end = 4 + int.from_bytes(content[:4], "little")
    return content[end:] if content[4:5] == b"{" and content[end - 1 : end] == b"}" else content


def convert(task: Task) -> None:
    _gpu()
    Path(ARTIFACT).write_bytes(build(MODEL_FILE, task.inputs, new_logger(), **_settings(task.options, task.precision)))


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


def script(options: Mapping[str, str], precision: str) -> str:
    return part_of("tensorrt", SETTINGS=_settings(options, precision))


BACKEND = Backend(
    name="tensorrt",
    summary="NVIDIA TensorRT 10 and 11",
    package="tensorrt",
    version="11.4.0.106",
    python=">=3.11,<3.13",
    requirements=lambda version: [f"tensorrt=={version}", "onnx", "onnxruntime"],  # Those two make an fp16 graph.
    issues="https://github.com/NVIDIA/TensorRT/issues",
    load=load,
    convert=convert,
    start=start,
    script=script,
    options=OPTIONS,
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
