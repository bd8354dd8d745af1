"""The mnn target's part of a reproducer."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

FLAGS = []
RUNTIME = {}
HINTS = {}
# Its library asks for an executable stack, which glibc 2.41 and later give only when told to at the start.
EXECUTABLE_STACK = {"GLIBC_TUNABLES": "glibc.rtld.execstack=2"}


def on_a_new_thread(function, *arguments):
    """It gets a heap of its own. Whether a read out of bounds crashes then does not depend on what ran before."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def variable(array):
    from MNN import expr

    kind = "float" if array.dtype.kind == "f" else "uint8" if array.dtype == np.uint8 else "int"
    data = np.array(array.ravel(), {"float": np.float32, "uint8": np.uint8, "int": np.int32}[kind])
    x = expr.const(data, list(array.shape), expr.NCHW, getattr(expr, kind))
    return expr.cast(x, expr.int8) if array.dtype == np.int8 else x  # The binding cannot make one.


def run(model, inputs, expected):
    try:
        import _tools  # the converter behind the mnnconvert command
    except ImportError as error:
        if "executable stack" not in str(error) or EXECUTABLE_STACK.items() <= os.environ.items():
            raise
        again = [sys.executable, sys.modules["__main__"].__file__]
        sys.exit(subprocess.call(again, env={**os.environ, **EXECUTABLE_STACK}))
    from MNN import expr, nn

    on_a_new_thread(
        _tools.mnnconvert, ["mnnconvert", "-f", "ONNX", "--modelFile", model, "--MNNModel", "model.mnn", *FLAGS]
    )
    assert Path("model.mnn").exists(), "the converter wrote no model"
    runtime = nn.create_runtime_manager((RUNTIME,))
    for hint, value in HINTS.items():
        runtime.set_hint(hint, value)
    names = [name for name in inputs if name in expr.load_as_dict("model.mnn")]
    module = nn.load_module_from_file("model.mnn", names, list(expected), runtime_manager=runtime)
    outputs = module.forward([variable(inputs[name]) for name in names])
    assert outputs, "the runtime returned no output"
    outputs = [expr.convert(y, expr.NCHW) if y.data_format == expr.NC4HW4 else y for y in outputs]
    return [np.zeros(y.shape) if 0 in y.shape else np.array(y.read()).reshape(y.shape) for y in outputs]
