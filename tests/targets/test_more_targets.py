"""Paddle-Lite, and the Hexagon DSP's back end."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from devices import needs_sshd, running_board
from helpers import blamed, build, diagnose, noise, save
from small_runs import X, around, faults, healthy, keep_artifact

import bisect_tool
from bisect_tool.errors import UsageError
from bisect_tool.reference.runtime import run_reference
from bisect_tool.targets import environments
from bisect_tool.targets.backends import qnn
from bisect_tool.targets.backends.scripts.paddlelite import make_plain
from bisect_tool.targets.check import check_setup
from bisect_tool.targets.contract import Job
from bisect_tool.targets.folders import cache_home
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.targets.quantise.qdq import quantised
from bisect_tool.targets.registry import parse_target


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


@pytest.mark.heavy
def test_paddlelite_ships_a_cured_file_with_free_dims_that_its_own_command_makes_again():
    text = """g (float[n,3,h,w] "x:0", float[1] unused) => (float[n,4,h,w] y) {
        c = Conv <kernel_shape=[3,3], strides=[1,1], pads=[1,1,1,1]> ("x:0", k)  y = HardSwish (c) }"""
    model, unused = build(text, 14, k=noise(4, 3, 3, 3)), noise(1)
    result = bisect_tool.convert(save(model), "paddlelite", inputs={"x:0": X, "unused": unused}, keep_dynamic=True)
    assert "HardSwish" in result.changes[0].text, result.obstacle
    shipped = (result.ship / "model.nb").read_bytes()
    assert not any(str(folder).encode() in shipped for folder in (Path.cwd().parent, cache_home()))
    (result.ship / "model.nb").unlink()
    fresh, python = (
        {"x:0": noise(2, 3, 9, 5, seed=3), "unused": unused},
        environments.python_of(parse_target("paddlelite")),
    )
    np.savez(result.ship / "in.npz", **fresh)
    for arguments in (result.package.commands[0].split()[1:], ["run.py", "in.npz", "out.npz"]):
        subprocess.run([python, *arguments], cwd=result.ship, check=True)
    np.testing.assert_allclose(np.load(result.ship / "out.npz")["y"], run_reference(model, fresh)["y"], atol=1e-4)


@pytest.mark.heavy
def test_a_convolution_that_keeps_its_first_size_on_paddlelite_ships_with_free_dims():
    text = """g (float[1,3,h,w] x) => (float[1,8,a,b] y) {
        y = Conv <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (x, k) }"""
    model = save(build(text, 13, k=noise(8, 3, 3, 3)))
    result = bisect_tool.convert(model, "paddlelite", inputs={"x": noise(1, 3, 16, 24)}, keep_dynamic=True)
    assert len({check.shapes["x"] for check in result.checks}) > 1, result.obstacle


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


@pytest.mark.heavy
def test_an_overflow_on_qnn_is_one_of_precision():
    model = around("big = Mul (a, k)  square = Mul (big, big)  b = Sqrt (square)", k=np.float32(500))
    assert blamed(diagnose(model, "qnn", precision="fp16")) == [("precision", ["square"])]
