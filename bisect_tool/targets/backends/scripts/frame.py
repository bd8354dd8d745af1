"""Converts $model, runs it on inputs.npz, and compares the result with expected.npz.

    pip install $install
    python reproduce.py

It exits with an error for as long as the fault is there. expected.npz is from onnxruntime with optimisation off.$remark
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# For each output, the largest difference that is only rounding.
ALLOWED = []


def run(model, inputs, expected): ...


here = Path(__file__).resolve().parent
inputs, expected = (dict(np.load(here / name)) for name in ("inputs.npz", "expected.npz"))
scratch = tempfile.mkdtemp()
try:
    os.chdir(scratch)
    actual = run(str(here / "$model"), inputs, expected)
finally:
    os.chdir(here)
    shutil.rmtree(scratch, ignore_errors=True)  # Windows keeps the files that a runtime still has open.

wrong = False
for (name, want), got, allowed in zip(expected.items(), actual, ALLOWED):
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
