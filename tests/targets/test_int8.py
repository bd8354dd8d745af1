"""Quantisation, on each quantiser for real."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from converted_files import network
from helpers import build, command, diagnose, noise, save

from bisect_tool.errors import UsageError
from bisect_tool.targets.contract import Job
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.targets.quantise.qdq import quantised


def samples(count=6):
    Path("data").mkdir()
    for seed in range(count):
        np.save(f"data/{seed}.npy", noise(1, 3, 12, 16, seed=seed, scale=0.5))
    return "data"


def with_an_outlier():
    """One channel of `wide` is huge, and `back` ignores it. The rest drown in the rounding that it causes."""
    conv = "Conv <kernel_shape=[1,1], strides=[1,1]>"
    text = f"""g (float[1,3,12,16] x) => (float[1,4,12,16] y) {{
        a = {conv} (x, w1)  b = {conv} (a, w2)  wide = {conv} (b, w3)  back = {conv} (wide, w4)
        y = {conv} (back, w5) }}"""
    sizes = [(8, 3), (8, 8), (8, 8), (8, 8), (4, 8)]
    weights = {
        f"w{n}": np.linalg.qr(noise(8, 8, seed=n))[0][:o, :i, None, None].copy() for n, (o, i) in enumerate(sizes, 1)
    }
    weights["w3"][0] *= 300
    weights["w4"][:, 0] = 0
    return build(text, **weights)


@pytest.mark.parametrize(
    ("target", "calibration"),
    [("onnxruntime", "minmax"), ("onnxruntime", "entropy"), ("openvino", None), ("tflite", None), ("mnn", None)],
)
def test_each_quantiser_adds_noise_and_the_nodes_are_ranked(target, calibration):
    result = diagnose(network(), target, precision="int8", inputs=samples(), calibration=calibration, tolerance=0.6)
    assert (result.verdict, result.samples.run, result.samples.diverging) == ("match", 6, 0)
    assert result.outputs[0].error > 1e-3
    effects = [node.effect for node in result.quantisation.nodes]
    assert effects == sorted(effects, reverse=True)
    assert effects[0] > 0.3
    assert "Quantisation noise" in (result.folder / "report.md").read_text()


def test_calibrating_on_other_samples_clips_an_input_beyond_their_range():
    loud = {"x": noise(1, 3, 12, 16, scale=5)}
    model = build("g (float[1,3,12,16] x) => (float[1,3,12,16] y) { y = Add (x, x) }")
    assert diagnose(model, "onnxruntime", precision="int8", inputs=loud).verdict == "match"
    result = diagnose(model, "onnxruntime", precision="int8", inputs=loud, calibrate_on=samples())
    assert (result.verdict, result.quantisation.nodes[0].clipped > 0.5) == ("diverges", True)


def test_entropy_clips_where_minmax_does_not():
    np.save("x.npy", noise(1, 3, 64, 64) ** 3)
    model = build("g (float[1,3,64,64] x) => (float[1,3,64,64] y) { y = Add (x, x) }")
    clipped = [
        diagnose(model, "onnxruntime", precision="int8", inputs="x.npy", calibration=method)
        .quantisation.nodes[0]
        .clipped
        for method in ("minmax", "entropy")
    ]
    assert clipped[0] == 0 < clipped[1]


@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_keeping_the_named_nodes_in_float_restores_the_outputs(target):
    settings = {"precision": "int8", "inputs": samples()}
    result = diagnose(with_an_outlier(), target, **settings)
    found, [finding] = result.quantisation, result.findings
    assert (finding.kind, finding.proved, found.measured) == ("precision", True, True)
    assert found.keep_float == finding.nodes == ("wide", "back")
    assert (found.nodes[0].node in finding.nodes, found.nodes[0].effect > 0.9) == (True, True)
    again = diagnose(with_an_outlier(), target, keep_float=found.keep_float, **settings)
    assert (again.verdict, again.outputs[0].error < result.outputs[0].error / 5) == ("match", True)


def test_a_quantised_twin_is_ranked_and_its_cure_is_only_predicted():
    model, feeds = with_an_outlier(), {"x": noise(1, 3, 12, 16)}
    onnx.save(quantised(Job(model, feeds, ()), Calibration.of([feeds], "minmax", Path()), Path()), "int8.onnx")
    result = diagnose(model, None, against="int8.onnx", inputs=feeds)
    found = result.quantisation
    assert (result.target.precision, found.keep_float, found.measured) == ("int8", ("wide", "back"), False)
    assert not result.findings[0].proved


def test_nodes_with_no_readable_tensor_between_them_are_named_together():
    result = diagnose(with_an_outlier(), "tflite", precision="int8", inputs=samples())
    assert {"wide", "back"} <= set(result.findings[0].nodes)
    assert any("to tell them apart" in each.text for each in result.findings[0].experiments)


def test_a_fault_in_float_is_not_put_down_to_quantisation():
    faulty = build("g (float[4,6] x) => (float[4,6] y) { y = Mod <fmod=1> (x, m) }", m=np.float32(0.3))
    assert diagnose(faulty, "mnn", precision="int8").findings[0].kind == "operator"


def test_what_a_target_cannot_do_is_refused():
    for target, settings, words in [
        ("ncnn", {}, "no quantiser"),
        ("mnn", {"calibration": "minmax"}, "Expected entropy"),
        ("tflite", {"keep_float": ["act"]}, "takes the whole model"),
        ("mnn", {"keep_float": ["nobody"]}, "is no node"),
    ]:
        with pytest.raises(UsageError, match=words):
            diagnose(network(), target, precision="int8", **settings)
    assert "need --precision int8" in command(save(network()), "-t", "mnn", "--keep-float", "act").stderr
