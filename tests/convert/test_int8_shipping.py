"""`convert --precision int8`: real samples, a part of them held out, and outputs judged by their use."""

from pathlib import Path

import numpy as np
import pytest
from helpers import build, command, noise, save
from test_convert import run_py

import bisect_tool
from bisect_tool.convert.result import read_conversion
from bisect_tool.inputs.samples import Sample
from bisect_tool.reference.runtime import run_reference
from bisect_tool.runs.held_out import Split

LAYER = build("g (float[1,16] x) => (float[1,4] y) { y = MatMul (x, w) }", w=noise(16, 4, seed=99))
DETECTOR = build(
    """g (float[1,16] x) => (float[1,5] y) {
        a = MatMul (x, w)  b = Sigmoid (a)  boxes = Mul (b, side)
        c = MatMul (x, v)  score = Sigmoid (c)  y = Concat <axis=1> (boxes, score) }""",
    w=noise(16, 4, seed=98, scale=0.2),
    v=noise(16, 1, seed=99, scale=0.2),
    side=np.float32(640),
)


def uniform(*shape, count=40):
    return list(np.random.default_rng(0).uniform(-1, 1, (count, *shape)).astype(np.float32))


def folder_of(values):
    Path("samples").mkdir()
    for number, value in enumerate(values):
        np.save(f"samples/{number:02}.npy", value)
    return "samples"


def held_out_of(values):
    return Split.of([Sample("", {"x": each}.copy) for each in values]).held_out


@pytest.mark.parametrize("values", [None, uniform(1, 16, count=31), uniform(1, 16, count=1) * 40])
def test_too_few_different_samples_ship_nothing(values):
    result = bisect_tool.convert(save(LAYER), "mnn", inputs=values and folder_of(values), precision="int8")
    assert (result.ship, result.stats, "at least 32" in result.obstacle) == (None, None, True)


def test_a_target_with_no_quantiser_says_so_and_exits_1():
    done = command("convert", save(LAYER), "-t", "ncnn", "--precision", "int8", "--input", folder_of(uniform(1, 16)))
    assert (done.returncode, "no quantiser" in done.stdout) == (1, True)


def test_a_score_beside_pixels_is_left_in_float_and_nothing_says_the_same_outputs():
    flags = ["--precision", "int8", "--input", folder_of(uniform(1, 16)), "--out", "out"]
    done = command("convert", save(DETECTOR), "-t", "onnxruntime", *flags)
    result = read_conversion(Path("out"))
    assert [each.text for each in result.changes] == ["1 node left in float: 'y'."]
    assert (result.accuracy.calibrated_on, result.accuracy.held_out) == (30, 10)
    for text in (" ".join(done.stdout.split()), (result.ship / "README.md").read_text()):
        assert "same outputs" not in text and "inputs like" in text and "10 samples" in text


@pytest.mark.parametrize("calibrate_on", [None, "samples"])
def test_a_held_out_sample_is_neither_calibrated_on_nor_cured(calibrate_on):
    values = uniform(1, 16)
    values[held_out_of(values)[0]] *= 20
    settings = {"inputs": folder_of(values), "precision": "int8", "calibrate_on": calibrate_on}
    result = bisect_tool.convert(save(LAYER), "onnxruntime", **settings)
    assert (result.ship, result.changes, "On 10 held-out samples" in result.obstacle) == (None, (), True)


@pytest.mark.parametrize(("limit", "ships"), [({"tolerance": 1e-4}, False), ({"metric": "abs", "tolerance": 2}, True)])
def test_the_users_limit_is_kept_to_the_letter_and_noise_gets_no_rewrite(limit, ships):
    inputs = folder_of(uniform(1, 16))
    result = bisect_tool.convert(save(LAYER), "onnxruntime", inputs=inputs, precision="int8", **limit)
    assert (bool(result.ship), result.tolerance) == (ships, limit["tolerance"]), result.obstacle
    assert all(each.kind == "setting" for each in result.changes)


def test_a_padded_pool_and_a_mean_ship_in_int8_on_tflite():
    steps = """c = Conv <kernel_shape=[1,1]> (x, w, b)  r = Relu (c)
        p = MaxPool <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (r)  y = GlobalAveragePool (p)"""
    model = build(f"g (float[1,3,16,16] x) => (float[1,8,1,1] y) {{ {steps} }}", w=noise(8, 3, 1, 1), b=noise(8))
    fresh, *values = uniform(1, 3, 16, 16, count=33)
    result = bisect_tool.convert(save(model), "tflite", inputs=folder_of(values), precision="int8")
    assert result.ship, result.obstacle
    assert [each.text.split()[0] for each in result.changes] == ["quantiser=litert"]
    assert all((result.folder / each).exists() for each in result.package.private)
    expected = run_reference(model, {"x": fresh})["y"]
    np.testing.assert_allclose(run_py(result, {"x": fresh})["y"], expected, atol=0.05 * expected.max())


def test_an_operator_that_is_wrong_only_in_int8_is_rewritten():
    model = build("g (float[1,3,16,16] x) => (float[1,3,1,1] y) { r = Relu (x)  y = GlobalAveragePool (r) }")
    settings = {"inputs": folder_of(uniform(1, 3, 16, 16)), "precision": "int8", "options": {"quantiser": "onnx2tf"}}
    result = bisect_tool.convert(save(model), "tflite", **settings)
    assert result.ship, result.obstacle
    assert [(each.kind, "GlobalAveragePool" in each.text) for each in result.changes] == [("rewrite", True)]


@pytest.mark.parametrize("seed", range(5))
def test_no_held_out_sample_has_a_twin_that_is_tuned_on(seed):
    random = np.random.default_rng(seed)
    values = random.integers(0, 60, random.integers(1, 200))
    split = Split.of([Sample("", {"x": np.array(each)}.copy) for each in values])
    assert sorted(values[[*split.tuning, *split.held_out]]) == sorted(set(values))
    assert (split.tuning[0], len(split.held_out)) == (0, len(split) // 4)
