"""The mnn target's part of a reproducer."""

import os
import subprocess
import sys
from pathlib import Path

from ..runtimes.mnn import Runtime

FLAGS = []
SETTINGS = {}
# Its library asks for an executable stack, which glibc 2.41 and later give only when told to at the start.
EXECUTABLE_STACK = {"GLIBC_TUNABLES": "glibc.rtld.execstack=2"}


def on_a_new_thread(function, *arguments):
    """It gets a heap of its own. Whether a read out of bounds crashes then does not depend on what ran before."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def run(model, inputs, expected):
    try:
        import _tools  # the converter behind the mnnconvert command
    except ImportError as error:
        if "executable stack" not in str(error) or EXECUTABLE_STACK.items() <= os.environ.items():
            raise
        again = [sys.executable, sys.modules["__main__"].__file__]
        sys.exit(subprocess.call(again, env={**os.environ, **EXECUTABLE_STACK}))
    on_a_new_thread(
        _tools.mnnconvert, ["mnnconvert", "-f", "ONNX", "--modelFile", model, "--MNNModel", "model.mnn", *FLAGS]
    )
    assert Path("model.mnn").exists(), "the converter wrote no model"
    ends = {"inputs": [{"name": name} for name in inputs], "outputs": [{"name": name} for name in expected]}
    return Runtime(Path(), {"settings": SETTINGS, **ends})(list(inputs.values()))
