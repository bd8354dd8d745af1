"""The tensorrt target's part of a reproducer, whose functions its worker runs too."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..runtimes.tensorrt import Gpu, infer, new_logger

SETTINGS = {}


def in_float16(model: str) -> str:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=True), "float16.onnx")
    return "float16.onnx"


def build(
    model: str, inputs: Mapping[str, np.ndarray], logger: Any, precision: str, tf32: bool, level: int, timings: str = ""
) -> Any:
    """`timings` is a file in which the builder keeps how fast it found each kernel, which is most of its work."""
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
    cache = timing_cache(config, Path(timings)) if timings else None
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("The builder made no engine.")
    if cache is not None:
        with suppress(OSError):
            draft = Path(f"{timings}.{os.getpid()}")  # Another run may be reading the file.
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(bytes(cache.serialize()))
            draft.replace(timings)
    return bytes(plan)


def timing_cache(config: Any, file: Path) -> Any:
    """An empty one, if the file is damaged or from another kind of GPU. It must outlive the build."""
    for content in (file.read_bytes() if file.is_file() else b"", b""):
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None


def run(model, inputs, expected):
    import tensorrt as trt

    gpu, logger = Gpu(), new_logger()
    engine = trt.Runtime(logger).deserialize_cuda_engine(build(model, inputs, logger, **SETTINGS))
    return infer(gpu, engine, engine.create_execution_context(), inputs, list(expected))
