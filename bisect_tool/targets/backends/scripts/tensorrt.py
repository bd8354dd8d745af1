"""The tensorrt target's part of a reproducer, whose functions its worker runs too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..cuda import Gpu

SETTINGS = {}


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
    # A release in which every network is strongly typed may drop the flag that asks for it.
    typed = None if by_flag else getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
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


def run(model, inputs, expected):
    import tensorrt as trt

    gpu, logger = Gpu(), new_logger()
    engine = trt.Runtime(logger).deserialize_cuda_engine(build(model, inputs, logger, **SETTINGS))
    return infer(gpu, engine, engine.create_execution_context(), inputs, list(expected))
