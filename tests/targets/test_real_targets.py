"""Each kind of finding, on a converter that really shows it. The graphs put the fault among innocent nodes."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import blamed, build, command, diagnose, noise, save

import bisect_tool
from bisect_tool.targets import environments
from bisect_tool.targets.registry import BACKENDS, parse_target

OLD_ORT = "onnxruntime==1.31.1"
IMAGE = "float[1,3,6,8]"


def around(middle, output=IMAGE, opset=17, **weights):
    """`middle` reads `a` and writes `b`."""
    text = f"g ({IMAGE} x) => ({output} y) {{ first = Mul (x, gain)  a = Sin (first)  {middle}  y = Neg (b) }}"
    return build(text, opset, gain=np.float32(3), **weights)


def healthy():
    middle = """conv = Conv <kernel_shape=[3,3], strides=[1,1], pads=[1,1,1,1]> (a, w)
                gate = Sigmoid (conv)  silu = Mul (conv, gate)  b = Add (silu, a)"""
    return around(middle, w=noise(3, 3, 3, 3, scale=0.3))


def causes(result, kind):
    return [cause.option or cause.text for cause in result.findings[0].causes if cause.kind == kind]


def assert_reproduces(result, target):
    folder = result.folder / result.findings[0].reproducer
    done = subprocess.run([environments.python_of(parse_target(target)), folder / "reproduce.py"], capture_output=True)
    assert (done.returncode, b"DIFFERS" in done.stdout) == (1, True)
    assert "bisect_tool" not in (folder / "reproduce.py").read_text()


@pytest.mark.parametrize("target", ["tflite", "mnn", "ncnn", "openvino", "onnxruntime"])
def test_a_healthy_model_matches_in_one_conversion_for_each_setting_and_one_for_its_operators(target):
    result, settings = diagnose(healthy(), target), 2 if BACKENDS[target].stock else 1
    assert (result.verdict, result.findings, result.latent, result.stats.conversions) == ("match", (), (), settings + 1)
    assert result.target.packages[BACKENDS[target].package] == result.target.version


@pytest.mark.parametrize("target", ["mnn", "ncnn", "openvino", "onnxruntime"])
def test_fp16_says_what_was_really_narrowed(target):
    result = diagnose(healthy(), target, precision="fp16")
    assert result.verdict == "match"
    assert result.outputs[0].error > 1e-5
    if target != "openvino":  # Some CPUs do compute in fp16 there.
        assert any("fp16" in warning for warning in result.warnings)


def test_tflite_drops_the_alpha_of_elu_and_a_harmless_one_is_a_site_too():
    middle = "healed = Elu <alpha=0.5> (a)  relu = Relu (healed)  less = Sub (relu, half)  b = Elu <alpha=0.25> (less)"
    result = diagnose(around(middle, half=np.float32(0.5)), "tflite")
    assert blamed(result) == [("operator", ["b"])]
    assert (sorted(result.findings[0].sites), result.harmless) == ([("b",), ("healed",)], ())
    assert "ignores alpha=0.25" in causes(result, "attribute")[0]
    assert "factor of 4" in causes(result, "pattern")[0]
    assert_reproduces(result, "tflite")


def test_tflite_outputs_whose_shape_fits_both_layouts_raise_no_alarm():
    model = build(
        "g (float[1,4,4,4] x) => (float[1,4,4,4] y) { c = Conv <kernel_shape=[1,1]> (x, w)  y = Relu (c) }",
        w=noise(4, 4, 1, 1),
    )
    assert diagnose(model, "tflite", options={"input_layout": "channel-last"}).verdict == "match"


def test_tflite_refuses_a_scatter_that_adds():
    model = around(
        'b = ScatterND <reduction="add"> (a, at, updates)', at=np.array([[0, 1]]), updates=noise(1, 6, 8), opset=18
    )
    result = diagnose(model, "tflite")
    assert (result.verdict, blamed(result)) == ("fails", [("unsupported", ["b"])])
    assert "ONNX_SCATTERND" in result.findings[0].words


def test_mnn_gives_fmod_the_wrong_sign():
    result = diagnose(around("b = Mod <fmod=1> (a, m)", m=np.float32(0.3)), "mnn")
    assert blamed(result) == [("operator", ["b"])]
    assert result.findings[0].proved
    assert_reproduces(result, "mnn")


def test_mnn_folds_an_add_into_the_convolution_before_its_relu():
    middle = "conv = Conv <kernel_shape=[1,1]> (a, w, bias)  relu = Relu (conv)  b = Add (relu, shift)"
    result = diagnose(around(middle, w=noise(3, 3, 1, 1), bias=noise(3), shift=noise(1, 3, 1, 1, seed=2)), "mnn")
    assert blamed(result) == [("fusion", ["conv", "relu", "b"])]
    assert any(step.phase == "bisect" for step in result.steps)


def test_mnn_approximates_every_gelu_and_the_sites_are_one_finding():
    gelu = "d{0} = Div ({1}, root2)  e{0} = Erf (d{0})  p{0} = Add (e{0}, one)  m{0} = Mul ({1}, p{0})  g{0} = Mul (m{0}, half)"  # noqa: E501
    middle = f"{gelu.format(1, 'first')}  {gelu.format(2, 'g1')}  near = Sub (g2, g1)  b = Mul (near, near)"
    weights = {"root2": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    result = diagnose(around(middle, **weights), "mnn")
    [finding] = result.findings
    assert finding.kind == "fusion"
    assert [site[1] for site in finding.sites] == ["e1", "e2"]
    assert causes(result, "switch") == ["useGeluApproximation=0"]


def test_mnn_crashes_on_pooling_without_strides():
    result = diagnose(around("b = MaxPool <kernel_shape=[2,2]> (a)", "float[1,3,5,7]"), "mnn")
    assert (result.verdict, blamed(result)) == ("fails", [("crash", ["b"])])
    assert "killed by SIG" in result.findings[0].words
    assert causes(result, "attribute") == ["It goes wrong only while the default strides=[1,1] is left out."]


def test_all_goes_on_from_a_refusal_to_a_wrong_value():
    model = around("hard = Hardmax <axis=-1> (a)  sum = Add (hard, a)  b = Mod <fmod=1> (sum, m)", m=np.float32(0.3))
    result = diagnose(model, "mnn", find_all=True)
    assert blamed(result) == [("unsupported", ["hard"]), ("operator", ["b"])]
    assert "Hardmax" in result.findings[0].words


@pytest.mark.parametrize(("k", "effect"), [(24, "order"), (15, "selection")])
def test_equal_scores_are_a_tie_that_says_whether_the_set_changed(k, effect):
    model = build(f"g (float[1,24] x) => (int64[1,{k}] at) {{ s = Abs (x)  best, at = TopK (s, k) }}", k=np.array([k]))
    result = diagnose(model, "mnn", inputs={"x": np.tile(np.float32([1, 2]), (1, 12))})
    assert blamed(result) == [("tie", ["best"])]
    assert (result.findings[0].effect, result.findings[0].tie.gap) == (effect, 0)
    assert result.only_order_changed == (effect == "order")


def test_ncnn_averages_its_padding_in():
    result = diagnose(around('b = AveragePool <auto_pad="SAME_UPPER", kernel_shape=[3,3], strides=[1,1]> (a)'), "ncnn")
    assert blamed(result) == [("operator", ["b"])]
    assert causes(result, "attribute")[0] == "It goes wrong only with auto_pad=SAME_UPPER."
    assert causes(result, "pattern") == ["Only the border is wrong, 1 deep."]
    assert_reproduces(result, "ncnn")


def test_a_node_that_pnnx_drops_is_blamed_without_its_neighbour():
    backwards = {"starts": [-1], "ends": [-99], "axes": [2], "steps": [-1]}
    result = diagnose(around("b = Slice (a, starts, ends, axes, steps)", **backwards), "ncnn")
    assert blamed(result) == [("operator", ["b"])]
    assert result.findings[0].proved
    assert_reproduces(result, "ncnn")


def test_a_fusion_that_gives_the_wrong_shape_is_blamed_and_not_the_node_that_then_fails():
    middle = """wide = Conv <kernel_shape=[3,3], pads=[0,1,0,0]> (a, w)
                strided = Conv <kernel_shape=[1,1], pads=[0,0,1,1], strides=[2,2]> (wide, v)
                b = Reshape (strided, flat)"""
    model = around(middle, "float[1,36]", w=noise(3, 3, 3, 3), v=noise(3, 3, 1, 1), flat=[1, 36])
    result = diagnose(model, "openvino")
    assert (result.verdict, blamed(result)) == ("fails", [("fusion", ["wide", "strided"])])


def test_openvino_is_right_where_onnxruntime_forgets_a_dilation():
    model = build(
        """g (float[1,2,6,6] x) => (float[1,2,6,6] y) {
            y = MaxPool <auto_pad="SAME_UPPER", dilations=[2,2], kernel_shape=[2,2]> (x) }"""
    )
    result = diagnose(model, "openvino")
    assert blamed(result) == [("reference", ["y"])]
    assert_reproduces(result, "openvino")


def test_onnxruntime_names_the_pass_that_loses_the_padding():
    middle = "pad = Pad (a, pads)  b = MaxPool <kernel_shape=[3,3]> (pad)"
    result = diagnose(around(middle, pads=np.array([0, 0, 1, 1] * 2)), OLD_ORT, ranges={"x": (-1, -0.1)})
    assert blamed(result) == [("fusion", ["pad", "b"])]
    assert causes(result, "switch") == ["disabled_optimizers=Pad_Fusion"]
    assert_reproduces(result, OLD_ORT)
    options = {"disabled_optimizers": "Pad_Fusion"}
    assert (
        bisect_tool.bisect(result.model.path, OLD_ORT, inputs=result.folder / "inputs.npz", options=options).verdict
        == "match"
    )


def test_a_provider_that_took_no_node_is_inconclusive():
    idle = "AzureExecutionProvider"  # In every stock wheel, and it runs no standard operator.
    done = command(save(healthy()), "--target", "onnxruntime", "--option", f"provider={idle}", "--out", "run")
    assert (done.returncode, json.loads(Path("run/report.json").read_text())["verdict"]) == (3, "inconclusive")
    assert "ran on the CPU" in " ".join((done.stdout + done.stderr).split())


def test_a_providers_options_reach_the_provider_and_not_the_session():
    script = BACKENDS["onnxruntime"].script({"provider": "CUDAExecutionProvider", "provider.use_tf32": "0"}, "fp32")
    assert "'provider_options': [{'use_tf32': '0'}]" in script
    assert "\nENTRIES = {}\n" in script


def test_simulated_fp16_finds_an_overflow():
    model = around("big = Mul (a, k)  square = Mul (big, big)  b = Sqrt (square)", k=np.float32(500))
    result = diagnose(model, "onnxruntime", precision="fp16")
    assert blamed(result) == [("precision", ["square"])]
    assert_reproduces(result, "onnxruntime")


def test_simulated_fp16_rounding_that_adds_up_is_drift():
    steps = "  ".join(f"t{i + 1} = MatMul (t{i}, w)" for i in range(60))
    model = build(f"g (float[8,8] t0) => (float[8,8] t60) {{ {steps} }}", w=np.linalg.qr(noise(8, 8))[0])
    [finding] = diagnose(model, "onnxruntime", precision="fp16", tolerance=0.002).findings
    assert (finding.kind, finding.contributors[0].op_type) == ("drift", "MatMul")
    assert "first exceeds the tolerance" in finding.causes[0].text


def test_a_random_operator_matches_and_hides_no_real_fault():
    result = diagnose(around("draw = RandomUniformLike (a)  b = Add (a, draw)"), "openvino")
    assert result.verdict == "match"
    padded = """draw = RandomUniformLike (a)  low = Sub (a, draw)
                pad = Pad (low, pads)  b = MaxPool <kernel_shape=[3,3]> (pad)"""
    result = diagnose(around(padded, pads=np.array([0, 0, 1, 1] * 2)), OLD_ORT)
    assert blamed(result) == [("fusion", ["pad", "b"])]


def test_tflite_refuses_a_model_without_inputs_and_no_node_is_blamed():
    result = diagnose(build("g () => (float[3] y) { y = Sin (w) }", w=noise(3)), "tflite")
    assert (blamed(result), "no inputs" in result.findings[0].summary) == ([("unsupported", [])], True)


def test_an_operator_that_only_the_traceback_names_is_found_with_no_bisection():
    """onnx2tf takes the reshaped tensor for a vector, and says only that an axis is out of range."""
    start = "  ".join(f"a{n + 1} = Sin (a{n})" for n in range(40))
    text = f"""g (float[n,5,1,1] a0) => (float[n,2] y) {{ {start}
        size = Shape (a40)  short = Cast <to=6> (size)  batch = Slice (short, zero, one, zero, one)
        long = Cast <to=7> (batch)  shape = Concat <axis=-1> (long, five)  rows = Reshape (a40, shape)
        product = MatMul (rows, w)  logits = Add (product, b)  y = Softmax <axis=1> (logits) }}"""
    model = build(text, 11, zero=[0], one=[1], five=[5], w=noise(5, 2), b=noise(2))
    result = diagnose(model, "tflite")
    [(kind, nodes)] = blamed(result)
    assert (kind, nodes[0], nodes[-1], result.findings[0].proved) == ("unsupported", "size", "y", True)
    assert [step.text for step in result.steps if "suspects" in step.text] == []


def test_mnn_is_fed_int8():
    result = diagnose(build("g (int8[4] x) => (float[4] y) { y = Cast <to=1> (x) }"), "mnn")
    assert result.verdict == "match"


def test_tflite_needs_the_axes_of_a_reduction_as_a_constant():
    model = build("g (float[3,4] x, int64[1] axes) => (float[3] y) { y = ReduceMax <keepdims=0> (x, axes) }", opset=18)
    result = diagnose(model, "tflite", inputs={"x": noise(3, 4), "axes": np.array([1])})
    assert causes(result, "constant") == ["It is right once 'axes' is a constant."]


def test_nodes_that_pass_on_a_tensor_of_too_many_axes_are_one_finding():
    steps = """a = Reshape (x, six)  b = Transpose <perm=[0,1,3,2,4,5]> (a)  c = Reshape (b, three)  d = Tanh (c)
        e = Reshape <allowzero=1> (d, six)  f = Transpose <perm=[0,1,3,2,4,5]> (e)  y = Reshape (f, three)"""
    shapes = {"six": np.array([1, 2, 3, 2, 3, 5]), "three": np.array([1, 36, 5])}
    result = diagnose(build(f"g (float[1,36,5] x) => (float[1,36,5] y) {{ {steps} }}", **shapes), "ncnn", find_all=True)
    [finding] = result.findings
    assert (finding.sites, finding.proved) == ((("a", "b", "c"), ("e", "f", "y")), True)
    assert [cause.kind for cause in finding.causes][:1] == ["axes"]


def test_a_reproducer_holds_the_nodes_that_scale_a_tiny_error_up():
    steps = "a = Sin (x)  b = Conv <kernel_shape=[1,1]> (a, w)  c = Mul (b, k)  d = Tanh (c)  y = Neg (d)"
    weights = {"w": noise(4, 4, 1, 1, scale=1e-8), "k": np.float32(1e8)}
    result = diagnose(build(f"g (float[1,4,5,6] x) => (float[1,4,5,6] y) {{ {steps} }}", **weights), "ncnn")
    folder = result.folder / result.findings[0].reproducer
    assert blamed(result) == [("precision", ["b"])]
    assert bisect_tool.bisect(folder / "model.onnx", "ncnn", inputs=folder / "inputs.npz").verdict == "diverges"


@pytest.mark.parametrize("padding", range(4))
def test_a_read_out_of_bounds_in_mnns_converter_crashes_whatever_its_heap_held(padding, monkeypatch):
    monkeypatch.setenv("PADDING", "x" * 3000 * padding)
    result = diagnose(build("g (float[4,6] x) => (float[4,6] y) { a = Sin (x)  y = LogSoftmax (a) }"), "mnn")
    assert blamed(result) == [("crash", ["y"])]
    assert (result.folder / result.findings[0].reproducer / "reproduce.py").exists()


def test_the_reproducer_of_a_refused_lookup_has_a_short_table():
    model = build(
        "g (int64[1,5] i) => (float[1,5,64] y) { e = Gather <axis=0> (t, i)  y = Tanh (e) }", t=noise(9000, 64)
    )
    result = diagnose(model, "ncnn", inputs={"i": np.array([[1, 8999, 40, 7, 0]])})
    folder = result.folder / result.findings[0].reproducer
    assert (blamed(result), (folder / "reproduce.py").exists()) == ([("unsupported", ["e"])], True)
    assert (folder / "model.onnx").stat().st_size < 2000
