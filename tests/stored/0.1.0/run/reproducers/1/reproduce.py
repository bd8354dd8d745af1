"""Converts model.onnx, runs it on inputs.npz, and compares the result with expected.npz.

    pip install "MNN==3.6.1" "numpy<3"
    python reproduce.py

It exits with an error for as long as the fault is there. expected.npz is from onnxruntime with optimisation off.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import _tools  # the converter behind the mnnconvert command
from MNN import expr, nn


def variable(array):
    kind = "float" if array.dtype.kind == "f" else "uint8" if array.dtype == "uint8" else "int"
    data = array.ravel().astype({"float": "float32", "int": "int32"}.get(kind, kind))
    x = expr.const(data, list(array.shape), expr.NCHW, getattr(expr, kind))
    return expr.cast(x, expr.int8) if array.dtype == "int8" else x


def run(model, inputs, expected):
    _tools.mnnconvert(["mnnconvert", "--modelFile", model, *['-f', 'ONNX', '--MNNModel', 'model.mnn']])
    assert os.path.exists("model.mnn"), "the converter wrote no model"
    runtime = nn.create_runtime_manager(({'backend': 0, 'numThread': 1},))
    names = [name for name in inputs if name in expr.load_as_dict("model.mnn")]
    module = nn.load_module_from_file("model.mnn", names, list(expected), runtime_manager=runtime)
    outputs = module.forward([variable(inputs[name]) for name in names])
    assert outputs, "the runtime returned no output"
    outputs = [expr.convert(y, expr.NCHW) if y.data_format == expr.NC4HW4 else y for y in outputs]
    return [np.zeros(y.shape) if 0 in y.shape else np.array(y.read()).reshape(y.shape) for y in outputs]


here = Path(__file__).resolve().parent
inputs, expected = (dict(np.load(here / name)) for name in ("inputs.npz", "expected.npz"))
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    actual = run(str(here / "model.onnx"), inputs, expected)
    os.chdir(here)

wrong = False
for (name, want), got, allowed in zip(expected.items(), actual, [0.0011]):
    got = got.reshape(()) if want.shape == () and got.size == 1 else got
    if got.shape != want.shape:
        wrong = True
        print(f"{name!a} DIFFERS: shape {got.shape}, expected {want.shape}")
    elif (off := ~np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)).any():
        wrong = True
        print(f"{name!a} DIFFERS in {off.sum()} of {off.size} values")
        print("  expected", np.asarray(want)[off][:6], "\n  actual  ", np.asarray(got)[off][:6])
    else:
        print(f"{name!a} agrees")
sys.exit(wrong)
