"""`convert --precision int8`: real samples, a part of them held out, and outputs judged by their use."""

import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import build, command, noise, save
from test_convert import python_of, run_py

import bisect_tool
from bisect_tool.convert.result import read_conversion
from bisect_tool.errors import UsageError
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


def with_an_outlier():
    """One channel of `wide` is huge, and `back` ignores it. The rest drown in the rounding that it causes."""
    weights = {f"w{n}": np.linalg.qr(noise(64, 64, seed=n))[0][..., None, None].copy() for n in range(5)}
    weights["w2"][0] *= 300
    weights["w3"][:, 0] = 0
    pairs = zip(("x", "a", "b", "wide", "back"), ("a", "b", "wide", "back", "y"), strict=True)
    steps = " ".join(f"{y} = Conv <kernel_shape=[1,1]> ({x}, w{n})" for n, (x, y) in enumerate(pairs))
    return build(f"g (float[1,64,2,3] x) => (float[1,64,2,3] y) {{ {steps} }}", **weights)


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
    result = bisect_tool.convert(save(LAYER), "onnxruntime", **settings, calibration="minmax")
    assert (result.ship, result.changes, "On 10 held-out samples" in result.obstacle) == (None, (), True)
    result = bisect_tool.convert(save(LAYER), "onnxruntime", **settings)
    [change] = result.changes
    assert (result.accuracy.clips, "held-out samples had" in change.reason) == (False, True)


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
    assert (result.changes, result.accuracy.step.startswith("The plain")) == ((), True)
    assert all((result.folder / each).exists() for each in result.package.private)
    expected = run_reference(model, {"x": fresh})["y"]
    np.testing.assert_allclose(run_py(result, {"x": fresh})["y"], expected, atol=0.05 * expected.max())


def test_an_operator_that_is_wrong_only_in_int8_is_rewritten():
    model = build("g (float[1,3,16,16] x) => (float[1,3,1,1] y) { r = Relu (x)  y = GlobalAveragePool (r) }")
    settings = {"inputs": folder_of(uniform(1, 3, 16, 16)), "precision": "int8", "options": {"quantiser": "onnx2tf"}}
    result = bisect_tool.convert(save(model), "tflite", **settings)
    assert result.ship, result.obstacle
    assert [(each.kind, "GlobalAveragePool" in each.text) for each in result.changes] == [("rewrite", True)]


def test_ncnn_gets_the_nodes_in_float_by_their_weights_and_its_commands_make_the_same_files():
    fresh, *values = uniform(1, 64, 2, 3, count=41)
    result = bisect_tool.convert(save(with_an_outlier()), "ncnn", inputs=folder_of(values), precision="int8")
    assert [each.text for each in result.changes] == ["1 node left in float: 'back'."], result.obstacle
    layers = (result.ship / "model.ncnn.param").read_text().splitlines()
    assert [" 8=2" in each for each in layers if each.startswith("Conv")] == [True, True, True, False, True]
    assert result.after.size < 0.4 * result.before.size
    expected = run_reference(with_an_outlier(), {"x": fresh})["y"]
    np.testing.assert_allclose(run_py(result, {"x": fresh})["y"], expected, atol=0.05 * expected.max())
    again = shutil.copytree(result.ship, Path("again"), ignore=shutil.ignore_patterns("*.ncnn.*"))
    shutil.copytree(result.folder / "stock-inputs", again, dirs_exist_ok=True)
    python = python_of("ncnn")
    programs = {"python": python, "pnnx": next(python.parent.parent.glob("lib/*/site-packages/pnnx/pnnx"))}
    for program, *arguments in map(shlex.split, result.package.commands):
        subprocess.run([programs.get(program, program), *arguments], cwd=again, check=True, capture_output=True)
    assert all((again / each).read_bytes() == (result.ship / each).read_bytes() for each in result.package.files)


@pytest.mark.parametrize("target", ["tflite", "mnn", "ncnn", "openvino", "onnxruntime"])
def test_weights_alone_are_a_quarter_of_the_size_and_clip_nothing(target):
    model = build("g (float[1,128] x) => (float[1,256] y) { y = Gemm <transB=1> (x, w) }", w=noise(256, 128))
    fresh, *values = uniform(1, 128, count=33)
    result = bisect_tool.convert(save(model), target, inputs=folder_of(values), precision="int8", calibration="none")
    assert result.ship, result.obstacle
    assert (result.accuracy.step.startswith("Weights alone"), result.after.size < 0.33 * result.before.size) == (1, 1)
    expected = run_reference(model, loud := {"x": fresh * 100})["y"]
    actual = (
        run_reference(onnx.load(result.ship / "model.onnx"), loud) if target == "onnxruntime" else run_py(result, loud)
    )
    np.testing.assert_allclose(actual["y"], expected, atol=0.02 * expected.max())


def test_weights_alone_come_last_when_the_only_layer_cannot_take_its_input_in_int8():
    weights, values = noise(16, 4), np.array(uniform(1, 16))
    weights[0], values[..., 0] = 0, 1000
    model = build("g (float[1,16] x) => (float[1,4] y) { y = MatMul (x, w) }", w=weights)
    result = bisect_tool.convert(save(model), "onnxruntime", inputs=folder_of(values), precision="int8")
    assert [each.text for each in result.changes] == ["Only the weights are in int8."], result.obstacle
    readme = (result.ship / "README.md").read_text()
    assert ("Weights alone" in readme, "clipped" in readme, "Latency" in readme) == (True, False, True)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 overflows")
def test_weights_get_7_bits_only_if_the_model_needs_that(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    text = "g (float[1,16,4,4] x) => (float[1,16,4,4] y) { y = Conv <kernel_shape=[1,1]> (x, w) }"
    settings = {"inputs": folder_of(np.abs(uniform(1, 16, 4, 4))), "precision": "int8", "cache": False}
    for weights, changes in [(np.eye(16), []), (np.ones((16, 16)), ["weight_bits=7"])]:
        model = build(text, w=np.float32(weights[..., None, None]))
        result = bisect_tool.convert(save(model), "openvino", **settings)
        assert (bool(result.ship), [each.text.split()[0] for each in result.changes]) == (True, changes)


def labelled(label_of, count=120):
    """A classifier whose input has one wide channel, so that int8 changes many of its answers."""
    weights, values = noise(16, 4), np.array(uniform(1, 16, count=count))
    weights[0], values[..., 0] = 0, 100
    for number, value in enumerate(values):
        (folder := Path("data", str(label_of(number, int((value @ weights).argmax()))))).mkdir(0o777, True, True)
        np.save(folder / f"{number}.npy", value)
    return save(build("g (float[1,16] x) => (float[1,4] y) { y = MatMul (x, w) }", w=weights))


def test_max_drop_decides_how_far_down_the_cures_it_goes():
    model, settings = labelled(lambda _, winner: winner), {"data": "data", "precision": "int8"}
    loose, tight = (bisect_tool.convert(model, "onnxruntime", **settings, max_drop=each) for each in (40, 4))
    assert (loose.accuracy.clips, tight.accuracy.clips) == (True, False)
    assert (loose.top_1.samples, loose.top_1.before, tight.top_1.before) == (30, 30, 30)
    assert 30 * 0.6 <= loose.top_1.after < 30 * 0.96 <= tight.top_1.after
    assert read_conversion(tight.folder).top_1 == tight.top_1


def test_the_summary_gives_size_accuracy_and_latency_before_and_after_in_float16_too():
    model = labelled(lambda _, winner: winner, count=40)
    done = command("convert", model, "-t", "mnn", "--precision", "fp16", "--data", "data", "--max-drop", "1")
    said = " ".join(done.stdout.split())
    assert (done.returncode, "same outputs" in said) == (0, False), said
    assert "100.0% for the original, and 100.0% now, on 40 samples" in said
    assert len(re.findall(r"against [\d.]+ \w+ in float32", said)) == 2  # Size and latency.
    assert "do not rule out" in said


@pytest.mark.parametrize(
    ("label_of", "settings", "words"),
    [
        (lambda number, _: number % 4, {"data": "data", "max_drop": 1}, "would pass a broken file"),
        (lambda *_: "", {"data": "data", "max_drop": 1}, "needs a classifier"),
        (lambda *_: 0, {"inputs": "data", "max_drop": 1}, "need --data"),
        (lambda *_: 0, {"inputs": "data", "data": "data"}, "leave --input"),
        (lambda *_: 0, {"data": "data", "max_drop": float("nan")}, "Expected points"),
    ],
)
def test_a_budget_that_cannot_be_measured_is_refused(label_of, settings, words):
    with pytest.raises(UsageError, match=words):
        bisect_tool.convert(labelled(label_of), "onnxruntime", precision="int8", out="out", **settings)
    assert not Path("out").exists()


@pytest.mark.parametrize("seed", range(5))
def test_no_held_out_sample_has_a_twin_that_is_tuned_on(seed):
    random = np.random.default_rng(seed)
    values = random.integers(0, 60, random.integers(1, 200))
    split = Split.of([Sample("", {"x": np.array(each)}.copy) for each in values])
    assert sorted(values[[*split.tuning, *split.held_out]]) == sorted(set(values))
    assert (split.tuning[0], len(split.held_out)) == (0, len(split) // 4)
