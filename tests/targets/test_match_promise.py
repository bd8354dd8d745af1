"""What a match promises, on real converters: stock settings, sizes, calls, steps, random draws and the processor."""

import numpy as np
import pytest
from converted_files import convert
from helpers import blamed, build, command, diagnose, noise, save

TARGETS = ["tflite", "mnn", "ncnn", "openvino"]


def said(finding):
    return " ".join(
        [finding.summary, *finding.advice, *(each.text for each in (*finding.causes, *finding.experiments))]
    )


def shows_the_fault(result):
    return any(each.name == "reproducer" and each.outcome == "supports" for each in result.findings[0].experiments)


def lstm():
    text = """g (float[5,1,4] x) => (float[5,1,8] y) {
        states = LSTM <hidden_size=8> (x, w, r)  y = Squeeze (states, one) }"""
    return build(text, w=noise(1, 32, 4), r=noise(1, 32, 8, seed=1, scale=0.5), one=np.array([1]))


def convolution(side=8):
    text = f"g (float[1,4,{side},{side}] x) => (float[1,4,{side},{side}] y) {{ c = Conv (x, w)  y = Relu (c) }}"
    return build(text, w=noise(4, 4, 1, 1))


@pytest.mark.parametrize("target", TARGETS)
def test_a_right_model_matches_at_other_sizes_and_on_two_calls(target):
    result = diagnose(convolution("S"), target, inputs={"x": noise(1, 4, 8, 8)})
    checked = result.checked
    assert (result.verdict, checked.calls, checked.sizes) == (
        "match",
        2,
        tuple(f"[1,4,{n},{n}]" for n in (8, 11, 4, 12, 16)),
    )
    assert len(checked.settings) == (2 if target in ("ncnn", "openvino") else 1)


@pytest.mark.parametrize(("target", "flag"), [("ncnn", "fp16=0"), ("openvino", "compress_to_fp16")])
def test_weights_that_float16_loses_are_a_finding_whose_cure_is_the_flag(target, flag):
    text = "g (float[1,4,8,8] x) => (float[1,4,8,8] y) { c = Conv (x, w)  r = Relu (c)  y = Sqrt (r) }"
    offset = np.array([1, -1, 1, -1], np.float32).reshape(1, 4, 1, 1) * 300  # It cancels, and its rounding does not.
    model = build(text, w=np.abs(noise(4, 4, 1, 1)) + offset)
    inputs = {"x": np.abs(noise(1, 1, 8, 8)).repeat(4, axis=1)}
    result = diagnose(model, target, inputs=inputs)
    assert blamed(result) == [("precision", ["c"])]
    assert flag in said(result.findings[0])
    assert diagnose(model, target, inputs=inputs, precision="fp32").verdict == "match"


def test_an_lstm_that_keeps_its_state_is_stateful():
    result = diagnose(lstm(), "tflite")
    assert blamed(result) == [("stateful", ["states"])]
    assert "reset_all_variables" in said(result.findings[0])
    assert shows_the_fault(result)


@pytest.mark.parametrize("flags", [[], ["-kat", "x"]], ids=["channel-last", "as in ONNX"])
def test_a_converted_tflite_file_with_square_inputs_matches_in_either_layout(flags):
    model = convolution(side=4)
    assert diagnose(model, "tflite", converted=convert(model, "tflite", *flags)).verdict == "match"


def test_a_converted_file_is_run_at_other_sizes():
    model = convolution("S")
    result = diagnose(model, "openvino", converted=convert(model, "openvino"), inputs={"x": noise(1, 4, 8, 8)})
    assert (result.verdict, len(result.checked.sizes)) == ("match", 5)


def test_the_node_that_kept_the_first_size_is_named():
    text = """g (float[1,4,H,W] x) => (float[1,4,H,W] y) {
        shape = Shape (x)  c = Conv (x, w)  rows = Reshape (c, flat)  s = Softmax <axis=-1> (rows)
        y = Reshape (s, shape) }"""
    model = build(text, w=noise(4, 4, 1, 1), flat=np.array([1, 4, -1]))
    result = diagnose(model, "ncnn", inputs={"x": noise(1, 4, 8, 8)})
    assert result.verdict != "match"
    assert {"rows", "y"} & set(result.findings[0].nodes)
    assert "[1,4,8,8]" in said(result.findings[0])
    assert shows_the_fault(result)


def test_a_size_that_the_export_holds_is_named():
    text = "g (float[1,N,4] x) => (float[1,N,4] y) { a = Relu (x)  b = Reshape (a, shape)  y = Neg (b) }"
    result = diagnose(build(text, shape=np.array([1, 6, 4])), "onnxruntime", inputs={"x": noise(1, 9, 4)})
    assert blamed(result) == [("export", ["b"])]


def streaming():
    text = """g (float[1,8] x, float[1,8] state_in) => (float[1,8] y, float[1,8] state_out) {
        mixed = MatMul (state_in, w)  sum = Add (mixed, x)  state_out = Tanh (sum)  y = Neg (state_out) }"""
    return build(text, w=noise(8, 8, scale=0.2))


def test_a_state_is_suggested_and_then_carried():
    assert "--feed state_out=state_in" in diagnose(streaming(), "mnn").checked.not_checked[0]
    result = diagnose(streaming(), "mnn", feed={"state_out": "state_in"}, steps=5)
    assert (result.verdict, result.checked.steps, result.checked.not_checked) == ("match", 5, ())


def test_a_cache_grows_from_step_to_step():
    text = """g (float[1,1,4] x, float[1,T,4] past) => (float[1,1,4] y, float[1,U,4] present) {
        present = Concat <axis=1> (past, x)  y = ReduceMean <axes=[1]> (present) }"""
    inputs = {"x": noise(1, 1, 4), "past": noise(1, 2, 4, seed=1)}
    result = diagnose(build(text), "openvino", inputs=inputs, feed={"present": "past"}, steps=4)
    assert (result.verdict, result.checked.steps) == ("match", 4)


def test_the_step_where_the_sides_part_is_reported():
    """MNN computes integers in 32 bits, and this counter passes them in its fourth step."""
    text = "g (int64[1,2] count_in) => (int64[1,2] count_out) { count_out = Mul (count_in, k) }"
    model, inputs = build(text, k=np.array(300)), {"count_in": np.array([[1, 2]])}
    assert diagnose(model, "mnn", inputs=inputs).verdict == "match"
    result = diagnose(model, "mnn", inputs=inputs, feed={"count_out": "count_in"}, steps=6)
    assert (blamed(result), result.checked.parted_at_step) == ([("precision", ["count_out"])], 4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--feed", "nothing=state_in"], "the outputs are"),
        (["--feed", "y=nothing"], "which is no input"),
        (["--feed", "y"], "OUTPUT=INPUT"),
        (["--steps", "3"], "--feed"),
    ],
)
def test_a_wrong_feed_is_a_usage_error(flags, message):
    done = command(save(streaming()), "--target", "onnxruntime", *flags)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("length", [4096, "N"])
def test_a_model_with_noise_in_it_can_match(target, length):
    text = (
        f"g (float[1,{length}] x) => (float[1,{length}] y) {{ n = RandomNormalLike (x)  s = Mul (n, x)  y = Tanh (s) }}"
    )
    result = diagnose(build(text), target, inputs={"x": noise(1, 4096)})
    assert result.verdict == "match"
    assert any("same draws" in note for note in result.warnings)
    # OpenVINO's normal draws never fall below -1.21.
    assert any("another distribution" in note for note in result.warnings) == (target == "openvino")
