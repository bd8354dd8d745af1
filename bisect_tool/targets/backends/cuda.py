"""Memory on an NVIDIA GPU, through the driver's own library, which fits every release of CUDA and TensorRT.

This file imports nothing of ours, since its text is also part of a reproducer.
"""

import ctypes
import os

import numpy as np

DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"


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
