"""Quantisation, on each quantiser for real."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from converted_files import network
from helpers import build, command, diagnose, noise, save
from hypothesis import given
from hypothesis import strategies as st

from bisect_tool.errors import UsageError
from bisect_tool.reference.runtime import run_reference
from bisect_tool.report.phrases import noise_table
from bisect_tool.runs.opening import open_run
from bisect_tool.search.result import NodeNoise, Quantisation, Result, Verdict
from bisect_tool.spec import RunSpec
from bisect_tool.targets.backends.scripts.ncnn_int8 import as_table
from bisect_tool.targets.contract import Job
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.targets.quantise.qdq import quantised
from bisect_tool.targets.quantise.weights import with_int8_weights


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
    [
        ("onnxruntime", "minmax"),
        ("onnxruntime", "entropy"),
        ("openvino", None),
        ("tflite", None),
        ("mnn", None),
        ("ncnn", "mse"),
    ],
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
    assert any(each.startswith("Calibrate on more") for each in result.findings[0].advice)


def test_a_finding_says_at_which_size_the_noise_is_too_much():
    model = build("g (float[n,3,12,16] x) => (float[n,3,12,16] y) { y = Add (x, x) }")
    loud = {"x": noise(2, 3, 12, 16, scale=5)}
    result = diagnose(model, "onnxruntime", precision="int8", inputs=loud, calibrate_on=samples())
    assert "at the size [2,3,12,16]" in result.findings[0].summary


@given(st.lists(st.floats(0, 50), min_size=1, max_size=16))
def test_shares_of_the_error_never_add_up_to_more_than_the_whole(effects):
    nodes = tuple(NodeNoise("n", "Conv", each, 0, 0, 0) for each in effects)
    rows = noise_table(Result(Verdict.DIVERGES, quantisation=Quantisation(nodes)))[1]
    assert sum(int(row[2][:-1]) for row in rows if row[2] != "under 1%") <= 100


def test_a_convolution_and_its_pool_in_float_do_not_zero_the_model_on_mnn():
    conv = "Conv <kernel_shape=[1,1], strides=[1,1]>"
    steps = f"c = {conv} (x, w)  r = Relu (c)  p = MaxPool <kernel_shape=[2,2], strides=[2,2]> (r)  y = {conv} (p, w)"
    model = build(f"g (float[1,3,12,16] x) => (float[1,3,6,8] y) {{ {steps} }}", w=noise(3, 3, 1, 1))
    result = diagnose(model, "mnn", precision="int8", keep_float=["c", "p"], tolerance=0.6)
    assert result.outputs[0].metrics["cosine"] > 0.95


def test_each_kind_of_layer_that_ncnn_runs_in_int8_stays_close():
    steps = """c = Conv <kernel_shape=[3,3], pads=[1,1,1,1]> (x, w, b)  r = Relu (c)
        d = Conv <kernel_shape=[3,3], group=8> (r, dw, b)  s = Conv <kernel_shape=[1,1], group=2> (d, gw)
        t = Conv <kernel_shape=[3,3]> (s, w2, b)  rows = Reshape (t, shape)  m = MatMul (rows, mw)
        f = Flatten (m)  y = Gemm <transB=1> (f, fc, b)"""
    sizes = {"w": (8, 3, 3, 3), "b": (8,), "dw": (8, 1, 3, 3), "gw": (8, 4, 1, 1), "w2": (8, 8, 3, 3)}
    weights = {name: noise(*size, scale=0.3) for name, size in (sizes | {"mw": (96, 5), "fc": (8, 40)}).items()}
    model = build(f"g (float[1,3,12,16] x) => (float[1,8] y) {{ {steps} }}", shape=np.array([1, 8, 96]), **weights)
    result = diagnose(model, "ncnn", precision="int8", tolerance=0.1)
    assert (result.verdict, result.outputs[0].error > 2e-3) == ("match", True)


def test_an_embedding_table_is_int8_on_ncnn():
    model = build("g (int64[1,5] ids) => (float[1,5,16] y) { y = Gather (table, ids) }", table=noise(50, 16))
    result = diagnose(model, "ncnn", precision="int8", inputs={"ids": np.array([[0, 7, 49, 3, 3]])})
    assert (result.verdict, 1e-3 < result.outputs[0].error < 1e-2) == ("match", True)


@given(st.integers(0, 2**16), st.integers(1, 4), st.floats(1e-6, 1e4))
def test_ncnns_table_of_256_values_is_close_to_its_weights(seed, power, scale):
    weights = noise(2001, seed=seed) ** power * np.float32(scale)
    stored = as_table(weights)
    table, indices = np.frombuffer(stored[:1024], "<f4"), np.frombuffer(stored[1024:], np.uint8)
    assert len(stored) == 1024 + 2004
    assert np.linalg.norm(table[indices[:2001]] - weights) < 0.02 * np.linalg.norm(weights)


@given(st.integers(0, 2**16), st.sampled_from(["MatMul (x, w)", "MatMul (w, x)", "Gemm <transB=1> (x, w)"]))
def test_weights_alone_keep_each_output_channel_to_its_own_scale(seed, step):
    scales = np.float32(10) ** noise(8, 1, seed=seed, scale=2)
    rows, x = noise(8, 8, seed=seed + 1) * scales, {"x": np.eye(8, dtype=np.float32)}
    weights = rows.T.copy() if step == "MatMul (x, w)" else rows
    model = with_int8_weights(build(f"g (float[8,8] x) => (float[8,8] y) {{ y = {step} }}", w=weights), None)
    got = run_reference(model, x)["y"]
    gaps = np.abs((got if step == "MatMul (w, x)" else got.T) - rows) / np.abs(rows).max(axis=1, keepdims=True)
    assert 0 < gaps.max() < 0.51 / 127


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
    assert finding.advice[0].endswith("--keep-float wide --keep-float back")
    assert not any("Calibrate" in each for each in finding.advice)
    again = diagnose(with_an_outlier(), target, keep_float=found.keep_float, **settings)
    assert (again.verdict, again.outputs[0].error < result.outputs[0].error / 5) == ("match", True)


@pytest.mark.parametrize("target", ["tflite", "mnn", "ncnn", "openvino"])
def test_with_weights_alone_a_layer_that_rounding_ruins_can_be_kept_in_float(target):
    first, second = noise(48, 48, 1, 1), noise(48, 48, 1, 1, seed=1)
    first[0], second[:, 0] = 0, 2000  # It multiplies a dead channel, and sets the scale of all other weights.
    conv = "Conv <kernel_shape=[1,1], strides=[1,1]>"
    steps = f"a = {conv} (x, w1)  r = Relu (a)  y = {conv} (r, w2)"
    model = build(f"g (float[1,48,2,3] x) => (float[1,48,2,3] y) {{ {steps} }}", w1=first, w2=second)
    settings = {"precision": "int8", "calibration": "none", "metric": "abs", "tolerance": 1e6}
    plain, kept = (diagnose(model, target, keep_float=each, **settings).outputs[0].error for each in ([], ["y"]))
    assert 1e-3 < kept < min(plain / 2, 0.03)


def test_a_node_in_float_keeps_its_own_bias():
    model = build("g (float[1,8] x) => (float[1,8] y) { y = Gemm (x, w, b) }", w=noise(8, 8), b=noise(8))
    with open_run(RunSpec.of(model=save(model), target="onnxruntime", precision="int8", calibration="none")) as run:
        prober = run.prober(run.reference(run.samples[0].load()))
        run.target.biases = {"b": noise(8) + 1}
        corrected, kept = prober.baseline(), prober.vary(prober.baseline(), keep_float=["y"])
        assert (corrected.error > 0.05, kept.error < 1e-5) == (True, True)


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
        ("paddlelite", {}, "no quantiser"),
        ("openvino", {"options": {"weight_bits": "4"}}, "Expected 8 or 7"),
        ("mnn", {"calibration": "minmax"}, "Expected entropy"),
        ("tflite", {"keep_float": ["act"]}, "takes the whole model"),
        ("mnn", {"keep_float": ["nobody"]}, "is no node"),
    ]:
        with pytest.raises(UsageError, match=words):
            diagnose(network(), target, precision="int8", **settings)
    assert "need --precision int8" in command(save(network()), "-t", "mnn", "--keep-float", "act").stderr
