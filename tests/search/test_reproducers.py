"""A reproducer is small, and as a model of its own it has the finding that it was made for."""

import numpy as np
import onnx
import pytest
from helpers import blamed, build, diagnose, noise

import bisect_tool


def again(result, target="mnn"):
    folder = result.folder / result.findings[0].reproducer
    assert (folder / "reproduce.py").exists()
    return bisect_tool.bisect(folder / "model.onnx", target, inputs=folder / "inputs.npz", precision="fp32")


def weights_in(result):
    graph = onnx.load(result.folder / result.findings[0].reproducer / "model.onnx").graph
    return sorted(tuple(each.dims) for each in graph.initializer)


@pytest.mark.parametrize(
    ("before", "after"),
    [("a = Sin (x)", "d = Sub (a, f)  y = Mul (d, k)"), ("a = Add (x, k)", "d = Sub (f, k)  y = Tanh (d)")],
)
def test_a_float16_round_trip_that_the_converter_removes_is_a_fusion_in_its_reproducer_too(before, after):
    text = f"g (float[8,16] x) => (float[8,16] y) {{ {before}  h = Cast <to=10> (a)  f = Cast <to=1> (h)  {after} }}"
    result = diagnose(build(text, k=np.float32(500)), "mnn")
    assert blamed(result) == blamed(again(result)) == [("fusion", ["h", "f"])]


def test_weights_are_cut_short_with_all_that_must_fit_them():
    """MNN moves the Add into the Conv's bias, across the Relu."""
    text = """g (float[1,96,7,6] x) => (float[1,129,7,6] y) {
        first = Abs (x)  conv = Conv <pads=[1,1,1,1]> (first, w, b)  relu = Relu (conv)  add = Add (relu, c)
        y = Sin (add) }"""
    model = build(text, w=noise(129, 96, 3, 3, scale=0.03), b=noise(129, seed=1), c=noise(1, 129, 1, 1, seed=2))
    result = diagnose(model, "mnn")
    assert weights_in(result) == [(1, 9, 1, 1), (9,), (9, 8, 3, 3)]
    assert blamed(result) == blamed(again(result)) == [("fusion", ["conv", "relu", "add"])]


def test_weights_stay_where_the_fault_needs_them():
    """MNN's fmod takes the divisor's sign, which shows only where the input is negative."""
    x = np.ones((1, 10_000), np.float32)
    x[0, -1] = -1
    text = "g (float[1,10000] x) => (float[1,10000] y) { y = Mod <fmod=1> (x, d) }"
    result = diagnose(build(text, d=np.full(10_000, 3, np.float32)), "mnn", inputs={"x": x})
    assert (weights_in(result), blamed(again(result))) == ([(10_000,)], [("operator", ["y"])])
