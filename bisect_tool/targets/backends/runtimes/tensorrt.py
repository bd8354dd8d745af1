"""Loads and calls the engine. Inputs and outputs are in the order of model.json.

The GPU's memory is reached through the driver's own library, which fits every release of CUDA and TensorRT.
"""

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        import tensorrt as trt

        self.gpu, self.logger = Gpu(), new_logger()
        self.runtime = trt.Runtime(self.logger)
        self.engine = self.runtime.deserialize_cuda_engine((folder / "model.engine").read_bytes())
        if self.engine is None:
            raise RuntimeError("The engine loads only with the release of TensorRT and the kind of GPU that built it.")
        self.context = self.engine.create_execution_context()
        self.inputs, self.outputs = ([each["name"] for each in described[side]] for side in ("inputs", "outputs"))

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return infer(self.gpu, self.engine, self.context, dict(zip(self.inputs, inputs)), self.outputs)


class Gpu:
    """The first GPU, in the context that TensorRT uses too."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL(DRIVER)
        self._blocks: list[ctypes.c_uint64] = []
        device, context, stream = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuStreamCreate", ctypes.byref(stream), 0)
        self.stream = stream.value

    def allocate(self, size: int) -> int:
        """An empty tensor needs an address too."""
        block = ctypes.c_uint64()
        self._call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(max(size, 1)))
        self._blocks.append(block)
        return block.value

    def upload(self, value: np.ndarray) -> int:
        address = self.allocate(value.nbytes)
        source = ctypes.c_void_p(value.ctypes.data)
        self._call("cuMemcpyHtoD_v2", ctypes.c_uint64(address), source, ctypes.c_size_t(value.nbytes))
        return address

    def download(self, address: int, value: np.ndarray) -> None:
        destination = ctypes.c_void_p(value.ctypes.data)
        self._call("cuMemcpyDtoH_v2", destination, ctypes.c_uint64(address), ctypes.c_size_t(value.nbytes))

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def free(self) -> None:
        while self._blocks:
            self._call("cuMemFree_v2", self._blocks.pop())

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._driver, function)(*arguments):
            name = ctypes.c_char_p()
            self._driver.cuGetErrorName(code, ctypes.byref(name))
            raise RuntimeError(f"{function} failed: {(name.value or b'').decode() or code}")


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
