"""The C++ program of a shipped folder, built with real runtimes, gives and refuses what run.py does."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from cpp import build_program
from helpers import build, noise
from shipped import SHIP, packed

from bisect_tool.convert.running import Refused
from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.interface import Interface

pytestmark = pytest.mark.system

HEAVY = pytest.mark.heavy
HOSTILE = 'a "b"\\ */ ??/\n#error é1'
FINITE = {"nan": False, "minus_inf": False, "plus_inf": False, "empty": False}


def assert_same(folder, samples, refusals):
    ours, theirs = build_program(SHIP)(*samples), folder.run(*samples)
    assert [isinstance(each, Refused) for each in theirs].count(True) == refusals
    for cpp, python in zip(ours, theirs, strict=True):
        if isinstance(python, Refused):
            assert isinstance(cpp, str) and cpp.startswith(("The input", "The dim", "The output")), python
            continue
        assert isinstance(cpp, dict) and cpp.keys() == python.keys(), cpp
        for name, value in python.items():
            np.testing.assert_allclose(cpp[name], value, rtol=1e-5, atol=1e-5, strict=True)


def picture(batch, side, seed=0):
    return {"x": noise(batch, 3, side, side + 2, seed=seed), "gain": noise(batch, 5, 1, 1, seed=seed + 1)}


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("openvino", {}),
        ("onnxruntime", {"disabled_optimizers": "ConvAddFusion,ConstantFolding"}),
        pytest.param("ncnn", {"two_sizes": "true", "use_winograd63_convolution": "false"}, marks=HEAVY),
        pytest.param("mnn", {"winograd": "false", "reload": "true"}, marks=HEAVY),
        pytest.param("tflite", {}, marks=HEAVY),
        pytest.param("tflite", {"resolver": "builtin"}, marks=HEAVY),
    ],
)
def test_layouts_sizes_and_limits_are_those_of_run_py(target, options):
    text = """g (float[N,3,H,W] x, float[N,5,1,1] gain) => (float[N,5,H,W] y, float[N,5] mean) {
        c = Conv <kernel_shape=[3,3], pads=[1,1,1,1]> (x, w)  y = Mul (c, gain)
        p = GlobalAveragePool (y)  mean = Flatten (p) }"""
    good = [picture(2, 5), picture(1, 7, seed=1), picture(3, 3, seed=2), picture(2, 5)]
    changes = [{"x": good[0]["x"] + number} for number in np.float32([100, -100, np.nan, np.inf])]
    changes += [{"x": noise(*shape)} for shape in ((1, 3, 5, 5), (2, 4, 5, 5), (2, 3, 5), (2, 3, 0, 5))]
    model, limits = build(text, w=noise(5, 3, 3, 3)), {"x": Range(-10, 10, **FINITE)}
    with packed(model, target, good[0], limits, options=options) as folder:
        assert_same(folder, [good[0], *(good[0] | each for each in changes), *good[1:]], len(changes))


@pytest.mark.parametrize("target", ["onnxruntime", "openvino", pytest.param("mnn", marks=HEAVY)])
def test_types_names_and_added_outputs_are_those_of_run_py(target):
    text = """g (int64[A] past, int64[B] new, bool[AB] mask, double scale, float16[2] half, int8[1] unused)
        => (int64[AB] ids, bool[AB] off, double twice, float16[2] minus) {
        ids = Concat <axis=0> (past, new)  off = Not (mask)  twice = Add (scale, scale)  minus = Neg (half) }"""
    model = build(text)
    model.graph.input[1].name = model.graph.node[0].input[1] = HOSTILE
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "A + B"
    good = {"past": np.array([1, -2]), HOSTILE: np.array([3]), "mask": np.array([True, False, True])}
    good |= {"scale": np.array(0.5), "half": np.float16([1.5, -2]), "unused": np.int8([4])}
    interface = Interface(
        least={(HOSTILE, 0): 1},
        most={("past", 0): 3},
        copies={"again": "past", "IDS": "ids"},
        constants={"table": np.int32([[1, 2], [3, 4]])},
    )
    refused = [
        {"past": np.array([1, 2, 3, 4]), "mask": np.ones(5, bool)},
        {HOSTILE: np.int64([]), "mask": np.ones(2, bool)},
        {"mask": np.ones(4, bool)},
        {HOSTILE: np.array([8])},
        {"half": np.float16([np.nan, 0])},
    ]
    too_wide = [{"past": np.array([2**31, 0])}, {"scale": np.array(1e39)}]  # For MNN's 32 bits.
    taken = [{}, {"past": np.array([2**31 - 1]), "mask": np.ones(2, bool)}, {HOSTILE: np.array([7])}]
    limits = {HOSTILE: Range(-0.5, 7.5), "half": Range(**FINITE)}
    with packed(model, target, good, limits, interface=interface, losing_inf=["twice"]) as folder:
        samples = [good | each for each in (*refused, *too_wide, *taken)]
        assert_same(folder, samples, len(refused) + 1 + (target == "mnn"))  # Twice 1e39 is above 2^96.
    Path("call0/in_past.npy").write_bytes(Path("call0/in_mask.npy").read_bytes())
    done = subprocess.run(["./run", SHIP, "call0"], capture_output=True, text=True)
    assert (done.returncode, "must be an array of the type i8" in done.stderr) == (1, True)


def test_merged_axes_are_those_of_run_py():
    model = build("g (float[1,6,2,3] x) => (float[1,6,3,2] y) { y = Transpose <perm=[0,1,3,2]> (x) }")
    interface = Interface(merged={"x": (1, 2, 3, 2, 3), "y": (1, 2, 3, 3, 2)})
    original = build("g (float[1,2,3,2,3] x) => (float[1,2,3,3,2] y) { y = Transpose <perm=[0,1,2,4,3]> (x) }")
    good, merged = {"x": noise(1, 2, 3, 2, 3)}, {"x": noise(1, 6, 2, 3)}
    with packed(model, "openvino", merged, interface=interface, original=(original, good)) as folder:
        assert_same(folder, [good, merged], 1)
        np.testing.assert_array_equal(folder.run(good)[0]["y"], good["x"].swapaxes(3, 4))
