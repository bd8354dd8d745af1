"""Paddle-Lite, the Hexagon DSP's back end and TensorRT."""

import ctypes.util
from pathlib import Path

import numpy as np
import onnx
import pytest
from devices import needs_sshd, running_board
from helpers import blamed, build, diagnose, noise

from bisect_tool.errors import UsageError
from bisect_tool.reference.runtime import run_reference
from bisect_tool.targets import environments
from bisect_tool.targets.backends import cuda, qnn
from bisect_tool.targets.backends.scripts.paddlelite import make_plain
from bisect_tool.targets.backends.scripts.tensorrt import in_float16
from bisect_tool.targets.check import check_setup
from bisect_tool.targets.contract import Job, spec_of
from bisect_tool.targets.launch import launch
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.targets.quantise.qdq import quantised
from bisect_tool.targets.registry import parse_target

HAS_GPU = ctypes.util.find_library("cuda") is not None and Path("/dev/nvidiactl").exists()
TENSORRTS = ["tensorrt", "tensorrt==10.16.1.11"]
X = np.sin(noise(1, 3, 6, 8))


def around(middle, output="float[1,3,6,8]", **weights):
    text = f"g (float[1,3,6,8] x) => ({output} y) {{ first = Mul (x, gain)  a = Sin (first)  {middle}  y = Neg (b) }}"
    return build(text, 13, gain=np.float32(3), **weights)


def healthy():
    middle = "conv = Conv <kernel_shape=[3,3], strides=[1,1], pads=[1,1,1,1]> (a, w, bias)  b = Relu (conv)"
    return around(middle, w=noise(3, 3, 3, 3, scale=0.3), bias=noise(3, scale=0.1))


def faults(*arguments, **settings):
    return [check for check in check_setup(*arguments, **settings) if check.fault]


def keep_artifact(target, suffix, **options):
    with launch(target) as launched:
        converter = launched.converter(options, "fp32")
        converter.convert_ahead(Job(healthy(), {"x": X}, [spec_of("y", X)]))
        return next(launched.scratch.glob(f"*/model{suffix}")).replace(f"mine{suffix}")


@pytest.mark.heavy
@pytest.mark.parametrize(("target", "precision"), [("paddlelite", "fp32"), ("qnn", "fp16"), ("qnn", "int8")])
def test_they_conform(target, precision):
    assert faults(target, precision=precision) == []


@pytest.mark.heavy
def test_paddlelite_resizes_linearly_in_another_way():
    middle = 'b = Resize <mode="linear", coordinate_transformation_mode="asymmetric"> (a, , scales)'
    result = diagnose(around(middle, "float[1,3,12,16]", scales=np.float32([1, 1, 2, 2])), "paddlelite")
    assert (blamed(result), result.findings[0].proved) == ([("operator", ["b"])], True)
    assert (result.folder / result.findings[0].reproducer / "reproduce.py").exists()


@pytest.mark.heavy
def test_a_paddlelite_file_runs_only_where_it_was_built_for():
    assert diagnose(healthy(), "paddlelite", converted=keep_artifact("paddlelite", ".nb")).verdict == "match"
    foreign = keep_artifact("paddlelite", ".nb", places="arm")
    assert "built for arm" in next(check_setup("paddlelite", converted=foreign)).fault
    result = diagnose(healthy(), "paddlelite", converted=foreign)
    assert (result.verdict, "built for arm" in result.reason) == ("inconclusive", True)


def test_no_text_of_a_model_reaches_the_source_that_x2paddle_runs():
    model = build('g (float["n)"] "x);print(1") => (float["n)"] "y\'") { "y\'" = Add ("x);print(1", w) }', w=X[0, 0, 0])
    make_plain(model.graph, {})
    [node] = model.graph.node
    assert (node.name, list(node.input), list(node.output)) == ("", ["t0", "t3"], ["t2"])
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "t1"
    with pytest.raises(ValueError, match="run as code"):
        make_plain(around('b = Pad <mode="edge\')"> (a, a)').graph, {})


@pytest.mark.heavy
def test_a_quantised_model_is_diagnosed_on_qnn(tmp_path):
    calibration = Calibration.of([{"x": X}], "minmax", tmp_path)
    model = quantised(Job(healthy(), {"x": X}, ()), calibration, tmp_path)
    result = diagnose(model, "qnn", precision="fp16", inputs={"x": X}, tolerance=0.003)
    assert (result.complete, result.findings[0].kind) == (True, "tie")
    assert result.findings[0].operators[0].op_type == "QuantizeLinear"


@pytest.mark.heavy
def test_qnn_never_falls_back_to_the_cpu():
    model = build("g (float[2,3,3] x) => (float[2] y) { a = Sin (x)  d = Det (a)  y = Neg (d) }")
    result = diagnose(model, "qnn", precision="fp16")
    assert blamed(result) == [("unsupported", ["d"])]
    assert "fallback" in result.findings[0].words


@pytest.mark.heavy
@needs_sshd
def test_qnn_needs_no_install_here_to_run_on_a_device(tmp_path, monkeypatch, own_cache):
    python = environments.install(parse_target("qnn")).parent.resolve() / "python"
    (own_cache / "environments").unlink()
    with running_board(tmp_path, monkeypatch) as board:
        result = diagnose(healthy(), "qnn", precision="fp16", device=board.address(python))
    assert (result.verdict, result.target.version, (own_cache / "environments").exists()) == ("match", "2.7.0", False)


def test_qnn_has_no_fp32():
    with pytest.raises(UsageError, match="Give --precision fp16 or int8"):
        diagnose(healthy(), "qnn")


def test_qnn_loads_no_library_that_an_option_names():
    with pytest.raises(ValueError, match="is a path"):
        qnn.script({"op_packages": "Op:/tmp/theirs.so:Entry"}, "fp16")


def test_a_quantised_model_is_not_quantised_again():
    model = around("q = QuantizeLinear (a, step)  b = DequantizeLinear (q, step)", step=np.float32(0.01))
    with pytest.raises(UsageError, match="Q/DQ nodes already"):
        diagnose(model, "onnxruntime", precision="int8")


def test_tensorrt_is_not_installed_where_it_cannot_run(own_cache, monkeypatch):
    monkeypatch.setattr(cuda, "DRIVER", "no-such-driver")
    (own_cache / "environments").unlink()
    result = diagnose(healthy(), "tensorrt")
    assert (result.verdict, "needs an NVIDIA GPU" in result.reason) == ("inconclusive", True)
    assert not (own_cache / "environments").exists()


def test_tensorrt_11_is_given_a_graph_in_float16():
    onnx.save(healthy(), "model.onnx")
    narrow = onnx.load(in_float16("model.onnx"))
    assert {tensor.data_type for tensor in narrow.graph.initializer} == {onnx.TensorProto.FLOAT16}
    [want], [got] = (run_reference(model, {"x": X}, None).values() for model in (healthy(), narrow))
    assert (got.dtype, 0 < np.abs(got - want).max() < 0.02) == (np.float32, True)


@pytest.mark.hardware
@pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("target", TENSORRTS)
class TestOnAGpu:
    @pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
    def test_it_conforms(self, target, precision):
        assert faults(target, precision=precision) == []

    def test_fp16_is_not_silently_fp32(self, target):
        assert diagnose(healthy(), target, precision="fp16").outputs[0].error > 1e-5

    def test_a_saved_engine_runs(self, target):
        assert diagnose(healthy(), target, converted=keep_artifact(target, ".engine")).verdict == "match"

    def test_a_shape_that_depends_on_the_data(self, target):
        model = build("g (float[n] x) => (int64[1,m] y) { r = Relu (x)  y = NonZero (r) }")
        assert diagnose(model, target).verdict == "match"


def test_tensorrts_int8_has_no_zero_points_and_no_integer_bias(tmp_path):
    model = quantised(Job(healthy(), {"x": X}, ()), Calibration.of([{"x": X}], "minmax", tmp_path), tmp_path, True)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    zeros = [constants[node.input[2]] for node in model.graph.node if node.op_type == "DequantizeLinear"]
    assert {(zero.dtype.name, bool(zero.any())) for zero in zeros} == {("int8", False)}
    [want], [got] = (run_reference(each, {"x": X}, None).values() for each in (healthy(), model))
    assert np.abs(got - want).max() < 0.1


@pytest.mark.heavy
def test_an_overflow_on_qnn_is_one_of_precision():
    model = around("big = Mul (a, k)  square = Mul (big, big)  b = Sqrt (square)", k=np.float32(500))
    assert blamed(diagnose(model, "qnn", precision="fp16")) == [("precision", ["square"])]
