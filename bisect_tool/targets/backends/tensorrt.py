"""TensorRT 10 and 11. Written from NVIDIA's bindings and their docs, and never yet run on a GPU."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import cuda
from .base import MODEL_FILE, YES_OR_NO, Artifact, Backend, Int8, Runner, Switch, Task, Unfit, choose, others, source_of
from .cuda import Gpu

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


# These four are also the text of the reproducer.


def in_float16(model: str) -> str:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=True), "float16.onnx")
    return "float16.onnx"


def build(model: str, inputs: Mapping[str, np.ndarray], logger: Any, precision: str, tf32: bool, level: int) -> Any:
    import tensorrt as trt

    # Version 11 has no flags for precision, and builds fp32 unless the graph says otherwise. Q/DQ nodes say so in both.
    by_flag = precision == "fp16" and hasattr(trt.BuilderFlag, "FP16")
    builder = trt.Builder(logger)
    network = builder.create_network(0 if by_flag else 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(in_float16(model) if precision == "fp16" and not by_flag else model):
        raise RuntimeError("\n".join(parser.get_error(at).desc() for at in range(parser.num_errors)))
    config = builder.create_builder_config()
    config.builder_optimization_level = level
    if by_flag:
        config.set_flag(trt.BuilderFlag.FP16)
    if not tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        value = inputs[tensor.name]
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[value.ravel().tolist()] * 3)
        elif -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *[value.shape] * 3)
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("The builder made no engine.")
    return bytes(plan)


def new_logger() -> Any:
    import tensorrt as trt

    logger = trt.Logger(trt.Logger.WARNING)
    trt.init_libnvinfer_plugins(logger, "")
    return logger


def infer(gpu: Gpu, engine: Any, context: Any, inputs: Mapping[str, np.ndarray], wanted: list[str]) -> list[np.ndarray]:
    import tensorrt as trt

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        """Some shapes, such as NonZero's, are known only during the run."""

        def reallocate_output(self, name: str, memory: Any, size: int, alignment: int, stream: int = 0) -> int:
            start = gpu.allocate(size + alignment)
            addresses[name] = start + -start % alignment
            return addresses[name]

        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Any) -> None:
            shapes[name] = tuple(shape)

    addresses: dict[str, int] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    allocator, held = Allocator(), {}
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
            raise RuntimeError("The engine has an input or output in a packed format. Build it with linear ones.")
        if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT:
            context.set_tensor_address(name, 0)
            context.set_output_allocator(name, allocator)
            continue
        value = held[name] = np.array(inputs[name], trt.nptype(engine.get_tensor_dtype(name)), order="C")
        if not context.set_input_shape(name, value.shape):
            raise RuntimeError(f"The engine takes no input of shape {value.shape}.")
        on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        context.set_tensor_address(name, value.ctypes.data if on_host else gpu.upload(value))
    if not context.execute_async_v3(gpu.stream):
        raise RuntimeError("The engine did not run.")
    gpu.wait()
    outputs = [np.empty(shapes[name], trt.nptype(engine.get_tensor_dtype(name))) for name in wanted]
    for name, value in zip(wanted, outputs):
        if value.size:
            gpu.download(addresses[name], value)
    gpu.free()
    return outputs


def _gpu() -> Gpu:
    try:
        return Gpu()
    except RuntimeError as error:
        raise Unfit(f"No GPU can be used: {error}. See what nvidia-smi says.") from None


def convert(task: Task) -> None:
    _gpu()
    Path(ARTIFACT).write_bytes(build(MODEL_FILE, task.inputs, new_logger(), **_settings(task.options, task.precision)))


def start(task: Task) -> Runner:
    import tensorrt as trt

    gpu, runtime = _gpu(), trt.Runtime(new_logger())
    engine = runtime.deserialize_cuda_engine(Path(ARTIFACT).read_bytes())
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
    functions = source_of(in_float16, build, new_logger, infer)
    return f"""from collections.abc import Mapping
from typing import Any
{inspect.getsource(cuda).split('"' * 3, 2)[2]}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


{functions}

def run(model, inputs, expected):
    import tensorrt as trt

    gpu, logger = Gpu(), new_logger()
    plan = build(model, inputs, logger, **{_settings(options, precision)!r})
    engine = trt.Runtime(logger).deserialize_cuda_engine(plan)
    return infer(gpu, engine, engine.create_execution_context(), inputs, list(expected))
"""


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
